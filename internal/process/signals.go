package process

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const sigsetSize = 8 // of the kernel's sigset_t

func forwardedSignals() []os.Signal {
	signals := []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM,
		unix.SIGCONT, unix.SIGTSTP, unix.SIGXCPU, unix.SIGVTALRM, unix.SIGWINCH, unix.SIGIO, unix.SIGPWR,
	}
	for realTime := unix.Signal(35); realTime <= 64; realTime++ { // Go cannot catch the three below
		signals = append(signals, realTime)
	}
	return signals
}

// Forward passes a signal on, unless it went to the whole process group and so
// the command has it already: mpirun takes a second Ctrl-C as an order to skip its clean-up.
func (c *Child) Forward(received os.Signal) {
	sig := received.(unix.Signal)
	group, _ := unix.Getpgid(c.PID)
	if !c.sentinel.alsoGot(sig) || group != unix.Getpgrp() {
		_ = unix.Kill(c.PID, sig)
	}
	if sig == unix.SIGTSTP || sig == unix.SIGCONT {
		c.stopAsked = sig == unix.SIGTSTP
		c.followStop()
	}
}

// followStop stops this process once a Ctrl-Z has stopped the command. The shell
// is waiting for its own child, which is this process, to stop.
func (c *Child) followStop() {
	if c.stopped && c.stopAsked {
		c.stopped, c.stopAsked = false, false
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
}

// dieOf ends this process by a signal. It bypasses the Go runtime,
// which would answer SIGSEGV or SIGQUIT with a stack dump.
func dieOf(sig unix.Signal) {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // a second core file would overwrite the command's
	var byDefault [4]uint64                          // a struct sigaction with SIG_DFL
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, sigsetSize,
		0, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
}
