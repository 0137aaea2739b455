// Package target makes a benchmark fail when a figure misses its target.
//
// Each function prints the figure under its unit, as testing.B.ReportMetric does. A unit has no spaces.
// A figure that is not a number misses every target.
package target

import (
	"fmt"
	"math"
	"slices"
)

// Benchmark is what this package needs of a testing.B.
type Benchmark interface {
	Helper()
	ReportMetric(value float64, unit string)
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
}

// AtMost holds a figure to an upper limit.
func AtMost(b Benchmark, unit string, value, limit float64) {
	b.Helper()
	judge(b, unit, value, value <= limit, fmt.Sprintf("at most %.6g", limit))
}

// AtLeast holds a figure to a lower limit.
func AtLeast(b Benchmark, unit string, value, limit float64) {
	b.Helper()
	judge(b, unit, value, value >= limit, fmt.Sprintf("at least %.6g", limit))
}

// Between holds a figure to a range, which includes its ends.
func Between(b Benchmark, unit string, value, low, high float64) {
	b.Helper()
	judge(b, unit, value, low <= value && value <= high, fmt.Sprintf("from %.6g to %.6g", low, high))
}

// Near holds a figure to within a tolerance of the true value.
func Near(b Benchmark, unit string, value, truth, tolerance float64) {
	b.Helper()
	Between(b, unit, value, truth-tolerance, truth+tolerance)
}

// Show prints a figure that has no target, and helps to read those that have one.
func Show(b Benchmark, unit string, value float64) {
	b.Helper()
	report(b, unit, value)
	b.Logf("%s is %.6g", unit, value)
}

func judge(b Benchmark, unit string, value float64, met bool, wanted string) {
	b.Helper()
	report(b, unit, value)
	if met && !math.IsInf(value, 0) {
		// The metrics of a benchmark that fails are not printed, but its log is.
		b.Logf("%s is %.6g; the target is %s", unit, value, wanted)
		return
	}
	b.Errorf("MISSED: %s is %.6g; the target is %s", unit, value, wanted)
}

func report(b Benchmark, unit string, value float64) {
	b.ReportMetric(0, "ns/op") // hides the benchmark's own duration, which means nothing here
	b.ReportMetric(value, unit)
}

// Median returns the median of some figures, or NaN if there are none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// Pairs measures two things count times each, and returns their results pair by pair. The two take turns at going
// first, so that a machine whose speed drifts favours neither.
func Pairs[T any](count int, first, second func() T) (firsts, seconds []T) {
	firsts, seconds = make([]T, count), make([]T, count)
	for i := range count {
		if i%2 == 0 {
			firsts[i], seconds[i] = first(), second()
		} else {
			seconds[i], firsts[i] = second(), first()
		}
	}
	return firsts, seconds
}

// Ratio returns the median of ours/theirs over count interleaved pairs.
func Ratio(count int, ours, theirs func() float64) float64 {
	ratios, divisors := Pairs(count, ours, theirs)
	for i := range ratios {
		ratios[i] /= divisors[i]
	}
	return Median(ratios)
}

// Flat holds a figure, such as memory, to staying as it was when the work grows several times over. It allows a
// fifth more, which is what the timing of garbage collection can add to a peak.
func Flat(b Benchmark, unit string, small, large float64) {
	b.Helper()
	AtMost(b, unit, large/small, 1.2)
}
