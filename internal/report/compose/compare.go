package compose

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
)

const maxFindings = 4 // about single series

// change is one figure of one series on both sides.
type change struct {
	analysis.Difference
	what string
	part *part // nil for a round trip
}

func changesOf(s analysis.SeriesDifference) []change {
	changes := []change{{Difference: s.P50, what: "p50"}}
	for _, p := range []*part{&parts[1], &parts[0], &parts[2], &parts[3], &parts[4]} {
		if d, ok := s.Components[p.component]; ok {
			changes = append(changes, change{d, string(p.component), p})
		} else if p.component == inSwitch && s.Switch != nil {
			changes = append(changes, change{*s.Switch, string(p.component), p})
		}
	}
	if s.P99 != nil {
		changes = append(changes, change{Difference: *s.P99, what: "p99"})
	}
	return changes
}

func starred(c analysis.Compared) string { return withStar(c.Name, c.Caveat) }

// Comparison returns the report on how B differs from A, which it calls by the given names.
func Comparison(c *analysis.Comparison, a, b string) document.Document {
	notes := footnotes(c.Series, func(s analysis.SeriesDifference) string { return footnote(s.Layer, s.Caveat) })
	t := document.Table{
		Name: "comparison", Caption: "Full round trips, and the medians of their components, µs", Footnotes: notes,
		Head: []string{"series", "figure", "A", "B", "B - A", intervalHead, "verdict on B"}, Words: []int{1, 6},
	}
	for _, s := range c.Series {
		for i, d := range changesOf(s) {
			t.Add(when(i == 0, starred(s.Compared)), d.what, text.Micros(d.A), text.Micros(d.B), text.Signed(d.Change.Value),
				between(d.Change, text.Signed), when(d.Change.Bounded(), string(d.Verdict)))
		}
	}
	// Components get rows of their own while there is room. The tail's scale would dwarf them.
	dots := figure.Dots{Axis: figure.Axis{Title: "B - A at the median (µs)"}}
	shown, detailed := spread(c.Series, maxRows), len(t.Rows) <= maxRows
	for _, s := range shown {
		for i, d := range changesOf(s) {
			dot := dotOf(starred(s.Compared), d.Change)
			dot.Strong, dot.Note = i == 0 && detailed, text.Signed(d.Change.Value)+when(d.Verdict == analysis.Slower || d.Verdict == analysis.Faster, "  "+string(d.Verdict))
			if d.part != nil {
				dot.Label, dot.Colour = d.what, d.part.key().Colour
			}
			if i == 0 || d.part != nil && detailed {
				dots.Dots = append(dots.Dots, dot)
			}
		}
	}
	return document.Document{
		Title: b + " against " + a, Subtitle: sidesOf(&c.Sides, a, b), Findings: differences(c), Warnings: c.Warnings,
		Sections: []document.Section{{
			Title: "How B differs from A",
			Lead:  when(c.RunsA > 1 && c.RunsB > 1, "The intervals come from the spread between runs, and hold all together 95% of the time."),
			Figures: []figure.Figure{{
				Name: "difference", Chart: dots, Footnotes: notes,
				Caption: "The change in each median. Right of zero, B is slower." + selection(len(shown), len(c.Series)),
			}},
			Tables: []document.Table{t},
		}, settingsSection(&c.Sides)},
	}
}

func differences(c *analysis.Comparison) []string {
	with := func(verdict analysis.Verdict) []analysis.SeriesDifference {
		return where(c.Series, func(s analysis.SeriesDifference) bool { return s.P50.Verdict == verdict })
	}
	slower, faster, alike := with(analysis.Slower), with(analysis.Faster), with(analysis.NoDifference)
	var tally []string
	for i, some := range [][]analysis.SeriesDifference{slower, faster, alike, with(analysis.TooFewRuns)} {
		if len(some) > 0 {
			tally = append(tally, fmt.Sprintf("%s %d", [...]string{"is slower in", "is faster in", "shows no detectable difference in", "has too few runs for a verdict in"}[i], len(some)))
		}
	}
	sentences := []string{fmt.Sprintf("At the median, B %s of %d series.", listed(tally), len(c.Series))}
	notable := slices.Concat(slower, faster)
	if len(notable)+len(alike) == 0 {
		notable = where(c.Series, func(s analysis.SeriesDifference) bool { return s.P50.Change.Known() })
	}
	slices.SortStableFunc(notable, func(a, b analysis.SeriesDifference) int { return cmp.Compare(relative(b.P50), relative(a.P50)) })
	for _, s := range notable[:min(len(notable), maxFindings)] {
		sentence := fmt.Sprintf("%s goes from %s to %s", s.Name, spelled(s.P50.A), spelled(s.P50.B))
		if s.P50.Change.Bounded() {
			sentence += fmt.Sprintf(" (a change of %s to %s)", spelled(s.P50.Change.Low), spelled(s.P50.Change.High))
		}
		var moved []string
		for _, d := range changesOf(s) {
			if d.part != nil && (d.Verdict == analysis.Slower || d.Verdict == analysis.Faster) {
				moved = append(moved, fmt.Sprintf("%s %s %s", spelled(max(d.Change.Value, -d.Change.Value)), d.Verdict, d.part.phrase))
			}
		}
		sentences = append(sentences, sentence+when(moved != nil, ": "+listed(moved))+"."+when(s.Caveat != "", " Note: "+s.Caveat+"."))
	}
	return append(sentences, tailDifference(c)...)
}

