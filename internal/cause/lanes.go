package cause

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Lane is what one host saw of an exchange. Its times are from the exchange's start. Clocks are never
// compared, so a far host's stamps are put in the middle of the time in which the message was away.
type Lane struct {
	Host   record.Role
	Steps  []Piece // its segments
	Events []Piece
}

// Piece is a segment or an event on a Lane.
type Piece struct {
	From, To time.Duration
	Segment  breakdown.Segment
	Culprit  Culprit
}

// lanes draws an exchange. One without a breakdown has only the prober's lane.
func (q *inquiry) lanes(row int) []Lane {
	type clock struct {
		host  record.Role
		clock record.Clock
	}
	clockOf := func(m breakdown.Mark) clock { return clock{q.Path.Stops[m.Index].Host, q.Path.Stops[m.Index].Clock} }
	origins := map[clock]record.Stamp{{record.Prober, record.HostClock}: q.Whole.From[row]}
	lanes := []Lane{{Host: record.Prober}}
	for i, t := range q.termsOf(row) {
		outer := clockOf(t.Ends[0])
		from, to := t.Outer.From[row]-origins[outer], t.Outer.To[row]-origins[outer]
		if t.Inner.From != nil {
			origins[clockOf(t.Ends[1])] = t.Inner.From[row] - from - (to-from-record.Stamp(t.Inner.At(row)))/2
			continue
		}
		k := slices.IndexFunc(lanes, func(lane Lane) bool { return lane.Host == outer.host })
		if k < 0 {
			k, lanes = len(lanes), append(lanes, Lane{Host: outer.host})
		}
		lanes[k].Steps = append(lanes[k].Steps, Piece{
			From: time.Duration(from), To: time.Duration(to), Segment: q.Segments[i],
		})
	}
	const mostEvents = 40
	rtt := record.Stamp(q.Whole.At(row))
	for k := range lanes {
		lane := &lanes[k]
		origin, known := origins[clock{lane.Host, record.HostClock}]
		h := q.logs[lane.Host]
		if !known || h == nil {
			continue
		}
		for e := range h.during(origin, origin+rtt) {
			if e.Pair < 0 || e.Pair == q.pairOf(row) {
				from, to := max(e.Start-origin, 0), min(e.End-origin, rtt)
				lane.Events = append(lane.Events, Piece{
					From: time.Duration(from), To: time.Duration(to), Culprit: h.culprit(e),
				})
			}
		}
		slices.SortStableFunc(lane.Events, func(a, b Piece) int { return cmp.Compare(b.To-b.From, a.To-a.From) })
		lane.Events = slices.Clone(lane.Events[:min(len(lane.Events), mostEvents)])
	}
	return lanes
}
