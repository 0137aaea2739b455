package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/rawlat/rawlat/internal/list"
)

// Across combines one figure from repeated runs into their mean, with the
// interval that the spread between the runs gives. Unknown figures are left
// out. A single run keeps its own interval, which cannot see that runs drift.
// If the figure is Endless in any run, so is the mean, and it is at least the lowest of them.
func Across(runs []Estimate) Estimate {
	if slices.ContainsFunc(runs, func(run Estimate) bool { return run.Value == Endless }) {
		low := Endless
		for _, run := range list.Where(runs, func(run Estimate) bool { return run.Value >= 0 }) {
			low = min(low, run.Low)
		}
		return Estimate{Endless, low, Endless}
	}
	values := Values(runs)
	if len(values) < 2 {
		for _, run := range runs {
			if run.Known() {
				return run
			}
		}
		return unbounded(Unknown)
	}
	mean, variance := stat.MeanVariance(values, nil)
	n := float64(len(values))
	return Around(mean, max(Resolution*math.Abs(mean), StudentT(Confidence, n-1)*math.Sqrt(variance/n)))
}

// Values returns the figures that are known.
func Values(runs []Estimate) (values []float64) {
	for _, run := range runs {
		if run.Known() {
			values = append(values, float64(run.Value))
		}
	}
	return values
}

// Difference is the mean of b less that of a, with Welch's interval at the
// given level where each side has several runs.
func Difference(a, b []float64, level float64) Estimate {
	if len(a) == 0 || len(b) == 0 {
		return unbounded(Unknown)
	}
	meanA, varianceA := stat.MeanVariance(a, nil)
	meanB, varianceB := stat.MeanVariance(b, nil)
	if len(a) < 2 || len(b) < 2 {
		return unbounded(Nanos(meanB - meanA))
	}
	// Runs that agree to the last bucket still carry the histogram's error.
	reach := Resolution * (math.Abs(meanA) + math.Abs(meanB))
	errorA, errorB := varianceA/float64(len(a)), varianceB/float64(len(b))
	if total := errorA + errorB; total > 0 {
		freedom := total * total / (errorA*errorA/float64(len(a)-1) + errorB*errorB/float64(len(b)-1))
		reach = max(reach, StudentT(level, freedom)*math.Sqrt(total))
	}
	return Around(meanB-meanA, reach)
}

// BySpread is Across for a figure that several runs have. It withholds one that only one run has.
func BySpread(runs []Estimate) Estimate {
	if len(Values(runs)) < 2 {
		return unbounded(Unknown)
	}
	return Across(runs)
}

// Pool combines one distribution of repeated runs. It returns nil if no run has it.
func Pool[T any](runs []T, pick func(T) *Stats) *Stats {
	all := list.Where(list.Map(runs, pick), func(s *Stats) bool { return s != nil })
	if len(all) == 0 {
		return nil
	}
	pooled := &Stats{Min: all[0].Min}
	for _, s := range all {
		pooled.Count, pooled.Min, pooled.Max = pooled.Count+s.Count, min(pooled.Min, s.Min), max(pooled.Max, s.Max)
	}
	across := func(statistic Statistic) Estimate {
		e := BySpread(list.Map(all, func(s *Stats) Estimate { return s.At(statistic) }))
		e.Low = max(e.Low, 0)
		return e
	}
	pooled.P50, pooled.P99, pooled.P999, pooled.Mean = across(P50), across(P99), across(P999), across(Mean)
	// Without the runs in which it was out of reach, a figure would be that of the better ones.
	for _, s := range all {
		for i, statistic := range statistics {
			if reason := s.missing[i].withheld; reason != "" && pooled.Withheld(statistic) != Lost {
				pooled.withhold(statistic, reason)
			}
		}
	}
	return pooled
}
