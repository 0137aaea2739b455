package compose

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/rawlat/record"
)

const maxFindings = 4 // about single series

// change is one figure of one series on both sides.
type change struct {
	compare.Difference
	what string
	part *part // nil for a round trip
}

// changesOf returns the median round trip, p99 and then the components.
func changesOf(s compare.SeriesDifference) []change {
	changes := []change{{Difference: s.P50, what: "p50"}}
	if s.P99 != nil {
		changes = append(changes, change{Difference: *s.P99, what: "p99"})
	}
	for _, p := range tableParts {
		if d, ok := s.Components[p.component]; ok {
			changes = append(changes, change{d, string(p.component), &p})
		} else if p.component == inSwitch && s.Switch != nil {
			changes = append(changes, change{*s.Switch, string(p.component), &p})
			for _, hop := range s.Hops {
				changes = append(changes, change{hop.Difference, "in " + hop.AddressB, &p})
			}
		}
	}
	return changes
}

func starred(sides *compare.Sides, c compare.Compared) string {
	return withDagger(withStar(c.Name, c.Caveat), sides.Doubts[c.ID])
}

func moved(verdict compare.Verdict) bool {
	return verdict == compare.Slower || verdict == compare.Faster
}

// twoSided starts the report on a comparison. A terminal leaves out its title and findings.
func twoSided(title string, findings []string, s *compare.Sides, a, b string) document.Document {
	d := document.Document{
		Title: title, TitleLevel: document.Page, Findings: findings, FindingsLevel: document.Page, Warnings: s.Warnings,
	}
	d.Add(document.Always, document.List{Indent: 3, Items: []document.Item{
		{Label: "A", Text: a + ", " + counted(s.RunsA, "run")}, {Label: "B", Text: b + ", " + counted(s.RunsB, "run")},
	}})
	return d
}

// Comparison returns the report on how B differs from A, which it calls by the given names.
func Comparison(c *compare.Comparison, a, b string) document.Document {
	t := document.Table{Name: "comparison", Caption: "Full round trips and their components, µs: p50 unless marked"}
	t.Footnotes = comparedNotes(&c.Sides, c.Series, func(s compare.SeriesDifference) compare.Compared { return s.Compared })
	for _, s := range c.Series {
		for i, d := range changesOf(s) {
			// A page has a column for what is compared. A terminal indents it under the series.
			name := words("series", when(i == 0, starred(&c.Sides, s.Compared)))
			name.Short = when(i > 0, "  "+cmp.Or(d.part, &part{}).indent()+d.what)
			t.Add(name, words("figure", d.what).At(document.Page), number("A", micros(d.A)), number("B", micros(d.B)),
				estimate("B - A", d.Change, signed), only(d.Change.Bounded(), words("verdict on B", string(d.Verdict))))
		}
	}
	// Components get dots of their own while there is room. The tail's scale would dwarf them.
	dots := figure.Dots{Axis: figure.Axis{Title: "B - A at the median (µs)"}}
	shown, detailed := spread(c.Series, maxRows), len(t.Rows) <= maxRows
	for _, s := range shown {
		for i, d := range changesOf(s) {
			note := signed(d.Change.Value) + when(moved(d.Verdict), "  "+string(d.Verdict))
			dot := dotOf(starred(&c.Sides, s.Compared), d.Change, note)
			dot.Strong = i == 0 && detailed
			if d.part != nil {
				dot.Label, dot.Colour = d.what, d.part.key().Colour
			}
			if i == 0 || d.part != nil && detailed {
				dots.Dots = append(dots.Dots, dot)
			}
		}
	}
	d := twoSided(b+" against "+a, differences(c), &c.Sides, a, b)
	d.Section("How B differs from A", "")
	d.Add(document.Always, document.Figure{
		Name: "difference", Chart: dots, Footnotes: t.Footnotes,
		Caption: "The change in each median. Right of zero, B is slower." + selection(len(shown), len(c.Series)),
	}, t)
	addSettings(&d, &c.Sides, when(c.RunsA > 1 && c.RunsB > 1,
		"The intervals come from the spread between runs, and hold all together."))
	return d
}

func differences(c *compare.Comparison) []string {
	with := func(verdict compare.Verdict) []compare.SeriesDifference {
		return where(c.Series, func(s compare.SeriesDifference) bool { return s.P50.Verdict == verdict })
	}
	slower, faster, alike := with(compare.Slower), with(compare.Faster), with(compare.NoDifference)
	var tally []string
	for i, some := range [][]compare.SeriesDifference{slower, faster, alike, with(compare.TooFewRuns)} {
		if len(some) > 0 {
			tally = append(tally, fmt.Sprintf("%s %d", [...]string{"is slower in", "is faster in", "shows no detectable difference in", "has too few runs for a verdict in"}[i], len(some)))
		}
	}
	sentences := []string{fmt.Sprintf("At the median, B %s of %d series.", listed(tally), len(c.Series))}
	notable := slices.Concat(slower, faster)
	if len(notable)+len(alike) == 0 {
		notable = where(c.Series, func(s compare.SeriesDifference) bool { return s.P50.Change.Known() })
	}
	slices.SortStableFunc(notable, func(a, b compare.SeriesDifference) int { return cmp.Compare(relative(b.P50), relative(a.P50)) })
	for _, s := range notable[:min(len(notable), maxFindings)] {
		sentence := fmt.Sprintf("%s goes from %s to %s", s.Name, spelled(s.P50.A), spelled(s.P50.B))
		if s.P50.Change.Bounded() {
			sentence += fmt.Sprintf(" (a change of %s to %s)", spelled(s.P50.Change.Low), spelled(s.P50.Change.High))
		}
		var components []string
		for _, d := range changesOf(s) {
			if d.part != nil && moved(d.Verdict) {
				by := spelled(max(d.Change.Value, -d.Change.Value))
				components = append(components, fmt.Sprintf("%s %s %s", by, d.Verdict, d.part.phrase))
			}
		}
		sentence += when(components != nil, ": "+listed(components))
		sentences = append(sentences, withCaveat(sentence, s.Caveat)+doubtSentences(c.Doubts[s.ID]))
	}
	return append(sentences, tailDifference(c)...)
}

