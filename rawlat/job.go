package rawlat

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// job is an order being carried out on this host, with a thread for each pair.
type job struct {
	local   *localHost
	source  record.Source
	batches []*probe.Batch
	watches [][]probe.Watch // by task and stamper; nil where nothing is watched

	gate  chan struct{} // closed to let the threads into their loops
	loops sync.WaitGroup
	// ended, if set, is called when the last loop has returned.
	ended   func()
	running int
	lock    sync.Mutex
	cpu     *record.Scheduled
	err     error
}

// newJob checks an order, which on a server comes off the network, and makes its batches.
func (s *localHost) newJob(o order) (*job, error) {
	if len(o.Tasks) > maxPairs || len(o.Flows) > maxPairs {
		return nil, fmt.Errorf("a batch may have at most %d pairs", maxPairs)
	}
	j := &job{local: s, source: record.SourceNone, gate: make(chan struct{})}
	switch o.Stamps {
	case userPoints:
		j.source = record.SourceUser
	case everyPoint:
		j.source = s.host.Stamps
	}
	exchanges, bytes, seen := 0, record.Size(0), map[flowID]bool{}
	for _, t := range o.Tasks {
		f := s.flows[t.Flow]
		if f == nil || !f.connected || seen[t.Flow] {
			return nil, fmt.Errorf("flow %d is not connected, or has two tasks", t.Flow)
		}
		if err := f.admit(t.Schedule); err != nil {
			return nil, err
		}
		seen[t.Flow], exchanges, bytes = true, exchanges+t.Count-t.Warmup, bytes+t.Size
		j.batches = append(j.batches, &probe.Batch{Schedule: t.Schedule, Role: s.host.Role, Stamps: j.source})
	}
	if exchanges > maxBatch || bytes > maxInFlight {
		return nil, errors.New("the batch is past this host's limits on exchanges or bytes")
	}
	return j, nil
}

func (f *flow) admit(s probe.Schedule) error {
	traits := f.Traits()
	switch {
	case s.Size < traits.MinSize || s.Size > min(traits.MaxSize, f.spec.MaxSize):
		return fmt.Errorf("the flow cannot carry %d bytes", s.Size)
	case s.Warmup < 0 || s.Warmup > maxWarmup || s.Count <= s.Warmup || s.Count-s.Warmup > maxBatch:
		return fmt.Errorf("a batch must have from 1 to %d exchanges and at most %d of warm-up", maxBatch, maxWarmup)
	case s.Patience <= 0 || s.Patience > maxPatience || s.Delay < 0 || s.Delay > maxDelay:
		return errors.New("the batch is past this host's limits on time")
	}
	return nil
}

// describe returns the flows of the order's tasks, or nil if a Stamper cannot recognise them.
func (j *job) describe(o order) (flows []probe.Flow) {
	for i, t := range o.Tasks {
		watchable, ok := j.local.flows[t.Flow].Endpoint.(probe.Watchable)
		if !ok {
			return nil
		}
		flows = append(flows, watchable.Flow(j.batches[i]))
	}
	return flows
}

// prepare returns when every thread is set up and waiting for begin. Whatever
// it returns, finish must follow.
func (j *job) prepare(o order) error {
	s := j.local
	flows := o.Flows
	if !s.host.Role.Observes() {
		flows = j.describe(o)
	}
	if s.hooks != nil && o.Stamps == everyPoint {
		j.watches = make([][]probe.Watch, len(flows))
		for i, f := range flows {
			for _, hooks := range s.hooks {
				watch, err := hooks.Watch(f)
				if err != nil {
					return err
				}
				j.watches[i] = append(j.watches[i], watch)
			}
		}
	}
	var ready sync.WaitGroup
	j.running = len(o.Tasks)
	for i, t := range o.Tasks {
		where := cpu.Anywhere
		if len(s.host.CPUs) > 0 {
			where = s.host.CPUs[i%len(s.host.CPUs)]
		}
		ready.Add(1)
		j.loops.Go(func() { j.run(s.flows[t.Flow], j.batches[i], where, sync.OnceFunc(ready.Done)) })
	}
	ready.Wait()
	// The columns just made may have started a collection, which would take a core from the loops.
	if len(o.Tasks) > 0 && o.Tasks[0].Count > maxWarmup {
		runtime.GC()
	}
	j.lock.Lock()
	defer j.lock.Unlock()
	return j.err
}

func (j *job) run(f *flow, b *probe.Batch, where int, ready func()) {
	defer ready()
	var began time.Time
	var before time.Duration
	b.Ready = func() {
		ready()
		<-j.gate
		before, _ = cpu.RunQueue()
		began = time.Now()
	}
	var spent *record.Scheduled
	err := cpu.On(where, func() error {
		err := f.Run(b)
		if after, known := cpu.RunQueue(); known && !began.IsZero() {
			spent = &record.Scheduled{Wall: time.Since(began), RunQueue: after - before}
		}
		return err
	})
	j.lock.Lock()
	defer j.lock.Unlock()
	if err != nil && j.err == nil {
		j.err = err
		j.stop()
	}
	if j.running--; j.running == 0 && j.ended != nil {
		j.ended()
	}
	if j.cpu == nil {
		j.cpu = spent
	} else if spent != nil {
		j.cpu.Wall, j.cpu.RunQueue = j.cpu.Wall+spent.Wall, j.cpu.RunQueue+spent.RunQueue
	}
}

func (j *job) begin() {
	select {
	case <-j.gate:
	default:
		close(j.gate)
	}
}

func (j *job) stop() {
	for _, b := range j.batches {
		b.Stop.Store(true)
	}
}

// finish ends the job, if it has not ended by itself, and gathers its stamps.
func (j *job) finish() (*batchResult, error) {
	j.stop()
	j.begin()
	j.loops.Wait()
	h := &batchResult{Source: j.source, CPU: j.cpu, Pairs: make([]pairResult, max(len(j.batches), len(j.watches)))}
	for i, b := range j.batches {
		h.Pairs[i] = pairResult{Own: b.Columns, Warnings: b.Warnings, Codes: b.Codes, Doubts: b.Doubts}
	}
	errs := []error{j.err}
	for i, watches := range j.watches {
		for k, watch := range watches {
			stamps, err := watch.Collect()
			if errs = append(errs, err); k == 0 && j.local.usesStamper() {
				h.Pairs[i].Watched = stamps
			} else {
				h.Pairs[i].Further = append(h.Pairs[i].Further, stamps)
			}
		}
	}
	return h, errors.Join(errs...)
}
