package local

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Job is this host's part in one batch, with a thread for each pair. Its life is NewJob, Prepare, Begin and Close,
// and its stamps are taken by Collect. A box's job has no thread, and only watches.
type Job struct {
	host   *Host
	start  wire.Start
	source record.Source
	loops  []*loop
	stamps stampState
	aside  aside

	gate    chan struct{} // closed to let the threads into their loops
	done    chan struct{} // closed when the last loop has returned
	threads sync.WaitGroup

	lock    sync.Mutex // for the fields below, and those of each loop that say so
	running int
	usage   usageMeter
	cpu     *record.Scheduled // not yet collected
	err     error             // the first of any loop
}

// loop is one pair's timed loop.
type loop struct {
	flow  *Flow
	batch *probe.Batch

	// The job's lock guards these.
	report   wire.Report   // as it stood before the loop, or after it once it has returned
	thread   string        // as cpu.Thread names it, while it is in the loop
	threadID int           // of that thread, also after the loop
	counted  time.Time     // when its time was last counted
	waited   time.Duration // for a CPU, by then
}

// NewJob checks a request and makes its batches. A prober then fills in how they are paced.
func (h *Host) NewJob(start wire.Start) (*Job, error) {
	if len(start.Pairs) > wire.MaxPairs {
		return nil, fmt.Errorf("a batch may have at most %d pairs", wire.MaxPairs)
	}
	if w := start.Window; w < 0 || w&(w-1) != 0 || w > wire.MaxWindow/max(len(start.Pairs), 1) {
		return nil, errors.New("the window is past this host's limits")
	}
	j := &Job{host: h, start: start, source: record.SourceNone, gate: make(chan struct{}), done: make(chan struct{})}
	switch start.Depth {
	case wire.UserPoints:
		j.source = record.SourceUser
	case wire.EveryPoint:
		j.source = h.Stamps
	}
	if start.Depth != wire.RoundTripOnly {
		j.stamps.explainer = h.explainer
	}
	exchanges, bytes := 0, record.Size(0)
	for _, pair := range start.Pairs {
		f := h.flows[pair.Flow]
		if f == nil || !f.connected || slices.ContainsFunc(j.loops, func(l *loop) bool { return l.flow == f }) {
			return nil, fmt.Errorf("flow %d is not connected, or is in two pairs", pair.Flow)
		}
		traits := f.Traits()
		if err := admit(pair, traits, f.Spec.MaxSize, start.Window); err != nil {
			return nil, err
		}
		exchanges += pair.Count - pair.Warmup
		bytes += pair.Size * record.Size(max(len(traits.Ports), 1))
		b := &probe.Batch{Schedule: pair.Schedule, Role: h.Role, Stamps: j.source}
		b.Wait = cmp.Or(b.Wait, f.Spec.Wait)
		b.Live.MakeRing(start.Window)
		b.Live.Rotation, b.Live.Gap = pair.Rotation, float64(start.Gap)
		j.loops = append(j.loops, &loop{flow: f, batch: b})
		j.stamps.adapter, j.aside.possible = traits.Adapter, mayLend(traits, b.Wait, start.Gap)
	}
	if exchanges > wire.MaxBatch && !j.Steady() || bytes > wire.MaxInFlight {
		return nil, errors.New("the batch is past this host's limits on exchanges or bytes")
	}
	return j, nil
}

// admit checks one pair of a batch against what its flow can do.
func admit(pair wire.Pair, traits probe.Traits, openedFor record.Size, window int) error {
	most, rotation := wire.MaxBatch, pair.Rotation
	if window > 0 {
		most = wire.MaxSteady
	}
	notOpen := func(flow byte) bool { return int(flow) >= max(len(traits.Ports), 1) }
	switch {
	case window > 0 && !traits.Steady:
		return errors.New("the layer cannot keep a steady rate")
	case pair.Size < traits.MinSize || pair.Size > min(traits.MaxSize, openedFor):
		return fmt.Errorf("the flow cannot carry %d bytes", pair.Size)
	case pair.Warmup < 0 || pair.Warmup > wire.MaxWarmup || pair.Count <= pair.Warmup || pair.Count-pair.Warmup > most:
		return fmt.Errorf("a batch must have from 1 to %d exchanges and at most %d of warm-up", most, wire.MaxWarmup)
	case pair.Patience <= 0 || pair.Patience > wire.MaxPatience || pair.Delay < 0 || pair.Delay > wire.MaxDelay:
		return errors.New("the batch is past this host's limits on time")
	case len(rotation.Order) > wire.MaxRotation || rotation.Start < 0 || rotation.Start > wire.MaxRotation,
		slices.ContainsFunc(rotation.Order, notOpen):
		return errors.New("the rotation is past this host's limits, or names a flow that is not open")
	}
	return nil
}

// Steady reports whether the batch is a steady one.
func (j *Job) Steady() bool { return j.start.Window > 0 }

