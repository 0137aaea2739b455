package cause

import (
	"iter"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hostLog is one host's events during a batch, without those that are the probes' own doing.
type hostLog struct {
	role   record.Role
	events []record.Event // by their starts
	reach  []record.Stamp // the latest end up to each
	// wakeUp is how long a woken thread usually waits. Only the time above that delays anything.
	wakeUp int64
	// counted is what the host's counters blame for its long delays, if it has no events.
	counted Cause
}

// raisedWithin is the longest time from an interrupt to the softirq that it raised.
const raisedWithin = record.Stamp(20 * time.Microsecond)

func newHostLog(role record.Role, batch *record.Batch, pairs []record.Rows) *hostLog {
	h := &hostLog{role: role}
	if activity := batch.Activity[role]; activity != nil {
		h.events, _ = activity.Decode() // damaged events explain nothing
	}
	h.events = slices.DeleteFunc(h.events, func(e record.Event) bool {
		return causeOf[e.Kind] == "" || e.Pair >= len(pairs)
	})
	if len(h.events) == 0 {
		return h
	}
	h.checkWaits(batch.Columns, pairs)
	h.dropCarriers(h.stampsAt(batch.Columns, record.Rows{To: batch.Sent}, record.DevIn))
	h.dropStrangers(len(pairs), batch.Placement[role].CPUs)
	var waits []int64
	latest := record.Missing
	for _, e := range h.events {
		latest = max(latest, e.End)
		h.reach = append(h.reach, latest)
		if e.Woken {
			waits = append(waits, int64(e.End-e.Start))
		}
	}
	if len(waits) > batch.Sent/4 {
		h.wakeUp = stats.Median(waits)
	}
	return h
}

// byThread lists the points that a measuring thread stamps itself, which it can only while it runs.
var byThread = []record.Point{record.UserSend, record.SendDone, record.PollStart, record.UserRecv}

// stampsAt returns, in order, the host's stamps at some points in some rows.
func (h *hostLog) stampsAt(columns record.Columns, rows record.Rows, points ...record.Point) (stamps []record.Stamp) {
	for _, column := range columns {
		if column.Host == h.role && slices.Contains(points, column.Point) {
			stamps = append(stamps, column.Stamps[rows.From:rows.To]...)
		}
	}
	slices.Sort(stamps)
	return stamps
}

func isWait(e *record.Event) bool { return e.Kind <= record.EventWakeUp }

// setAside is the kind of an event that is not to be blamed.
const setAside = record.EventKind(-1)

// checkWaits holds a thread's events against its own stamps, which show that it ran. A wait whose
// end the kernel did not report ends at the next one. Any other event that holds one is wrong.
func (h *hostLog) checkWaits(columns record.Columns, pairs []record.Rows) {
	stamps := make([][]record.Stamp, len(pairs))
	for i := range h.events {
		e := &h.events[i]
		if e.Kind > record.EventSoftirq || e.Pair < 0 {
			continue
		}
		if stamps[e.Pair] == nil {
			stamps[e.Pair] = h.stampsAt(columns, pairs[e.Pair], byThread...)
		}
		next, _ := slices.BinarySearch(stamps[e.Pair], e.Start+1)
		if next < len(stamps[e.Pair]) && stamps[e.Pair][next] < e.End {
			e.End = stamps[e.Pair][next]
			if !e.EndedLate {
				e.Kind = setAside
			}
		}
	}
}

// dropCarriers leaves out a network softirq that received a probe, or may have, and the interrupt that raised it.
func (h *hostLog) dropCarriers(arrivals []record.Stamp) {
	for i := range h.events {
		e := &h.events[i]
		if e.Kind != record.EventSoftirq || e.Name != "NET_RX" && e.Name != "NET_TX" {
			continue
		}
		next, _ := slices.BinarySearch(arrivals, e.Start)
		if len(arrivals) > 0 && (next == len(arrivals) || arrivals[next] > e.End) {
			continue
		}
		e.Kind = setAside
		for k := i - 1; k >= max(0, i-8); k-- {
			before := &h.events[k]
			if before.Kind == record.EventInterrupt && before.CPU == e.CPU && e.Start-before.End < raisedWithin {
				before.Kind = setAside
				break
			}
		}
	}
	h.events = slices.DeleteFunc(h.events, func(e record.Event) bool { return e.Kind == setAside })
}

// dropStrangers leaves out the interrupts of CPUs that have no measuring thread, unless the probes came in
// on them. Where that is not known, it keeps them if no more received packets than the probes can keep busy.
func (h *hostLog) dropStrangers(pairs int, receiving []int) {
	if len(receiving) > 0 && len(receiving) <= 2*pairs {
		h.events = slices.DeleteFunc(h.events, func(e record.Event) bool {
			return e.Pair < 0 && !slices.Contains(receiving, e.CPU)
		})
		return
	}
	cpus := map[int]bool{}
	for _, e := range h.events {
		if e.Pair < 0 {
			cpus[e.CPU] = true
		}
	}
	if len(cpus) > 2*pairs {
		h.events = slices.DeleteFunc(h.events, func(e record.Event) bool { return e.Pair < 0 })
	}
}

// during yields the events that overlap a time. It looks at a bounded number, whatever a file holds.
func (h *hostLog) during(from, to record.Stamp) iter.Seq[*record.Event] {
	const most = 2000
	return func(yield func(*record.Event) bool) {
		first, _ := slices.BinarySearch(h.reach, from)
		for i := first; i < min(len(h.reach), first+most) && h.events[i].Start <= to; i++ {
			if h.events[i].End >= from && !yield(&h.events[i]) {
				return
			}
		}
	}
}

func (h *hostLog) culprit(e *record.Event) Culprit { return Culprit{causeOf[e.Kind], h.role, e.Name} }

func overlap(e *record.Event, from, to record.Stamp) int64 {
	return int64(max(min(e.End, to)-max(e.Start, from), 0))
}
