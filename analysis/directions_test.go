package analysis_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// queued is a series whose network holds one direction up by wait, for as long as it takes in each round.
func queued(direction record.Direction, wait func(random *rand.Rand, round int) time.Duration) synth.Series {
	series := synth.Layer(record.UDP, 64)
	series.Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
		takes := synth.Jitter(random, round, leg)
		if leg.To.Point == record.DevIn && leg.To.Direction == direction && leg.To.Host != record.Observer {
			takes += wait(random, round)
		}
		if leg.To.Point == record.UserSend && leg.To.Host == record.Prober {
			takes += 12 * time.Millisecond // so that a run needs several lines
		}
		return takes
	}
	return series
}

// farClock rewrites the reflector's stamps, given the seconds since the start.
func farClock(ahead func(seconds float64) float64) func(*record.Round) {
	return func(round *record.Round) {
		for _, batch := range round.Batches {
			for _, column := range batch.Columns {
				for i, stamp := range column.Stamps {
					if column.Host == record.Reflector && stamp != record.Missing {
						column.Stamps[i] += record.Stamp(1e9 * ahead((time.Duration(stamp) - time.Hour).Seconds()))
					}
				}
			}
		}
	}
}

func directionsOf(t *testing.T, run synth.Run) []*analysis.Series {
	t.Helper()
	summary, err := analysis.Summarize(run.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return summary.Series
}

func TestExcessStaysInItsDirection(t *testing.T) {
	const wait = 300 * time.Microsecond
	during := func(from, to int) func(*rand.Rand, int) time.Duration {
		return func(random *rand.Rand, round int) time.Duration {
			if round < from || round >= to {
				return 0
			}
			return time.Duration(float64(wait) * (0.9 + 0.2*random.Float64()))
		}
	}
	queues := map[string]struct {
		wait func(*rand.Rand, int) time.Duration
		mean time.Duration
	}{
		"none":     {during(0, 0), 0},
		"at first": {during(0, 12), wait * 6 / 10},
		"midway":   {during(4, 16), wait * 6 / 10},
		"at last":  {during(8, 20), wait * 6 / 10},
		"growing":  {func(_ *rand.Rand, round int) time.Duration { return wait * time.Duration(round) / 18 }, wait / 2},
		"random":   {func(r *rand.Rand, _ int) time.Duration { return time.Duration(r.ExpFloat64() * float64(wait)) }, wait},
	}
	clocks := map[string]func(float64) float64{
		"100 ppm fast": func(s float64) float64 { return 1e4 + 100e-6*s },
		"100 ppm slow": func(s float64) float64 { return -100e-6 * s },
		"wandering":    func(s float64) float64 { return 100e-6*s + 0.002e-6*s*s },
	}
	for queue, q := range queues {
		for clock, ahead := range clocks {
			for _, direction := range []record.Direction{record.Request, record.Reply} {
				run := synth.Run{Series: []synth.Series{queued(direction, q.wait)}, PerRound: 200, Edit: farClock(ahead)}
				found := directionsOf(t, run)[0].Directions
				own, other := found.Request.Excess.Mean.Value.Duration(), found.Reply.Excess.Mean.Value.Duration()
				if direction == record.Reply {
					own, other = other, own
				}
				if slack := q.mean/20 + time.Microsecond; (own-q.mean).Abs() > slack || other > slack {
					t.Errorf("queue %s in the %s, clock %s: %v there and %v in the other, want %v and 0",
						queue, direction, clock, own, other, q.mean)
				}
			}
		}
	}
}

func TestASteppedClockIsNoExcess(t *testing.T) {
	none := func(*rand.Rand, int) time.Duration { return 0 }
	for _, step := range []float64{-0.5, 200e-6} {
		stepped := farClock(func(s float64) float64 { return 100e-6*s + step*math.Floor(s/21) })
		run := synth.Run{Series: []synth.Series{queued(record.Request, none)}, PerRound: 200, Edit: stepped}
		found := directionsOf(t, run)[0].Directions
		for _, excess := range []*analysis.Stats{found.Request.Excess, found.Reply.Excess} {
			if excess.Mean.Value > 1000 || excess.Count < 1800 {
				t.Errorf("a step of %v s gives %d exchanges a mean excess of %v ns", step, excess.Count, excess.Mean.Value)
			}
		}
	}
}

func TestAnIdleSeriesGivesALoadedOneItsFloor(t *testing.T) {
	idle := queued(record.Reply, func(*rand.Rand, int) time.Duration { return 0 })
	loaded := queued(record.Reply, func(*rand.Rand, int) time.Duration { return time.Millisecond })
	loaded.ID, loaded.Conditions.Load = "loaded", 1
	drift := farClock(func(s float64) float64 { return 100e-6 * s })
	found := directionsOf(t, synth.Run{Series: []synth.Series{idle, loaded}, PerRound: 100, Edit: drift})[1].Directions
	if request, reply := found.Request.Excess.P50.Value, found.Reply.Excess.P50.Value; request > 2e3 || math.Abs(float64(reply)-1e6) > 5e3 {
		t.Errorf("a standing queue of 1 ms in the reply gives %v and %v ns", request, reply)
	}
}

func TestLossesArePlacedOnlyWhereKnown(t *testing.T) {
	series := synth.Layer(record.UDP, 64)
	series.Loss = 0.1 // all of them requests
	run := synth.Run{Series: []synth.Series{series}, PerRound: 200}
	s := directionsOf(t, run)[0]
	if d := s.Directions; *d.Reply.Lost != 0 || *d.Request.Lost < s.Lost/3 || d.Unplaced < s.Lost/3 || *d.Request.Lost+d.Unplaced != s.Lost {
		t.Errorf("of %d: %d requests, %d replies, %d unplaced; only instrumented rounds can tell", s.Lost, *d.Request.Lost, *d.Reply.Lost, d.Unplaced)
	}
	run.Header.Plan.Stamps = record.SourceNone
	if s = directionsOf(t, run)[0]; s.Directions.Request.Lost != nil || s.Directions.Unplaced != s.Lost {
		t.Errorf("without stamps or the reflector's word: %+v", s.Directions)
	}
}

func TestCrossingsAreSampledPastTheirLimit(t *testing.T) {
	run := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 10, PerRound: 16_000}
	if count := directionsOf(t, run)[0].Directions.Request.Excess.Count; count < 38_000 || count > 42_000 {
		t.Errorf("%d of 80,000 crossings were kept, want about half", count)
	}
}
