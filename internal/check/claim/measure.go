package claim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
)

// measure fills in the figure that a claim is about, or what is needed to have it.
func (c Claim) measure(f *Finding, repeats Repeats) {
	stats := func(s *analysis.Series) *analysis.Stats {
		switch c.Part {
		case "":
			return s.RTT
		case Switch:
			return s.Switch
		}
		return s.Components.Of(c.Part)
	}
	count := 0
	for _, s := range repeats {
		if stats(s).At(c.Statistic).Known() {
			f.Runs++
		}
		if stats(s) != nil {
			count = max(count, stats(s).Count)
		}
	}
	f.Measured = repeats.Across(func(s *analysis.Series) analysis.Estimate { return stats(s).At(c.Statistic) })
	f.Doubts, f.withinLimit = c.doubts(repeats), c.boundedByWhole(repeats)
	f.Figure = strings.TrimSpace(fmt.Sprintf("%s %s RTT", c.Part, c.Statistic))
	if c.Convention != benchlog.FullRTT {
		f.Measured, f.Figure = scaled(f.Measured, 0.5), strings.Replace(f.Figure, "RTT", "half RTT", 1)
	}
	boxes := repeats.boxCounts()
	if c.Part == Switch && len(boxes) == 1 && boxes[0] > 1 {
		f.Figure += fmt.Sprintf(", %d boxes together", boxes[0])
	}
	switch s := repeats[0]; {
	case c.Part == Switch && len(boxes) > 1:
		f.Needs = "runs that observed the same boxes: switch is the sum over all of them, and these runs have different numbers"
	case c.Part == Switch && (count == 0 || c.Framing == FILO || c.Framing == LIFO):
		f.Needs = "runs without the switch too: rawlat check DIRECT SWITCHED --claim ..."
	case c.Part != "" && count == 0:
		f.Needs = fmt.Sprintf("stamps that part %s from the rest, which this run (stamps: %s) lacks: measure a one-packet size with --stamps ebpf",
			c.Part, cmp.Or(s.StampSource, "none"))
	case !f.Measured.Known():
		f.Needs = fmt.Sprintf("%s such exchanges for %s, where there are %s: raise --count", units.Count(c.Statistic.Needs()), c.Statistic, units.Count(count))
	case c.Part == "" && s.BareRTT == nil && s.StampedShare > 0:
		f.Needs = "bare rounds, and this run ended before it had any"
	case (c.Part == analysis.Stack || c.Part == analysis.Userspace) && s.Components.Unattributed != nil:
		// The rest of the component hides in unattributed, so the figure is only a lower bound.
		if f.Measured.Low <= analysis.Nanos(c.Limit.Value) {
			f.Needs = fmt.Sprintf("stamps at every point: part of %s is unattributed in this run; measure with --stamps ebpf", c.Part)
		}
	}
}

func (c Claim) measureCrossing(f *Finding, s *analysis.Series, crossings *compare.SwitchLatency) {
	framing := cmp.Or(c.Framing, FIFO)
	f.Figure, f.Runs = "one crossing at p50, "+strings.ToUpper(string(framing)), min(crossings.RunsA, crossings.RunsB)
	f.Measured = stats.Across(nil)
	index := slices.IndexFunc(crossings.Series, func(x compare.Crossing) bool {
		return x.Layer == s.Layer && x.Size == s.Size && x.Conditions == s.Conditions
	})
	if index < 0 {
		f.Needs = "the same series measured over the direct cable"
		return
	}
	crossing := crossings.Series[index]
	f.Doubts = crossingDoubts(crossings.Doubts[crossing.ID])
	f.Measured = map[Framing]analysis.Estimate{FIFO: crossing.FIFO, FILO: crossing.FILO, LIFO: crossing.LIFO}[framing]
	if c.Convention == benchlog.FullRTT {
		f.Measured, f.Figure = scaled(f.Measured, 2), strings.Replace(f.Figure, "one crossing", "both crossings", 1)
	}
	switch {
	case c.Statistic != analysis.P50:
		f.Needs = "a claim about p50: the difference of two runs' tails or means is not the switch's"
	case !crossing.FIFO.Known():
		f.Needs = "more exchanges: raise --count"
	case !f.Measured.Known():
		f.Needs = "the ports' speed, which --link gives, and frames of one size both ways"
	case !f.Measured.Bounded():
		f.Needs = "several runs a side, because runs drift more than their rounds do: measure five of each, alternating, into two folders"
	case crossing.FIFO.High < 0:
		f.Needs = "the direct runs first and the switched ones second: this crossing is negative"
	}
}

func scaled(e analysis.Estimate, factor analysis.Nanos) analysis.Estimate {
	return analysis.Estimate{Value: factor * e.Value, Low: factor * e.Low, High: factor * e.High}
}
