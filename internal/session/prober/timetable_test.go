package prober

import (
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestTimetableSendsExactlyTheCountInBoundedRounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plan := Plan{
			Count:        rapid.OneOf(rapid.IntRange(1, 50), rapid.IntRange(1, 2_000_000)).Draw(t, "count"),
			Rounds:       rapid.IntRange(1, 30).Draw(t, "rounds"),
			NoBareRounds: rapid.Bool().Draw(t, "no bare"),
		}.withDefaults()
		all := make([]*series, rapid.IntRange(1, 60).Draw(t, "series"))
		for i := range all {
			all[i] = &series{
				set: &flowSet{}, Series: record.Series{Size: 64},
				roundTrip: time.Duration(rapid.IntRange(1000, 1e6).Draw(t, "round trip")),
			}
		}
		table := newTimetable(plan, all)
		sent, instrumented := make([]int, len(all)), make([]int, len(all))
		for round := range table.rounds {
			inRound := 0
			for i := range all {
				count := table.count(i, round)
				if count > wire.MaxBatch {
					t.Fatalf("a batch of %d", count)
				}
				sent[i], inRound = sent[i]+count, inRound+count
				if table.instrumented(round) {
					instrumented[i] += count
				}
			}
			if inRound > record.MaxRoundExchanges {
				t.Fatalf("a round of %d", inRound)
			}
		}
		want := plan.Count
		if !plan.NoBareRounds {
			want = (want + 1) / 2
		}
		for i := range all {
			if sent[i] != plan.Count || instrumented[i] != want {
				t.Fatalf("sent %d, of which %d instrumented", sent[i], instrumented[i])
			}
		}
	})
}

func TestCountShrinksForLargeMessages(t *testing.T) {
	for _, c := range []struct {
		count int
		size  record.Size
		want  int
	}{{100_000, 64 << 10, 100_000}, {100_000, 1 << 20, 6250}, {10_000, 4 << 20, 1000}, {200, 4 << 20, 200}} {
		if got := countFor(Plan{Count: c.count}, &series{Series: record.Series{Size: c.size}}, 1); got != c.want {
			t.Errorf("%d exchanges of %d bytes became %d, want %d", c.count, c.size, got, c.want)
		}
	}
}

func TestSchedulesKeepTheirRate(t *testing.T) {
	const count, gap = 20_000, time.Millisecond
	// An exponential gap is shorter than half the mean 39% of the time.
	for poisson, wantShort := range map[bool]int{false: 0, true: 39} {
		due := dueTimes(record.Conditions{Rate: 1000, Poisson: poisson}, count, rand.New(rand.NewPCG(1, 2)))
		short := 0
		for i := 1; i < count; i++ {
			if due[i]-due[i-1] < gap/2 {
				short++
			}
		}
		if off := (due[count-1] - count*gap).Abs(); off > count*gap/50 || 100*short/count < wantShort-1 ||
			100*short/count > wantShort {
			t.Errorf("poisson=%v: ends at %v, with %d short gaps", poisson, due[count-1], short)
		}
	}
}

func TestEveryBatchKeepsAllItsPairsBusy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pairs := rapid.IntRange(2, wire.MaxPairs).Draw(t, "pairs")
		plan := Plan{Count: rapid.IntRange(2*pairs, 3000).Draw(t, "count"),
			NoBareRounds: rapid.Bool().Draw(t, "no bare")}.withDefaults()
		table := newTimetable(plan, []*series{
			{set: &flowSet{}}, {set: &flowSet{}, Series: record.Series{Conditions: record.Conditions{Pairs: pairs}}},
		})
		for round := range table.rounds {
			if count := table.count(1, round); count < pairs {
				t.Fatalf("round %d has %d exchanges", round, count)
			}
		}
	})
}

func TestDurationIsNotOutlastedByTheRoundsOfALargeCount(t *testing.T) {
	const roundTrip = 5 * time.Millisecond
	plan := Plan{Count: 1_000_000, Duration: time.Second}.withDefaults()
	table := newTimetable(plan,
		[]*series{{set: &flowSet{}, roundTrip: roundTrip}, {set: &flowSet{}, roundTrip: roundTrip}})
	if spent := fewestRounds * time.Duration(table.count(0, 0)+table.count(1, 0)) * roundTrip; spent > plan.Duration ||
		spent < plan.Duration/4 {
		t.Errorf("the rounds that are always made take %v", spent)
	}
}

func TestPacedExchangesTakeAGapEach(t *testing.T) {
	const ms = record.Stamp(time.Millisecond)
	// Three exchanges 10 ms apart.
	pair := func(phase, roundTrip record.Stamp) wire.PairResult {
		sends := column(record.Request, record.UserSend, phase+100*ms, phase+110*ms, phase+120*ms)
		replies := column(record.Reply, record.UserRecv)
		for _, sent := range sends.Stamps {
			replies.Stamps = append(replies.Stamps, sent+roundTrip)
		}
		return wire.PairResult{Own: record.Columns{sends, replies}}
	}
	for name, got := range map[string]time.Duration{
		"an open loop":             elapsed([]wire.PairResult{pair(0, ms)}, record.Conditions{Rate: 100}),
		"a long path":              elapsed([]wire.PairResult{pair(0, 50*ms)}, record.Conditions{Rate: 100}),
		"pairs out of phase":       elapsed([]wire.PairResult{pair(0, ms), pair(7*ms, ms)}, record.Conditions{Rate: 100}),
		"a closed loop":            elapsed([]wire.PairResult{pair(0, 10*ms)}, record.Conditions{}),
		"a closed loop that rests": elapsed([]wire.PairResult{pair(0, ms)}, record.Conditions{Pause: 9 * time.Millisecond}),
	} {
		if got != 30*time.Millisecond {
			t.Errorf("%s takes %v", name, got)
		}
	}
}

func TestRoundsThroughManyBoxesFitALine(t *testing.T) {
	const stampsInALine, ofBox, ofEnds = 3_145_728, 8, 24
	for boxes := range survey.MaxBoxes + 1 {
		all := make([]*series, 12)
		for i := range all {
			all[i] = &series{set: &flowSet{boxes: make([]*survey.Box, boxes)}, roundTrip: 10 * time.Microsecond}
		}
		table := newTimetable(Plan{Count: 1_000_000, Rounds: 2}, all)
		if stamps := len(all) * table.count(0, 0) * (ofEnds + ofBox*boxes); stamps > stampsInALine {
			t.Errorf("a round through %d boxes may hold %d stamps", boxes, stamps)
		}
	}
}
