package analysis_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/rawlat/record"
)

func steadySummary(t *testing.T, run synth.Steady) *analysis.Summary {
	t.Helper()
	summary, err := analysis.Summarize(run.Reader(t))
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

// between gives the probes that are due from one second to another a fate.
func between(from, to float64, fate synth.Fate) func(time.Duration) synth.Fate {
	return func(due time.Duration) synth.Fate {
		if due.Seconds() < from || due.Seconds() >= to {
			return synth.Fate{}
		}
		if fate.Held > 0 { // all are let go together
			return synth.Fate{Held: time.Duration(to*1e9) - due}
		}
		return fate
	}
}

func TestOutagesAreFoundWithTheirTimes(t *testing.T) {
	for name, c := range map[string]struct {
		fate func(time.Duration) synth.Fate
		want analysis.Outage
	}{
		"lost":          {between(12, 18, synth.Fate{Lost: true}), analysis.Outage{Kind: analysis.OutageLost, Offset: 12e9, Length: 6e9, Lost: 600}},
		"lost at first": {between(0, 2, synth.Fate{Lost: true}), analysis.Outage{Kind: analysis.OutageLost, Length: 2e9, Lost: 200}},
		"lost at last":  {between(27, 30, synth.Fate{Lost: true}), analysis.Outage{Kind: analysis.OutageLost, Offset: 27e9, Length: 3e9, Lost: 300, UntilEnd: true}},
		"bare stall":    {between(6, 7.5, synth.Fate{Held: 1}), analysis.Outage{Kind: analysis.OutageStall, Offset: 6e9, Length: 1.5e9}},
		"gap":           {between(9, 21, synth.Fate{Unsent: true}), analysis.Outage{Kind: analysis.OutageGap, Offset: 9e9, Length: 12e9}},
		"gap at last":   {between(20, 30, synth.Fate{Unsent: true}), analysis.Outage{Kind: analysis.OutageGap, Offset: 20e9, Length: 10e9, UntilEnd: true}},
	} {
		summary := steadySummary(t, synth.Steady{Rate: 100, Length: 30 * time.Second, Fate: c.fate})
		if len(summary.Outages) != 1 || summary.OutageCount != 1 {
			t.Errorf("%s: %+v", name, summary.Outages)
			continue
		}
		got, want := summary.Outages[0], c.want
		if got.Kind != want.Kind || got.Lost != want.Lost || got.UntilEnd != want.UntilEnd || (got.Offset-want.Offset).Abs() > 11e6 ||
			(got.Length-want.Length).Abs() > 11e6 || !got.Start.Equal(summary.Header.Started.Add(got.Offset)) {
			t.Errorf("%s: %+v, want %+v", name, got, want)
		}
		if hasCode(summary, notice.Outage) == (name == "gap") {
			t.Errorf("%s: warnings %q", name, summary.Warnings)
		}
	}
}

func TestARunStoppedWhileALoadRampsUpHadNoOutage(t *testing.T) {
	loaded := synth.Layer(record.UDP, 64)
	loaded.ID, loaded.Conditions.Load = "udp/64/load=1", 1
	for silence, want := range map[float64]int{6: 0, 20: 1} {
		summary := steadySummary(t, synth.Steady{
			Rate: 100, Length: 30 * time.Second, Fate: between(30-silence, 30, synth.Fate{Unsent: true}),
			Others: []synth.Series{loaded}, Stopped: "interrupted",
		})
		if len(summary.Outages) != want {
			t.Errorf("after %v s without a probe: %+v", silence, summary.Outages)
		}
	}
}

func TestTheWaitForALostMessageIsAnOutageAndNoGap(t *testing.T) {
	const wait = 5 * time.Second
	run := synth.Run{Series: []synth.Series{synth.Layer(record.TCP, 64)}, Rounds: 4, PerRound: 100}
	run.Edit = func(round *record.Round) {
		batch := &round.Batches[0]
		batch.Offset = time.Duration(round.Index) * time.Millisecond * 2
		if round.Index == 1 {
			batch.Columns.At(record.Prober, record.Reply, record.UserRecv)[99] = record.Missing
			batch.CPU = map[record.Role]record.Scheduled{record.Prober: {Wall: wait}}
		} else if round.Index > 1 {
			batch.Offset += wait
		}
	}
	if o := summarize(t, run).Outages; len(o) != 1 || o[0].Kind != analysis.OutageLost || o[0].Length < wait*9/10 {
		t.Errorf("%+v", o)
	}
}

func TestRandomLossIsNoOutage(t *testing.T) {
	for _, loss := range []float64{0.01, 0.2, 0.5, 0.9} {
		random := rand.New(rand.NewPCG(7, 7))
		summary := steadySummary(t, synth.Steady{Rate: 100, Length: time.Minute, Fate: func(time.Duration) synth.Fate {
			return synth.Fate{Lost: random.Float64() < loss}
		}})
		if summary.OutageCount > 0 {
			t.Errorf("at a loss of %v: %+v", loss, summary.Outages)
		}
	}
}

func TestALongRunKeepsItsLongestOutagesAndEveryKindOfWarning(t *testing.T) {
	summary := steadySummary(t, synth.Steady{
		Rate: 10, Length: 3000 * time.Second,
		Fate: func(due time.Duration) synth.Fate {
			return synth.Fate{Lost: due%(5*time.Second) >= 4500*time.Millisecond || due >= 100*time.Second && due < 103*time.Second}
		},
		Edit: func(round *record.Round) {
			b := &round.Batches[0]
			b.Warn(notice.ControlSilent, fmt.Sprint("silent in round ", round.Index))
			if round.Index == 599 {
				b.Warn(notice.Overflow, "it overflowed")
			}
		},
	})
	if summary.OutageCount != 600 || len(summary.Outages) != 200 || !slices.ContainsFunc(summary.Outages, func(o analysis.Outage) bool { return o.Lost == 35 }) {
		t.Errorf("%d of %d outages are kept", len(summary.Outages), summary.OutageCount)
	}
	if !hasCode(summary, notice.Overflow) || !hasCode(summary, notice.MoreWarnings) || len(summary.Warnings) > 12 {
		t.Errorf("warnings: %q", summary.Warnings)
	}
}

func TestLatenessIsMeasuredAndWarnedOf(t *testing.T) {
	for _, c := range []struct {
		lag    time.Duration
		every  time.Duration // of the probes that are late
		onTime float64
		warns  bool
	}{
		{0, time.Second, 1, false},
		{2 * time.Millisecond, time.Second, 0.99, false},
		{2 * time.Millisecond, 100 * time.Millisecond, 0.9, true},
		{108 * time.Microsecond, 10 * time.Millisecond, 1, true},
	} {
		summary := steadySummary(t, synth.Steady{Rate: 100, Length: 20 * time.Second, Fate: func(due time.Duration) (fate synth.Fate) {
			if due%c.every == 0 {
				fate.Lag = c.lag
			}
			return fate
		}})
		s := summary.Series[0].Schedule
		if !near(s.OnTime, c.onTime, 1e-9) || !near(s.Sent, 100, 1e-6) || s.Lag.Max.Duration() != c.lag || hasCode(summary, notice.LateSends) != c.warns {
			t.Errorf("%v late every %v: %+v, warnings %q", c.lag, c.every, s, summary.Warnings)
		}
	}
}

// However a run is cut up, by the report or by --every, the pieces hold every exchange and the slowest.
func TestStretchesAndReadingsAddUp(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		from := rapid.Float64Range(0, 8).Draw(t, "from")
		run := synth.Steady{
			Rate: rapid.SampledFrom([]float64{0.5, 10, 200}).Draw(t, "rate"), Length: 10 * time.Second,
			Round: time.Duration(rapid.IntRange(300, 5000).Draw(t, "round")) * time.Millisecond,
			Fate:  between(from+0.1, from+1.7, rapid.SampledFrom([]synth.Fate{{Lost: true}, {Held: 1}, {Unsent: true}}).Draw(t, "fate")),
		}
		series, every := steadySummary(outer, run).Series[0], time.Duration(rapid.IntRange(1, 9).Draw(t, "every"))*time.Second/2
		file := run.Reader(outer)
		meter := timeline.NewMeter(&file.Header, every)
		var readings []timeline.Reading
		for entry, err := file.Next(); err == nil; entry, err = file.Next() {
			readings = append(readings, meter.Add(entry.Round)...)
		}
		var metered []analysis.Stretch
		for i, reading := range append(readings, meter.Rest()...) {
			if metered = append(metered, reading.Stretch); reading.From != time.Duration(i)*every || float64(reading.Sent) > run.Rate*every.Seconds()+1 {
				t.Fatalf("reading %d is %+v", i, reading)
			}
		}
		for _, stretches := range [][]analysis.Stretch{series.Course, metered} {
			var sum analysis.Stretch
			for _, s := range stretches {
				if sum.Sent, sum.Lost = sum.Sent+s.Sent, sum.Lost+s.Lost; s.Max > sum.Max {
					sum.Max = s.Max
				}
				if s.P50 < series.AllRTT.Min*0.96 || s.P50 > s.Max {
					t.Fatalf("the median of %+v", s)
				}
			}
			if sum.Sent != series.Sent || sum.Lost != series.Lost || sum.Max != series.AllRTT.Max || len(stretches) > 200 {
				t.Fatalf("%d stretches hold %+v of %d sent and %d lost", len(stretches), sum, series.Sent, series.Lost)
			}
		}
	})
}

func TestAQuotaIsBlamedForWaitingOnlyWhereSpinningSpendsIt(t *testing.T) {
	for wait, advice := range map[record.Wait]string{record.Spin: "spinning spends the reflector's", record.Block: "see whether the reflector spends"} {
		run := exact(with(udp, func(s *record.Series) { s.Conditions.Wait = wait }), synth.Software())
		run.Header.Hosts = synth.Hosts()
		run.Header.Hosts[1].CPUQuota = 0.2
		run.Edit = func(round *record.Round) {
			round.Batches[0].CPU = map[record.Role]record.Scheduled{record.Reflector: {Wall: time.Second, RunQueue: 800 * time.Millisecond}}
		}
		if warnings := summarize(t, run).Warnings; !mentions(warnings, advice, "quota of 0.2 cores") {
			t.Errorf("%s: %q", wait, warnings)
		}
	}
}
