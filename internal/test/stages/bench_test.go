package stages

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

const shortRun = "--layers udp --stages --count 24000 --rounds 6"

func micros(n analysis.Nanos) float64 { return float64(n) / 1e3 }

// BenchmarkTargetPlantedStage holds the rise of each plant's own stage to that of the bare round trip.
func BenchmarkTargetPlantedStage(b *testing.B) {
	const pairs = 7
	for _, p := range plants {
		b.Run(p.name, func(b *testing.B) {
			n, _ := rig.Serving(b)
			without, with := target.Pairs(pairs,
				func() *analysis.Series { return n.Measure(shortRun).Series[0] },
				func() *analysis.Series { return p.with(b, n, shortRun).Series[0] })
			rise := func(of func(*analysis.Series) analysis.Nanos) float64 {
				rises := make([]float64, pairs)
				for i := range rises {
					rises[i] = micros(of(with[i]) - of(without[i]))
				}
				return target.Median(rises)
			}
			bare := rise(func(s *analysis.Series) analysis.Nanos { return s.BareRTT.P50.Value })
			own := rise(func(s *analysis.Series) analysis.Nanos { return s.Of(record.Reflector, p.stage).Mean.Value })
			target.Show(b, "round-trip-rise-us", bare)
			target.Near(b, "stage-rise-us", own, bare, max(0.15*bare, 0.3))
		})
	}
}

// BenchmarkTargetCompareNamesStage makes twenty comparisons of each kind, with one run a side, which is
// the hardest case. Planted and plain runs take turns, and each is compared with the plain one before it.
func BenchmarkTargetCompareNamesStage(b *testing.B) {
	const args = "--layers udp --stages --count 48000 --rounds 6"
	n, _ := rig.Serving(b)
	plain, named, falsely := n.Measure(args), 0, 0
	for i := range 20 {
		p := plants[i%len(plants)]
		changed := changedStages(b, plain, p.with(b, n, args))
		if len(changed) > 0 && changed[0].Host == record.Reflector && changed[0].Stage == p.stage &&
			changed[0].Verdict == compare.Slower {
			named++
		} else {
			b.Logf("%s: %+v", p.name, changed)
		}
		next := n.Measure(args)
		if changed := changedStages(b, plain, next); len(changed) > 0 {
			falsely++
			b.Logf("identical set-ups: %+v", changed)
		}
		plain = next
	}
	target.AtLeast(b, "named-first-of-20", float64(named), 19)
	target.AtMost(b, "named-falsely-of-20", float64(falsely), 1)
}

// changedStages returns the stages that a comparison lists before the first without a verdict.
func changedStages(t testing.TB, before, after *analysis.Summary) []compare.StageDifference {
	comparison, err := compare.Runs([]*analysis.Summary{before}, []*analysis.Summary{after})
	rig.Must(t, err)
	stages := comparison.Series[0].Stages
	return stages[:slices.IndexFunc(stages, func(d compare.StageDifference) bool {
		return d.Verdict != compare.Slower && d.Verdict != compare.Faster
	})]
}

// namedStack returns the shares of a series' stack that are in named stages and unsampled, and those stages.
func namedStack(s *analysis.Series) (share, unsampled float64, names []stage.Name) {
	var named, missed, all analysis.Nanos
	for _, segment := range list.Where(s.Segments,
		func(s analysis.Segment) bool { return s.Component == analysis.Stack }) {
		all += segment.Stats.Mean.Value
		for _, st := range s.Stages {
			switch {
			case st.Segment != segment.Name, st.Name == stage.Other:
			case st.Name == stage.Unsampled:
				missed += st.Mean.Value
			default:
				named, names = named+st.Mean.Value, append(names, st.Name)
			}
		}
	}
	return float64(named / all), float64(missed / all), list.Distinct(names)
}

// BenchmarkTargetNamedStack counts how much of the stack the table knows.
func BenchmarkTargetNamedStack(b *testing.B) {
	for _, s := range rig.Lab(b, "--layers udp,tcp --stages").Expect(0).Summary().Series {
		share, _, names := namedStack(s)
		target.AtLeast(b, string(s.Layer)+"-named-%", 100*share, 95)
		target.AtLeast(b, string(s.Layer)+"-stages", float64(len(names)), 10)
	}
}

// BenchmarkTargetStagePrecision plants a stage of about 1 us, and looks at its interval after 10 s.
func BenchmarkTargetStagePrecision(b *testing.B) {
	s := rig.Lab(b, "--layers udp --stages --duration 10s --inject stack=850ns").Expect(0).Summary().Series[0]
	// The program and the kernel's call of it take the rest of the microsecond.
	for _, host := range []record.Role{record.Prober, record.Reflector} {
		mean := s.Of(host, stage.TC).Mean
		target.Between(b, string(host)+"-stage-us", micros(mean.Value), 0.85, 1.3)
		target.AtMost(b, string(host)+"-margin-us", micros(max(mean.High-mean.Value, mean.Value-mean.Low)), 0.15)
	}
}

// BenchmarkTargetQuotedMedianWithStages holds the figure that users quote to what it is without sampling.
func BenchmarkTargetQuotedMedianWithStages(b *testing.B) {
	n, _ := rig.Serving(b)
	median := func(args string) func() float64 {
		return func() float64 {
			return micros(n.Measure("--layers udp --count 16000 --rounds 4", args).Series[0].RTT.P50.Value)
		}
	}
	target.Between(b, "with/without", target.Ratio(21, median("--stages"), median("")), 0.98, 1.02)
}

// BenchmarkTargetStagesAtLength runs for ten times as long.
func BenchmarkTargetStagesAtLength(b *testing.B) {
	type costs struct{ runMiB, reportMiB, reportSeconds, exchanges float64 }
	measure := func(length string) (c costs) {
		rig.ForgetPeakMemory(b)
		run := rig.Lab(b, "--layers udp --stages", length).Expect(0)
		c.runMiB, c.reportSeconds = run.PeakMiB(), math.Inf(1)
		for range 3 {
			began := time.Now()
			report := rig.Start(b, nil, rig.Rawlat(b, "report", run.File())).Expect(0, "by stage")
			c.reportMiB, c.reportSeconds = report.PeakMiB(), min(c.reportSeconds, time.Since(began).Seconds())
		}
		c.exchanges = float64(run.Summary().Series[0].Sent)
		return c
	}
	// A long run's rounds are all of the largest size, so these two have rounds of one size too.
	short, long := measure("--duration 3s --rounds 6"), measure("--duration 30s --rounds 60")
	target.Flat(b, "run-MiB", short.runMiB, long.runMiB)
	target.Flat(b, "report-MiB", short.reportMiB, long.reportMiB)
	target.AtMost(b, "report-time-per-exchange-ratio",
		long.reportSeconds/long.exchanges/(short.reportSeconds/short.exchanges), 1.2)
}
