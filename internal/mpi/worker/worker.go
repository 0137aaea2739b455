package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Command is the hidden command that must call Serve. Its one argument is the library's name, which may be empty.
const Command = "mpi-worker"

const (
	// JoinLimit is how long MPI_Init, and each message before the first batch, may take.
	JoinLimit = 30 * time.Second
	// StallLimit is how long an exchange may take, besides the time for its bytes.
	StallLimit = 10 * time.Second
	// exitLimit is how long MPI_Finalize or MPI_Abort may take.
	exitLimit = 5 * time.Second
	// timeForAByte is that of a byte each way at 10 Mbit/s.
	timeForAByte = 1600 * time.Nanosecond
)

// ErrStalled means that the library has not returned from a call within its limit.
var ErrStalled = errors.New("has not returned")

// Worker is a child process that has an MPI library loaded. One goroutine at a time may make requests.
// After an error, only Pause, Abort and Kill are of use.
type Worker struct {
	// Ended is closed when the process has exited.
	Ended <-chan struct{}

	process  *exec.Cmd
	requests *json.Encoder
	replies  chan reply
}

// Start makes a worker. It inherits the environment and the descriptors by which a launcher knows a rank.
func Start(libraryName string) (*Worker, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot make a channel to the MPI library's process: %w", err)
	}
	own, theirs := os.NewFile(uintptr(ends[0]), "worker"), os.NewFile(uintptr(ends[1]), "parent")
	defer theirs.Close()
	process := exec.Command("/proc/self/exe", Command, "--", libraryName)
	process.Args[0] = "rawlat"
	// The channel is its input, since a further descriptor might replace the launcher's.
	// What a library prints must stay out of the report.
	process.Stdin, process.Stdout, process.Stderr = theirs, os.Stderr, os.Stderr
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	started, ended := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the kernel sends Pdeathsig when the thread that forked ends
		defer runtime.UnlockOSThread()
		defer close(ended)
		err := process.Start()
		started <- err
		if err == nil {
			_ = process.Wait() // ProcessState has the outcome
		}
	}()
	if err := <-started; err != nil {
		own.Close()
		return nil, fmt.Errorf("cannot start a process for the MPI library: %w", err)
	}
	w := &Worker{Ended: ended, process: process, requests: json.NewEncoder(own), replies: make(chan reply, 1)}
	go w.listen(own)
	return w, nil
}

func (w *Worker) listen(channel *os.File) {
	defer channel.Close()
	for from := json.NewDecoder(channel); ; {
		var r reply
		if from.Decode(&r) != nil {
			return
		}
		select {
		case w.replies <- r:
		case <-w.Ended:
			return
		}
	}
}

// Exit says how the process ended, once Ended is closed.
func (w *Worker) Exit() error {
	return fmt.Errorf("the process that holds the MPI library has ended (%v)", w.process.ProcessState)
}

// ask needs no error: a worker that cannot take a request will not answer it either.
func (w *Worker) ask(r request) { _ = w.requests.Encode(r) }

// Waits are counted in ticks, because a clock would also count the time that the job was suspended.
const tick = 100 * time.Millisecond

// await returns the next reply. call names what the worker is waiting in. The limit
// runs only while due reports true, and starts again at each sign of progress.
func (w *Worker) await(ctx context.Context, call string, limit time.Duration, due func() bool) (reply, error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for waited := time.Duration(0); waited < limit; {
		select {
		case r := <-w.replies:
			if r.Error != "" {
				return r, errors.New(r.Error)
			} else if !r.Progress {
				return r, nil
			}
			waited = 0
		case <-w.Ended:
			return reply{}, w.Exit()
		case <-ctx.Done():
			return reply{}, context.Cause(ctx)
		case <-ticker.C:
			if due() {
				waited += tick
			}
		}
	}
	return reply{}, fmt.Errorf("%s %w for %v", call, ErrStalled, limit.Round(time.Second))
}

func always() bool { return true }

// Loaded waits for the worker to load the library.
func (w *Worker) Loaded(ctx context.Context) (record.Library, error) {
	r, err := w.await(ctx, "loading the MPI library", JoinLimit, always)
	return r.Identity.Library, err
}

// Joined waits for MPI_Init, which follows Loaded.
func (w *Worker) Joined(ctx context.Context) (Identity, error) {
	r, err := w.await(ctx, "MPI_Init", JoinLimit, always)
	return r.Identity, err
}

// Swap sends a value to the other rank through MPI, and returns the one that it has sent.
func Swap[T any](ctx context.Context, w *Worker, own T) (other T, err error) {
	message, err := json.Marshal(own)
	if err != nil {
		return other, err
	}
	w.ask(request{Swap: message})
	r, err := w.await(ctx, "MPI_Recv", JoinLimit, always)
	if err != nil {
		return other, err
	}
	return other, json.Unmarshal(r.Swapped, &other)
}

// Run makes or answers a batch as probe.Endpoint.Run does, on the CPUs of the calling thread.
func (w *Worker) Run(ctx context.Context, token probe.Token, b *probe.Batch) error {
	w.ask(request{Prepare: &order{b.Schedule, token, b.Stamps, b.Pause, cpu.Allowed()}})
	if _, err := w.await(ctx, "the library's process", StallLimit, always); err != nil {
		return err
	}
	b.Ready()
	due := func() bool {
		if b.Stop.Load() || b.Live.Last.Load() {
			w.ask(request{Halt: true})
		}
		return b.Role == record.Prober || b.Stop.Load() // a reflector leaves it to its prober to judge a stall
	}
	due() // a batch may be stopped before it has begun
	w.ask(request{Begin: true})

	// This thread shares its CPU with the loop, so it sleeps, and another keeps watch.
	done := make(chan error)
	go func() {
		r, err := w.await(ctx, "MPI_Recv", StallLimit+time.Duration(b.Size)*timeForAByte, due)
		b.Columns, b.Scheduled, b.Usage = r.Columns, r.Scheduled, r.Usage
		done <- err
	}()
	return <-done
}

// Pause stops every thread of the library.
func (w *Worker) Pause() { _ = w.process.Process.Signal(unix.SIGSTOP) }

// Resume undoes Pause.
func (w *Worker) Resume() { _ = w.process.Process.Signal(unix.SIGCONT) }

// Rest ends the calls that keep an idle library going. Both ranks must rest before either calls Finalize. With UCX,
// a rank that answers the other's farewell too early gets no answer to its own, and both stay in MPI_Finalize for good.
func (w *Worker) Rest() error {
	w.Resume()
	w.ask(request{Rest: true})
	_, err := w.await(context.Background(), "the library's process", exitLimit, always)
	return err
}

// Finalize leaves the job in good order, and ends the worker. After an error, Kill must follow.
func (w *Worker) Finalize() error { return w.endBy("MPI_Finalize", request{Finalize: true}) }

// Abort has the launcher end both ranks. Kill must follow.
func (w *Worker) Abort() { _ = w.endBy("MPI_Abort", request{Abort: true}) }

func (w *Worker) endBy(call string, r request) error {
	w.Resume()
	w.ask(r)
	select {
	case <-w.Ended:
		return nil
	case <-time.After(exitLimit):
		return fmt.Errorf("%s %w for %v", call, ErrStalled, exitLimit)
	}
}

// Kill ends the worker without a word to the launcher.
func (w *Worker) Kill() { _ = w.process.Process.Kill() }
