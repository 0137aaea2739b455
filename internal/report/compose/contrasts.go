package compose

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// contrastOf returns how much longer one series' median is than another's.
func contrastOf(run *analysis.Summary, upper, lower *analysis.Series) analysis.Estimate {
	for _, c := range run.Contrasts {
		if d := c.Difference; c.A == lower.ID && c.B == upper.ID {
			return d
		} else if c.A == upper.ID && c.B == lower.ID {
			return analysis.Estimate{Value: -d.Value, Low: -d.High, High: -d.Low}
		}
	}
	return stats.Across(nil)
}

// addContrasts lists every contrast, and for a terminal those of each series with the one before it.
// Ways of waiting have no such order, so each is set against the first.
func addContrasts(d *document.Document, run *analysis.Summary) {
	const mostShort, mostLong = 6, 200
	byID := map[record.SeriesID]*analysis.Series{}
	for _, s := range run.Series {
		byID[s.ID] = s
	}
	table := func(contrasts []analysis.Contrast) document.Table {
		t := document.Table{Name: "contrasts", Caption: "Differences between medians, µs"}
		var shown []*analysis.Series
		for _, c := range contrasts {
			t.Add(words("series", nameOf(byID[c.B])), words("less", nameOf(byID[c.A])),
				estimate("difference", c.Difference, signed),
				words("taken", when(!c.Paired, "at different times")))
			shown = append(shown, byID[c.A], byID[c.B])
		}
		t.Footnotes = caveats(shown...)
		return t
	}
	all := where(run.Contrasts, func(c analysis.Contrast) bool {
		return c.Difference.Known() && byID[c.A] != nil && byID[c.B] != nil
	})
	var nearest []analysis.Contrast
	ofWaits := func(c analysis.Contrast) bool { return waitOf(byID[c.A]) != waitOf(byID[c.B]) }
	for _, ofSeries := range list.Groups(all, func(c analysis.Contrast) record.SeriesID { return c.B }) {
		c := ofSeries[len(ofSeries)-1]
		if ofWaits(c) {
			c = ofSeries[slices.IndexFunc(ofSeries, ofWaits)]
		}
		if !isMPI(byID[c.B]) || isMPI(byID[c.A]) { // mpi's own table has the one layer that is like it
			nearest = append(nearest, c)
		}
	}
	d.Section("Differences", "Series that share their rounds are compared batch by batch, so that drift cancels out. "+
		"Each has "+interval(d)+" of its own.")
	if len(nearest) <= mostShort && (!oneTable(run) || severalWaits(run)) {
		d.Add(document.Short, table(nearest))
	}
	long := table(all[:min(len(all), mostLong)])
	long.Caption += selection(len(long.Rows), len(all))
	d.Add(document.Long, long)
}