// Batches returns each pair's.
func (j *Job) Batches() (batches []*probe.Batch) {
	for _, l := range j.loops {
		batches = append(batches, l.batch)
	}
	return batches
}

// Prepare returns when every thread is set up and waiting for Begin. Whatever it returns, Close must follow.
func (j *Job) Prepare() error {
	if j.start.Watch != nil {
		if err := j.Watch(*j.start.Watch); err != nil {
			return err
		}
	}
	j.stamps.readCounters()
	if j.source == record.SourceSocket || j.source == record.SourceHardware {
		j.stamps.received = host.ReadReceived()
	}
	j.usage.beginPolls(j.loops)
	var ready sync.WaitGroup
	j.running = len(j.loops)
	for pair := range j.loops {
		ready.Add(1)
		j.threads.Go(func() { j.run(pair, sync.OnceFunc(ready.Done)) })
	}
	ready.Wait()
	// The columns just made may have started a garbage collection, which would take a core from the loops.
	if len(j.loops) > 0 && j.loops[0].batch.Count > 2*wire.MaxWarmup && hot.CollectionNear() {
		runtime.GC()
	}
	return j.Err()
}

// run is one pair's thread. It calls ready when the loop is set up, or has failed to be.
func (j *Job) run(pair int, ready func()) {
	defer ready()
	l := j.loops[pair]
	l.batch.Ready = func() {
		thread := cpu.Thread()
		j.locked(l.takeReport)
		j.locked(func() { l.threadID = threadID(thread) })
		ready()
		<-j.gate
		if l.batch.Wait.Spins() {
			cpu.Settle()
		}
		waited, _ := cpu.RunQueue(thread)
		j.locked(func() { l.thread, l.counted, l.waited = thread, time.Now(), waited })
		j.locked(func() { j.usage.enter(l) })
	}
	where := cpu.Anywhere
	if cpus := l.flow.CPUs; len(cpus) > 0 {
		where = cpus[pair%len(cpus)]
	}
	err := cpu.On(where, func() error {
		if err := j.stamps.explainer.enrol(pair); err != nil {
			return err
		}
		defer j.locked(func() {
			j.usage.leave(l)
			j.countTime(l)
			l.thread = ""
			if own := l.batch.Scheduled; own != nil {
				j.cpu = own
			}
		})
		return l.flow.Run(l.batch)
	})
	j.locked(func() {
		l.takeReport()
		if err != nil && j.err == nil {
			j.err = err
			j.Stop()
		}
		j.running--
		if j.running == 0 {
			close(j.done)
		}
	})
}

func (j *Job) locked(work func()) {
	j.lock.Lock()
	defer j.lock.Unlock()
	work()
}

// takeReport copies what the endpoint has said of its batch, so that it can be collected while the endpoint runs.
func (l *loop) takeReport() {
	l.report = wire.Report{Holds: slices.Clone(l.batch.Holds), Placement: l.batch.Placement}
	l.report.Transfers = l.batch.Transfers
	l.report.Merge(l.batch.Notices)
}

// countTime adds a thread's time since it was last counted. The lock must be held.
func (j *Job) countTime(l *loop) {
	if l.thread == "" {
		return
	}
	waited, known := cpu.RunQueue(l.thread)
	if !known {
		return
	}
	if j.cpu == nil {
		j.cpu = &record.Scheduled{}
	}
	j.cpu.Wall += time.Since(l.counted)
	j.cpu.RunQueue += waited - l.waited
	l.counted, l.waited = time.Now(), waited
}

// Err returns the first error of any loop.
func (j *Job) Err() (err error) {
	j.locked(func() { err = j.err })
	return err
}

// Begin lets the threads into their loops.
func (j *Job) Begin() {
	if !isClosed(j.gate) {
		close(j.gate)
	}
}

// Done is closed when every loop has returned. That of a job without loops never is.
func (j *Job) Done() <-chan struct{} { return j.done }

// Running reports whether the job has begun, and some loop has yet to return.
func (j *Job) Running() bool { return isClosed(j.gate) && !isClosed(j.done) }

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// SendNoMore has a prober's loops end once their replies are in. A plugin's loop takes no notice.
func (j *Job) SendNoMore() {
	for _, l := range j.loops {
		l.batch.Live.Last.Store(true)
	}
}

// Stop has the loops end at once. Any goroutine may call it.
func (j *Job) Stop() {
	for _, l := range j.loops {
		l.batch.Stop.Store(true)
	}
}

// Halt stops the loops and waits for them.
func (j *Job) Halt() {
	j.Stop()
	j.Begin()
	j.threads.Wait()
}

// Close ends the job. The hooks of a steady one come off too, since they went on during it.
func (j *Job) Close() error {
	j.Halt()
	j.aside.close()
	err := errors.Join(j.Unwatch(), j.stamps.explainer.forget())
	j.host.sampling.forget()
	if j.Steady() {
		err = errors.Join(err, j.host.Detach())
	}
	return err
}
