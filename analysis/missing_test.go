package analysis_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// losing returns a run that loses one exchange in so many.
func losing(oneIn int, seed uint64) synth.Run {
	return synth.Run{Series: []synth.Series{udp}, Rounds: 6, PerRound: 4000, Seed: seed, Edit: func(round *record.Round) {
		back := round.Batches[0].Columns.At(record.Prober, record.Reply, record.UserRecv)
		for row := 0; oneIn > 0 && row < len(back); row += oneIn {
			back[row] = record.Missing
		}
	}}
}

func TestLossWithholdsTheTailsThatItReaches(t *testing.T) {
	for oneIn, reached := range map[int][2]bool{2000: {}, 1000: {false, true}, 200: {false, true}, 100: {true, true}, 20: {true, true}} {
		summary := summarize(t, losing(oneIn, 1))
		pooled := compare.Pool([]*analysis.Summary{summary, summarize(t, losing(0, 2)), summarize(t, losing(0, 3))})
		for _, s := range []*analysis.Series{summary.Series[0], pooled.Series[0]} {
			for _, of := range []*analysis.Stats{s.RTT, s.AllRTT, s.Components.Network, s.Segments[0].Stats} {
				got := [2]bool{of.Withheld(analysis.P99) == stats.Lost, of.Withheld(analysis.P999) == stats.Lost}
				if got != reached || !of.P50.Known() || of.P99.Known() == reached[0] || (s.Tail == nil) != reached[0] {
					t.Errorf("one in %d lost: %+v", oneIn, of)
				}
			}
		}
	}
}

func TestRankedPercentilesAreThoseOfAllExchanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		series := timed(func(random *rand.Rand, _ int) float64 { return 5000 + 20e3*random.ExpFloat64() })
		series.Loss = rapid.SampledFrom([]float64{0, 0.002, 0.006, 0.05, 0.3, 0.7}).Draw(t, "loss")
		var all []float64
		run := synth.Run{Series: []synth.Series{series}, Rounds: 3, Seed: rapid.Uint64().Draw(t, "seed"), PerRound: 500}
		run.Header.Plan.Stamps = record.SourceNone
		run.Edit = func(round *record.Round) {
			columns := round.Batches[0].Columns
			for row, back := range columns[1].Stamps {
				if all = append(all, float64(back-columns[0].Stamps[row])); back == record.Missing {
					all[len(all)-1] = math.Inf(1)
				}
			}
		}
		s := summarize(t, run).Series[0]
		slices.Sort(all)
		for statistic, rank := range map[analysis.Statistic]int{analysis.P50: 750, analysis.P99: 1485} {
			// A loss that just reaches the percentile counts as reaching it.
			if got := float64(s.Ranked(statistic).Value); got < 0.998*all[rank-1] || got > 1.002*all[rank] {
				t.Fatalf("%s is %v, want %v", statistic, got, all[rank-1])
			}
		}
	})
}

// stalling returns a run in which every nth exchange waits in the network, and may lack a stamp.
func stalling(nth int, wait record.Stamp, unstamped bool, edit func(batch *record.Batch, rows []int)) synth.Run {
	run := exact(synth.Layer(record.TCP, 64), synth.Software())
	run.PerRound = 1200
	run.Edit = func(round *record.Round) {
		batch, rows := &round.Batches[0], []int{}
		for row := nth - 1; row < batch.Sent; row += nth {
			rows = append(rows, row)
			for _, column := range batch.Columns {
				if column.Host == record.Reflector || column.Direction == record.Reply {
					column.Stamps[row] += wait
				}
				if unstamped && column.Point == record.DevIn {
					column.Stamps[row] = record.Missing
				}
			}
		}
		if edit != nil {
			edit(batch, rows)
		}
	}
	return run
}

func TestUnsplitExchangesWithholdAComponentsTailAndMean(t *testing.T) {
	for _, c := range []struct {
		nth        int
		wait       record.Stamp
		tail, mean bool
	}{{10, 20e6, false, false}, {10, 0, false, true}, {600, 20e6, true, false}, {600, 0, true, true}} {
		s := summarize(t, stalling(c.nth, c.wait, true, nil)).Series[0]
		network := s.Components.Network
		if network.P99.Known() != c.tail || network.Mean.Known() != c.mean || network.P50.Value != 4000 || (s.Tail != nil) != c.tail {
			t.Errorf("%+v: %+v", c, network)
		}
		if least, most := s.Range(analysis.Network, analysis.P99); !c.tail && (least.Value != 4000 || most != s.RTT.P99) {
			t.Errorf("%+v: p99 is from %v to %v", c, least, most)
		}
	}
}

