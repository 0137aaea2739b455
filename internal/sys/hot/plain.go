//go:build go1.28 || plain || race || msan || asan

package hot

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Tuned reports whether this build may rely on how the runtime works inside.
const Tuned = false

// Now reads CLOCK_MONOTONIC in nanoseconds.
//
// The runtime cannot preempt a nosplit function. Now is not one, and is never
// inlined into one, so that a timed loop cannot hold up the collector.
//
//go:noinline
func Now() int64 { return origin + int64(time.Since(start)) }

var start = time.Now()

// origin is what CLOCK_MONOTONIC read at start, which package time hides. It is
// needed because Now's readings are compared with the kernel's own stamps.
//
// The two coarse clocks move together, so they give the exact distance from the
// wall clock to the monotonic one. time.Now reads both of those, some tens of
// nanoseconds apart, and that is the error. The median passes over the tries
// that a tick or an interruption has spoiled.
var origin = func() int64 {
	var tries [31]int64
	for i := range tries {
		var wall, monotonic unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &wall)
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &monotonic)
		now := time.Now()
		tries[i] = now.UnixNano() - (wall.Nano() - monotonic.Nano()) - int64(now.Sub(start))
	}
	slices.Sort(tries[:])
	return tries[len(tries)/2]
}()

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
