package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/report/units"
)

// hasBoth reports whether a series has instrumented rounds and bare ones.
func hasBoth(s *analysis.Series) bool { return s.RTT != nil && s.BareRTT != nil && s.RTT != s.BareRTT }

func roundTripSection(all []*analysis.Series) document.Section {
	section := document.Section{Title: "Round trips", Lead: "Intervals (95% CI) come from the spread between this run's rounds; another run may differ by more."}
	undisturbed := roundTripTable("round-trips", "Full round trips, µs", all, (*analysis.Series).Undisturbed)
	if both := where(all, hasBoth); len(both) > 0 {
		undisturbed.Caption = "Full round trips without stamps, µs"
		section.Tables = append(section.Tables, roundTripTable("stamped-round-trips", "Full round trips with stamps, µs", both,
			func(s *analysis.Series) *analysis.Stats { return s.RTT }))
	}
	// A run that has no breakdown to open with gets its medians drawn instead.
	if measured := where(all, hasMedian); len(measured) > 0 && !slices.ContainsFunc(all, hasTypical) {
		dots, shown := figure.Dots{Axis: figure.Axis{Title: "median " + rttAxis}}, spread(measured, maxRows)
		for _, s := range shown {
			dot := dotOf(nameOf(s), median(s))
			dot.Note = text.Micros(median(s).Value)
			dots.Dots = append(dots.Dots, dot)
		}
		section.Figures = []figure.Figure{{
			Name: "round-trips", Chart: dots, Footnotes: caveats(shown),
			Caption: "Median round trips" + withoutStamps(shown) + ", with 95% confidence intervals." + selection(len(shown), len(measured)),
		}}
	}
	irregular := document.Table{
		Name: "irregular", Caption: "Irregular exchanges", Head: []string{"series", "sent", "lost", "late", "duplicate", "unstamped", "out of order"},
	}
	for _, s := range all {
		if s.Lost+s.Late+s.Duplicates+s.Unstamped+s.OutOfOrder > 0 {
			row := []string{s.Name}
			for _, n := range []int{s.Sent, s.Lost, s.Late, s.Duplicates, s.Unstamped, s.OutOfOrder} {
				row = append(row, units.Count(n))
			}
			irregular.Add(row...)
		}
	}
	section.Tables = slices.Concat([]document.Table{undisturbed}, section.Tables, []document.Table{irregular})
	return section
}

func roundTripTable(name, caption string, all []*analysis.Series, pick func(*analysis.Series) *analysis.Stats) document.Table {
	t := document.Table{Name: name, Caption: caption, Head: []string{"series", "exchanges", "min"}, Footnotes: caveats(all)}
	var needs []string
	percentiles := []analysis.Statistic{analysis.P50, analysis.P99, analysis.P999}
	for _, percentile := range percentiles {
		label := strings.Replace(string(percentile), "999", "99.9", 1)
		t.Head = append(t.Head, label, intervalHead)
		if slices.ContainsFunc(all, func(s *analysis.Series) bool { return !pick(s).At(percentile).Known() }) {
			needs = append(needs, label+" needs "+counted(percentile.Needs(), "exchange"))
		}
	}
	t.Head = append(t.Head, "max")
	for _, s := range all {
		stats := pick(s)
		row, most := []string{nameOf(s), "0", ""}, ""
		if stats != nil {
			row[1], row[2], most = units.Count(stats.Count), text.Micros(stats.Min), text.Micros(stats.Max)
		}
		for _, percentile := range percentiles {
			row = append(row, estimate(stats.At(percentile))...)
		}
		t.Add(append(row, most)...)
	}
	if needs != nil {
		t.Footnotes = append(t.Footnotes, "A dash is withheld: "+listed(needs)+".")
	}
	return t
}

func dotOf(label string, e analysis.Estimate) figure.Dot {
	return figure.Dot{Label: label, Value: us(e.Value), Low: us(e.Low), High: us(e.High)}
}

func hasProbeEffect(s *analysis.Series) bool { return s.ProbeEffect.Known() }

func probeEffectSection(all []*analysis.Series) document.Section {
	measured := where(all, hasProbeEffect)
	if len(measured) == 0 {
		return document.Section{}
	}
	t := document.Table{
		Name: "probe-effect", Caption: "The probe effect on the median round trip, µs", Footnotes: caveats(measured),
		Head: []string{"series", "without stamps", "with stamps", "effect", intervalHead},
	}
	for _, s := range measured {
		t.Add(nameOf(s), text.Micros(s.BareRTT.P50.Value), text.Micros(s.RTT.P50.Value), text.Signed(s.ProbeEffect.Value), between(s.ProbeEffect, text.Signed))
	}
	// Large messages get no stamps from the kernel, and their noise would set the scale.
	shown := measured
	if split := where(measured, hasTypical); len(split) > 0 {
		shown = split
	}
	shown = spread(shown, maxRows)
	dots := figure.Dots{Axis: figure.Axis{Title: "added to the median " + rttAxis}}
	for _, s := range shown {
		dot := dotOf(nameOf(s), s.ProbeEffect)
		dot.Note = text.Signed(s.ProbeEffect.Value) + " on " + text.Micros(s.BareRTT.P50.Value)
		dots.Dots = append(dots.Dots, dot)
	}
	return document.Section{
		Title: "The probe effect",
		Lead:  "Stamping takes time too. Rounds with and without stamps took turns, and the breakdowns include the difference.",
		Figures: []figure.Figure{{
			Name: "probe-effect", Chart: dots, Footnotes: caveats(shown),
			Caption: "What stamping adds to the median round trip, with its 95% confidence interval." + selection(len(shown), len(measured)),
		}},
		Tables: []document.Table{t},
	}
}

func median(s *analysis.Series) analysis.Estimate { return s.Undisturbed().At(analysis.P50) }

func hasMedian(s *analysis.Series) bool { return median(s).Known() }

func bySize(a, b *analysis.Series) int { return cmp.Compare(a.Size, b.Size) }
