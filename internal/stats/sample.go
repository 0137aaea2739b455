package stats

import (
	"cmp"
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// MaxSections is how many sections a sample keeps, unless it has a limit of its own.
const MaxSections = 20

const minSections = 3 // for an interval

// section is the statistics of some consecutive rounds.
type section struct {
	offset time.Duration // of its first batch
	count  int
	max    int64
	values [len(statistics)]float64
}

// Sample gathers one quantity round by round. Besides the pooled histogram it
// keeps a bounded number of sections, whose spread gives the intervals. The zero value is empty.
type Sample struct {
	pooled   Histogram
	sections []section
	limit    int // on sections; 0 is MaxSections

	open       Histogram
	openOffset time.Duration
	openRounds int
	doublings  int // a section spans 1<<doublings rounds
}

// NewSample returns a sample that keeps more sections than usual, as a timeline needs.
func NewSample(sections int) Sample { return Sample{limit: sections} }

// Add takes one value of the current round.
func (s *Sample) Add(value int64) { s.open.Add(value) }

// Count returns the number of values so far.
func (s *Sample) Count() int { return s.pooled.Count + s.open.Count }

// Histogram ends the sample, and returns all its values.
func (s *Sample) Histogram() *Histogram {
	s.endSection()
	return &s.pooled
}

// EndRound closes the round that began at the given offset.
func (s *Sample) EndRound(offset time.Duration) {
	if s.open.Count == 0 {
		return
	}
	if s.openRounds == 0 {
		s.openOffset = offset
		if len(s.sections) == max(s.limit, MaxSections) {
			s.halve()
		}
	}
	s.openRounds++
	if s.openRounds == 1<<s.doublings {
		s.endSection()
	}
}

func (s *Sample) endSection() {
	if s.open.Count == 0 {
		return
	}
	next := section{offset: s.openOffset, count: s.open.Count, max: s.open.Max}
	for i, statistic := range statistics {
		next.values[i] = s.open.Statistic(statistic)
	}
	s.sections = append(s.sections, next)
	s.pooled.Merge(&s.open)
	s.open, s.openRounds = Histogram{}, 0
}

// halve joins neighbouring sections. Their histograms are gone, so a joined
// percentile is the mean of two.
func (s *Sample) halve() {
	half := len(s.sections) / 2
	for i := range half {
		a, b := s.sections[2*i], s.sections[2*i+1]
		weight := float64(b.count) / float64(a.count+b.count)
		for j := range a.values {
			a.values[j] += weight * (b.values[j] - a.values[j])
		}
		a.count, a.max = a.count+b.count, max(a.max, b.max)
		s.sections[i] = a
	}
	s.sections = s.sections[:half]
	s.doublings++
}

// Stats ends the sample. It returns nil for an empty one.
func (s *Sample) Stats() *Stats {
	s.endSection()
	if s.pooled.Count == 0 {
		return nil
	}
	return &Stats{
		Count: s.pooled.Count, Min: Nanos(s.pooled.min), Max: Nanos(s.pooled.Max), values: &s.pooled,
		P50: s.estimate(0), P99: s.estimate(1), P999: s.estimate(2), Mean: s.estimate(3),
	}
}

// estimate gives statistics[i] by sectioning: the sections' spread is taken
// around the pooled value, so the bias of a short section widens the interval
// and does not move it. Latencies have a floor and err upwards, so the scale is
// the logarithm of the excess over the fastest sample.
func (s *Sample) estimate(i int) Estimate {
	if s.pooled.Count < statistics[i].Needs() {
		return unbounded(Unknown)
	}
	value := s.pooled.Statistic(statistics[i])
	if statistics[i] == P50 && s.pooled.Count < Few {
		return Estimate{Nanos(value), Nanos(s.pooled.min), Nanos(s.pooled.Max)}
	}
	if len(s.sections) < minSections {
		return unbounded(Nanos(value))
	}
	// The floor is a little under the minimum, or a section there would be endlessly far off.
	floor := float64(s.pooled.min) - 0.03*value - 1
	factor := math.Exp(s.reach(i, func(v float64) float64 { return math.Log((v - floor) / (value - floor)) }))
	low, high := floor+(value-floor)/factor, floor+(value-floor)*factor
	if statistics[i] == P50 {
		// The logarithm mirrors a few fast sections into a bound far above anything seen.
		slowest := slices.MaxFunc(s.sections, func(a, b section) int { return cmp.Compare(a.values[i], b.values[i]) })
		high = min(high, max(slowest.values[i], value+s.reach(i, func(v float64) float64 { return v - value })))
	}
	if statistics[i] != Mean {
		// Short sections may all miss a cliff beside the percentile. The ranks that
		// independent samples would leave open do not, and correlation only adds to them.
		q := statistics[i].Quantile()
		open := openRanks(q, float64(s.pooled.Count))
		low, high = min(low, s.pooled.Quantile(q-open)), max(high, s.pooled.Quantile(q+open))
	}
	return Estimate{Nanos(value), Nanos(max(0, min(low, value*(1-Resolution)))), Nanos(max(high, value*(1+Resolution)))}
}

// openRanks is how far to each side of a quantile so many independent samples leave its rank open.
func openRanks(q, count float64) float64 {
	return distuv.UnitNormal.Quantile((1+Confidence)/2) * math.Sqrt(q*(1-q)/count)
}

// reach is half the interval of statistics[i], on a scale whose zero is the pooled value.
func (s *Sample) reach(i int, scale func(float64) float64) float64 {
	n, deviations, squares := float64(len(s.sections)), make([]float64, len(s.sections)), 0.0
	for j, section := range s.sections {
		deviations[j] = scale(section.values[i]) * float64(section.count) / float64(s.pooled.Count)
		squares += deviations[j] * deviations[j]
	}
	return StudentT(Confidence, n-1) * math.Sqrt(squares*n/(n-1)*persistence(deviations))
}

// persistence is how much the likeness of neighbouring sections adds to the
// variance of their mean, taking them for a first-order autoregression.
func persistence(deviations []float64) float64 {
	const most = 0.6 // so few sections cannot tell a higher correlation from chance
	n, mean := float64(len(deviations)), stat.Mean(deviations, nil)
	var products, squares float64
	for i, deviation := range deviations {
		squares += (deviation - mean) * (deviation - mean)
		if i > 0 {
			products += (deviation - mean) * (deviations[i-1] - mean)
		}
	}
	if squares == 0 {
		return 1
	}
	// The sample correlation falls short by about 1/n.
	correlation := min(max(products/squares+1/n, 0), most)
	return (1 + correlation) / (1 - correlation)
}