func TestTheNoteOnMissingStagesNamesItsCause(t *testing.T) {
	for wait, cause := range map[record.Stamp]string{0: "too few exchanges", 20e6: "that were not split"} {
		run := stalling(600, wait, true, nil)
		run.Header.Plan.Stages = true
		if notes := summarize(t, run).Notes; !mentions(notes, cause) {
			t.Errorf("with stalls of %d ns the notes are %q", wait, notes)
		}
	}
}

func TestMostlySlowAndUnsplitExchangesLeaveNoTypicalOne(t *testing.T) {
	run := stalling(2, 20e6, true, nil)
	everySecond, everyThird := run.Edit, stalling(3, 20e6, false, nil).Edit
	run.Edit = func(round *record.Round) {
		everyThird(round)
		everySecond(round)
	}
	if s := summarize(t, run).Series[0]; s.Typical != nil || s.Components.Network.Withheld(analysis.P50) != stats.Unsplit {
		t.Errorf("%+v", s.Components.Network)
	}
}

func TestTheWaitForARetransmissionIsNoNetwork(t *testing.T) {
	for _, unstamped := range []bool{false, true} {
		run := stalling(60, 204e6, unstamped, func(batch *record.Batch, rows []int) { batch.Retransmitted = rows })
		summary := summarize(t, run)
		s := summary.Series[0]
		wait := s.Segments.Named(breakdown.Retransmission.Name)
		if s.Retransmitted != 120 || s.Components.Network.Max != 4000 || wait.Max != 204e6 || s.StampedShare != 1 ||
			s.Components.Unattributed.Mean.Value != 3.4e6 || s.StampedRTT.Mean.Value != 3.41e6 || len(s.AtMost) > 0 {
			t.Errorf("%d retransmitted, network %+v, wait %+v", s.Retransmitted, s.Components.Network, wait)
		}
		clean := stalling(60, 0, false, nil)
		clean.Seed = 1
		pooled := compare.Pool([]*analysis.Summary{summarize(t, clean), summary}).Series[0]
		if pooled.Retransmitted != 120 || pooled.Components.Unattributed.At(analysis.Mean).Value != 1.7e6 || pooled.Typical == nil {
			t.Errorf("pooled with a run that has none: %+v", pooled.Components)
		}
	}
}

func TestExchangesBehindARetransmissionShareItsWait(t *testing.T) {
	const resent, wait = 100 * time.Millisecond, 204 * time.Millisecond
	s := steadySummary(t, synth.Steady{
		Rate: 1000, Length: time.Second,
		Fate: func(due time.Duration) (fate synth.Fate) {
			if due >= resent && due < resent+wait {
				fate.Held = resent + wait - due + (due-resent)/10 // delivered one after another
			}
			return fate
		},
		Edit: func(round *record.Round) { round.Batches[0].Retransmitted = []int{100} },
	}).Series[0]
	if s.Retransmitted != 1 || s.Components.Userspace.Max > 1e5 || !near(s.Components.Unattributed.Max, 204e6, 1e5) {
		t.Errorf("%d retransmitted; userspace is %+v", s.Retransmitted, s.Components.Userspace)
	}
}

func TestFewExchangesGiveAMedianWithTheirWholeRange(t *testing.T) {
	series := timed(func(random *rand.Rand, _ int) float64 { return 600e6 + 5e6*random.Float64() })
	rtt := summarize(t, synth.Run{Series: []synth.Series{series}, Rounds: 17, PerRound: 1}).Series[0].RTT
	if rtt.Count != 17 || !near(rtt.P50.Value, 602.5e6, 3e6) || rtt.P50.Low > rtt.Min || rtt.P50.High < rtt.Max {
		t.Errorf("%+v", rtt)
	}
}

func TestTheWaitForARetransmissionIsFollowedFromRoundToRound(t *testing.T) {
	const resent, wait = 25 * time.Millisecond, 204 * time.Millisecond
	s := steadySummary(t, synth.Steady{
		Rate: 1000, Length: time.Second, Round: 50 * time.Millisecond,
		Fate: func(due time.Duration) (fate synth.Fate) {
			if due >= resent && due < resent+wait {
				fate.Held = resent + wait - due + (due-resent)/10
			}
			return fate
		},
		Edit: func(round *record.Round) {
			if round.Index == 0 {
				round.Batches[0].Retransmitted = []int{25}
			}
		},
	}).Series[0]
	if s.Components.Userspace.Max > 100e3 || s.StampedShare != 1 {
		t.Errorf("%v are split, and userspace is %+v", s.StampedShare, s.Components.Userspace)
	}
}

