package local

import (
	"cmp"
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/events"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// explainer records what else the host does, for --explain. Its methods do nothing on nil.
type explainer struct {
	recorder  *events.Recorder // nil without the privilege for it
	noNames   bool
	pending   events.Recorded // what no batch has taken yet
	quota     host.Quota
	throttled time.Duration // the cgroup's count, as last read
}

// Explain has the host record, in instrumented rounds, what else it does. It returns what cannot be recorded.
// With noNames, the names of tasks are left out.
func (h *Host) Explain(noNames bool) (wire.ExplainLimits, error) {
	if h.explainer != nil {
		return wire.ExplainLimits{}, errors.New("the host is recording already")
	}
	recorder, err := events.Load(!h.Role.Observes())
	groups, _ := os.ReadFile("/proc/self/cgroup")
	h.explainer = &explainer{recorder: recorder, noNames: noNames, quota: host.QuotaOf(string(groups))}
	if err != nil {
		return wire.ExplainLimits{Untraced: err.Error()}, nil
	}
	return wire.ExplainLimits{Missing: recorder.Missing, NoNames: noNames}, nil
}

func (e *explainer) traces() bool { return e != nil && e.recorder != nil }

func (e *explainer) attach() error {
	if !e.traces() {
		return nil
	}
	return e.recorder.Attach()
}

func (e *explainer) detach() error {
	if !e.traces() {
		return nil
	}
	return e.recorder.Detach()
}

func (e *explainer) enrol(pair int) error {
	if !e.traces() {
		return nil
	}
	return e.recorder.Enrol(pair)
}

// follow begins an instrumented batch or period.
func (e *explainer) follow(flows []probe.Flow) error {
	if e != nil {
		e.throttled = e.quota.Throttled()
	}
	if !e.traces() {
		return nil
	}
	return e.recorder.Follow(flows)
}

// forget ends a job.
func (e *explainer) forget() error {
	if !e.traces() {
		return nil
	}
	err := cmp.Or(e.recorder.Forget(), e.recorder.Drain(&e.pending))
	e.pending = events.Recorded{}
	return err
}

func (e *explainer) close() {
	if e.traces() {
		e.recorder.Close()
	}
}

// addTo adds what happened around a result's stamps. Results come in the order of time, so earlier events are dropped.
func (e *explainer) addTo(result *wire.Result) error {
	if e == nil {
		return nil
	}
	before := e.throttled
	e.throttled = e.quota.Throttled()
	a := &wire.Activity{Activity: record.Activity{Traced: e.traces(), Throttled: max(e.throttled-before, 0)}}
	result.Activity = a
	if !e.traces() {
		return nil
	}
	err := e.recorder.Drain(&e.pending)
	first, last := extentOf(result)
	var near []record.Event
	for _, event := range e.pending.Events {
		if event.End >= first && event.Start <= last {
			if e.noNames && event.Kind == record.EventTask {
				event.Name = ""
			}
			near = append(near, event)
		}
	}
	a.Overflow, a.Dropped = e.pending.Overflow, e.pending.Drops
	a.SetEvents(near)
	// The pairs of a steady job may be apart by some exchanges, so the next result may begin before this one ends.
	isPast := func(event record.Event) bool { return event.End < first }
	e.pending = events.Recorded{Events: slices.DeleteFunc(e.pending.Events, isPast)}
	return err
}

// extentOf returns the time that a host's stamps cover, and a little more.
func extentOf(result *wire.Result) (first, last record.Stamp) {
	first = math.MaxInt64
	for _, pair := range result.Pairs {
		for _, column := range slices.Concat(pair.Own, pair.Watched.Columns) {
			for _, stamp := range column.Stamps {
				if stamp != record.Missing && column.Clock() == record.HostClock {
					first, last = min(first, stamp), max(last, stamp)
				}
			}
		}
	}
	const margin = record.Stamp(time.Millisecond)
	return first - margin, last + margin
}

// portsOf returns those of a connected IP socket, or zeros.
func portsOf(socket int) (ports [2]uint16) {
	for i, name := range []func(int) (unix.Sockaddr, error){unix.Getsockname, unix.Getpeername} {
		switch address, _ := name(socket); address := address.(type) {
		case *unix.SockaddrInet4:
			ports[i] = uint16(address.Port)
		case *unix.SockaddrInet6:
			ports[i] = uint16(address.Port)
		default:
			return [2]uint16{}
		}
	}
	return ports
}