// tailDifference keeps a changed tail from hiding behind a median that stayed.
func tailDifference(c *analysis.Comparison) []string {
	moved := where(c.Series, func(s analysis.SeriesDifference) bool {
		return s.P99 != nil && (s.P99.Verdict == analysis.Slower || s.P99.Verdict == analysis.Faster)
	})
	if len(moved) == 0 {
		return nil
	}
	most := slices.MaxFunc(moved, func(a, b analysis.SeriesDifference) int { return cmp.Compare(relative(*a.P99), relative(*b.P99)) })
	return []string{fmt.Sprintf("At p99, B differs in %d of %d series; most in %s, from %s to %s.",
		len(moved), len(c.Series), most.Name, spelled(most.P99.A), spelled(most.P99.B)) + when(most.Caveat != "", " Note: "+most.Caveat+".")}
}

func relative(d analysis.Difference) float64 { return math.Abs(float64(d.Change.Value / d.A)) }

func sidesOf(s *analysis.Sides, a, b string) string {
	return fmt.Sprintf("A is %s, with %s. B is %s, with %s.", a, counted(s.RunsA, "run"), b, counted(s.RunsB, "run"))
}

func settingsSection(s *analysis.Sides) document.Section {
	t := document.Table{Name: "settings", Caption: "Settings that differ", Head: []string{"setting", "A", "B"}, Words: []int{1, 2}}
	for _, setting := range s.Settings {
		t.Add(setting.Name, setting.A, setting.B)
	}
	notes := s.Notes
	if len(s.Settings) == 0 {
		notes = append([]string{"No recorded setting differs between A and B."}, notes...)
	}
	return document.Section{Title: "The two set-ups", Tables: []document.Table{t}, Notes: notes}
}

// Switch returns the report on a switch's latency, and calls the two sides by the given names.
func Switch(s *analysis.SwitchLatency, direct, switched string) document.Document {
	notes := footnotes(s.Series, func(c analysis.Crossing) string { return footnote(c.Layer, c.Caveat) })
	crossings := document.Table{
		Name: "crossings", Caption: "One crossing of the switch at the median, µs" + when(s.Cable > 0, ", less "+spelled(s.Cable)+" of cable"),
		Head: []string{"series", "FIFO", intervalHead, "FILO", "LIFO", "worked out from"}, Words: []int{5},
		Footnotes: append(slices.Clip(notes), "Bit in to bit out: FIFO is first to first, FILO first to last, and LIFO last to first."),
	}
	for _, c := range s.Series {
		crossings.Add(starred(c.Compared), text.Fine(c.FIFO.Value), between(c.FIFO, text.Fine), text.Fine(c.FILO.Value), text.Fine(c.LIFO.Value), string(c.Basis))
	}
	dots, shown := figure.Dots{Axis: figure.Axis{Title: "one crossing, FIFO (µs)"}}, spread(s.Series, maxRows)
	for _, c := range shown {
		dot := dotOf(starred(c.Compared), c.FIFO)
		dot.Colour, dot.Note = parts[0].key().Colour, text.Fine(c.FIFO.Value)
		dots.Dots = append(dots.Dots, dot)
	}
	var sentences []string
	for _, sweep := range groups(where(s.Series, func(c analysis.Crossing) bool { return c.FIFO.Known() }),
		func(c analysis.Crossing) variety { return variety{layer: c.Layer} }) {
		c := sweep[0]
		sentences = append(sentences, fmt.Sprintf("For %s, one crossing of the switch takes %s%s, first bit in to first bit out.", c.Name, spelled(c.FIFO.Value),
			cmp.Or(aside(c.FIFO), " (an estimate with no interval)"))+when(c.Caveat != "", " Note: "+c.Caveat+"."))
	}
	sentences = sentences[:min(len(sentences), maxFindings)]
	forwarding := document.Table{
		Name: "forwarding", Caption: "What each byte adds to a crossing, ns",
		Head: []string{"series", "per byte", intervalHead, "if stored", "forwarding"}, Words: []int{4},
	}
	for i, f := range s.Forwarding {
		forwarding.Add(f.Name, text.PerByte(f.PerByte.Value), between(f.PerByte, text.PerByte), text.PerByte(f.ByteTime), string(f.Mode))
		if f.Mode != analysis.Undecided && i < maxFindings {
			sentences = append(sentences, fmt.Sprintf("For %s the switch behaves as %s: each byte adds %s ns (%s %s), where storing it takes %s ns.",
				f.Name, f.Mode, text.PerByte(f.PerByte.Value), intervalHead, between(f.PerByte, text.PerByte), text.PerByte(f.ByteTime)))
		}
	}
	return document.Document{
		Title: "Latency of the switch", Subtitle: sidesOf(&s.Sides, direct+" (direct)", switched+" (through the switch)"), Findings: sentences, Warnings: s.Warnings,
		Sections: []document.Section{{
			Title: "One crossing", Lead: "A crossing is half of what the switch adds to a round trip.",
			Figures: []figure.Figure{{
				Name: "crossing", Chart: dots, Footnotes: notes,
				Caption: "One crossing at the median, with the 95% confidence interval where there are several runs a side." + selection(len(shown), len(s.Series)),
			}},
			Tables: []document.Table{crossings, forwarding},
		}, settingsSection(&s.Sides)},
	}
}
