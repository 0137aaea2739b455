package analysis_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func mentions(texts []string, parts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

// timed is a series without stamps whose round trips come from a function.
func timed(rtt func(random *rand.Rand, round int) float64) synth.Series {
	series := udp
	series.Path = []synth.Leg{leg(record.Prober, record.Request, record.UserSend, 0), leg(record.Prober, record.Reply, record.UserRecv, 1)}
	series.Vary = func(random *rand.Rand, round int, leg synth.Leg) time.Duration {
		if leg.Takes == 0 {
			return 0
		}
		return time.Duration(rtt(random, round))
	}
	return series
}

func TestEveryIrregularExchangeIsCounted(t *testing.T) {
	run := exact(udp, synth.Software())
	run.Edit = func(round *record.Round) {
		batch := &round.Batches[0]
		batch.Late, batch.Duplicates = 2, 3
		batch.Columns.At(record.Prober, record.Reply, record.UserRecv)[0] = record.Missing
		if round.Instrumented {
			batch.Columns.At(record.Reflector, record.Request, record.DevIn)[1] = record.Missing
			batch.Columns.At(record.Reflector, record.Request, record.SocketIn)[2] += 5000
			batch.Columns.At(record.Reflector, record.Request, record.SocketIn)[3] -= 5000
		}
	}
	summary := summarize(t, run)
	s := summary.Series[0]
	got := []int{s.Sent, s.Lost, s.Late, s.Duplicates, s.Unstamped, s.OutOfOrder, s.RTT.Count, s.BareRTT.Count, s.StampedRTT.Count}
	if want := []int{120, 6, 12, 18, 3, 6, 57, 57, 48}; !slices.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
	if stack := s.Components.Stack; stack.Min != 4500 || stack.Max != 4500 {
		t.Errorf("stamps out of order reached the breakdown: %+v", stack)
	}
	if !mentions(summary.Notes, "udp 64 (84%)", "Only a part") {
		t.Errorf("warnings: %q", summary.Warnings)
	}
}

func TestTheCommonestLayoutIsReported(t *testing.T) {
	run := exact(udp, synth.Software())
	run.Rounds = 24
	run.Edit = func(round *record.Round) {
		// The first six instrumented rounds each lose another column.
		if columns := &round.Batches[0].Columns; round.Instrumented && round.Index < 12 {
			*columns = slices.Delete(*columns, 3+round.Index/2, 4+round.Index/2)
		}
	}
	if s := summarize(t, run).Series[0]; s.StampedShare != 0.5 || s.Unstamped != 120 || len(s.Segments) != 10 {
		t.Errorf("share %v, %d unstamped, segments %v", s.StampedShare, s.Unstamped, s.Segments)
	}
}

func TestAPointThatStampedNothingIsAMissingPoint(t *testing.T) {
	blank := func(points ...record.Point) *analysis.Series {
		run := exact(udp, synth.Software())
		run.Edit = func(round *record.Round) {
			for _, column := range round.Batches[0].Columns {
				if slices.Contains(points, column.Point) {
					clear(column.Stamps)
				}
			}
		}
		return summarize(t, run).Series[0]
	}
	if s := blank(record.SocketIn); s.StampedShare != 1 || s.Components.Unattributed.At(analysis.P50).Value != 3000 {
		t.Errorf("without socket_in: share %v, %+v", s.StampedShare, s.Components)
	}
	if s := blank(record.SocketIn, record.DevIn, record.DevOut, record.QueueOut); s.Unstamped != 60 || s.Segments != nil {
		t.Errorf("without kernel stamps: %d unstamped, segments %v", s.Unstamped, s.Segments)
	}
}

func TestProbeEffectAndRunsWithoutStamps(t *testing.T) {
	run := exact(udp, synth.Software())
	run.Series[0].Vary = func(_ *rand.Rand, round int, leg synth.Leg) time.Duration {
		if round%2 == 0 && leg.To.Point == record.QueueOut && leg.To.Host == record.Prober {
			return leg.Takes + 600
		}
		return leg.Takes
	}
	if s := summarize(t, run).Series[0]; s.ProbeEffect.Value != 600 || s.ProbeEffect.Low < 550 || s.StampSource != "ebpf" {
		t.Errorf("probe effect %+v from %q", s.ProbeEffect, s.StampSource)
	}
	run.Header.Plan.Stamps = record.SourceNone
	if s := summarize(t, run).Series[0]; s.RTT.Count != 120 || s.BareRTT.Count != 120 || s.ProbeEffect.Known() || s.StampSource != "none" {
		t.Errorf("without stamps: %+v", s)
	}
}

func TestPercentilesAreWithinATenthOfAPercent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		scale, spread := math.Exp(rapid.Float64Range(0, 22).Draw(t, "scale")), rapid.Float64Range(0, 2).Draw(t, "spread")
		var all []float64
		run := synth.Run{Rounds: rapid.IntRange(1, 50).Draw(t, "rounds"), PerRound: rapid.IntRange(1, 400).Draw(t, "count")}
		run.Header.Plan.Stamps = record.SourceNone
		run.Series = []synth.Series{timed(func(random *rand.Rand, _ int) float64 {
			all = append(all, math.Floor(scale*math.Exp(spread*random.NormFloat64())))
			return all[len(all)-1]
		})}
		stats := summarize(t, run).Series[0].RTT
		slices.Sort(all)
		if float64(stats.Min) != all[0] || float64(stats.Max) != all[len(all)-1] {
			t.Fatalf("%+v, want %v to %v", stats, all[0], all[len(all)-1])
		}
		for statistic, oneIn := range map[analysis.Statistic]int{analysis.P50: 2, analysis.P99: 100, analysis.P999: 1000} {
			got, beyond := stats.At(statistic), len(all)/oneIn
			want := all[len(all)-beyond-1]
			if got.Known() != (beyond >= 10 || statistic == analysis.P50 && len(all) >= 6) || math.Abs(float64(got.Value)-want) > want/1000 {
				t.Fatalf("%s of %d is %v, want %v", statistic, len(all), got.Value, want)
			}
		}
	})
}

