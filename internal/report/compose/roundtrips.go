package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// bulk is the size from which a round trip is more a matter of bandwidth than of latency.
const bulk = 1024

const ofAnswered = "Percentiles are of the answered exchanges; one that the loss reaches is lost."

func addRoundTrips(d *document.Document, run *analysis.Summary) {
	all := run.Series
	d.Section("Round trips", "")
	sizes := list.Groups(where(all, func(s *analysis.Series) bool { return s.Size > 0 }), sizeOf)
	sized := len(sizes) > 1 || len(sizes) == 1 && sizes[0][0].Size >= bulk
	// Without bare rounds, a file that does not say what its hooks cost has only the round trips that include them.
	hooked := slices.ContainsFunc(all, func(s *analysis.Series) bool { return s.BareRTT == nil && asStamped(s) })
	caption := "Full round trips" + when(hooked, " with stamps") + ", µs"
	t := seriesTable("round-trips", caption, all, func(s *analysis.Series) row {
		rtt := cmp.Or(s.RTT, &analysis.Stats{Min: stats.Unknown})
		return row{
			percentile(s.RTT, analysis.P50),
			noMargin(percentile(s.RTT, analysis.P99)),
			noMargin(percentile(s.RTT, analysis.P999)),
			slowest(s),
			lostCell(s),
			only(sized && s.Bandwidth > 0, number("bandwidth", units.BitRate(s.Bandwidth))),
			number("min", micros(rtt.Min)).At(document.Page),
			number("exchanges", units.Count(rtt.Count)).At(document.Page),
		}
	})
	t.Footnotes = append(t.Footnotes, whyWithheld(all, run.Runs > 1)...)
	if slices.ContainsFunc(all, func(s *analysis.Series) bool { return s.RTT.Withheld(analysis.P999) == stats.Lost }) {
		t.Footnotes = append(t.Footnotes, ofAnswered)
	}
	if slices.ContainsFunc(all, func(s *analysis.Series) bool { return median(s).Bounded() }) {
		t.Footnotes = append(t.Footnotes, cmp.Or(when(run.Runs > 0, "95%: from the spread between the runs."),
			"prec.: this run's precision; the next may differ by more"+when(run.Header.Trace == nil,
				", as --repeat shows")+"."))
	}
	if d.Screen > 0 && !hasGlance(run) {
		t.Footnotes = append(t.Footnotes, percentileTerms)
	}
	if oneTable(run) && hasGlance(run) {
		d.Add(document.Long, t)
	} else {
		d.Add(document.Always, t)
	}
}

var tabulated = []analysis.Statistic{analysis.P50, analysis.P99, analysis.P999}

func percentiles(stats *analysis.Stats) (cells row) {
	for _, statistic := range tabulated {
		cells = append(cells, percentile(stats, statistic))
	}
	return cells
}

// whyWithheld returns the footnote for a table in which a percentile is withheld.
func whyWithheld(all []*analysis.Series, repeated bool) []string {
	var needs []string
	for _, statistic := range tabulated {
		if slices.ContainsFunc(all,
			func(s *analysis.Series) bool { return s.RTT.Withheld(statistic) == stats.TooFew }) {
			needs = append(needs, labelOf(statistic)+" needs "+units.Count(statistic.Needs()))
		}
	}
	if needs == nil {
		return nil
	}
	halved := slices.ContainsFunc(all, func(s *analysis.Series) bool {
		return s.InstrumentedRTT != nil && s.RTT == s.BareRTT
	})
	return []string{
		withheld + " withheld: " + strings.Join(needs, ", ") + " exchanges" +
			when(halved, " in the bare half of --count") +
			when(slices.ContainsFunc(all, isDisturbed), " besides those set aside") + when(repeated, ", in each run") + ".",
	}
}

// addOpeningFigure draws the breakdown, or the medians of a run that has none.
func addOpeningFigure(d *document.Document, run *analysis.Summary) {
	if split := where(run.Series, hasTypical); len(split) > 0 {
		shown := spread(split, maxRows)
		bars := barsOf(shown, analysis.P50)
		for i, s := range shown {
			bars.Bars[i].Note = lostNote(s)
		}
		bars.Title = "typical " + rttAxis
		addFigure(d, "breakdown", bars, shown, len(split), "The mean of the exchanges near the median"+
			ofStamped(shown...)+", by component."+whiskers(d))
		return
	}
	measured := where(run.Series, hasMedian)
	shown := spread(measured, maxRows)
	addFigure(d, "round-trips", mediansOf(shown), shown, len(measured), "Median round trips, with "+interval(d)+".")
}

func mediansOf(all seriesList) figure.Dots {
	return figure.Dots{
		Axis: figure.Axis{Title: "median " + rttAxis},
		Dots: list.Map(all, func(s *analysis.Series) figure.Dot {
			return dotOf(nameOf(s), median(s), strings.TrimSpace(micros(median(s).Value)+"  "+lostNote(s)))
		}),
	}
}

func addIrregular(d *document.Document, run *analysis.Summary) {
	count := func(head string, n int) document.Cell { return only(n > 0, number(head, units.Count(n))) }
	irregular := where(run.Series, func(s *analysis.Series) bool {
		return s.Lost+s.Retransmitted+s.Unsent+s.Late+s.Duplicates+s.Unstamped+s.OutOfOrder > 0
	})
	d.Section("Losses", "")
	addIfRoom(d, seriesTable("irregular", "Irregular exchanges", irregular, func(s *analysis.Series) row {
		return row{
			count("sent", s.Sent), count("lost", s.Lost), count("retransmitted", s.Retransmitted),
			count("not sent", s.Unsent), count("late", s.Late), count("duplicate", s.Duplicates),
			count("unstamped", s.Unstamped), count("out of order", s.OutOfOrder),
		}
	}))
}

func sizeOf(s *analysis.Series) record.Size { return s.Size }

func median(s *analysis.Series) analysis.Estimate { return s.RTT.At(analysis.P50) }

func hasMedian(s *analysis.Series) bool { return median(s).Known() }

func bySize(a, b *analysis.Series) int { return cmp.Compare(a.Size, b.Size) }
