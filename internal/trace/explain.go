package trace

import (
	"cmp"
	"fmt"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/host/events"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A thread that has made no call in this many drains, about a second, gives its place to a new one.
const idleDrains = 50

// explainer records what holds up the threads that use the traced connections. It learns of a
// thread from its first call. Its methods do nothing on nil, which a trace without Explain has.
type explainer struct {
	recorder *events.Recorder
	offset   record.Stamp // that the recorder adds to the kernel's clock

	places   map[uint32]int // by thread
	threads  []thread       // by place
	waiting  map[uint32]bool
	drains   int
	recorded events.Recorded
}

type thread struct {
	id       uint32
	lastCall int // in drains
}

func newExplainer() (*explainer, error) {
	clock, err := bpf.NewClock()
	if err != nil {
		return nil, err
	}
	recorder, err := events.Load(true)
	if err != nil {
		return nil, fmt.Errorf("--explain: %w", err)
	}
	if err := recorder.Attach(); err != nil {
		recorder.Close()
		return nil, err
	}
	return &explainer{recorder: recorder, offset: clock.Offset, places: map[uint32]int{},
		waiting: map[uint32]bool{}}, nil
}

func (x *explainer) called(id uint32) {
	if x == nil {
		return
	}
	if place, known := x.places[id]; known {
		x.threads[place].lastCall = x.drains
	} else {
		x.waiting[id] = true
	}
}

// drain names each event's thread by its id, and only then lets the places change hands.
func (x *explainer) drain() error {
	if x == nil {
		return nil
	}
	before := len(x.recorded.Events)
	err := x.recorder.Drain(&x.recorded)
	for i := before; i < len(x.recorded.Events); i++ {
		e := &x.recorded.Events[i]
		if e.Start, e.End = e.Start-x.offset, e.End-x.offset; e.Pair >= 0 && e.Pair < len(x.threads) {
			e.Pair = int(x.threads[e.Pair].id)
		}
	}
	x.drains++
	for id := range x.waiting {
		err = cmp.Or(err, x.adopt(id))
	}
	clear(x.waiting)
	return err
}

func (x *explainer) adopt(id uint32) error {
	place := len(x.threads)
	if place < events.MaxThreads {
		x.threads = append(x.threads, thread{})
	} else {
		place = 0
		for i, t := range x.threads {
			if t.lastCall < x.threads[place].lastCall {
				place = i
			}
		}
		if x.drains-x.threads[place].lastCall < idleDrains {
			x.recorded.Overflow++
			return nil
		}
		delete(x.places, x.threads[place].id)
	}
	x.places[id], x.threads[place] = place, thread{id, x.drains}
	return x.recorder.Adopt(id, place)
}

// take returns what has been drained since it was last called, or nil.
func (x *explainer) take() *record.Activity {
	if x == nil || len(x.recorded.Events)+x.recorded.Overflow == 0 {
		return nil
	}
	activity := &record.Activity{Traced: true, Overflow: x.recorded.Overflow}
	activity.SetEvents(x.recorded.Events)
	x.recorded = events.Recorded{Events: x.recorded.Events[:0]}
	return activity
}

func (x *explainer) close() {
	if x != nil {
		x.recorder.Close()
	}
}
