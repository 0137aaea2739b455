package process

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stopWait is how long a far end may take to end once its input has, before it is killed.
	stopWait = 3 * time.Second
	// newsWait is how long the news of a far end's death may lag behind its broken connections.
	newsWait = 500 * time.Millisecond
)

// Far is the far end of a measurement: a program on another host or in another namespace, which is
// expected to end when its input does. Its standard error is kept, to say why it ended.
type Far struct {
	Input  io.WriteCloser
	Output *bufio.Reader

	name   string // such as "rawlat on node2"
	viaSSH bool
	cmd    *exec.Cmd
	output io.Closer
	said   transcript

	waited sync.Once
	status atomic.Pointer[unix.WaitStatus] // nil until it has ended
	killed atomic.Bool                     // by this process
}

// farEnds holds the running ones by process id. Child.Reap collects every child of this process, and so may get theirs.
var farEnds sync.Map

// Start runs cmd through start, which is (*exec.Cmd).Start or does that in another namespace.
// The name is the far end's in messages.
func Start(name string, cmd *exec.Cmd, start func(*exec.Cmd) error) (*Far, error) {
	f := &Far{name: name, cmd: cmd}
	cmd.Stderr, cmd.WaitDelay = &f.said, time.Second
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = start(cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", name, err)
	}
	f.Input, f.Output, f.output = input, bufio.NewReader(output), output
	farEnds.Store(cmd.Process.Pid, f)
	return f, nil
}

// Await reads up to the line that begins with a prefix, and returns the rest of that line. A remote
// shell's start-up files may print before it. After an error the far end has ended.
func (f *Far) Await(ctx context.Context, prefix string) (string, error) {
	const longestLine = 1 << 20
	defer context.AfterFunc(ctx, f.Kill)()
	var line []byte
	for {
		part, err := f.Output.ReadSlice('\n')
		if len(line) < longestLine {
			line = append(line, part...)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			break
		}
		if rest, found := bytes.CutPrefix(line, []byte(prefix)); found {
			return string(bytes.TrimSpace(rest)), nil
		}
		line = line[:0]
	}
	failure := f.Stop()
	if ctx.Err() != nil {
		return "", fmt.Errorf("%w before %s had started%s", context.Cause(ctx), f.name, f.said.quote())
	}
	return "", cmp.Or(failure, fmt.Errorf("%s ended at once%s", f.name, f.said.quote()))
}

// Kill ends the far end at once, or the ssh that leads to it, and with that any read of Output. Stop must still follow.
func (f *Far) Kill() {
	if !f.hasEnded() {
		f.killed.Store(true)
	}
	_ = f.cmd.Process.Kill()
	_ = f.output.Close()
}

// Stop closes the far end's input, waits for it to end, and says why it failed, if it did. It may be called again.
func (f *Far) Stop() error {
	f.waited.Do(func() {
		_ = f.Input.Close()
		defer time.AfterFunc(stopWait, f.Kill).Stop()
		_ = f.cmd.Wait()
		if state := f.cmd.ProcessState; state != nil {
			f.status.Store(new(unix.WaitStatus(state.Sys().(syscall.WaitStatus))))
		}
		farEnds.Delete(f.cmd.Process.Pid)
	})
	status := f.status.Load()
	switch {
	case status == nil || status.Exited() && status.ExitStatus() == 0:
		return nil
	case f.killed.Load():
		return fmt.Errorf("%s did not respond, and was given up%s", f.name, f.said.quote())
	case f.viaSSH:
		return f.sshFailure(*status)
	case status.Signaled():
		return f.killedBy(status.Signal())
	}
	return f.endedWith(status.ExitStatus())
}

// Died says why those of the far ends have ended that nobody has stopped. It is nil if all still run.
// Ask it when a measurement has failed, since it may wait a moment.
func Died(ends ...*Far) error {
	for began := time.Now(); len(ends) > 0 && time.Since(began) < newsWait; time.Sleep(10 * time.Millisecond) {
		if slices.ContainsFunc(ends, (*Far).hasEnded) {
			break
		}
	}
	var causes []error
	for _, f := range ends {
		if f.hasEnded() {
			causes = append(causes, cmp.Or(f.Stop(), fmt.Errorf("%s was told to end, as by a signal there", f.name)))
		}
	}
	return errors.Join(causes...)
}

func (f *Far) hasEnded() bool { return f.status.Load() != nil || isZombie(f.cmd.Process.Pid) }

func (f *Far) killedBy(signal unix.Signal) error {
	hint := ""
	if signal == unix.SIGKILL {
		hint = ", as by kill -9 or for want of memory"
	}
	return fmt.Errorf("%s was killed by %s%s", f.name, unix.SignalName(signal), hint)
}

func (f *Far) endedWith(status int) error {
	return fmt.Errorf("%s ended with status %d%s", f.name, status, f.said.quote())
}

// Said returns what the far end has written to its standard error, or the start and end of that.
func (f *Far) Said() string { return f.said.String() }

// transcript keeps the start of what a program says, where a Go program's panic has its cause, and the end.
type transcript struct {
	lock       sync.Mutex
	head, tail []byte
	cut        bool
}

func (t *transcript) Write(data []byte) (int, error) {
	const kept = 600 // bytes at each end
	t.lock.Lock()
	defer t.lock.Unlock()
	n := min(len(data), kept-len(t.head))
	t.head, t.tail = append(t.head, data[:n]...), append(t.tail, data[n:]...)
	if over := len(t.tail) - kept; over > 0 {
		t.tail, t.cut = t.tail[over:], true
	}
	return len(data), nil
}

func (t *transcript) String() string {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.cut {
		return string(t.head) + " ... " + string(t.tail)
	}
	return string(t.head) + string(t.tail)
}

// quote returns the transcript as the end of a one-line message.
func (t *transcript) quote() string {
	words := strings.Fields(t.String())
	if len(words) == 0 {
		return ""
	}
	return ": " + strings.Join(words, " ")
}
