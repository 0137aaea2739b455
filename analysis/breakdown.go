package analysis

import (
	"maps"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// coarseBits gives the round-trip buckets of a journey a width of 2 to 3%.
const coarseBits = 5

// breakdown gathers the exchanges of one series that share a layout.
type breakdown struct {
	key        string
	bounds     string
	segments   []Segment
	source     string
	doubts     []record.Doubt
	outOfOrder int

	rtt         sample
	bySegment   []sample
	byComponent [len(components)]sample
	inSwitch    sample
	hops        hops
	// byRTT holds, for each coarse bucket of round trips, the sum of every
	// segment and then the number of exchanges.
	byRTT map[int][]float64
}

func newBreakdown(l *layout, source string) *breakdown {
	return &breakdown{
		key: l.key, bounds: l.bounds, segments: l.segments, source: source,
		bySegment: make([]sample, len(l.segments)), byRTT: map[int][]float64{}, hops: newHops(l),
	}
}

func (b *breakdown) add(l *layout, batch *record.Batch) {
	b.doubts = addDoubts(b.doubts, l.doubts()...)
	componentOf := make([]int, len(b.segments))
	var present [len(components)]bool
	observed := false
	for i, segment := range b.segments {
		componentOf[i] = slices.Index(components[:], segment.Component)
		present[componentOf[i]], observed = true, observed || segment.InSwitch()
	}
	values := make([]int64, len(b.segments))
	for row := range batch.Sent {
		outcome := l.split(row, values)
		if outcome == OutOfOrder {
			b.outOfOrder++
		}
		var rtt, inSwitch int64
		var sums [len(components)]int64
		for i, value := range values {
			// Only a damaged file holds segments whose sum overflows.
			if rtt += value; rtt < 0 {
				outcome = Unstamped
			}
			sums[componentOf[i]] += value
			if observed && b.segments[i].InSwitch() {
				inSwitch += value
			}
		}
		if outcome != Stamped {
			continue
		}
		b.addSegments(rtt, values)
		for i, sum := range sums {
			if present[i] {
				b.byComponent[i].add(sum)
			}
		}
		if observed {
			b.inSwitch.add(inSwitch)
			b.hops.add(values)
		}
	}
	b.endRound(batch.Offset)
}

func (b *breakdown) addSegments(rtt int64, values []int64) {
	b.rtt.add(rtt)
	bucket := bucketOf(rtt, coarseBits)
	sums := b.byRTT[bucket]
	if sums == nil {
		sums = make([]float64, len(values)+1)
		b.byRTT[bucket] = sums
	}
	for i, value := range values {
		b.bySegment[i].add(value)
		sums[i] += float64(value)
	}
	sums[len(values)]++
}

func (b *breakdown) endRound(offset time.Duration) {
	b.rtt.endRound(offset)
	b.inSwitch.endRound(offset)
	b.hops.endRound(offset)
	for i := range b.bySegment {
		b.bySegment[i].endRound(offset)
	}
	for i := range b.byComponent {
		b.byComponent[i].endRound(offset)
	}
}

func (b *breakdown) stamped() int { return b.rtt.pooled.count + b.rtt.open.count }

func (b *breakdown) report(series *Series) {
	series.StampSource = b.source
	if series.StampedRTT = b.rtt.stats(); series.StampedRTT == nil {
		return
	}
	series.bounds = b.bounds
	series.Segments = slices.Clone(b.segments)
	for i := range series.Segments {
		series.Segments[i].Stats = b.bySegment[i].stats()
	}
	series.Components = Components{
		b.byComponent[0].stats(), b.byComponent[1].stats(), b.byComponent[2].stats(), b.byComponent[3].stats(),
		b.byComponent[4].stats(),
	}
	series.Switch = b.inSwitch.stats()
	series.Doubts = addDoubts(series.Doubts, b.doubts...)
	series.Hops = b.hops.report()
	series.Typical, series.Tail = b.journey(P50), b.journey(P99)
}

// journey averages the exchanges whose rank is near a percentile's: within a
// tenth of the share beyond it, such as from p45 to p55.
func (b *breakdown) journey(near Statistic) *Journey {
	total := float64(b.stamped())
	if total < float64(near.Needs()) {
		return nil
	}
	reach := max(samplesBeyond/2, total*(1-near.quantile())/10)
	from, to := total*near.quantile()-reach, total*near.quantile()+reach
	journey := &Journey{Steps: make([]Step, len(b.segments))}
	for i, segment := range b.segments {
		journey.Steps[i].Segment = segment
	}
	rank := 0.0
	for _, bucket := range slices.Sorted(maps.Keys(b.byRTT)) {
		sums := b.byRTT[bucket]
		count := sums[len(b.segments)]
		if taken := min(to, rank+count) - max(from, rank); taken > 0 {
			for i := range journey.Steps {
				share := Nanos(sums[i] / count * taken / (to - from))
				journey.Steps[i].Mean += share
				journey.RTT += share
			}
		}
		rank += count
	}
	return journey
}