func TestAFileCutAnywhereReportsItsWholeRounds(t *testing.T) {
	file := exact(udp, synth.Software()).Bytes()
	for length := len(file) / 2; length < len(file)-8; length += 23 {
		reader, err := record.NewReader(bytes.NewReader(file[:length]))
		if err != nil {
			t.Fatal(err)
		}
		s, err := analysis.Summarize(reader)
		if err != nil || !s.Partial || s.Series[0].Sent != 20*s.Rounds || !mentions(s.Warnings, "cut short") {
			t.Fatalf("cut at %d of %d: %v, %+v", length, len(file), err, s)
		}
	}
}

func TestNonsenseStampsGiveNoPanic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		run := anyRun(t)
		run.Edit = func(round *record.Round) {
			columns := round.Batches[0].Columns
			for range 20 {
				column := columns[rapid.IntRange(0, len(columns)-1).Draw(t, "column")]
				column.Stamps[rapid.IntRange(0, 3).Draw(t, "row")] = record.Stamp(rapid.Int64().Draw(t, "stamp"))
			}
		}
		summarize(t, run)
	})
}

func TestFilesThatAreNotOneRunAreRefused(t *testing.T) {
	stray := exact(udp, synth.Software())
	stray.Edit = func(round *record.Round) { round.Batches[0].Series = "stray" }
	for want, run := range map[string]synth.Run{
		`"stray"`: stray,
		"twice":   {Series: []synth.Series{udp, udp}, PerRound: 1},
		`"watch"`: {Header: record.Header{Kind: record.KindWatch}},
	} {
		if _, err := analysis.Summarize(run.Reader()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %s", err, want)
		}
	}
}

func sweep(startup, perByte float64, sizes ...record.Size) (run synth.Run) {
	run.Rounds, run.PerRound = 6, 20
	for _, size := range sizes {
		series := timed(func(*rand.Rand, int) float64 { return startup + perByte*float64(size) })
		series.Series = synth.Layer(record.TCP, size).Series
		run.Series = append(run.Series, series)
	}
	return run
}

func near[T ~float64](got T, want, tolerance float64) bool {
	return math.Abs(float64(got)-want) <= tolerance
}

func TestASweepGivesStartupAndBandwidth(t *testing.T) {
	summary := summarize(t, sweep(9000, 2, 16, 1<<10, 64<<10, 4<<20))
	fit := summary.Fits[0]
	if !near(fit.Startup.Value, 9000, 10) || !near(fit.PerByte.Value, 2, 0.002) || !near(fit.Bandwidth, 8e9, 1e7) || fit.Name != "tcp" {
		t.Errorf("fit %+v", fit)
	}
	if got := summary.Series[3].Bandwidth; !near(got, 7.991e9, 1e7) || len(summary.Warnings) > 0 {
		t.Errorf("bandwidth %v with warnings %q", got, summary.Warnings)
	}
}