func TestTheWaitForAFullSocketIsNotUserspace(t *testing.T) {
	for role, c := range map[record.Role]struct {
		fate    synth.Fate
		segment string
	}{
		record.Prober:    {synth.Fate{Lag: time.Second}, "prober send lag + wait for a full socket"},
		record.Reflector: {synth.Fate{}, "reflector wake-up + wait for a full socket"},
	} {
		s := steadySummary(t, synth.Steady{
			Rate: 1000, Length: time.Second, Fate: func(time.Duration) synth.Fate { return c.fate },
			Edit: func(round *record.Round) { round.Batches[0].Blocked = []record.Role{role} },
		}).Series[0]
		if s.Segments.Named(c.segment) == nil || s.Components.Userspace.Max > 100e3 || s.AtMost[analysis.Userspace] == nil {
			t.Errorf("the %s was blocked: the segments are %v", role, s.Segments)
		}
	}
}

func TestAnOpenLoopsPartsAgreeWithItsRoundTripsOrAreWithheld(t *testing.T) {
	// The first five seconds are instrumented, and the others bare.
	stalled := func(from, to float64) *analysis.Series {
		steady := synth.Steady{Rate: 1000, Length: 10 * time.Second, Fate: between(from, to, synth.Fate{Held: 1})}
		return steadySummary(t, steady).Series[0]
	}
	s := stalled(1, 4)
	if s.RTT.P50.Value > 20e3 || s.Components.Userspace.Withheld(analysis.P50) != stats.Unsplit ||
		s.Typical != nil && s.Typical.RTT > 20e3 || s.Tail == nil {
		t.Errorf("the round trips are %+v, userspace %+v, and a typical one %+v",
			s.RTT.P50, s.Components.Userspace.P50, s.Typical)
	}
	s = stalled(6, 7)
	least, most := s.Range(analysis.Network, analysis.P99)
	if network := s.Components.Network; !network.P50.Known() || network.P99.Known() || network.Mean.Known() ||
		s.Tail != nil || least.Value != 0 || most.Value != s.RTT.P99.Value {
		t.Errorf("with a stall in a bare round network is %+v, and its p99 from %v to %v", network, least, most)
	}
}

func TestFailuresNameTheirOutage(t *testing.T) {
	for cause, want := range map[record.FailureCause]struct {
		kind         analysis.OutageKind
		lost, unsent int
		words        string
	}{
		record.Refused: {analysis.OutageRefused, 500, 0, "ended in refusals"},
		record.Unsent:  {analysis.OutageUnsent, 0, 500, "this host could not send (its words)"},
	} {
		summary := steadySummary(t, synth.Steady{
			Rate: 100, Length: 10 * time.Second, Fate: between(5, 11, synth.Fate{Lost: true}),
			Edit: func(round *record.Round) {
				if round.Index == 1 {
					round.Batches[0].Failures = []record.Failure{{From: 0, To: 500, Cause: cause, Error: "its words"}}
				}
			},
		})
		s := summary.Series[0]
		if len(summary.Outages) != 1 || summary.Outages[0].Kind != want.kind || s.Lost != want.lost || s.Unsent != want.unsent ||
			s.Sent != 1000-want.unsent || !mentions(summary.Warnings, want.words) {
			t.Errorf("%s: %d lost, %+v, %q", cause, s.Lost, summary.Outages, summary.Warnings)
		}
	}
}

