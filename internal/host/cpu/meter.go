package cpu

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Meter counts the CPU time of one thread of this process, and any thread may read it. It goes by that
// thread's clock, which unlike the figures in /proc is up to date while the thread runs.
type Meter struct {
	clock int32
	at    int64 // of the latest reading, by hot.Now
	used  time.Duration
}

// NewMeter begins to count for the calling thread.
func NewMeter() *Meter {
	const scheduled, ofThread = 2, 4 // CPUCLOCK_SCHED and CPUCLOCK_PERTHREAD_MASK, as in pthread_getcpuclockid(3)
	m := &Meter{clock: int32(^unix.Gettid()<<3 | scheduled | ofThread)}
	m.Take()
	return m
}

// SkipTo leaves out what came before the end of a loop's warm-up, if the loop has marked that.
func (m *Meter) SkipTo(warm live.Warm) {
	if warm.At != 0 {
		m.at, m.used = warm.At, warm.CPU
	}
}

// Take returns the time since the last call, or nothing if the kernel has no such clock.
func (m *Meter) Take() record.Usage {
	var reading unix.Timespec
	if unix.ClockGettime(m.clock, &reading) != nil {
		return record.Usage{}
	}
	now, used := hot.Now(), time.Duration(reading.Nano())
	usage := record.Usage{Wall: time.Duration(now - m.at), CPU: used - m.used}
	m.at, m.used = now, used
	return usage
}
