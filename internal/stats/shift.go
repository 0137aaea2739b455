package stats

import (
	"cmp"
	"math"
	"slices"
)

// Less returns the figure less another, with both their intervals. A time does not fall below zero.
// A figure without an interval gets none, and one that is taken away counts as exact if it has none.
func (e Estimate) Less(other Estimate) Estimate {
	if !other.Bounded() {
		other = Exactly(other.Value)
	}
	value := e.Value - other.Value
	return Estimate{
		Value: max(0, value),
		Low:   max(0, value-hypot(e.Value-e.Low, other.High-other.Value)),
		High:  max(0, value+hypot(e.High-e.Value, other.Value-other.Low)),
	}
}

// Exactly returns a figure whose interval has no width.
func Exactly(value Nanos) Estimate { return Estimate{value, value, value} }

func hypot(a, b Nanos) Nanos { return Nanos(math.Hypot(float64(a), float64(b))) }

// Within returns a figure that is also known to lie from low to high. Its interval is what both
// leave open, and its value the middle of that, so a figure that is too vague to tell adds no noise.
func (e Estimate) Within(low, high Nanos) Estimate {
	if !e.Known() {
		return Estimate{(low + high) / 2, low, high}
	}
	if !e.Bounded() {
		return Estimate{min(max(e.Value, low), high), low, high}
	}
	if low <= e.Low && e.High <= high {
		return e
	}
	low, high = min(max(e.Low, low), high), max(min(e.High, high), low)
	return Estimate{(low + high) / 2, low, high}
}

// Less returns the Stats of the same times, each less a constant. It returns nil for nil.
func (s *Stats) Less(constant Estimate) *Stats {
	if s == nil || constant == (Estimate{}) {
		return s
	}
	less := *s
	less.Min, less.Max = max(0, s.Min-constant.Value), max(0, s.Max-constant.Value)
	less.P50, less.P99, less.P999 = s.P50.Less(constant), s.P99.Less(constant), s.P999.Less(constant)
	less.Mean = s.Mean.Less(constant)
	return &less
}

// Join ends two samples of one quantity from different rounds, and returns them as one. Each
// value of the second counts less a constant.
func Join(first, second *Sample, constant Nanos) *Sample {
	joined := &Sample{}
	joined.pooled.Merge(first.Histogram())
	joined.pooled.Merge(second.Histogram().less(int64(constant.Duration())))
	joined.sections = slices.Clone(first.sections)
	for _, one := range second.sections {
		one.max = max(0, one.max-int64(constant.Duration()))
		for i := range one.values {
			// Rounding must not leave a section under the fastest value.
			one.values[i] = max(float64(joined.pooled.min), one.values[i]-float64(constant))
		}
		joined.sections = append(joined.sections, one)
	}
	slices.SortStableFunc(joined.sections, func(a, b section) int { return cmp.Compare(a.offset, b.offset) })
	return joined
}

func (h *Histogram) less(constant int64) *Histogram {
	less := &Histogram{Count: h.Count, min: max(0, h.min-constant), Max: max(0, h.Max-constant)}
	less.sum = max(0, h.sum-float64(constant)*float64(h.Count))
	for bucket, count := range h.Buckets() {
		middle := int64(BucketMiddle(bucket))
		*less.counter(Bucket(max(0, middle-constant))) += uint32(count)
	}
	return less
}
