package analysis_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hooked returns a run whose kernel stamps each take their own time after the stamp, and a step on
// either side. The file says how long the programs took, but not the steps.
func hooked(series synth.Series, own func(record.Place) time.Duration, step time.Duration) synth.Run {
	path, added := synth.Software(), map[record.Place]time.Duration{}
	var hooks []record.Hook
	for i, leg := range path {
		if points.InKernel(leg.To.Point) {
			hooks = append(hooks, record.Hook{
				Place: leg.To, Before: record.Cost{Untimed: 1}, After: record.Cost{Timed: own(leg.To), Untimed: 1},
			})
			added[leg.To] += step
			added[path[i+1].To] += own(leg.To) + step
		}
	}
	vary := series.Vary
	series.Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
		return vary(random, round, leg) + added[leg.To]*time.Duration(1-round%2)
	}
	return synth.Run{Series: []synth.Series{series}, PerRound: 100, Edit: func(round *record.Round) {
		if round.Instrumented {
			round.Batches[0].Hooks = hooks
		}
	}}
}

func udpThat(vary func(*rand.Rand, int, synth.Leg) time.Duration) synth.Series {
	series := synth.Layer(record.UDP, 64)
	series.Vary = vary
	return series
}

func each(cost time.Duration) func(record.Place) time.Duration {
	return func(record.Place) time.Duration { return cost }
}

func onlySeries(t rapid.TB, run synth.Run) *analysis.Series {
	t.Helper()
	summary, err := analysis.Summarize(run.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return summary.Series[0]
}

func apart(a, b analysis.Nanos) float64 { return math.Abs(float64(a - b)) }

func TestTheSplitIsTheSameWhateverTheHooksCost(t *testing.T) {
	truth := onlySeries(t, hooked(udpThat(synth.Exact), each(0), 0))
	rapid.Check(t, func(t *rapid.T) {
		own := map[record.Place]time.Duration{}
		for _, leg := range synth.Software() {
			own[leg.To] = time.Duration(rapid.IntRange(60, 2000).Draw(t, "own"))
		}
		step := time.Duration(rapid.IntRange(0, 60).Draw(t, "step"))
		s := onlySeries(t, hooked(udpThat(synth.Exact), func(p record.Place) time.Duration { return own[p] }, step))
		for i, segment := range s.Segments {
			want := truth.Segments[i].Stats.Mean.Value
			if apart(segment.Stats.Mean.Value, want) > 5 || apart(s.Typical.Steps[i].Mean, want) > 5 {
				t.Errorf("%s takes %v, typically %v, and not %v", segment.Name, segment.Stats.Mean.Value, s.Typical.Steps[i].Mean, want)
			}
		}
		added := s.InstrumentedRTT.Mean.Value - truth.RTT.Mean.Value
		if s.RTT.Mean != truth.RTT.Mean || apart(s.Instrument.Value, added) > 5 {
			t.Errorf("the round trip is %v with %v taken out, and not %v with %v", s.RTT.Mean, s.Instrument, truth.RTT.Mean, added)
		}
	})
}

func TestAnOpenLoopIsQuotedByAllItsRoundsLessTheHooks(t *testing.T) {
	series := udpThat(func(_ *rand.Rand, round int, leg synth.Leg) time.Duration {
		if round == 4 && leg.To.Host == record.Reflector && leg.To.Point == record.UserRecv {
			return time.Millisecond // a stall, in an instrumented round
		}
		return leg.Takes
	})
	series.Conditions.Rate = 1000
	s := onlySeries(t, hooked(series, each(200), 50))
	if s.RTT.Count != s.Sent || apart(s.RTT.P50.Value, s.BareRTT.P50.Value) > 30 || s.RTT.P99.Value < 1e6 {
		t.Errorf("it is quoted as %+v, beside a bare median of %v", s.RTT, s.BareRTT.P50.Value)
	}
}

// A path whose own delay changes by milliseconds from round to round says nothing about the hooks.
func TestAPathsNoiseIsNotTakenOutOfTheStack(t *testing.T) {
	truth := onlySeries(t, hooked(udpThat(synth.Exact), each(0), 0)).Components.Stack.P50.Value
	for seed := range uint64(20) {
		delays := rand.New(rand.NewPCG(seed, 2)).Perm(20)
		s := onlySeries(t, hooked(udpThat(func(_ *rand.Rand, round int, leg synth.Leg) time.Duration {
			if leg.To.Host == record.Reflector && leg.To.Point == record.DevIn {
				return leg.Takes + time.Duration(delays[round])*time.Millisecond
			}
			return leg.Takes
		}), each(100), 30))
		// By chance one run in twenty takes the noise for the hooks, and may then be off by their bound.
		if stack := s.Components.Stack.P50; apart(stack.Value, truth) > 0.5*float64(truth) || stack.High < truth {
			t.Errorf("seed %d: the stack takes %+v, and not %v", seed, stack, truth)
		}
	}
}

func TestTheTypicalExchangeIsTheQuotedOneOnAHostThatChangesPace(t *testing.T) {
	slow := []int{0, 1, 2, 3, 4, 5, 6, 8, 10, 12} // most instrumented rounds, and few bare ones
	s := onlySeries(t, hooked(udpThat(func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
		if slices.Contains(slow, round) {
			leg.Takes += leg.Takes / 4
		}
		return synth.Jitter(random, round, leg)
	}), each(100), 30))
	if apart(s.Typical.RTT, s.RTT.P50.Value) > 0.02*float64(s.RTT.P50.Value) {
		t.Errorf("the parts make %v of a median of %v", s.Typical.RTT, s.RTT.P50.Value)
	}
}

func TestAFileWithoutHooksGetsTheBareHeadlineAndItsStampedSplit(t *testing.T) {
	for _, rate := range []float64{0, 1000} {
		series := udpThat(synth.Exact)
		series.Conditions.Rate = rate
		run := hooked(series, each(200), 50)
		run.Edit = func(round *record.Round) { round.Batches[0].Hooks = nil }
		s := onlySeries(t, run)
		if apart(s.RTT.Mean.Value, s.BareRTT.Mean.Value) > 5 || s.Instrument.Known() || apart(s.Typical.RTT, s.InstrumentedRTT.Mean.Value) > 1 {
			t.Errorf("at a rate of %v: %v is quoted, %v split and %v taken out", rate, s.RTT.Mean, s.Typical.RTT, s.Instrument)
		}
	}
}
