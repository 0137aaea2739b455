package analysis_test

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestCPUTimeIsOfTheBareRounds(t *testing.T) {
	const own, hooks = 3 * time.Microsecond, 2 * time.Microsecond
	udp := synth.Layer(record.UDP, 64)
	udp.Vary = synth.Exact
	run := synth.Run{Series: []synth.Series{udp}, PerRound: 100, Edit: func(round *record.Round) {
		batch, each := &round.Batches[0], own
		if round.Instrumented {
			each += hooks
		}
		// The reflector's exchanges were not counted, and it ran for half of a time that is far longer than they took.
		batch.Usage = map[record.Role]record.Usage{
			record.Prober:    {Wall: time.Second, CPU: 120 * each, Exchanges: 120},
			record.Reflector: {Wall: time.Second, CPU: time.Second / 2},
		}
	}}
	seriesOf := func(run synth.Run) *analysis.Series { return summarize(t, run).Series[0] }
	s := seriesOf(run)
	if s.CPU[record.Prober].Duration() != own || !near(s.CPU[record.Reflector], float64(s.RTT.Min)/2, 20) ||
		s.CPUWithHooks {
		t.Errorf("the CPU time is %v, beside a round trip of %v", s.CPU, s.RTT.Min)
	}
	run.Rounds = 1
	if s := seriesOf(run); s.CPU[record.Prober].Duration() != own+hooks || !s.CPUWithHooks {
		t.Errorf("without a bare round the CPU time is %v, and a bound: %v", s.CPU, s.CPUWithHooks)
	}
	run.Edit = nil
	if s := seriesOf(run); s.CPU != nil {
		t.Errorf("a file that does not say gives %v", s.CPU)
	}
}

func TestSidesThatDifferInOneConditionAreCompared(t *testing.T) {
	random := seeded()
	under := func(conditions ...record.Conditions) []*analysis.Summary {
		return setUp{edit: func(run *synth.Run) {
			like := run.Series[0]
			run.Series = nil
			for i, c := range conditions {
				like.ID, like.Conditions = record.SeriesID(rune('a'+i)), c
				run.Series = append(run.Series, like)
			}
		}}.runs(t, random, 2)
	}
	spin, block := record.Conditions{Wait: record.Spin}, record.Conditions{Wait: record.Block}
	loaded := record.Conditions{Wait: record.Spin, Load: 1}
	for want, sides := range map[string][2][]*analysis.Summary{
		"udp 64 spin → block":    {under(spin), under(block)},
		"udp 64 → load=1":        {under(spin), under(loaded)},
		"udp 64 load=1 → udp 64": {under(loaded), under(spin)},
	} {
		c, err := compare.Runs(sides[0], sides[1])
		if err != nil {
			t.Fatal(err)
		}
		if len(c.Series) != 1 || c.Series[0].Name != want || c.Series[0].ConditionsA == nil ||
			!c.Has(notice.AcrossCondition) {
			t.Errorf("want %q, got %+v", want, c.Series)
		}
	}
	if c, err := compare.Runs(under(spin), under(spin, block)); err != nil || len(c.Series) != 1 ||
		c.Series[0].ConditionsA != nil {
		t.Errorf("sides with a series in common give %+v, %v", c, err)
	}
	if _, err := compare.Runs(under(block), under(loaded)); err == nil {
		t.Error("series that differ in two conditions were compared")
	}
}
