package process

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

var (
	errInterrupted  = errors.New("interrupted")
	errOutputClosed = errors.New("interrupted, as nothing reads the output any more")
)

// Interruptible returns a context that ends on Ctrl-C, a hang-up or a scheduler's SIGTERM, or when
// the reader of this process's output has gone. A command can then clean up and keep what it has.
func Interruptible(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, unix.SIGTERM)
	if !signal.Ignored(unix.SIGHUP) { // as it is under nohup
		signal.Notify(signals, unix.SIGHUP)
	}
	// This one stays caught after stop, so that printing the last error does not replace the exit status.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, unix.SIGPIPE)
	go func() {
		for ctx.Err() == nil {
			select {
			case <-signals:
				cancel(errInterrupted)
				// A later signal ends a long report. The lab passes one on at once, which is not a second.
				time.AfterFunc(time.Second, func() { signal.Reset(os.Interrupt, unix.SIGTERM) })
			case <-brokenPipes:
				if outputIsClosed() { // a broken socket raises the same signal
					cancel(errOutputClosed)
				}
			case <-ctx.Done():
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}

// UntilInterrupted gives up waiting for some work when ctx ends. If ctx has ended already, that
// was to stop what came before, such as a measurement, and the work is done in full.
func UntilInterrupted[T any](ctx context.Context, work func() (T, error)) (T, error) {
	if ctx.Err() != nil {
		return work()
	}
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return *new(T), context.Cause(ctx)
	}
}

func outputIsClosed() bool {
	streams := []unix.PollFd{{Fd: int32(unix.Stdout)}, {Fd: int32(unix.Stderr)}}
	for {
		if _, err := unix.Poll(streams, 0); err != unix.EINTR {
			return (streams[0].Revents|streams[1].Revents)&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
}
