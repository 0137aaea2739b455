package session

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// job is an order being carried out on this host, with a thread for each pair.
type job struct {
	local   *localHost
	source  record.Source
	stamped bool // by the stampers too
	flows   []*flow
	batches []*probe.Batch
	watches [][]probe.Watch // by task and stamper; nil where nothing is watched

	explainer *explainer       // nil in a bare batch too
	counters  *counter.Reading // from before the loops

	steady   bool
	watching watchRequest
	kept     []keptWatch
	known    []pairResult // by task, the doubts and the placement that its endpoint had before the loop

	gate  chan struct{} // closed to let the threads into their loops
	done  chan struct{} // closed when the last loop has returned
	onEnd func()        // called then, if set
	loops sync.WaitGroup

	lock    sync.Mutex
	running int
	threads map[*probe.Batch]*thread // those in their loops
	cpu     *record.Scheduled        // not yet reported
	err     error
}

// thread is a loop's thread, with when its time was last counted and how long it had waited for a CPU by then.
type thread struct {
	name    string
	counted time.Time
	waited  time.Duration
}

// newJob checks an order, which on a server comes off the network, and makes its batches.
func (s *localHost) newJob(o order) (*job, error) {
	if len(o.Tasks) > maxPairs || len(o.Flows) > maxPairs {
		return nil, fmt.Errorf("a batch may have at most %d pairs", maxPairs)
	}
	if o.Window < 0 || o.Window&(o.Window-1) != 0 || o.Window > maxWindow/max(len(o.Tasks), 1) {
		return nil, errors.New("the window is past this host's limits")
	}
	j := &job{
		local: s, source: record.SourceNone, stamped: o.Stamps == everyPoint, steady: o.Window > 0,
		gate: make(chan struct{}), done: make(chan struct{}), threads: map[*probe.Batch]*thread{},
	}
	switch o.Stamps {
	case userPoints:
		j.source = record.SourceUser
	case everyPoint:
		j.source = s.host.Stamps
	}
	if o.Stamps != roundTripOnly {
		j.explainer = s.explainer
	}
	exchanges, bytes, seen := 0, record.Size(0), map[flowID]bool{}
	for _, t := range o.Tasks {
		f := s.flows[t.Flow]
		if f == nil || !f.connected || seen[t.Flow] {
			return nil, fmt.Errorf("flow %d is not connected, or has two tasks", t.Flow)
		}
		if err := cmp.Or(f.admit(t.Schedule, j.steady), f.admitTurns(t.Turns)); err != nil {
			return nil, err
		}
		seen[t.Flow], exchanges, bytes = true, exchanges+t.Count-t.Warmup, bytes+t.Size*record.Size(f.width())
		b := &probe.Batch{Schedule: t.Schedule, Role: s.host.Role, Stamps: j.source}
		b.Live.MakeRing(o.Window)
		b.Live.Turns = t.Turns
		j.flows, j.batches = append(j.flows, f), append(j.batches, b)
	}
	if exchanges > maxBatch && !j.steady || bytes > maxInFlight {
		return nil, errors.New("the batch is past this host's limits on exchanges or bytes")
	}
	return j, nil
}

func (f *flow) admit(s probe.Schedule, steady bool) error {
	traits, most := f.Traits(), maxBatch
	if steady {
		most = maxTurn
	}
	switch {
	case steady && !f.runsSteadily():
		return errors.New("the layer cannot keep a steady rate")
	case s.Size < traits.MinSize || s.Size > min(traits.MaxSize, f.spec.MaxSize):
		return fmt.Errorf("the flow cannot carry %d bytes", s.Size)
	case s.Warmup < 0 || s.Warmup > maxWarmup || s.Count <= s.Warmup || s.Count-s.Warmup > most:
		return fmt.Errorf("a batch must have from 1 to %d exchanges and at most %d of warm-up", most, maxWarmup)
	case s.Patience <= 0 || s.Patience > maxPatience || s.Delay < 0 || s.Delay > maxDelay:
		return errors.New("the batch is past this host's limits on time")
	}
	return nil
}

func (f *flow) runsSteadily() bool {
	_, steady := f.Endpoint.(live.Steady)
	return steady
}

// describe returns the flows of a batch for each task, or nil if a Stamper cannot recognise them.
func (j *job) describe(batches []*probe.Batch) (flows []probe.Flow) {
	for i, f := range j.flows {
		watchable, ok := f.Endpoint.(probe.Watchable)
		if !ok {
			return nil
		}
		flows = append(flows, watchable.Flow(batches[i]))
		if j.explainer != nil && flows[i].Socket != 0 {
			flows[i].Ports = portsOf(flows[i].Socket)
		}
	}
	return flows
}

func (j *job) startWatches(flows []probe.Flow) error {
	if err := j.explainer.follow(flows); err != nil || j.local.hooks == nil || !j.stamped {
		return err
	}
	j.watches = make([][]probe.Watch, len(flows))
	for i, f := range flows {
		for _, hooks := range j.local.hooks {
			watch, err := hooks.Watch(f)
			if err != nil {
				return err
			}
			j.watches[i] = append(j.watches[i], watch)
		}
	}
	return nil
}

