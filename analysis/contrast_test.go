package analysis_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// drifting is a run in which the whole host is up to 6 us slower in some rounds, and each batch a little besides.
func drifting(seed uint64, extra time.Duration) synth.Run {
	draw := func(round, stream int) float64 {
		return rand.New(rand.NewPCG(seed, uint64(round*10+stream))).Float64()
	}
	run := synth.Run{Seed: seed, PerRound: 30}
	for i, layer := range []record.Layer{record.UDP, record.TCP} {
		series := synth.Layer(layer, 64)
		series.Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
			takes := synth.Jitter(random, round, leg)
			if leg.To == (record.Place{Host: record.Prober, Direction: record.Reply, Point: record.UserRecv}) {
				takes += time.Duration(6000*draw(round, 0)+600*draw(round, 1+i)) + time.Duration(i)*extra
			}
			return takes
		}
		run.Series = append(run.Series, series)
	}
	return run
}

func TestAContrastCancelsDriftAndCoversTheTruth(t *testing.T) {
	const runs, truth = 100, 3000
	covered := 0
	for seed := range uint64(runs) {
		summary := summarize(t, drifting(seed, truth))
		c, own := summary.Contrasts[0], summary.Series[0].BareRTT.P50
		if d := c.Difference; c.A != "udp/64" || c.B != "tcp/64" || !c.Paired || d.High-d.Low > own.High-own.Low {
			t.Fatalf("the contrast is %+v, and one median %+v", c, own)
		}
		if c.Difference.Low <= truth && truth <= c.Difference.High {
			covered++
		}
	}
	if covered < 90 {
		t.Errorf("%d of %d intervals hold the truth", covered, runs)
	}
}

func TestBatchesThatAreSlowThroughoutDoNotSwampAContrast(t *testing.T) {
	const truth = 3000
	run := drifting(1, truth)
	steady := run.Series[0].Vary
	run.Series[0].Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
		if round/2%4 == 1 {
			return time.Millisecond
		}
		return steady(random, round, leg)
	}
	summary := summarize(t, run)
	a, b := summary.Series[0].BareRTT.P50, summary.Series[1].BareRTT.P50
	if c := summary.Contrasts[0]; c.Paired || c.Difference.Value != b.Value-a.Value {
		t.Errorf("the medians are %+v and %+v, and the contrast %+v", a, b, c)
	}
}

func TestOnlySeriesThatDifferInOneRespectAreContrasted(t *testing.T) {
	loaded := func(s *record.Series) { s.ID, s.Conditions.Load = s.ID+"/load=1", 1 }
	tcp := synth.Layer(record.TCP, 64)
	run := synth.Run{Series: []synth.Series{udp, with(udp, loaded), tcp, with(tcp, loaded), synth.Layer(record.UDP, 128)}, PerRound: 30}
	// A loaded series has rounds of its own.
	run.Edit = func(round *record.Round) {
		round.Batches = slices.DeleteFunc(round.Batches, func(b record.Batch) bool { return (len(b.Series) > 8) != (round.Index >= 10) })
	}
	var got []string
	for _, c := range summarize(t, run).Contrasts {
		if got = append(got, string(c.B+" - "+c.A)); c.Paired != (len(c.A) == len(c.B)) || !c.Difference.Bounded() {
			t.Errorf("%+v", c)
		}
	}
	want := []string{"udp/64/load=1 - udp/64", "tcp/64 - udp/64", "tcp/64/load=1 - udp/64/load=1", "tcp/64/load=1 - tcp/64"}
	if !slices.Equal(got, want) {
		t.Errorf("the contrasts are %q", got)
	}
}

func TestRepeatsArePooledByTheirSpread(t *testing.T) {
	var runs []*analysis.Summary
	for i := range 5 {
		run := exact(udp, synth.Delayed(synth.Software(), record.Prober, record.UserRecv, time.Duration(i)*time.Microsecond))
		run.Seed = uint64(i)
		runs = append(runs, summarize(t, run))
	}
	// 10 to 14 us have a standard error of 0.707 us, and t is 2.776.
	pooled := compare.Pool(append(runs, runs[0]))
	s := pooled.Series[0]
	if p50 := s.BareRTT.P50; pooled.Runs != 5 || s.Sent != 600 || !near(p50.Value, 12_000, 15) || !near(p50.High-p50.Value, 1963, 15) {
		t.Errorf("%d runs of %d exchanges have the median %+v", pooled.Runs, s.Sent, p50)
	}
	if sum := s.Typical.In(analysis.Network) + s.Typical.In(analysis.Stack) + s.Typical.In(analysis.Userspace); math.Abs(float64(sum-12_000)) > 1 {
		t.Errorf("the components add up to %v", sum)
	}
	other := exact(udp, synth.Software())
	other.Seed, other.Header.Hosts = 9, synth.Hosts()
	other.Header.Hosts[0].Path.MTU = 9000
	if compare.Pool(append(runs, summarize(t, other))) != nil || compare.Pool(runs[:1]) != nil {
		t.Error("one run, or runs of two set-ups, were pooled")
	}
}
