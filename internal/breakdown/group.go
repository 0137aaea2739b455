package breakdown

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// group gathers the exchanges of one series that share a layout.
type group struct {
	key        string
	bounds     string
	segments   []Segment // the last is the wait for a retransmission
	source     string
	boxLacks   []record.Unstamped
	asRun      float64 // the sum of the split exchanges' round trips, hooks and all
	outOfOrder int
	hooks      []placedHook // of the latest batch

	rtt         stats.Sample
	bySegment   []stats.Sample
	byComponent [len(AllComponents)]segmentSum
	// atMost is each component together with the unattributed segments that may hold some of it, if there are any.
	atMost   [len(AllComponents)]segmentSum
	inSwitch segmentSum
	hops     hops
	sums     []*segmentSum // those of the above that have segments
	// byRTT holds, for each coarse bucket of round trips, the sum of every
	// segment and then the number of exchanges.
	byRTT map[int][]float64
}

func newGroup(l *Layout, source string) *group {
	g := &group{
		key: l.Key, bounds: l.bounds, segments: append(slices.Clip(l.Segments), Retransmission), source: source,
		bySegment: make([]stats.Sample, len(l.Segments)+1), byRTT: map[int][]float64{}, hops: newHops(l),
	}
	g.inSwitch.segments = g.indexes(Segment.InSwitch)
	sums := append(g.hops.sums(), &g.inSwitch)
	for i, c := range AllComponents {
		g.byComponent[i].segments = g.indexes(func(s Segment) bool { return s.Component == c })
		if hidden := g.indexes(func(s Segment) bool { return s.MayHold(c) }); hidden != nil && c != Unattributed {
			g.atMost[i].segments = slices.Concat(g.byComponent[i].segments, hidden)
		}
		sums = append(sums, &g.byComponent[i], &g.atMost[i])
	}
	g.sums = list.Where(sums, func(sum *segmentSum) bool { return sum.segments != nil })
	return g
}

// indexes returns those of the segments that count.
func (g *group) indexes(counts func(Segment) bool) (found []int) {
	for i, segment := range g.segments {
		if counts(segment) {
			found = append(found, i)
		}
	}
	return found
}

func (g *group) add(l *Layout, batch *record.Batch) {
	g.hooks = l.hooks
	g.boxLacks = list.Distinct(append(g.boxLacks, l.boxLacks()...))
	g.boxLacks = g.boxLacks[:min(len(g.boxLacks), maxHolds)]
	values := make([]int64, len(g.segments))
	for row := range batch.Sent {
		outcome := l.splitWithWait(row, values)
		if outcome == OutOfOrder {
			g.outOfOrder++
		}
		l.takeOutTimed(values)
		var rtt int64
		for _, value := range values {
			// Only a damaged file holds segments whose sum overflows.
			rtt += value
			if rtt < 0 {
				outcome = Unstamped
			}
		}
		if outcome != Stamped {
			continue
		}
		g.asRun += float64(l.Whole.At(row))
		g.addSegments(rtt, values)
		for _, sum := range g.sums {
			sum.add(values)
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
	for i := range g.bySegment {
		g.bySegment[i].EndRound(offset)
	}
	for _, sum := range g.sums {
		sum.EndRound(offset)
	}
}

// result takes out the hooks' untimed steps, whose cost is known only now.
func (g *group) result(step stats.Estimate, quoted *stats.Stats) Result {
	r := Result{Source: g.source, OutOfOrder: g.outOfOrder, Stamped: g.rtt.Count()}
	if r.Stamped == 0 {
		return r
	}
	r.Bounds, r.BoxLacks = g.bounds, g.boxLacks
	if wait := len(g.segments) - 1; g.bySegment[wait].Histogram().Max == 0 {
		g.segments = g.segments[:wait]
	}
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
		if g.indexes(func(s Segment) bool { return s.Component == c }) == nil {
			return nil
		}
		return g.byComponent[slices.Index(AllComponents[:], c)].less(untimed)
	})
	r.AtMost = map[Component]*stats.Stats{}
	for i, c := range AllComponents {
		if bound := g.atMost[i].less(untimed); bound != nil {
			r.AtMost[c] = bound
		}
	}
	r.Switch = g.inSwitch.less(untimed)
	r.Hops = g.hops.report(untimed)
	r.Typical = g.journey(stats.P50, quoted.At(stats.P50).Value, untimed.bySegment)
	r.Tail = g.journey(stats.P99, quoted.At(stats.P99).Value, untimed.bySegment)
	return r
}

// segmentSum gathers the sum of some segments in each exchange.
type segmentSum struct {
	segments []int
	stats.Sample
}

func (s *segmentSum) add(values []int64) {
	var total int64
	for _, i := range s.segments {
		total += values[i]
	}
	s.Add(total)
}

// less ends the sample, and takes out the hooks' untimed steps. It returns nil for a sum of no segments.
func (s *segmentSum) less(u untimed) *stats.Stats {
	return s.Stats().Less(u.in(func(segment int) bool { return slices.Contains(s.segments, segment) }))
}
