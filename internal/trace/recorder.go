package trace

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	drainEvery = 20 * time.Millisecond
	// A stretch is written when it is this old, which is about what a crash can cost.
	flushEvery            = 500 * time.Millisecond
	longestWaitForClosing = 200 * time.Millisecond

	// The reader is made to hurry when an eighth of the ring is full, or when it has not got through for a while.
	// The ring holds 700,000 events, so it then has a fifth of a second left at the highest rates.
	watchEvery, longestStarved = 50 * time.Millisecond, 250 * time.Millisecond
	fullEnough                 = 8
)

// Recorder writes one host's events until it is stopped.
type Recorder struct {
	hooks     *hooks
	ring      *bpf.Ring
	explainer *explainer
	devices   *devices
	stretches *stretches
	cost      record.TraceCost

	reader priority
	drains atomic.Int64
	// ending is set once the reader's work can no longer disturb what is traced.
	ending atomic.Bool

	running sync.WaitGroup
	stop    chan struct{}
	// Done is closed when the recorder has stopped, as it does by itself if it cannot write.
	Done chan struct{}
	err  error
	// Stop ends the recording, and returns what went wrong with it. It may be called again.
	Stop func() error
}

// Attach measures what the hooks cost, and puts them on. They report nothing before Start.
func Attach(filter Filter) (*Recorder, error) {
	h, err := load(filter)
	if err != nil {
		return nil, err
	}
	r := &Recorder{hooks: h, stop: make(chan struct{}), Done: make(chan struct{})}
	r.Stop = sync.OnceValue(r.close)
	if err := h.calibrate(&r.cost); err != nil {
		r.cost = record.TraceCost{Failure: err.Error()}
	}
	if err := r.attach(filter); err != nil {
		_ = r.Stop()
		return nil, err
	}
	return r, nil
}

func (r *Recorder) attach(filter Filter) (err error) {
	if r.ring, err = r.hooks.Ring("events"); err != nil {
		return err
	}
	if err := r.hooks.attachToMessages(); err != nil {
		return err
	}
	r.devices = &devices{reach: r.hooks.attachToEdges(), known: map[deviceID]*device{}}
	if err := r.hooks.attachToConnections(); err != nil {
		return err
	}
	if filter.Explain {
		r.explainer, err = newExplainer()
	}
	return err
}

func (r *Recorder) close() error {
	r.hurry()
	close(r.stop)
	r.running.Wait()
	r.ring.Close()
	r.hooks.close()
	r.explainer.close()
	return r.err
}

// Start begins to record. Until Stop returns, write is called from another goroutine.
func (r *Recorder) Start(write func(record.Entry) error) error {
	now, err := r.hooks.start()
	if err != nil {
		return err
	}
	r.stretches = &stretches{
		write: write, explainer: r.explainer, devices: r.devices, next: record.Events{Clock: now},
		connections: map[uint32]*followed{},
	}
	r.running.Go(func() {
		runtime.LockOSThread()
		defer close(r.Done)
		r.reader.adopt()
		defer r.reader.release()
		if r.err = r.read(); r.err != nil {
			_, _ = r.hooks.stop()
		}
	})
	r.running.Go(r.watchReader)
	return nil
}

// AwaitClosing gives the connections of a command that has ended a moment to close, which completes their last turns.
func (r *Recorder) AwaitClosing() {
	r.hurry()
	began, drains := time.Now(), r.drains.Load()
	for time.Since(began) < longestWaitForClosing && (r.drains.Load() < drains+2 || r.stretches.open.Load() > 0) {
		time.Sleep(drainEvery / 2)
	}
}

func (r *Recorder) hurry() {
	r.ending.Store(true)
	r.reader.hurry()
}

// watchReader lets the reader yield to every other thread, for as long as it keeps up all the same.
func (r *Recorder) watchReader() {
	ticks := time.NewTicker(watchEvery)
	defer ticks.Stop()
	backlog := int(r.hooks.Maps["events"].MaxEntries()) / fullEnough
	drains, drained := r.drains.Load(), time.Now()
	for {
		if latest := r.drains.Load(); latest != drains {
			drains, drained = latest, time.Now()
		}
		if r.ending.Load() || r.ring.Pending() > backlog || time.Since(drained) > longestStarved {
			r.reader.hurry()
		} else {
			r.reader.yield()
		}
		select {
		case <-ticks.C:
		case <-r.Done:
			return
		}
	}
}

func (r *Recorder) read() error {
	ticks := time.NewTicker(drainEvery)
	defer ticks.Stop()
	for flushed := (time.Time{}); ; {
		select {
		case <-r.stop:
			return r.finish()
		case now := <-ticks.C:
			err := r.drain()
			if err == nil && now.Sub(flushed) >= flushEvery {
				flushed, err = now, r.flush()
			}
			if err != nil {
				return err
			}
		}
	}
}

func (r *Recorder) drain() error {
	defer r.drains.Add(1)
	pending := r.ring.Pending()
	// What held a turn up must be in the file no later than the turn.
	if err := r.explainer.drain(); err != nil {
		return err
	}
	return r.ring.Drain(pending, r.stretches.add)
}

// flush writes the stretch under way. It adds the hooks' cost so far, for a trace that never gets to its end.
func (r *Recorder) flush() error {
	if !r.stretches.isEmpty() {
		if err := r.addCost(); err != nil {
			return err
		}
	}
	return r.stretches.flush()
}

func (r *Recorder) addCost() (err error) {
	r.cost.Points, err = r.hooks.pointCosts()
	r.stretches.next.Cost = &r.cost
	return err
}

func (r *Recorder) finish() error {
	now, err := r.hooks.stop()
	for err == nil && r.ring.Pending() > 0 {
		err = r.drain()
	}
	var lost uint32
	if err = cmp.Or(err, r.stretches.flush(), r.hooks.Variables["lost"].Get(&lost)); err != nil {
		return err
	}
	last := &r.stretches.next
	last.Clock, last.Lost = now, lost-r.stretches.lost
	return cmp.Or(r.addCost(), r.hooks.Variables["unfollowed"].Get(&last.Unfollowed), r.stretches.flush())
}
