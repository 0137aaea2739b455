package rig

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/netlab"
)

// Process is a command that a test started. It is killed when the test ends.
type Process struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr output
	ended          chan struct{}
}

type output struct {
	lock sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.lock.Lock()
	defer o.lock.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.lock.Lock()
	defer o.lock.Unlock()
	return o.text.String()
}

// Start starts a command on a host, or outside any lab if the host is nil.
func Start(t testing.TB, host *netlab.Host, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, 5*time.Second
	start := cmd.Start
	if host != nil {
		start = func() error { return host.Start(cmd) }
	}
	Must(t, start())
	go func() {
		defer close(p.ended)
		_ = cmd.Wait()
	}()
	t.Cleanup(p.Kill)
	return p
}

// Kill ends the process as kill -9 does.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	<-p.ended
}

// Send sends the process a signal.
func (p *Process) Send(signal syscall.Signal) { Must(p.t, p.Process.Signal(signal)) }

// Out returns what the process has printed on its standard output.
func (p *Process) Out() string { return p.stdout.String() }

// Err returns what the process has printed on its standard error.
func (p *Process) Err() string { return p.stderr.String() }

// hang is so long that only a real hang reaches it, even in an emulated guest.
const hang = 5 * time.Minute

// Expect waits for the process to end with a status, having printed each
// phrase on either stream. Line breaks within a phrase do not matter.
func (p *Process) Expect(status int, phrases ...string) *Process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(hang):
		p.t.Fatalf("%v hangs\n%s%s", p.Args, p.Out(), p.Err())
	}
	said := p.Out() + p.Err()
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%v: exit status %d, want %d\n%s", p.Args, got, status, said)
	}
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(said), " "), phrase) {
			p.t.Errorf("%v does not say %q:\n%s", p.Args, phrase, said)
		}
	}
	return p
}

// Await waits until the process has printed a phrase.
func (p *Process) Await(phrase string) *Process {
	p.t.Helper()
	Eventually(p.t, phrase+" from "+strings.Join(p.Args, " "), func() bool {
		select {
		case <-p.ended:
			if said := p.Out() + p.Err(); !strings.Contains(said, phrase) {
				p.t.Fatalf("%v ended without saying %q:\n%s", p.Args, phrase, said)
			}
		default:
		}
		return strings.Contains(p.Out()+p.Err(), phrase)
	})
	return p
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(hang / 3); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Nobody makes a command run as a user with no privilege.
func Nobody(cmd *exec.Cmd) *exec.Cmd {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	return cmd
}

// OpenDir returns a temporary folder that any user may write to.
func OpenDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rawlat-test-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Must(t, os.Chmod(dir, 0o777))
	return dir
}
