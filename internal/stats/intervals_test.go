package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// process is a stationary stream of round trips: two autoregressions, one fast
// and one slow, bent into a marginal distribution whose quantiles are known.
type process struct {
	fast, slow float64 // correlation from one exchange to the next
	slowShare  float64 // of the variance
	marginal   func(z float64) float64
}

// paretoTail is 10 us with a tail of index 2, which has no variance.
func paretoTail(z float64) float64 { return 9000 + 700/math.Sqrt(math.Erfc(z/math.Sqrt2)/2) }

func logNormal(z float64) float64 { return 8000 + 2000*math.Exp(z) }

func (p process) run(random *rand.Rand, rounds, perRound int) *Sample {
	s := &Sample{}
	fast, slow := random.NormFloat64(), random.NormFloat64()
	for range rounds {
		for range perRound {
			fast = p.fast*fast + math.Sqrt(1-p.fast*p.fast)*random.NormFloat64()
			slow = p.slow*slow + math.Sqrt(1-p.slow*p.slow)*random.NormFloat64()
			s.Add(int64(p.marginal(math.Sqrt(1-p.slowShare)*fast + math.Sqrt(p.slowShare)*slow)))
		}
		s.EndRound(0)
	}
	return s
}

func TestIntervalsCoverTheTruth(t *testing.T) {
	const trials = 1000
	for name, test := range map[string]struct {
		process
		rounds, perRound int
	}{
		"bursts in a Pareto tail":    {process{0.9, 0, 0, paretoTail}, 10, 1000},
		"a level that wanders":       {process{0.5, 0.995, 0.3, logNormal}, 10, 1000},
		"five short rounds":          {process{0.8, 0, 0, logNormal}, 5, 400},
		"many rounds, joined by two": {process{0.7, 0.99, 0.2, paretoTail}, 90, 150},
	} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			runs := make([]*Stats, trials)
			for i := range runs {
				runs[i] = test.run(random, test.rounds, test.perRound).Stats()
			}
			for _, statistic := range []Statistic{P50, P99} {
				truth := Nanos(test.marginal(math.Sqrt2 * math.Erfinv(2*statistic.Quantile()-1)))
				covered := 0
				var reaches, errors []float64
				for _, run := range runs {
					e := run.At(statistic)
					if e.Low <= truth && truth <= e.High {
						covered++
					}
					reaches, errors = append(reaches, e.Reach()), append(errors, math.Abs(float64(e.Value-truth)))
				}
				slices.Sort(reaches)
				slices.Sort(errors)
				// An endless interval would cover too, so its width is held to the real error.
				coverage, slack := float64(covered)/trials, reaches[trials/2]/errors[trials*95/100]
				t.Logf("%s: coverage %.1f%%, width %.2f of the ideal", statistic, 100*coverage, slack)
				if coverage < 0.92 || slack > 1.6 {
					t.Errorf("%s: the intervals are too narrow or too wide", statistic)
				}
			}
		})
	}
}

// One exchange in 95 waits for a CPU, so p99 lies just beyond a cliff that a run may well fall short of.
func TestIntervalsCoverACliff(t *testing.T) {
	const trials, waiting = 500, 1.0 / 95
	cliff := process{marginal: func(z float64) float64 {
		if math.Erfc(z/math.Sqrt2)/2 < waiting {
			return 1e6 + logNormal(z)
		}
		return 1e4 + 100*z
	}}
	random, truth, covered := rand.New(rand.NewPCG(5, 6)), Nanos(cliff.marginal(math.Sqrt2*math.Erfinv(0.98))), 0
	for range trials {
		if e := cliff.run(random, 10, 120).Stats().P99; e.Low <= truth && truth <= e.High {
			covered++
		}
	}
	if t.Logf("covered in %d of %d", covered, trials); covered < trials*92/100 {
		t.Error("the intervals are too narrow")
	}
}

// Seen in the lab: a host that changes gear during the run.
func TestFastRoundsDoNotRaiseTheMediansBound(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	var s Sample
	for round := range 10 {
		for range 500 {
			s.Add(20_000 - 5000*int64(round/6) + random.Int64N(500))
		}
		s.EndRound(0)
	}
	if e := s.Stats().P50; e.Low > 16_000 || e.High < 20_200 || e.High > 26_000 {
		t.Errorf("rounds of 15 and 20 us have the median %+v", e)
	}
}

func TestDriftAndHumpsAreFlaggedOnlyWhereTheyAre(t *testing.T) {
	const trials = 100
	steady := func(random *rand.Rand, _ int) float64 { return logNormal(0.5 * random.NormFloat64()) }
	for name, test := range map[string]struct {
		rtt          func(random *rand.Rand, round int, level float64) float64
		perRound     int
		drift, humps bool
	}{
		"steady":        {func(r *rand.Rand, i int, _ float64) float64 { return steady(r, i) }, 300, false, false},
		"noisy rounds":  {func(r *rand.Rand, i int, level float64) float64 { return steady(r, i) * (1 + 0.06*level) }, 300, false, false},
		"heavy tail":    {func(r *rand.Rand, _ int, _ float64) float64 { return paretoTail(r.NormFloat64()) }, 300, false, false},
		"few and broad": {func(r *rand.Rand, _ int, _ float64) float64 { return 1e4 * math.Exp(r.NormFloat64()) }, 10, false, false},
		"a ramp":        {func(r *rand.Rand, i int, _ float64) float64 { return steady(r, i) * (1 + 0.04*float64(i)) }, 300, true, false},
		"a late step":   {func(r *rand.Rand, i int, _ float64) float64 { return steady(r, i) + 1500*float64(i/8) }, 300, true, false},
		"a slow fifth":  {func(r *rand.Rand, i int, _ float64) float64 { return steady(r, i) + 1e4*float64(r.IntN(5)/4) }, 300, false, true},
	} {
		random := rand.New(rand.NewPCG(3, 4))
		drifts, humped := 0, 0
		for range trials {
			var s Sample
			for round := range 10 {
				level := random.NormFloat64()
				for range test.perRound {
					s.Add(int64(test.rtt(random, round, level)))
				}
				s.EndRound(0)
			}
			if s.Drift() != 0 {
				drifts++
			}
			if found := s.Histogram().Humps(); found != nil {
				humped++
				if test.humps && (math.Abs(float64(found[0])-1e4) > 300 || math.Abs(float64(found[1])-2e4) > 300) {
					t.Errorf("%s: humps at %v", name, found)
				}
			}
		}
		wrong := func(flagged int, want bool) bool { return want && flagged < 95 || !want && flagged > 5 }
		if wrong(drifts, test.drift) || wrong(humped, test.humps) {
			t.Errorf("%s: of %d runs, %d drift and %d have two humps", name, trials, drifts, humped)
		}
	}
}
