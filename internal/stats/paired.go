package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
)

// Paired gathers one difference for each round, in a bounded number of sections. The zero value is empty.
type Paired struct {
	sections  []float64 // each the mean of 1<<doublings rounds
	doublings int
	open      []float64
}

// Add takes the difference in one round.
func (p *Paired) Add(difference float64) {
	p.open = append(p.open, difference)
	if len(p.open) < 1<<p.doublings {
		return
	}
	p.sections, p.open = append(p.sections, stat.Mean(p.open, nil)), p.open[:0]
	if len(p.sections) == 2*MaxSections {
		for i := range MaxSections {
			p.sections[i] = (p.sections[2*i] + p.sections[2*i+1]) / 2
		}
		p.sections, p.doublings = p.sections[:MaxSections], p.doublings+1
	}
}

// Mean returns the trimmed mean of the differences. It is unknown if there are too few for an interval.
func (p *Paired) Mean() Estimate {
	if len(p.sections) < minSections {
		return unbounded(Unknown)
	}
	return Around(trimmedMean(p.sections, 10))
}

// Middle is Mean without a quarter at each end, for differences between rounds that lie further
// apart, of which more are disturbed. Too few for an interval give their mean without one.
func (p *Paired) Middle() Estimate {
	switch {
	case len(p.sections) == 0:
		return unbounded(Unknown)
	case len(p.sections) < minSections:
		return unbounded(Nanos(stat.Mean(p.sections, nil)))
	}
	return Around(trimmedMean(p.sections, 4))
}

// Clone returns a copy that can be added to by itself.
func (p *Paired) Clone() Paired {
	return Paired{sections: slices.Clone(p.sections), doublings: p.doublings, open: slices.Clone(p.open)}
}

// trimmedMean leaves out one in so many values at each end, so that one disturbed round does not
// set the interval, whose reach is Tukey and McLaughlin's from the winsorized values.
func trimmedMean(values []float64, oneIn int) (mean, reach float64) {
	sorted := slices.Sorted(slices.Values(values))
	kept := sorted[len(sorted)/oneIn : len(sorted)-len(sorted)/oneIn]
	winsorized := make([]float64, len(values))
	for i, value := range values {
		winsorized[i] = min(max(value, kept[0]), kept[len(kept)-1])
	}
	n, h := float64(len(values)), float64(len(kept))
	squaredError := stat.Variance(winsorized, nil) * (n - 1) / (h * (h - 1))
	return stat.Mean(kept, nil), StudentT(Confidence, h-1) * math.Sqrt(squaredError*persistence(winsorized))
}

// Midmean is the mean of some values without their highest and their lowest quarter.
func Midmean(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return stat.Mean(sorted[len(sorted)/4:len(sorted)-len(sorted)/4], nil)
}
