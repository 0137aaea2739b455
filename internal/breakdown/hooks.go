package breakdown

import (
	"slices"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file finds the segment in which each hook's cost lies. docs/reference/method.md explains the arithmetic.

// placedHook is a hook with the segments on the two sides of its stamp, or offPath.
type placedHook struct {
	record.Hook
	stop          int
	before, after int
}

const offPath = -1

// placeHooks needs the layout to be cut, if it can be. A hook whose stamps are not used still took its time.
func (l *Layout) placeHooks(hooks []record.Hook) {
	segmentAfter := slices.Repeat([]int{offPath}, len(l.Path.Stops)) // by stop
	for i, term := range l.Terms {
		for pair := range slices.Chunk(term.Ends, 2) {
			for stop := pair[0].Index; stop < pair[1].Index; stop++ {
				segmentAfter[stop] = i
			}
		}
	}
	l.segmentAfter = segmentAfter
	l.timed = make([]int64, len(l.Terms))
	for _, hook := range hooks {
		stop := l.stopOf(hook.Place)
		if stop < 1 {
			continue
		}
		placed := placedHook{Hook: hook, stop: stop, before: segmentAfter[stop-1], after: segmentAfter[stop]}
		l.hooks = append(l.hooks, placed)
		placed.eachSide(func(segment int, cost record.Cost) { l.timed[segment] += int64(cost.Timed) })
	}
}

// SegmentAfter returns the index of the segment that holds the stretch after a place, or -1.
func (l *Layout) SegmentAfter(place record.Place) int {
	if stop := stopAt(l.Path, place); stop >= 0 {
		return l.segmentAfter[stop]
	}
	return offPath
}

// stopOf returns the stop at which a place's stamps are used, which is a later one if they stand in for that.
func (l *Layout) stopOf(place record.Place) int {
	own := stopAt(l.Path, place)
	for i, stop := range l.Path.Stops {
		if own >= 0 && i > own && l.standsIn(i) && place == (record.Place{Host: stop.Host, Direction: stop.Direction, Point: stop.StandIn}) {
			return i
		}
	}
	return own
}

func (h placedHook) eachSide(visit func(segment int, cost record.Cost)) {
	if h.before != offPath {
		visit(h.before, h.Before)
	}
	if h.after != offPath {
		visit(h.after, h.After)
	}
}

// Cost returns what the hooks add to the whole round trip.
func (l *Layout) Cost() record.Cost { return l.costBetween(0, len(l.Path.Stops)-1) }

// CostOf returns what the hooks add to a span. It is nothing if the span's ends are off the path.
func (l *Layout) CostOf(span record.Span) record.Cost {
	from, to := stopAt(l.Path, span.From), stopAt(l.Path, span.To)
	if from < 0 || to < 0 {
		return record.Cost{}
	}
	return l.costBetween(from, to)
}

func (l *Layout) costBetween(from, to int) (sum record.Cost) {
	for _, hook := range l.hooks {
		if from < hook.stop && hook.stop <= to {
			sum = sum.Plus(hook.Before)
		}
		if from <= hook.stop && hook.stop < to {
			sum = sum.Plus(hook.After)
		}
	}
	return sum
}

// takeOutTimed takes from the segments of one exchange what the hooks timed of themselves.
// That is a typical exchange's, so it may exceed a very short segment of this one.
func (l *Layout) takeOutTimed(segments []int64) {
	for i, timed := range l.timed {
		if segments[i] > 0 {
			segments[i] = max(0, segments[i]-timed)
		}
	}
}

// untimed is how the hooks' untimed steps lie in the segments of a group, and what they cost there.
type untimed struct {
	hooks     []placedHook
	step      stats.Estimate // the cost of one step
	bySegment []stats.Nanos  // what is taken out of each
}

// shareOut gives each segment the cost of its steps. A segment cannot hold more than its
// own length, and what a short one cannot hold must lie in the others.
func shareOut(hooks []placedHook, step stats.Estimate, lengths []stats.Nanos) untimed {
	u := untimed{hooks: hooks, step: step, bySegment: make([]stats.Nanos, len(lengths))}
	steps := make([]stats.Nanos, len(lengths))
	for _, hook := range hooks {
		hook.eachSide(func(segment int, cost record.Cost) { steps[segment] += stats.Nanos(cost.Untimed) })
	}
	var excess, roomySteps stats.Nanos
	for i, length := range lengths {
		// Neither a hook's two sides nor two kinds of hook cost quite alike.
		full := steps[i] * step.Value
		u.bySegment[i] = stats.Around(float64(full), float64(full)/2).Within(0, length).Value
		if u.bySegment[i] < full {
			excess, steps[i] = excess+full-u.bySegment[i], 0
		}
		roomySteps += steps[i]
	}
	for i, length := range lengths {
		if steps[i] > 0 {
			u.bySegment[i] = min(u.bySegment[i]+excess*steps[i]/roomySteps, (u.bySegment[i]+length)/2)
		}
	}
	return u
}

// in returns what is taken out of the sum of some segments. Its interval is that of the cost of a
// step, and half a step more for each hook at the edge, since nothing shows how that one's cost divides.
func (u untimed) in(counts func(segment int) bool) stats.Estimate {
	var value, steps, edges stats.Nanos
	for i, cost := range u.bySegment {
		if counts(i) {
			value += cost
		}
	}
	for _, hook := range u.hooks {
		inside, outside := false, false
		hook.eachSide(func(segment int, cost record.Cost) {
			inside, outside = inside || counts(segment), outside || !counts(segment)
			if counts(segment) {
				steps += stats.Nanos(cost.Untimed)
			}
		})
		if inside && outside && hook.Before.Untimed+hook.After.Untimed > 0 {
			edges++
		}
	}
	division := edges * u.step.Value / 2
	return stats.Estimate{
		Value: value,
		Low:   max(0, value-steps*(u.step.Value-u.step.Low)-division),
		High:  value + steps*(u.step.High-u.step.Value) + division,
	}
}
