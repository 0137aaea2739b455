package breakdown

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// group gathers the exchanges of one series that share a layout.
type group struct {
	key        string
	bounds     string
	segments   []Segment
	source     string
	doubts     []record.Doubt
	outOfOrder int
	hooks      []placedHook // of the latest batch

	rtt         stats.Sample
	bySegment   []stats.Sample
	byComponent [len(AllComponents)]stats.Sample
	inSwitch    stats.Sample
	hops        hops
	// byRTT holds, for each coarse bucket of round trips, the sum of every
	// segment and then the number of exchanges.
	byRTT map[int][]float64
}

func newGroup(l *Layout, source string) *group {
	return &group{
		key: l.Key, bounds: l.bounds, segments: l.Segments, source: source,
		bySegment: make([]stats.Sample, len(l.Segments)), byRTT: map[int][]float64{}, hops: newHops(l),
	}
}

func (g *group) add(l *Layout, batch *record.Batch) {
	g.doubts = AddDoubts(g.doubts, l.doubts()...)
	g.hooks = l.hooks
	componentOf := make([]int, len(g.segments))
	var present [len(AllComponents)]bool
	observed := false
	for i, segment := range g.segments {
		componentOf[i] = slices.Index(AllComponents[:], segment.Component)
		present[componentOf[i]], observed = true, observed || segment.InSwitch()
	}
	values := make([]int64, len(g.segments))
	for row := range batch.Sent {
		outcome := l.Split(row, values)
		if outcome == OutOfOrder {
			g.outOfOrder++
		}
		l.takeOutTimed(values)
		var rtt, inSwitch int64
		var sums [len(AllComponents)]int64
		for i, value := range values {
			// Only a damaged file holds segments whose sum overflows.
			rtt += value
			if rtt < 0 {
				outcome = Unstamped
			}
			sums[componentOf[i]] += value
			if observed && g.segments[i].InSwitch() {
				inSwitch += value
			}
		}
		if outcome != Stamped {
			continue
		}
		g.addSegments(rtt, values)
		for i, sum := range sums {
			if present[i] {
				g.byComponent[i].Add(sum)
			}
		}
		if observed {
			g.inSwitch.Add(inSwitch)
			g.hops.add(values)
		}
	}
	g.endRound(batch.Offset)
}

func (g *group) addSegments(rtt int64, values []int64) {
	g.rtt.Add(rtt)
	bucket := stats.CoarseBucket(rtt)
	sums := g.byRTT[bucket]
	if sums == nil {
		sums = make([]float64, len(values)+1)
		g.byRTT[bucket] = sums
	}
	for i, value := range values {
		g.bySegment[i].Add(value)
		sums[i] += float64(value)
	}
	sums[len(values)]++
}

func (g *group) endRound(offset time.Duration) {
	g.rtt.EndRound(offset)
	g.inSwitch.EndRound(offset)
	g.hops.endRound(offset)
	for i := range g.bySegment {
		g.bySegment[i].EndRound(offset)
	}
	for i := range g.byComponent {
		g.byComponent[i].EndRound(offset)
	}
}

// result takes out the hooks' untimed steps, whose cost is known only now.
func (g *group) result(step stats.Estimate, quoted *stats.Stats) Result {
	r := Result{Source: g.source, OutOfOrder: g.outOfOrder, Stamped: g.rtt.Count()}
	if r.Stamped == 0 {
		return r
	}
	r.Bounds, r.Doubts = g.bounds, g.doubts
	if g.hooks == nil {
		r.Bounds, quoted = r.Bounds+" with the hooks", nil
	}
	lengths := make([]stats.Nanos, len(g.segments))
	for i := range lengths {
		all := g.bySegment[i].Histogram()
		lengths[i] = stats.Nanos(min(all.Statistic(stats.P50), all.Statistic(stats.Mean)))
	}
	untimed := shareOut(g.hooks, step, lengths)
	r.Untimed = untimed.in(func(int) bool { return true })
	r.RTT = g.rtt.Stats().Less(r.Untimed)
	r.Segments = slices.Clone(g.segments)
	for i := range r.Segments {
		r.Segments[i].Untimed = untimed.bySegment[i]
		r.Segments[i].Stats = g.bySegment[i].Stats().Less(untimed.in(func(segment int) bool { return segment == i }))
	}
	r.Components = ComponentsOf(func(c Component) *stats.Stats {
		cost := untimed.in(func(segment int) bool { return g.segments[segment].Component == c })
		return g.byComponent[slices.Index(AllComponents[:], c)].Stats().Less(cost)
	})
	r.Switch = g.inSwitch.Stats().Less(untimed.in(func(segment int) bool { return g.segments[segment].InSwitch() }))
	r.Hops = g.hops.report(untimed)
	r.Typical = g.journey(stats.P50, quoted.At(stats.P50).Value, untimed.bySegment)
	r.Tail = g.journey(stats.P99, quoted.At(stats.P99).Value, untimed.bySegment)
	return r
}
