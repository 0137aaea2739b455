package analysis

import (
	"math"

	"gonum.org/v1/gonum/stat"
)

// Across combines one figure from repeated runs into their mean, with the
// interval that the spread between the runs gives. Unknown figures are left
// out. A single run keeps its own interval, which cannot see that runs drift.
func Across(runs []Estimate) Estimate {
	values := known(runs)
	if len(values) < 2 {
		for _, run := range runs {
			if run.Known() {
				return run
			}
		}
		return unbounded(unknown)
	}
	mean, variance := stat.MeanVariance(values, nil)
	n := float64(len(values))
	return around(mean, max(resolution*math.Abs(mean), studentT(confidence, n-1)*math.Sqrt(variance/n)))
}

func known(runs []Estimate) (values []float64) {
	for _, run := range runs {
		if run.Known() {
			values = append(values, float64(run.Value))
		}
	}
	return values
}

// difference is the mean of b less that of a, with Welch's interval at the
// given level where each side has several runs.
func difference(a, b []float64, level float64) Estimate {
	if len(a) == 0 || len(b) == 0 {
		return unbounded(unknown)
	}
	meanA, varianceA := stat.MeanVariance(a, nil)
	meanB, varianceB := stat.MeanVariance(b, nil)
	if len(a) < 2 || len(b) < 2 {
		return unbounded(Nanos(meanB - meanA))
	}
	// Runs that agree to the last bucket still carry the histogram's error.
	reach := resolution * (math.Abs(meanA) + math.Abs(meanB))
	errorA, errorB := varianceA/float64(len(a)), varianceB/float64(len(b))
	if total := errorA + errorB; total > 0 {
		freedom := total * total / (errorA*errorA/float64(len(a)-1) + errorB*errorB/float64(len(b)-1))
		reach = max(reach, studentT(level, freedom)*math.Sqrt(total))
	}
	return around(meanB-meanA, reach)
}
