package stats

import (
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"
)

const (
	// Drift must be this large a share of the median, and this sure, to be flagged.
	driftShare, driftLevel = 0.10, 0.995

	humpBinsPerOctave = 8
	// Each hump holds this share of the exchanges, and is this many times as high as the valley.
	humpShare, humpHeight = 0.10, 3
)

// Drift finds the cut that best parts earlier sections' medians from later
// ones, and returns the step across it if that is both large and beyond chance.
func (s *Sample) Drift() Nanos {
	const fewest = 6
	s.endSection()
	sections := s.sections
	if len(sections) < fewest {
		return 0
	}
	medians := make([]float64, len(sections))
	for i, section := range sections {
		medians[i] = section.values[0]
	}
	n, found := float64(len(medians)), 0.0
	best := StudentT(driftLevel, n-2)
	for cut := 2; cut <= len(medians)-2; cut++ {
		early, earlyVariance := stat.MeanVariance(medians[:cut], nil)
		late, lateVariance := stat.MeanVariance(medians[cut:], nil)
		k := float64(cut)
		variance := ((k-1)*earlyVariance + (n-k-1)*lateVariance) / (n - 2)
		t := math.Abs(late-early) / math.Sqrt(variance*(1/k+1/(n-k)))
		if t > best && math.Abs(late-early) > driftShare*min(early, late) {
			best, found = t, late-early
		}
	}
	return Nanos(found)
}

// Humps returns the medians either side of the deepest valley of a
// distribution on a logarithmic scale, or nil if it has no clear valley.
func (h *Histogram) Humps() []Nanos {
	if h.Count == 0 {
		return nil
	}
	binOf := func(value float64) int { return int(humpBinsPerOctave * math.Log2(1+value)) }
	bins := make([]float64, binOf(float64(h.Max))+2)
	for bucket, count := range h.Buckets() {
		bins[binOf(BucketMiddle(bucket))] += float64(count)
	}
	var found []Nanos
	below, deepest := 0.0, 1.0/humpHeight
	for i, valley := range bins {
		share := (below + valley/2) / float64(h.Count)
		below += valley
		if share < humpShare || share > 1-humpShare || i == 0 || i == len(bins)-1 {
			continue
		}
		peak := min(slices.Max(bins[:i]), slices.Max(bins[i+1:]))
		// Counts scatter by their square root, and that must not pass for a valley.
		if valley/peak < deepest && peak-valley > 4*math.Sqrt(peak+valley) {
			deepest, found = valley/peak, []Nanos{Nanos(h.Quantile(share / 2)), Nanos(h.Quantile((1 + share) / 2))}
		}
	}
	return found
}

// Distribution steps evenly up to the median, then by twentieths of a decade
// as far into the tail as the samples support.
func (h *Histogram) Distribution() []Quantile {
	var points []Quantile
	for beyond := 1.0; beyond*float64(h.Count) >= SamplesBeyond; {
		points = append(points, Quantile{beyond, Nanos(h.Quantile(1 - beyond))})
		if beyond > 0.51 {
			beyond -= 1.0 / 32
		} else {
			beyond *= math.Pow(10, -1.0/20)
		}
	}
	return points
}

// Timeline ends the sample, and returns its sections in order.
func (s *Sample) Timeline() []Moment {
	s.endSection()
	moments := make([]Moment, len(s.sections))
	for i, one := range s.sections {
		moments[i] = Moment{one.offset, one.count, Nanos(one.values[0]), Nanos(one.values[1]), Nanos(one.max)}
		if one.count < P99.Needs() {
			moments[i].P99 = Unknown
		}
	}
	return moments
}

// Quantile is one point of a distribution.
type Quantile struct {
	Beyond float64 // the share of exchanges that took longer
	RTT    Nanos
}

// Moment is the round trip in one round, or in several neighbouring ones of a long run.
type Moment struct {
	Offset        time.Duration // from the start of the run
	Count         int
	P50, P99, Max Nanos // P99 is unknown where Count is too small
}
