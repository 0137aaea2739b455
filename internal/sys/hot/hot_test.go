package hot

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestNowIsTheKernelsMonotonicClock(t *testing.T) {
	for range 1000 {
		var kernel unix.Timespec
		before := Now()
		err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &kernel)
		if after := Now(); err != nil || kernel.Nano() < before || kernel.Nano() > after {
			t.Fatalf("the kernel read %d between %d and %d: %v", kernel.Nano(), before, after, err)
		}
	}
}

// spinUntil reports whether it was stopped before the deadline.
//
//go:nosplit
//go:noinline
func spinUntil(started, stop *atomic.Bool, deadline int64) bool {
	started.Store(true)
	for Now() < deadline {
		if stop.Load() {
			return true
		}
	}
	return false
}

func TestALoopDoesNotHoldUpTheCollector(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var started, stop atomic.Bool
	stopped := make(chan bool)
	go func() {
		Enter()
		inTime := spinUntil(&started, &stop, Now()+int64(time.Minute))
		Exit()
		stopped <- inTime
	}()
	for !started.Load() {
		time.Sleep(time.Millisecond)
	}
	runtime.GC()
	stop.Store(true)
	if !<-stopped {
		t.Error("the collector waited for the loop to end")
	}
}

func BenchmarkNow(b *testing.B) {
	for b.Loop() {
		Now()
	}
}
