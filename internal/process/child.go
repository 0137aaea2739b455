// Package process starts and follows other processes. A Child is a user's command, run so that neither it nor
// its caller notices rawlat in between: descriptors, environment, signals and exit status pass through.
// A Far is the far end of a measurement, which Remote starts through ssh.
package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// StartError is a command that could not be started.
type StartError struct {
	error
	Status int // as a shell gives it: 127 for not found, otherwise 126
}

// The exit statuses with which a shell says what went wrong.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignaled  = 128 // and the signal's number
)

// NeverRan reports whether an exit status is that of a shell, or of env, that could not start its program.
func NeverRan(status int) bool { return status == statusCannotRun || status == statusNotFound }

// Child is a running command.
type Child struct {
	PID   int
	Began time.Time // just before the fork
	// Changed receives when a child of this process has stopped or ended. Then call Reap.
	Changed chan os.Signal
	// Signals receives what was sent to this process. Give each to Forward.
	Signals chan os.Signal

	sentinel           *sentinel
	stopped, stopAsked bool // whether the command has stopped, and whether this process was asked to
}

// NoCgroup leaves the command in this process's cgroup.
const NoCgroup = -1

// NewChild readies this process to be a command's parent. The goroutine that
// calls it must call Start and live as long as the command.
func NewChild() *Child {
	runtime.LockOSThread() // Pdeathsig fires when the forking thread ends
	// Orphans then stay in this process's tree, where their sockets can be found.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	c := &Child{Changed: make(chan os.Signal, 1), Signals: make(chan os.Signal, 64), sentinel: startSentinel()}
	signal.Notify(c.Changed, unix.SIGCHLD)
	return c
}

// Start runs the command as execvp would, in the cgroup that the descriptor names.
func (c *Child) Start(command []string, cgroup int) error {
	path, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return startError(command[0], errors.Unwrap(err))
	}
	// A signal that is ignored, as under nohup, is inherited so only while it has no handler here.
	for _, forwarded := range forwardedSignals() {
		if signal.Ignored(forwarded) {
			defer signal.Notify(c.Signals, forwarded)
		} else {
			signal.Notify(c.Signals, forwarded)
		}
	}
	// ForkExec leaves open every further descriptor that this process inherited, such as PMI_FD.
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{
		Pdeathsig:   unix.SIGKILL, // the one fatal signal that cannot be forwarded
		UseCgroupFD: cgroup != NoCgroup,
		CgroupFD:    cgroup,
	}}
	c.Began = time.Now()
	c.PID, err = syscall.ForkExec(path, command, attr)
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		c.PID, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, command[1:]...), attr)
	}
	if err != nil {
		return startError(command[0], err)
	}
	signal.Ignore(unix.SIGPIPE) // a closed stderr must not replace the command's status
	releasePipes()
	return nil
}

func startError(name string, err error) error {
	switch {
	case errors.Is(err, exec.ErrNotFound):
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			err := fmt.Errorf("%q: command not found in PATH; for the file here, write ./%s", name, name)
			return StartError{err, statusNotFound}
		}
		return StartError{fmt.Errorf("%q: command not found in PATH", name), statusNotFound}
	case errors.Is(err, fs.ErrNotExist):
		return StartError{fmt.Errorf("%q: no such file, or its interpreter is missing", name), statusNotFound}
	}
	return StartError{fmt.Errorf("%q cannot be run: %w", name, err), statusCannotRun}
}

// releasePipes drops this process's copies of the inherited pipes but stderr, so
// that their other ends see it when the command closes them.
func releasePipes() {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(null)
	for _, fd := range openDescriptors() {
		var stat unix.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		inherited := err == nil && flags&unix.FD_CLOEXEC == 0
		if inherited && fd != 2 && unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			_ = unix.Dup3(null, fd, 0)
		}
	}
}

func openDescriptors() []int {
	entries, _ := os.ReadDir("/proc/self/fd")
	var fds []int
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			fds = append(fds, fd)
		}
	}
	return fds
}

// Exit is how a command ended.
type Exit struct{ status unix.WaitStatus }

// Ended reports whether the command has ended, and leaves it for Reap.
func (c *Child) Ended() bool { return isZombie(c.PID) }

func isZombie(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo != 0
}

// Reap collects the children that have ended, and reports whether the command is among them.
func (c *Child) Reap() (exit Exit, ended bool) {
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED|unix.WCONTINUED, nil)
		switch {
		case pid <= 0:
			if !ended {
				c.followStop()
			}
			return exit, ended
		case pid == c.PID && (status.Exited() || status.Signaled()):
			exit, ended = Exit{status}, true
		case pid == c.PID:
			c.stopped = status.Stopped()
		case status.Exited() || status.Signaled():
			if far, ok := farEnds.Load(pid); ok {
				far.(*Far).status.Store(&status)
			}
		}
	}
}

// Close ends the helper process. Signals stay caught, so that a launcher which
// is winding the job up does not cut the report short.
func (c *Child) Close() { c.sentinel.close() }

// Status returns the exit status as a shell gives it.
func (e Exit) Status() int {
	if e.status.Signaled() {
		return statusSignaled + int(e.status.Signal())
	}
	return e.status.ExitStatus()
}

// Repeat ends this process by the signal that killed the command, if one did.
func (e Exit) Repeat() {
	if e.status.Signaled() {
		dieOf(e.status.Signal())
	}
}
