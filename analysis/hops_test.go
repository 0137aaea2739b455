package analysis_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestHopsAreExactAndAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var crossings []time.Duration
		for _, takes := range rapid.SliceOfN(rapid.IntRange(200, 1e6), 1, 8).Draw(t, "crossings") {
			crossings = append(crossings, time.Duration(takes))
		}
		run := synth.Through(crossings...)
		run.Rounds, run.PerRound = 2, 5
		s := summarize(t, run).Series[0]
		if len(s.Hops) != len(crossings) {
			t.Fatalf("there are %d hops", len(s.Hops))
		}
		mean := func(stats *analysis.Stats) time.Duration { return stats.Mean.Value.Duration() }
		inBoxes, inLinks := time.Duration(0), mean(s.Hops[len(crossings)-1].After)
		for i, hop := range s.Hops {
			name := fmt.Sprint("box", i+1)
			if hop.Address != name || hop.Name != name+".example" || mean(hop.Request) != crossings[i] ||
				mean(hop.Reply) != 2*crossings[i] || i > 0 && mean(hop.Before) != 300 {
				t.Fatalf("hop %d is %s, with %v, %v and a link of %v", i, hop.Address, mean(hop.Request), mean(hop.Reply), mean(hop.Before))
			}
			inBoxes, inLinks = inBoxes+mean(hop.Both), inLinks+mean(hop.Before)
		}
		if inBoxes != mean(s.Switch) || inBoxes+inLinks != mean(s.Components.Network) {
			t.Fatalf("boxes %v and links %v, but switch %v and network %v", inBoxes, inLinks, mean(s.Switch), mean(s.Components.Network))
		}
	})
}

func TestBoxThatStopsStampingLeavesTheSwitchALowerBound(t *testing.T) {
	run := synth.Through(1000, 5000, 2000)
	run.Series[0].Path = hide(run.Series[0].Path, "observer2", record.DevIn, record.QueueOut, record.DevOut)
	s := summarize(t, run).Series[0]
	if len(s.Hops) != 2 || s.Hops[1].Address != "box3" || s.Hops[1].Before.Min != 600+15000 || s.Switch.Min != 9000 {
		t.Errorf("the hops are %+v", s.Hops)
	}
	if s.AtMost[analysis.Switch] != s.Components.Network {
		t.Errorf("the bounds are %v", s.AtMost)
	}
}

func TestCompareNamesTheBoxThatChanged(t *testing.T) {
	side := func(crossings ...time.Duration) (runs []*analysis.Summary) {
		for seed := range uint64(4) {
			run := synth.Through(crossings...)
			run.Seed, run.Rounds, run.Series[0].Vary = seed, 6, synth.Jitter
			runs = append(runs, summarize(t, run))
		}
		return runs
	}
	before := side(1000, 2000, 1000)
	var verdicts []compare.Verdict
	for _, hop := range compared(t, before, side(1000, 4000, 1000)).Series[0].Hops {
		verdicts = append(verdicts, hop.Verdict)
	}
	if !slices.Equal(verdicts, []compare.Verdict{compare.NoDifference, compare.Slower, compare.NoDifference}) {
		t.Errorf("the verdicts are %q", verdicts)
	}
	unlike := compared(t, side(1000), before)
	warned := slices.ContainsFunc(unlike.Warnings, func(w string) bool { return unlike.Codes[w] == notice.UnlikeBoxes })
	if unlike.Series[0].Switch != nil || !warned {
		t.Errorf("one box against three gives the switch %v, and the warnings %q", unlike.Series[0].Switch, unlike.Warnings)
	}
}
