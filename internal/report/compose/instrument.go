package compose

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
)

// asStamped reports whether a series' split includes the hooks, as its file does not say where they lie.
func asStamped(s *analysis.Series) bool { return s.StampedRTT != nil && !s.Instrument.Known() }

// ofStamped is what a caption adds if some series is asStamped.
func ofStamped(all ...*analysis.Series) string {
	return when(slices.ContainsFunc(all, asStamped), " in the stamped round trip")
}

// takenOut is the one line that says what became of the hooks' cost in some split series.
func takenOut(split []*analysis.Series) string {
	if slices.ContainsFunc(split, asStamped) {
		return "This split includes rawlat's own hooks, as the file does not say where their cost lies."
	}
	costs := make([]analysis.Nanos, len(split))
	for i, s := range split {
		costs[i] = s.Instrument.Value
	}
	least, most := micros(slices.Min(costs)), micros(slices.Max(costs))
	return "Taken out of every figure: " + when(least != most, least+" to ") + most + " µs of rawlat's own timing hooks."
}

func addInstrument(d *document.Document, run *analysis.Summary) {
	hooked := where(run.Series, func(s *analysis.Series) bool { return s.InstrumentedRTT != nil })
	d.Section("The hooks", "Stamping takes time too. The hooks time themselves, and rounds with and without "+
		"them take turns.")
	t := seriesTable("stamped-round-trips", "What the hooks cost, and the round trips as they ran with them, µs",
		hooked,
		func(s *analysis.Series) row {
			return row{
				only(s.Instrument.Known(), estimate("taken out", s.Instrument, micros)),
				only(s.ProbeEffect.Known(), estimate("probe effect", s.ProbeEffect, signed)),
				noMargin(percentile(s.InstrumentedRTT, analysis.P50)),
				noMargin(percentile(s.InstrumentedRTT, analysis.P99)),
				number("exchanges", units.Count(s.InstrumentedRTT.Count)).At(document.Page),
			}
		})
	t.Footnotes = append(t.Footnotes, "The probe effect is that cost as the rounds without hooks alone show it.")
	d.Add(document.Detail, t)

	// Large messages get no stamps from the kernel, and their noise would set the scale.
	split := where(hooked, func(s *analysis.Series) bool { return hasTypical(s) && costOf(s).Known() })
	shown := spread(split, maxRows)
	dots := figure.Dots{Axis: figure.Axis{Title: "added to the median " + rttAxis}}
	for _, s := range shown {
		dots.Dots = append(dots.Dots, dotOf(nameOf(s), costOf(s),
			signed(costOf(s).Value)+" on "+micros(median(s).Value)))
	}
	addFigure(d, "probe-effect", dots, shown, len(split),
		"What the hooks add to a typical round trip, with "+interval(d)+"."+
			cmp.Or(when(ofStamped(shown...) != "", " The split includes it."),
				" It is taken out of every other figure."))
}

func costOf(s *analysis.Series) analysis.Estimate {
	if s.Instrument.Known() {
		return s.Instrument
	}
	return s.ProbeEffect
}
