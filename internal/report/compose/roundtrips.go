package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hasBoth reports whether a series has instrumented rounds and bare ones.
func hasBoth(s *analysis.Series) bool { return s.RTT != nil && s.BareRTT != nil && s.RTT != s.BareRTT }

// bulk is the size from which a round trip is more a matter of bandwidth than of latency.
const bulk = 1024

func addRoundTrips(d *document.Document, run *analysis.Summary) {
	all, both := run.Series, slices.ContainsFunc(run.Series, hasBoth)
	d.Section("Round trips", "")
	// Where sizes vary or are large, a terminal gives bandwidth the place of the probe effect.
	sizes := groups(where(all, func(s *analysis.Series) bool { return s.Size > 0 }), sizeOf)
	sized, effect := len(sizes) > 1 || len(sizes) == 1 && sizes[0][0].Size >= bulk, document.Always
	if sized {
		effect = document.Long
	}
	stamped, pooled := tabled, where(all, restsOnAll)
	apart := both && len(pooled) < len(all) // some row is of the instrumented rounds alone
	caption := "Full round trips" + when(apart, " with stamps") + when(both && !apart, " of all rounds") + ", µs"
	t := seriesTable(when(apart, "stamped-")+when(both && !apart, "all-")+"round-trips", caption, all, func(s *analysis.Series) row {
		cells := row{
			percentile(stamped(s), analysis.P50),
			noMargin(percentile(stamped(s), analysis.P99)),
			noMargin(percentile(stamped(s), analysis.P999)),
			slowest(s),
			only(hasProbeEffect(s), number("bare p50", micros(s.BareRTT.At(analysis.P50).Value))),
			only(hasProbeEffect(s), estimate("probe effect", s.ProbeEffect, signed)).At(effect),
			only(sized && s.Bandwidth > 0, number("bandwidth", units.BitRate(s.Bandwidth))),
		}
		if !both { // or else the next table has them, and this one no room
			cells = append(cells, where(extremes(stamped(s)), func(c document.Cell) bool { return c.Head != "max" })...)
		}
		return cells
	})
	t.Short = "Full round trips, µs"
	halved := when(run.Header.Plan.Stamps != record.SourceNone && len(pooled) < len(all) && run.Header.Trace == nil,
		" in the instrumented half of --count")
	t.Footnotes = append(t.Footnotes, whyWithheld(all, stamped, halved)...)
	if slices.ContainsFunc(all, func(s *analysis.Series) bool { return stamped(s).At(analysis.P50).Bounded() }) {
		t.Footnotes = append(t.Footnotes, cmp.Or(when(run.Runs > 0, "95%: from the spread between the runs."),
			"95%: within this one run; the next may differ by more"+when(run.Header.Trace == nil, ", which --repeat shows")+"."))
	}
	if apart {
		t.Footnotes = append(t.Footnotes, "max is of all rounds, bare ones too"+
			when(len(pooled) > 0, ", as are the percentiles of an open loop or of a series with few exchanges")+".")
	}
	d.Add(document.Always, t)
	if split := where(pooled, hasBoth); len(split) > 0 {
		instrumented := func(s *analysis.Series) *analysis.Stats { return s.RTT }
		t = seriesTable(when(apart, "other-")+"stamped-round-trips", "Full round trips with stamps alone, µs", split, func(s *analysis.Series) row {
			return append(percentiles(s.RTT), extremes(s.RTT)...)
		})
		t.Footnotes = append(t.Footnotes, whyWithheld(split, instrumented, "")...)
		d.Add(document.Page, t)
	}
	if both {
		t = seriesTable("round-trips", "Full round trips without stamps, µs", all, func(s *analysis.Series) row {
			return append(percentiles(s.Undisturbed()), extremes(s.Undisturbed())...)
		})
		t.Footnotes = append(t.Footnotes, whyWithheld(all, (*analysis.Series).Undisturbed, "")...)
		d.Add(document.Page, t)
	}
}

var tabulated = []analysis.Statistic{analysis.P50, analysis.P99, analysis.P999}

func percentiles(stats *analysis.Stats) (cells row) {
	for _, statistic := range tabulated {
		cells = append(cells, percentile(stats, statistic))
	}
	return cells
}

