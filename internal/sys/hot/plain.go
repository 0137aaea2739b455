//go:build go1.28 || plain || race || msan || asan

package hot

import (
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Tuned reports whether this build may rely on how the runtime works inside.
const Tuned = false

// Now reads CLOCK_MONOTONIC in nanoseconds. It asks the kernel, because package
// time hides the clock's origin, and these readings meet the kernel's own stamps.
//
// The runtime cannot preempt a nosplit function. Now is not one, and is never
// inlined into one, so that a timed loop cannot hold up the collector.
//
//go:noinline
func Now() int64 {
	var now unix.Timespec
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

var (
	lock  sync.Mutex
	loops int // between Enter and Exit
)

// Enter begins a timed loop. A loop keeps its processor even while it sleeps in
// the kernel, so Enter sees to it that each has one, and that one more is left.
func Enter() {
	lock.Lock()
	defer lock.Unlock()
	loops++
	if runtime.GOMAXPROCS(0) <= loops {
		runtime.GOMAXPROCS(loops + 1)
	}
}

// Exit ends what Enter began.
func Exit() {
	lock.Lock()
	defer lock.Unlock()
	loops--
}
