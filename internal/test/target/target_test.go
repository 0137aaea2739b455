package target

import (
	"math"
	"testing"
)

type recorder struct {
	metrics map[string]float64
	failed  bool
}

func (*recorder) Helper()                                   {}
func (*recorder) Logf(string, ...any)                       {}
func (r *recorder) Errorf(string, ...any)                   { r.failed = true }
func (r *recorder) ReportMetric(value float64, unit string) { r.metrics[unit] = value }

func TestOnlyAMissFails(t *testing.T) {
	for name, c := range map[string]struct {
		hold        func(Benchmark, float64)
		met, missed []float64
	}{
		"at most":  {func(b Benchmark, v float64) { AtMost(b, "x", v, 2) }, []float64{-1, 2}, []float64{2.01}},
		"at least": {func(b Benchmark, v float64) { AtLeast(b, "x", v, 2) }, []float64{2, 9}, []float64{1.99}},
		"between":  {func(b Benchmark, v float64) { Between(b, "x", v, 1, 2) }, []float64{1, 2}, []float64{0.9, 2.1}},
		"near":     {func(b Benchmark, v float64) { Near(b, "x", v, 5, 1) }, []float64{4, 6}, []float64{3.9, 6.1}},
	} {
		for _, value := range c.met {
			r := &recorder{metrics: map[string]float64{}}
			c.hold(r, value)
			if r.failed || r.metrics["x"] != value {
				t.Errorf("%s: %v gives %+v", name, value, r)
			}
		}
		for _, value := range append(c.missed, math.NaN(), math.Inf(1), math.Inf(-1)) {
			r := &recorder{metrics: map[string]float64{}}
			c.hold(r, value)
			if !r.failed {
				t.Errorf("%s: %v meets the target", name, value)
			}
		}
	}
}

func TestDriftFavoursNeitherSideOfAPair(t *testing.T) {
	speed := 100.0
	drifting := func() float64 {
		speed *= 1.05
		return speed
	}
	if ratio := Ratio(10, drifting, drifting); math.Abs(ratio-1) > 0.01 {
		t.Errorf("a thing takes %v times as long as itself", ratio)
	}
}
