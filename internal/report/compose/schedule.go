package compose

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
)

func isOpen(s *analysis.Series) bool { return s.Conditions.Rate > 0 }

// slowest is the maximum of all rounds, whichever the other columns are of.
func slowest(s *analysis.Series) document.Cell {
	if s.AllRTT == nil {
		return number("max", withheld)
	}
	hooked := analysis.Nanos(0)
	if s.InstrumentedRTT != nil && s.Instrument.Known() {
		hooked = s.InstrumentedRTT.Max - s.Instrument.Value
	} else if s.InstrumentedRTT != nil {
		hooked = s.InstrumentedRTT.Max
	}
	return number("max", micros(max(hooked, s.RTT.Max)))
}

func perSecond(rate float64) string {
	if rate < 100 {
		return units.Digits(rate)
	}
	return units.Count(int(math.Round(rate)))
}

func isDisturbed(s *analysis.Series) bool { return s.Disturbed > 0 }

func hasSchedule(s *analysis.Series) bool { return s.Schedule != nil }

func addSchedule(d *document.Document, run *analysis.Summary) {
	const caption = "Probes a second, and how late rawlat itself sent them, µs"
	t := seriesTable("schedule", caption, where(run.Series, hasSchedule), func(s *analysis.Series) row {
		lag := s.Schedule.Lag
		return row{
			number("asked", perSecond(s.Schedule.Asked)), number("sent", perSecond(s.Schedule.Sent)), number("answered", perSecond(s.Rate)),
			number("late p50", micros(lag.P50.Value)), number("p99", micros(lag.P99.Value)), number("max", micros(lag.Max)).At(document.Page),
			number("on time", units.Percent(s.Schedule.OnTime)),
		}
	})
	t.Footnotes = append(t.Footnotes, "On time is within a tenth of the interval. Round trips include the lateness.")
	if some := where(run.Series, isDisturbed); len(some) > 0 {
		sent, _ := totals(some)
		aside := 0
		for _, s := range some {
			aside += s.Disturbed
		}
		t.Footnotes = append(t.Footnotes, "Set aside from lateness and round trips: the "+units.Percent(float64(aside)/float64(sent))+
			" sent while rawlat collected stamps on a loop's core.")
	}
	d.Add(document.Always, t)
}

// scheduleFinding is of the open loop that was on time the least.
func scheduleFinding(all []*analysis.Series) string {
	open := where(all, hasSchedule)
	if len(open) == 0 {
		return ""
	}
	worst := slices.MinFunc(open, func(a, b *analysis.Series) int { return cmp.Compare(a.Schedule.OnTime, b.Schedule.OnTime) })
	return fmt.Sprintf("rawlat sent %s probes a second of the %s asked%s, %s of them within a tenth of their interval.",
		perSecond(worst.Schedule.Sent), perSecond(worst.Schedule.Asked),
		when(len(open) > 1, " in its least punctual series, "+worst.Name), units.Percent(worst.Schedule.OnTime))
}

func loadFinding(all []*analysis.Series) string {
	loaded := where(all, func(s *analysis.Series) bool { return s.Conditions.Load > 0 && s.Sent > 0 })
	if len(loaded) == 0 {
		return ""
	}
	most := slices.MaxFunc(loaded, func(a, b *analysis.Series) int { return cmp.Compare(a.Conditions.Load, b.Conditions.Load) })
	return fmt.Sprintf("The load of %s carried %s beside %s.", counted(most.Conditions.Load, "bulk stream"), units.BitRate(most.Load), layerOf(most))
}