// collectWatches ends the watches, and puts their stamps into each task's result.
func (j *job) collectWatches(pairs []pairResult) (errs error) {
	for i, watches := range j.watches {
		for k, watch := range watches {
			stamps, err := watch.Collect()
			errs = errors.Join(errs, err)
			if k == 0 && j.local.usesStamper() {
				pairs[i].Watched = stamps
			} else {
				pairs[i].Further = append(pairs[i].Further, stamps)
			}
		}
	}
	j.watches = nil
	return errs
}

// prepare returns when every thread is set up and waiting for begin. Whatever
// it returns, finish must follow.
func (j *job) prepare(o order) error {
	flows := o.Flows
	if len(j.batches) > 0 {
		flows = j.describe(j.batches)
	}
	if !j.steady {
		if err := j.startWatches(flows); err != nil {
			return err
		}
	}
	j.counters = j.readCounters()
	var ready sync.WaitGroup
	j.running = len(j.batches)
	for i, b := range j.batches {
		where := cpu.Anywhere
		if cpus := j.flows[i].cpus; len(cpus) > 0 {
			where = cpus[i%len(cpus)]
		}
		ready.Add(1)
		j.loops.Go(func() { j.run(j.flows[i], b, where, sync.OnceFunc(ready.Done)) })
	}
	ready.Wait()
	for _, b := range j.batches {
		j.known = append(j.known, pairResult{Doubts: slices.Clone(b.Doubts), Placement: b.Placement})
	}
	// The columns just made may have started a collection, which would take a core from the loops.
	// A mesh would pay for one with every pair, so it first looks whether one can be under way.
	if len(o.Tasks) > 0 && o.Tasks[0].Count > 2*maxWarmup && (!j.local.oneOfMany || hot.CollectionNear()) {
		runtime.GC()
	}
	return j.failure()
}

func (j *job) run(f *flow, b *probe.Batch, where int, ready func()) {
	defer ready()
	b.Ready = func() {
		name := cpu.Thread()
		ready()
		<-j.gate
		if f.spec.Wait == record.Spin {
			cpu.Settle()
		}
		waited, _ := cpu.RunQueue(name)
		j.lock.Lock()
		defer j.lock.Unlock()
		j.threads[b] = &thread{name, time.Now(), waited}
	}
	err := cpu.On(where, func() error {
		if err := j.explainer.enrol(slices.Index(j.batches, b)); err != nil {
			return err
		}
		err := f.Run(b)
		j.lock.Lock()
		defer j.lock.Unlock()
		if t := j.threads[b]; t != nil {
			j.count(t)
			delete(j.threads, b)
		}
		return err
	})
	j.lock.Lock()
	defer j.lock.Unlock()
	if err != nil && j.err == nil {
		j.err = err
		j.stop()
	}
	j.running--
	if j.running == 0 {
		close(j.done)
		if j.onEnd != nil {
			j.onEnd()
		}
	}
}

// count adds a thread's time since it was last counted. The lock must be held.
func (j *job) count(t *thread) {
	waited, known := cpu.RunQueue(t.name)
	if !known {
		return
	}
	j.cpu = cmp.Or(j.cpu, &record.Scheduled{})
	j.cpu.Wall, j.cpu.RunQueue = j.cpu.Wall+time.Since(t.counted), j.cpu.RunQueue+waited-t.waited
	t.counted, t.waited = time.Now(), waited
}

// scheduled returns how the threads have fared since it was last called, or nil.
func (j *job) scheduled() (spent *record.Scheduled) {
	j.lock.Lock()
	defer j.lock.Unlock()
	for _, t := range j.threads {
		j.count(t)
	}
	spent, j.cpu = j.cpu, nil
	return spent
}

func (j *job) failure() error {
	j.lock.Lock()
	defer j.lock.Unlock()
	return j.err
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (j *job) ended() bool { return isClosed(j.done) }

// looping reports whether an ordinary batch may still be getting probes, during which its prober owes no request.
func (j *job) looping() bool {
	return j != nil && !j.steady && !j.ended() && slices.ContainsFunc(j.batches, func(b *probe.Batch) bool {
		heard := record.Stamp(b.Live.Heard.Load())
		return heard == record.Missing || time.Duration(probe.Now()-heard) < idleLimit
	})
}

func (j *job) begin() {
	if !isClosed(j.gate) {
		close(j.gate)
	}
}

// sendNoMore has a prober's loops end once their replies are in. A plugin's loop takes no notice.
func (j *job) sendNoMore() {
	for _, b := range j.batches {
		b.Live.Last.Store(true)
	}
}

func (j *job) stop() {
	for _, b := range j.batches {
		b.Stop.Store(true)
	}
}

// finish ends the job, if it has not ended by itself, and gathers its stamps. Those of a steady one are fetched instead.
func (j *job) finish() (*batchResult, error) {
	j.stop()
	j.begin()
	j.loops.Wait()
	if j.steady {
		return nil, errors.Join(j.err, j.unwatch(), j.local.detach(), j.explainer.forget())
	}
	result := &batchResult{Source: j.source, CPU: j.cpu, Pairs: make([]pairResult, max(len(j.batches), len(j.watches)))}
	for i, b := range j.batches {
		result.Pairs[i] = pairResult{Own: b.Columns, Notices: b.Notices, Doubts: b.Doubts, Placement: b.Placement}
		result.Pairs[i].Saw = b.Live.Saw(0, b.Count)
	}
	result.Counters = j.counters.Moved(j.local.host.Role)
	return result, errors.Join(j.err, j.collectWatches(result.Pairs), j.explainer.addTo(result), j.explainer.forget())
}