// tailDifference keeps a changed tail from hiding behind a median that stayed.
func tailDifference(c *compare.Comparison) []string {
	tails := where(c.Series, func(s compare.SeriesDifference) bool { return s.P99 != nil && moved(s.P99.Verdict) })
	if len(tails) == 0 {
		return nil
	}
	most := slices.MaxFunc(tails, func(a, b compare.SeriesDifference) int { return cmp.Compare(relative(*a.P99), relative(*b.P99)) })
	return []string{withCaveat(fmt.Sprintf("At p99, B differs in %d of %d series; most in %s, from %s to %s",
		len(tails), len(c.Series), most.Name, spelled(most.P99.A), spelled(most.P99.B)), most.Caveat)}
}

func relative(d compare.Difference) float64 { return math.Abs(float64(d.Change.Value / d.A)) }

// addSettings ends a comparison with what differs between the set-ups, its notes and a remark.
func addSettings(d *document.Document, s *compare.Sides, remark string) {
	settings := document.Table{Name: "settings", Caption: "Settings that differ"}
	for _, setting := range s.Settings {
		settings.Add(words("setting", setting.Name), words("A", setting.A), words("B", setting.B))
	}
	var notes document.List
	notes.Add("", when(len(s.Settings) == 0, "No recorded setting differs between A and B."))
	notes.Add("", s.Notes...)
	notes.Add("", remark)
	d.Section("The two set-ups", "")
	d.Add(document.Always, settings, notes)
}

// Switch returns the report on a switch's latency, and calls the two sides by the given names.
func Switch(s *compare.SwitchLatency, direct, switched string) document.Document {
	caveats := comparedNotes(&s.Sides, s.Series, func(c compare.Crossing) compare.Compared { return c.Compared })
	const terms = "Bit in to bit out: FIFO first to first, FILO first to last, LIFO last to first."
	caption := "One crossing of the switch at p50, µs" + when(s.Cable > 0, ", less "+spelled(s.Cable)+" of cable")
	crossings := document.Table{Name: "crossings", Caption: caption, Footnotes: append(slices.Clip(caveats), terms)}
	for _, c := range s.Series {
		// The three differ by constants, so on a terminal one margin serves for all.
		crossings.Add(words("series", starred(&s.Sides, c.Compared)), noMargin(estimate("FIFO", c.FIFO, fine)),
			noMargin(estimate("FILO", c.FILO, fine)), estimate("LIFO", c.LIFO, fine), words("from", string(c.Basis)))
	}
	dots, shown := figure.Dots{Axis: figure.Axis{Title: "one crossing, FIFO (µs)"}}, spread(s.Series, maxRows)
	for _, c := range shown {
		dot := dotOf(starred(&s.Sides, c.Compared), c.FIFO, fine(c.FIFO.Value))
		dot.Colour = parts[0].key().Colour
		dots.Dots = append(dots.Dots, dot)
	}
	var sentences []string
	known := where(s.Series, func(c compare.Crossing) bool { return c.FIFO.Known() })
	for _, sweep := range groups(known, func(c compare.Crossing) record.Layer { return c.Layer }) {
		c := sweep[0]
		sentence := fmt.Sprintf("For %s, one crossing of the switch takes %s%s, first bit in to first bit out",
			c.Name, spelled(c.FIFO.Value), cmp.Or(aside(c.FIFO), " (an estimate with no interval)"))
		sentences = append(sentences, withCaveat(sentence, c.Caveat)+doubtSentences(s.Doubts[c.ID]))
	}
	sentences = sentences[:min(len(sentences), maxFindings)]
	forwarding := document.Table{Name: "forwarding", Caption: "What each byte adds to a crossing, ns"}
	for i, f := range s.Forwarding {
		slope := estimate("per byte", f.PerByte, perByte)
		forwarding.Add(words("series", f.Name), slope, number("if stored", perByte(f.ByteTime)),
			words("forwarding", string(f.Mode)))
		if f.Mode != compare.Undecided && i < maxFindings {
			sentences = append(sentences, fmt.Sprintf(
				"For %s the switch behaves as %s: each byte adds %s ns (95%% CI %s), where storing it takes %s ns.",
				f.Name, f.Mode, slope.Text, slope.Interval, perByte(f.ByteTime)))
		}
	}
	d := twoSided("Latency of the switch", sentences, &s.Sides, direct+" (direct)", switched+" (through the switch)")
	d.Section("One crossing", "A crossing is half of what the switch adds to a round trip.")
	d.Add(document.Always, document.Figure{
		Name: "crossing", Chart: dots, Footnotes: caveats,
		Caption: "One crossing at the median, with the 95% confidence interval where there are several runs a side." +
			selection(len(shown), len(s.Series)),
	}, crossings, forwarding)
	addSettings(&d, &s.Sides, when(len(s.Forwarding) == 0,
		"A sweep such as --sizes 64..1K would show how the switch forwards."))
	return d
}
