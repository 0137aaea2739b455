package analysis_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func withPath(run synth.Run, path *record.StampPath) synth.Run {
	run.Header.Paths = map[record.PathID]*record.StampPath{"1": path}
	run.Series[0].PathIDs = []record.PathID{"1"}
	return run
}

func hasCode(summary *analysis.Summary, c record.Code) bool {
	return slices.ContainsFunc(slices.Concat(summary.Warnings, summary.Notes), func(s string) bool { return summary.Codes[s] == c })
}

func TestASecondBoxIsSplitLikeTheFirst(t *testing.T) {
	const second record.Role = "observer2"
	var legs []synth.Leg
	for _, l := range synth.Observed() {
		d := l.To.Direction
		box := []synth.Leg{leg(second, d, record.DevIn, 10), leg(second, d, record.QueueOut, 300), leg(second, d, record.DevOut, 20)}
		if l.To.Host == record.Reflector && l.To.Point == record.NICIn || l.To.Host == record.Observer && l.To.Point == record.DevIn && d == record.Reply {
			legs = append(legs, box...)
		}
		legs = append(legs, l)
	}
	run := exact(udp, legs)
	if !hasCode(summarize(t, run), notice.UnknownPoint) {
		t.Error("a box that is not on the path was dropped without a word")
	}
	summary := summarize(t, withPath(run, points.For(&udp.Series, []record.Role{record.Observer, second})[0]))
	s := summary.Series[0]
	for name, want := range map[string]analysis.Nanos{"switch2 request": 300, "switch2 reply queue": 20, "links switch-switch2": 160} {
		if got := s.Segments.Named(name).At(analysis.Mean).Value; got != want {
			t.Errorf("%s took %v, want %v, of %v", name, got, want, s.Segments)
		}
	}
	if s.Switch.Mean.Value != 2640 || hasCode(summary, notice.UnknownPoint) {
		t.Errorf("the boxes took %v, with the warnings %q", s.Switch.Mean, summary.Warnings)
	}
}

// A file may come from anybody, so its path may be in any order.
func TestAnyPathLeavesSegmentsThatAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := points.For(&udp.Series, []record.Role{record.Observer})[0]
		for range rapid.IntRange(0, 4).Draw(t, "swaps") {
			stop := rapid.IntRange(0, len(path.Stops)-1)
			i, j := stop.Draw(t, "i"), stop.Draw(t, "j")
			path.Stops[i], path.Stops[j] = path.Stops[j], path.Stops[i]
			path.Stops[i].Overlaps, path.Stops[j].Basic = rapid.Bool().Draw(t, "overlaps"), rapid.Bool().Draw(t, "basic")
		}
		s := summarize(t, withPath(exact(udp, synth.Full()), path)).Series[0]
		var sum analysis.Nanos
		for _, segment := range s.Segments {
			sum += segment.Stats.Mean.Value
		}
		if s.Segments != nil && sum != s.RTT.Mean.Value {
			t.Fatalf("%v adds up to %v, not %v", s.Segments, sum, s.RTT.Mean.Value)
		}
	})
}
