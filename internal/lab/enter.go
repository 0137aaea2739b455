// Package lab sets up what "rawlat lab" measures: a network of namespaces with
// an ordinary "rawlat serve" at the far end and another in the middle.
package lab

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/rawlat/rawlat/internal/sys/privilege"
)

// insideVariable marks the copy of the program that Enter starts.
const insideVariable = "RAWLAT_INSIDE_LAB"

// NoNamespaces is the status with which that copy ends, having printed nothing,
// when it cannot build a network. Some systems grant a user namespace but no rights in it.
const NoNamespaces = 125

// Inside reports whether this process was started by Enter.
func Inside() bool { return os.Getenv(insideVariable) != "" && !privilege.Raised() }

// Enter runs this program's command line again in a fresh network namespace,
// since a Go process cannot move all its threads into one. It returns the
// copy's exit status, or NoNamespaces.
func Enter(ctx context.Context) int {
	// A copy with capabilities would lose them in a user namespace.
	if privilege.Raised() {
		return NoNamespaces
	}
	status := again(ctx, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET})
	if status != NoNamespaces {
		return status
	}
	return again(ctx, &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNET | syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	})
}

func again(ctx context.Context, attributes *syscall.SysProcAttr) int {
	// The signal comes when the thread that forked ends, so that must last.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	attributes.Pdeathsig = syscall.SIGKILL
	cmd := self(os.Args[1:]...)
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdin, os.Stdout, os.Stderr, attributes
	if cmd.Start() != nil {
		return NoNamespaces
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(os.Interrupt) })()
	if failure, ok := errors.AsType[*exec.ExitError](cmd.Wait()); ok {
		return max(failure.ExitCode(), 1)
	}
	return 0
}

// KeepName gives a copy that the lab started its program's name again. The kernel
// calls it "exe", and so would ps and the causes of slow exchanges.
func KeepName() {
	if !Inside() {
		return
	}
	threads, _ := filepath.Glob("/proc/self/task/*/comm")
	for _, comm := range threads {
		_ = os.WriteFile(comm, []byte(filepath.Base(os.Args[0])), 0)
	}
}

func self(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0] = os.Args[0]
	return cmd
}