func TestBandwidthBeyondAPhysicalLinkIsFlagged(t *testing.T) {
	// 4 MiB each way in 1,892 us is 35.5 Gbit/s.
	run := sweep(1892e3, 0, 4<<20)
	if warnings := summarize(t, run).Warnings; !mentions(warnings, "35.5 Gbit/s", "link's 10 Gbit/s") {
		t.Errorf("on 10G: %q", warnings)
	}
	run.Series[0].OneWay = true
	if warnings := summarize(t, run).Warnings; !mentions(warnings, "17.7 Gbit/s") {
		t.Errorf("one way: %q", warnings)
	}
	run.Header.Hosts = synth.Hosts()
	run.Header.Hosts[0].Path.Virtual, run.Header.Hosts[1].Path.Virtual = true, true
	if warnings := summarize(t, run).Warnings; len(warnings) > 0 {
		t.Errorf("on a virtual link: %q", warnings)
	}
}

func TestContentionAndBacklogAreFlagged(t *testing.T) {
	// Every send is 10 us late, which is two periods.
	path := append([]synth.Leg{leg(record.Prober, record.Request, record.Due, 0)}, synth.Delayed(synth.Software(), record.Prober, record.UserSend, 10e3)...)
	run := exact(with(udp, func(s *record.Series) { s.Conditions.Rate = 200e3 }), path)
	run.Edit = func(round *record.Round) {
		round.Batches[0].Load = 3e9
		round.Batches[0].CPU = map[record.Role]record.Scheduled{record.Reflector: {Wall: time.Second, RunQueue: 400 * time.Millisecond}}
	}
	summary := summarize(t, run)
	if s := summary.Series[0]; !near(s.Load, 3e9, 1) || !near(s.Rate, 50e3, 1) || s.RTT.Mean.Value != 20e3 {
		t.Errorf("load %v, rate %v, round trip %v", s.Load, s.Rate, s.RTT.Mean)
	}
	if !mentions(summary.Warnings, "udp 64 200k/s (40% of the time)", "waiting for a CPU") || !mentions(summary.Warnings, "fell behind") {
		t.Errorf("warnings: %q", summary.Warnings)
	}
}

func TestNotesSayWhatIsNotDivided(t *testing.T) {
	socket := synth.Without(synth.Software(), record.QueueOut, record.SocketIn)
	if notes := summarize(t, exact(udp, socket)).Notes; !mentions(notes, "Unattributed", "(receive stack + wake-up)") {
		t.Errorf("with socket stamps: %q", notes)
	}
	large := exact(synth.Layer(record.TCP, 1<<20), synth.Without(socket, record.DevIn, record.DevOut))
	if notes := summarize(t, large).Notes; !mentions(notes, "Not split: tcp 1M", "at most 100 ns") {
		t.Errorf("of a large message: %q", notes)
	}
}

func TestALongRunKeepsItsTimelineBounded(t *testing.T) {
	series := timed(func(_ *rand.Rand, round int) float64 { return map[bool]float64{true: 5e6, false: 1e4}[round == 701] })
	s := summarize(t, synth.Run{Series: []synth.Series{series}, Rounds: 2000, PerRound: 2}).Series[0]
	count, worst := 0, analysis.Nanos(0)
	for _, moment := range s.Timeline {
		count, worst = count+moment.Count, max(worst, moment.Max)
	}
	if len(s.Timeline) < 100 || len(s.Timeline) > 200 || count != 2000 || worst != 5e6 {
		t.Errorf("%d moments hold %d exchanges, the worst %v", len(s.Timeline), count, worst)
	}
}

func TestAFitIsNoSurerThanItsMedians(t *testing.T) {
	// Every size is 1 us slower in some rounds, so the medians still lie exactly on a line.
	run := sweep(0, 0, 64, 512, 4096)
	run.Rounds = 20
	for i, size := range []float64{64, 512, 4096} {
		run.Series[i].Vary = timed(func(_ *rand.Rand, round int) float64 { return 9000 + 2*size + 1000*float64(round/2%3) }).Vary
	}
	if startup := summarize(t, run).Fits[0].Startup; !near(startup.Value, 10_000, 20) || startup.High-startup.Low < 800 {
		t.Errorf("rounds that start up in 9 to 11 us give %+v", startup)
	}
}

// A path that drops its slow packets would otherwise pass for the faster one.
func TestHeavyLossIsFlaggedInAComparisonToo(t *testing.T) {
	side := func(loss float64) []*analysis.Summary {
		series := udp
		series.Loss = loss
		return []*analysis.Summary{summarize(t, synth.Run{Series: []synth.Series{series}, Rounds: 4})}
	}
	comparison, err := compare.Runs(side(0.002), side(0.05))
	if err != nil || !mentions(comparison.Warnings, "B: ", "got no reply") || mentions(comparison.Warnings, "A: ") {
		t.Errorf("%+v: %v", comparison, err)
	}
}
