package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/control/shell"
)

// statusSSH is the exit status of ssh when it has failed itself.
const statusSSH = 255

// Remote is a host that the system's ssh reaches. Ports, keys and the like come from ssh's own configuration.
type Remote struct {
	Login string // [USER@]HOST
	// Program is the path of rawlat there. Without it that is this program's
	// path if the host has it, as in a shared home, or else the rawlat in its PATH.
	Program string
}

func (r Remote) host() string { return r.Login[strings.LastIndex(r.Login, "@")+1:] }

// Address returns the name or address that ssh connects to, since the login may be an alias that only ssh knows.
func (r Remote) Address(ctx context.Context) (string, error) {
	if err := MayStart("--ssh"); err != nil {
		return "", err
	}
	settings, err := exec.CommandContext(ctx, "ssh", "-G", "--", r.Login).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok && len(failure.Stderr) > 0 {
		err = errors.New(strings.Join(strings.Fields(string(failure.Stderr)), " "))
	}
	if err != nil {
		return "", fmt.Errorf("ssh cannot be used for %s (%w): start 'rawlat serve' there yourself", r.host(), err)
	}
	for line := range strings.Lines(string(settings)) {
		if name, found := strings.CutPrefix(strings.TrimSpace(line), "hostname "); found {
			return name, nil
		}
	}
	return r.host(), nil
}

// Rawlat starts rawlat on the host, with the given arguments.
func (r Remote) Rawlat(args ...string) (*Far, error) {
	program, find := r.Program, ""
	if program == "" {
		program, _ = os.Executable()
		find = `test -x "$p" || p=rawlat; `
	}
	return r.start("rawlat", find, append([]string{program}, args...))
}

// Run starts another program on the host. The name is that program's in messages.
func (r Remote) Run(name string, words ...string) (*Far, error) { return r.start(name, "", words) }

// start has the far shell run find, which may change the program $p, and then the program.
func (r Remote) start(name, find string, words []string) (*Far, error) {
	if err := MayStart("--ssh"); err != nil {
		return nil, err
	}
	if _, err := exec.LookPath("ssh"); err != nil {
		return nil, fmt.Errorf("--ssh needs the program ssh: %w", err)
	}
	// The far shell does not exec, so that it turns a fatal signal into an exit
	// status. ssh would report the signal as it does a broken connection.
	remote := shell.Join(append([]string{"sh", "-c", `p=$0; ` + find + `"$p" "$@"; exit $?`}, words...))
	// Ctrl-C goes to the whole process group. ssh must outlive it, so that the far end can hand over what it has.
	// A process group of its own would keep ssh from asking for a password.
	const deaf = `trap '' INT TERM HUP QUIT; exec ssh "$@"`
	cmd := exec.Command("sh", "-c", deaf, "ssh", "-T", "--", r.Login, remote)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	far, err := Start(name+" on "+r.host(), cmd, startFromLastingThread)
	if err == nil {
		far.viaSSH = true
	}
	return far, err
}

// lastingThread runs what it is sent on a thread that never ends.
var lastingThread = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for do := range work {
			do()
		}
	}()
	return work
})

// startFromLastingThread is for Pdeathsig, which fires when the thread that forked ends, and not the process.
func startFromLastingThread(cmd *exec.Cmd) error {
	started := make(chan error)
	lastingThread() <- func() { started <- cmd.Start() }
	return <-started
}

// sshFailure reads the status of ssh, which is the far program's unless ssh itself has failed.
func (f *Far) sshFailure(status unix.WaitStatus) error {
	switch code := status.ExitStatus(); {
	case status.Signaled():
		return fmt.Errorf("the ssh to %s was killed here by %s", f.name, unix.SignalName(status.Signal()))
	case code == statusSSH:
		return fmt.Errorf("ssh failed, or lost its connection to %s%s", f.name, f.said.quote())
	case code == statusNotFound && strings.HasPrefix(f.name, "rawlat "):
		return fmt.Errorf("%s has no rawlat: copy it there, into the PATH or to where --remote-path says",
			strings.TrimPrefix(f.name, "rawlat on "))
	case code == statusCannotRun:
		return fmt.Errorf("%s cannot be run%s", f.name, f.said.quote())
	case code > statusSignaled && unix.SignalName(unix.Signal(code-statusSignaled)) != "":
		return f.killedBy(unix.Signal(code - statusSignaled))
	default:
		return f.endedWith(code)
	}
}
