package breakdown

import (
	"maps"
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

func (g *group) result() Result {
	r := Result{Source: g.source, OutOfOrder: g.outOfOrder, Stamped: g.rtt.Count(), RTT: g.rtt.Stats()}
	if r.RTT == nil {
		return r
	}
	r.Bounds, r.Doubts = g.bounds, g.doubts
	r.Segments = slices.Clone(g.segments)
	for i := range r.Segments {
		r.Segments[i].Stats = g.bySegment[i].Stats()
	}
	r.Components = ComponentsOf(func(c Component) *stats.Stats {
		return g.byComponent[slices.Index(AllComponents[:], c)].Stats()
	})
	r.Switch, r.Hops = g.inSwitch.Stats(), g.hops.report()
	r.Typical, r.Tail = g.journey(stats.P50), g.journey(stats.P99)
	return r
}

// journey averages the exchanges whose rank is near a percentile's: within a
// tenth of the share beyond it, such as from p45 to p55.
func (g *group) journey(near stats.Statistic) *Journey {
	total := float64(g.rtt.Count())
	if total < float64(near.Needs()) {
		return nil
	}
	reach := max(stats.SamplesBeyond/2, total*(1-near.Quantile())/10)
	from, to := total*near.Quantile()-reach, total*near.Quantile()+reach
	journey := &Journey{Steps: make([]Step, len(g.segments))}
	for i, segment := range g.segments {
		journey.Steps[i].Segment = segment
	}
	rank := 0.0
	for _, bucket := range slices.Sorted(maps.Keys(g.byRTT)) {
		sums := g.byRTT[bucket]
		count := sums[len(g.segments)]
		if taken := min(to, rank+count) - max(from, rank); taken > 0 {
			for i := range journey.Steps {
				share := stats.Nanos(sums[i] / count * taken / (to - from))
				journey.Steps[i].Mean += share
				journey.RTT += share
			}
		}
		rank += count
	}
	return journey
}