// extremes returns the columns that only a page has room for. The Stats may be nil.
func extremes(stats *analysis.Stats) row {
	s := cmp.Or(stats, &analysis.Stats{})
	return row{
		only(stats != nil, number("min", micros(s.Min))).At(document.Page),
		only(stats != nil, number("max", micros(s.Max))).At(document.Page),
		number("exchanges", units.Count(s.Count)).At(document.Page),
	}
}

// whyWithheld returns the footnote for a table in which a percentile is withheld.
func whyWithheld(all []*analysis.Series, pick func(*analysis.Series) *analysis.Stats, counting string) []string {
	var needs []string
	for _, statistic := range tabulated {
		if slices.ContainsFunc(all, func(s *analysis.Series) bool { return !pick(s).At(statistic).Known() }) {
			needs = append(needs, labelOf(statistic)+" needs "+units.Count(statistic.Needs()))
		}
	}
	if needs == nil {
		return nil
	}
	return []string{withheld + " withheld: " + strings.Join(needs, ", ") + " exchanges" + counting + "."}
}

// addOpeningFigure draws the breakdown, or the medians of a run that has none.
func addOpeningFigure(d *document.Document, run *analysis.Summary) {
	if split := where(run.Series, hasTypical); len(split) > 0 {
		shown := spread(split, maxRows)
		bars := barsOf(shown, analysis.P50)
		bars.Title = "typical " + rttAxis + "; whiskers: 95% CI of p50"
		addSplitFigure(d, "breakdown", bars, shown, len(split), "The mean of the stamped exchanges near the median, "+
			"by component. The whisker is the median's 95% confidence interval.")
		return
	}
	measured := where(run.Series, hasMedian)
	dots, shown := figure.Dots{Axis: figure.Axis{Title: "median " + rttAxis}}, spread(measured, maxRows)
	for _, s := range shown {
		dots.Dots = append(dots.Dots, dotOf(nameOf(s), median(s), micros(median(s).Value)))
	}
	addFigure(d, "round-trips", dots, shown, len(measured),
		"Median round trips"+withoutStamps(shown)+", with 95% confidence intervals.")
}

func addIrregular(d *document.Document, run *analysis.Summary) {
	count := func(head string, n int) document.Cell { return only(n > 0, number(head, units.Count(n))) }
	irregular := where(run.Series, func(s *analysis.Series) bool {
		return s.Lost+s.Late+s.Duplicates+s.Unstamped+s.OutOfOrder > 0
	})
	d.Section("Losses", "")
	d.Add(document.Always, seriesTable("irregular", "Irregular exchanges", irregular, func(s *analysis.Series) row {
		return row{
			count("sent", s.Sent), count("lost", s.Lost), count("late", s.Late), count("duplicate", s.Duplicates),
			count("unstamped", s.Unstamped), count("out of order", s.OutOfOrder),
		}
	}))
}

func hasProbeEffect(s *analysis.Series) bool { return s.ProbeEffect.Known() }

func addProbeEffect(d *document.Document, run *analysis.Summary) {
	measured := where(run.Series, hasProbeEffect)
	// Large messages get no stamps from the kernel, and their noise would set the scale.
	shown := measured
	if split := where(measured, hasTypical); len(split) > 0 {
		shown = split
	}
	shown = spread(shown, maxRows)
	dots := figure.Dots{Axis: figure.Axis{Title: "added to the median " + rttAxis}}
	for _, s := range shown {
		note := signed(s.ProbeEffect.Value) + " on " + micros(s.BareRTT.P50.Value)
		dots.Dots = append(dots.Dots, dotOf(nameOf(s), s.ProbeEffect, note))
	}
	d.Section("The probe effect", "Stamping takes time too. "+
		"Rounds with and without stamps took turns, and the breakdowns include the difference.")
	addFigure(d, "probe-effect", dots, shown, len(measured),
		"What stamping adds to the median round trip, with its 95% confidence interval.")
}

func sizeOf(s *analysis.Series) record.Size { return s.Size }

func median(s *analysis.Series) analysis.Estimate { return s.Undisturbed().At(analysis.P50) }

func hasMedian(s *analysis.Series) bool { return median(s).Known() }

func bySize(a, b *analysis.Series) int { return cmp.Compare(a.Size, b.Size) }
