package stage

import (
	"slices"
	"sort"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file works out when each sample halted a measuring thread. In a virtual machine that is some ten
// microseconds before the sample's own time, and by a varying amount, while a wake-up takes one or two.
//
// A timer halts its CPU at exact multiples of its period. The samples that came soonest mark those multiples, but
// for a constant lead. The thread's stamps show the lead, since they come up to a halt and never within one.

// leadFinder estimates one host's lead, which all its timers have in common.
type leadFinder struct {
	// sinceStamp has, for the latest samples, the time from the thread's previous stamp to the timer's mark.
	sinceStamp []record.Stamp
}

// date sets when the samples of a host's measuring threads halted them.
func (f *leadFinder) date(h *hostTicks, host record.Role, batch *record.Batch, pairs []record.Rows) {
	const remembered = 4096
	f.sinceStamp = f.sinceStamp[max(len(f.sinceStamp)-remembered, 0):]
	for _, ofTimer := range list.Groups(h.all, func(t *tick) int { return t.Timer }) {
		markByTimer(ofTimer, record.Stamp(h.Cost))
	}
	sends := batch.Columns.At(host, record.Request, record.UserSend)
	if sends == nil {
		sends = batch.Columns.At(host, record.Reply, record.UserSend)
	}
	for pair := 0; sends != nil && pair < len(pairs); pair++ {
		stamps := slices.Sorted(slices.Values(sends[pairs[pair].From:pairs[pair].To]))
		for _, t := range h.byPair[pair] {
			if after, _ := slices.BinarySearch(stamps, t.halted); after > 0 {
				f.sinceStamp = append(f.sinceStamp, t.halted-stamps[after-1])
			}
		}
	}
	lead := record.Stamp(h.Cost) / 2
	if len(f.sinceStamp) > 1 {
		lead = min(max(lowerEdge(slices.Sorted(slices.Values(f.sinceStamp))), 0), 2*record.Stamp(h.Cost))
	}
	for _, t := range h.all {
		t.halted -= lead
	}
}

// markByTimer moves each of a timer's samples back to the time at which it would have come at the soonest.
func markByTimer(ticks []*tick, cost record.Stamp) {
	period := record.Stamp(ticks[0].period)
	phases := list.Map(ticks, func(t *tick) record.Stamp { return t.At % period })
	lateness := func(phase, origin record.Stamp) record.Stamp { return ((phase-origin)%period + period) % period }
	// A sample that seems to come much sooner than most has really come nearly a period late.
	origin := densest(phases, period) - cost/2
	origin += slices.Min(list.Map(phases, func(phase record.Stamp) record.Stamp { return lateness(phase, origin) }))
	for _, t := range ticks {
		t.halted = t.At - lateness(t.At, origin)
	}
}

// densest returns the start of the shortest stretch of a circle that holds a quarter of the points on it.
func densest(points []record.Stamp, circle record.Stamp) record.Stamp {
	slices.Sort(points)
	start, shortest := points[0], circle
	for i, point := range points {
		if length := (points[(i+len(points)/4)%len(points)] - point + circle) % circle; length < shortest {
			start, shortest = point, length
		}
	}
	return start
}

// lowerEdge returns where some sorted values begin that are spread evenly from there on. One in fifty may lie lower.
func lowerEdge(values []record.Stamp) record.Stamp {
	low := len(values) / 50
	high := min(low+3+len(values)/20, len(values)-1)
	return values[low] - record.Stamp(low+1)*(values[high]-values[low])/record.Stamp(high-low)
}

// isHalted reports whether a pair's thread may have been halted for a sample at some time.
func (h *hostTicks) isHalted(pair int, at record.Stamp) bool {
	ticks := h.byPair[pair]
	next := sort.Search(len(ticks), func(i int) bool { return ticks[i].At+record.Stamp(h.Cost) > at })
	return next < len(ticks) && ticks[next].halted <= at
}
