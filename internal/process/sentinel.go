package process

import (
	"os"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sentinel is an idle process in this process group with every signal blocked. A
// signal does not say whether it was sent to one process or to its group, but
// only in the second case is it pending in the sentinel too.
type sentinel struct {
	pid    int
	socket int
}

// signalWait is how long the sentinel waits for a signal. Slurm signals a job's processes one by one.
const signalWait = 20 * time.Millisecond

// sentinelState is all that the forked process touches.
type sentinelState struct {
	socket  uintptr
	toClose []int
	args    [][]byte
	name    [16]byte
	timeout unix.Timespec
	set     uint64
}

// startSentinel returns nil if it cannot, and every signal is then forwarded. The thread must be locked.
func startSentinel() *sentinel {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(pair[1])
	state := &sentinelState{
		socket:  uintptr(pair[1]),
		toClose: slices.DeleteFunc(append(openDescriptors(), pair[0]), func(fd int) bool { return fd == pair[1] }),
		timeout: unix.NsecToTimespec(signalWait.Nanoseconds()),
	}
	copy(state.name[:], "signal-witness")
	for _, arg := range os.Args { // these strings lie in the memory that /proc/PID/cmdline shows
		state.args = append(state.args, unsafe.Slice(unsafe.StringData(arg), len(arg)))
	}
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	pid := forkSentinel(state)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	if pid < 0 {
		unix.Close(pair[0])
		return nil
	}
	// Someone may have stopped the sentinel; that must not stop this process too.
	limit := unix.NsecToTimeval(time.Second.Nanoseconds())
	_ = unix.SetsockoptTimeval(pair[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit)
	return &sentinel{pid: pid, socket: pair[0]}
}

// forkSentinel forks without exec, which costs a few pages where a second Go
// runtime would cost megabytes. The copy has no runtime, so it may only make raw system calls.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkSentinel(s *sentinelState) int {
	// With no exit signal, the sentinel is invisible to wait4(-1).
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, 0, 0, 0, 0, 0, 0)
	if errno != 0 {
		return -1
	}
	if pid != 0 {
		return int(pid)
	}
	for _, fd := range s.toClose {
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, uintptr(fd), 0, 0, 0, 0, 0)
	}
	// Under rawlat's name, "pkill rawlat" would look like a signal to the group.
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&s.name)), 0, 0, 0, 0)
	for _, arg := range s.args {
		clear(arg)
	}
	for {
		set := uintptr(unsafe.Pointer(&s.set))
		if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, s.socket, set, sigsetSize, 0, 0, 0); n != sigsetSize {
			_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
		}
		_, _, errno := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, set, 0, uintptr(unsafe.Pointer(&s.timeout)),
			sigsetSize, 0, 0)
		if errno != 0 {
			s.set = 0
		}
		_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, s.socket, set, sigsetSize, 0, 0, 0)
	}
}

// alsoGot reports whether the signal is pending in the sentinel, and clears it there.
func (s *sentinel) alsoGot(sig unix.Signal) bool {
	if s == nil {
		return false
	}
	asked := uint64(1) << (sig - 1)
	set := asked
	message := unsafe.Slice((*byte)(unsafe.Pointer(&set)), sigsetSize)
	if unix.Sendto(s.socket, message, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT, nil) != nil {
		return false
	}
	for {
		if n, err := unix.Read(s.socket, message); err != unix.EINTR {
			return n == sigsetSize && set == asked
		}
	}
}

func (s *sentinel) close() {
	if s != nil {
		unix.Close(s.socket)
		_ = unix.Kill(s.pid, unix.SIGKILL)
		_, _ = unix.Wait4(s.pid, nil, unix.WALL, nil)
	}
}
