package local

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A steady loop's rows are collected and written while it runs, which takes a few percent of a CPU. Where every CPU
// has a spinning loop, the scheduler would give that work whole time slices, and the probes that fall due in them
// would go out late and in bursts. So the work is done aside: on a thread of the lowest priority, which the loop
// preempts at once, while the loop lends it its CPU by sleeping from each exchange until just before the next.
// That keeps the rate, but waking still slows those exchanges: package steady sets them aside.

const (
	// shortestGap is the least time between exchanges in which a loop can lend enough of its CPU.
	shortestGap = 75 * time.Microsecond
	// busyShare is the share of its time that a loop waits for its CPU on a busy host. Other programs would then
	// take all the time that it lends. Beside one of those it waits half of the time; being woken costs it a tenth.
	busyShare = 0.25
	// holdOff is how long a loop keeps its CPU after other programs took what it lent.
	holdOff = 5 * time.Second
	// longestLoan bounds the time at the lowest priority of a server that cannot see the loop that lends to it.
	longestLoan = 500 * time.Millisecond
)

// aside is a job's state for that.
type aside struct {
	possible  bool        // as mayLend has it
	work      chan func() // to the thread, once it is started
	thread    int
	notBefore time.Time // other programs took the CPU when it was last lent

	// The first loop's wait for its CPU, and when that was read.
	waited time.Duration
	read   time.Time
}

// mayLend reports whether a steady loop can lend its CPU, given the mean gap between its exchanges.
// One that sleeps anyway has none to lend.
func mayLend(traits probe.Traits, wait record.Wait, gap time.Duration) bool {
	return traits.Lends && wait == record.Spin && gap >= shortestGap && canRegainPriority()
}

// HasSpareCPU reports whether this process may run on a CPU that is in neither list.
func HasSpareCPU(own, taken []int) bool { return !within(cpu.Allowed(), slices.Concat(own, taken)) }

// Aside does work so that it holds up none of the job's loops, as far as that is possible, and waits for it.
// It passes on whether the first loop is lending its CPU meanwhile.
// proberLends says that the prober's loop does, which a server on the prober's kernel can use too.
func (j *Job) Aside(proberLends bool, work func(lending bool)) {
	switch {
	case j.canLend():
		first := j.loops[0]
		before, _ := j.firstWaited()
		first.batch.Live.Lend.Store(true)
		j.aside.run(first.flow.CPUs[0], func() { work(true) }, func(since time.Duration) bool {
			waited, _ := j.firstWaited()
			if waited-before < time.Duration(busyShare*float64(max(since, 100*time.Millisecond))) {
				return false
			}
			first.batch.Live.Lend.Store(false)
			j.aside.notBefore = time.Now().Add(holdOff)
			return true
		})
		first.batch.Live.Lend.Store(false)
	case proberLends && canRegainPriority() && len(j.start.Taken) > 0 && !HasSpareCPU(nil, j.start.Taken):
		j.aside.run(j.start.Taken[0], func() { work(false) }, func(since time.Duration) bool { return since > longestLoan })
	default:
		work(false)
	}
}

// canLend reports whether the first loop needs to lend its CPU, and can.
func (j *Job) canLend() bool {
	if !j.Running() || len(j.loops) == 0 || !j.aside.possible || time.Now().Before(j.aside.notBefore) {
		return false
	}
	first := j.loops[0]
	if len(first.flow.CPUs) == 0 || HasSpareCPU(first.flow.CPUs, j.start.Taken) {
		return false
	}
	waited, known := j.firstWaited()
	a := &j.aside
	if a.read.IsZero() {
		j.locked(func() { a.waited, a.read = first.waited, first.counted })
	}
	since := time.Since(a.read)
	busy := float64(waited-a.waited) > busyShare*float64(max(since, 100*time.Millisecond))
	if since > time.Second {
		a.waited, a.read = waited, time.Now()
	}
	return known && !busy
}

// firstWaited returns how long the first loop has waited for its CPU.
func (j *Job) firstWaited() (time.Duration, bool) {
	var thread string
	j.locked(func() { thread = j.loops[0].thread })
	return cpu.RunQueue(thread)
}

// run does work at the lowest priority, on a CPU. From when starved reports true, it has the usual priority.
func (a *aside) run(where int, work func(), starved func(since time.Duration) bool) {
	if a.work == nil {
		a.work = make(chan func())
		jobs := a.work
		a.thread = onOwnThread(func() {
			for job := range jobs {
				job()
			}
		})
	}
	var only unix.CPUSet
	only.Set(where)
	_ = unix.SchedSetaffinity(a.thread, &only)
	setPolicy(a.thread, unix.SCHED_IDLE)
	done, began := make(chan struct{}), time.Now()
	a.work <- func() {
		defer close(done)
		work()
	}
	look := time.NewTicker(15 * time.Millisecond)
	defer look.Stop()
	for {
		select {
		case <-done:
			return
		case <-look.C:
			if starved(time.Since(began)) {
				setPolicy(a.thread, unix.SCHED_NORMAL)
				look.Stop()
			}
		}
	}
}

// canRegainPriority reports whether a thread may leave the lowest priority again, which takes CAP_SYS_NICE or a
// limit that allows it. If not, a program that became busy could starve the work for seconds.
var canRegainPriority = sync.OnceValue(func() bool {
	can := make(chan bool)
	onOwnThread(func() { can <- setPolicy(0, unix.SCHED_IDLE) && setPolicy(0, unix.SCHED_NORMAL) })
	return <-can
})

// onOwnThread starts f on a thread that ends with it, and returns that thread's ID. It is never the main
// thread, which cannot end, and gets the signals.
func onOwnThread(f func()) int {
	thread := make(chan int)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			thread <- onOwnThread(f)
			return
		}
		thread <- unix.Gettid()
		f()
	}()
	return <-thread
}

// setPolicy changes a thread's scheduling policy, and keeps its niceness.
func setPolicy(thread int, policy uint32) bool {
	attr, err := unix.SchedGetAttr(thread, 0)
	return err == nil && unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: policy, Nice: attr.Nice}, 0) == nil
}

func (a *aside) close() {
	if a.work != nil {
		close(a.work)
		a.work = nil
	}
}