func TestMoreLossIsSlower(t *testing.T) {
	side := func(seed uint64, losses ...float64) (runs []*analysis.Summary) {
		for i, loss := range losses {
			series := udp
			series.Loss = loss
			runs = append(runs, summarize(t, synth.Run{Series: []synth.Series{series}, Rounds: 6, Seed: seed + uint64(i)}))
		}
		return runs
	}
	for _, c := range []struct {
		a, b []float64
		want compare.Verdict
	}{
		{[]float64{0}, []float64{0.6}, compare.Slower},
		{[]float64{0}, []float64{0.01}, compare.Slower},
		{[]float64{0, 0}, []float64{0.5, 0.7}, compare.Slower},
		{[]float64{0, 0}, []float64{1, 1}, compare.Slower},
		{[]float64{0, 0, 0}, []float64{0, 1, 0}, compare.Slower},
		{[]float64{0.1, 0.1, 0.1, 0.1}, []float64{0.15, 0.15, 0.15, 0.15}, compare.Slower},
		{[]float64{0.6}, []float64{0}, compare.Faster},
		{[]float64{0.05, 0.05, 0.05}, []float64{0.05, 0.05, 0.05}, compare.NoDifference},
		{[]float64{0}, []float64{0}, compare.NoDifference},
		{[]float64{0.05}, []float64{0.06}, compare.TooFewRuns},
	} {
		d := compared(t, side(0, c.a...), side(10, c.b...)).Series[0]
		if d.Loss.Verdict != c.want || d.P99.B == stats.Endless && d.P99.Verdict != c.want {
			t.Errorf("%v against %v: %+v, and p99 %+v", c.b, c.a, d.Loss, d.P99)
		}
	}
}

func TestARunThatSkippedASeriesForSilenceLostIt(t *testing.T) {
	const stop = "udp stops after 64 bytes: it gets no reply at 1400 bytes"
	tcp, large := synth.Layer(record.TCP, 64), synth.Layer(record.UDP, 1400)
	skipped := func(c record.Code) record.Header {
		return record.Header{Skipped: []record.Skip{{Layer: record.UDP, Reason: "a reason", Code: c}}}
	}
	whole := func(seed uint64) *analysis.Summary {
		return summarize(t, synth.Run{Series: []synth.Series{tcp, udp, large}, Rounds: 6, Seed: seed})
	}
	for name, c := range map[string]struct {
		header   record.Header
		measured []synth.Series
		lost     []float64 // by series
	}{
		"a silent layer":        {skipped(notice.NoReply), []synth.Series{tcp}, []float64{0, 0.5, 0.5}},
		"a layer that it lacks": {skipped(notice.Privilege), []synth.Series{tcp}, []float64{0, 0, 0}},
		"a silent size": {
			record.Header{Notices: record.Notices{Warnings: []string{stop}, Codes: record.Codes{stop: notice.MTU}}},
			[]synth.Series{tcp, udp}, []float64{0, 0, 0.5},
		},
	} {
		partial := summarize(t, synth.Run{Header: c.header, Series: c.measured, Rounds: 6})
		for i, d := range compared(t, []*analysis.Summary{whole(1), whole(2)}, []*analysis.Summary{partial, whole(3)}).Series {
			if d.Loss.B != c.lost[i] || d.IsSlower() != (c.lost[i] > 0) {
				t.Errorf("%s: %s has %+v", name, d.Name, d.Loss)
			}
		}
	}
}

func TestProbesThatWereNotSentFailAComparison(t *testing.T) {
	side := func(unsent int) []*analysis.Summary {
		run := synth.Run{Series: []synth.Series{udp}, Rounds: 6, PerRound: 100, Seed: uint64(unsent)}
		run.Edit = func(round *record.Round) {
			clear(round.Batches[0].Columns.At(record.Prober, record.Reply, record.UserRecv)[:unsent])
			round.Batches[0].Failures = []record.Failure{{To: 60, Cause: record.Unsent}}
		}
		return []*analysis.Summary{summarize(t, run)}
	}
	if loss := compared(t, side(0), side(60)).Series[0].Loss; loss.Verdict != compare.Slower || loss.B != 0.6 {
		t.Errorf("%+v", loss)
	}
}

func TestAComparisonNamesTheSegmentThatChanged(t *testing.T) {
	slower := synth.Delayed(synth.Software(), record.Reflector, record.SocketIn, 2000)
	random := seeded()
	d := compared(t, setUp{}.runs(t, random, 5), setUp{path: slower}.runs(t, random, 5)).Series[0]
	for name, segment := range d.Segments {
		if (segment.Verdict == compare.Slower) != (name == "reflector receive stack") || len(d.Segments) < 8 {
			t.Errorf("%s, of %d: %+v", name, len(d.Segments), segment)
		}
	}
	few := setUp{edit: func(run *synth.Run) { run.Rounds, run.PerRound = 2, 2 }}
	c := compared(t, few.runs(t, random, 3), few.runs(t, random, 3))
	if c.Series[0].P50.Verdict != compare.TooFewExchanges || !mentions(c.Warnings, "too few exchanges") {
		t.Errorf("%+v", c)
	}
}
