package breakdown

import (
	"maps"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/stats"
)

// journey averages the exchanges near a percentile: a fifth of the share beyond it, such as a tenth for p50.
//
// The quoted percentile is of other exchanges than the split ones, which a host that changes pace may
// have run faster or slower. So those are taken whose mean is the quoted figure. If that is unknown,
// it is those around the percentile's own rank.
func (g *group) journey(near stats.Statistic, quoted stats.Nanos, untimed []stats.Nanos) *Journey {
	const closeEnough = 0.002
	total := float64(g.rtt.Count())
	if total < float64(near.Needs()) {
		return nil
	}
	width := min(total, max(stats.SamplesBeyond, total*(1-near.Quantile())/5))
	buckets := slices.Sorted(maps.Keys(g.byRTT))
	from := min(max(0, total*near.Quantile()-width/2), total-width)
	journey := g.meanOf(buckets, from, from+width, untimed)
	// The mean rises with the rank, so halving finds it.
	for low, high := 0.0, total-width; math.Abs(float64(journey.RTT/quoted-1)) > closeEnough && high-low > width/1000; {
		if journey.RTT < quoted {
			low = from
		} else {
			high = from
		}
		from = (low + high) / 2
		journey = g.meanOf(buckets, from, from+width, untimed)
	}
	return journey
}

// meanOf averages the exchanges between two ranks, and takes the hooks' untimed cost from each segment.
func (g *group) meanOf(buckets []int, from, to float64, untimed []stats.Nanos) *Journey {
	journey := &Journey{Steps: make([]Step, len(g.segments))}
	rank := 0.0
	for _, bucket := range buckets {
		sums := g.byRTT[bucket]
		count := sums[len(sums)-1]
		if taken := min(to, rank+count) - max(from, rank); taken > 0 {
			for i := range journey.Steps {
				journey.Steps[i].Mean += stats.Nanos(sums[i] / count * taken / (to - from))
			}
		}
		rank += count
	}
	for i, segment := range g.segments {
		journey.Steps[i] = Step{Segment: segment, Mean: max(0, journey.Steps[i].Mean-untimed[i])}
		journey.RTT += journey.Steps[i].Mean
	}
	return journey
}
