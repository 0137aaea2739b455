package compose

import (
	"fmt"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/units"
)

// addSeriesDetail comes last, so that on a page of limited size its many tables crowd out nothing else.
func addSeriesDetail(d *document.Document, run *analysis.Summary) {
	d.Section("Each series in detail", "")
	for i, s := range run.Series {
		d.Add(document.Detail, statsTable(s, fmt.Sprint("series-", i+1)), segmentTable(s, fmt.Sprint("segments-", i+1)))
	}
}

// statsTable has every statistic of a series' round trips and components.
func statsTable(s *analysis.Series, name string) document.Table {
	caption := fmt.Sprintf("%s, µs: %s sent; stamps: %s; %s in the breakdown",
		nameOf(s), units.Count(s.Sent), s.StampSource, units.Percent(s.StampedShare))
	t := document.Table{Name: name, Caption: caption, Footnotes: caveats(s)}
	add := func(name string, stats *analysis.Stats) {
		if stats == nil {
			return
		}
		cells := append(row{words("", name), number("min", micros(stats.Min))}, percentiles(stats)...)
		cells = append(cells, number("max", micros(stats.Max)), percentile(stats, analysis.Mean))
		for i := range cells {
			cells[i].Margin = cells[i].Interval // a tail's interval is too lopsided for a margin
		}
		t.Add(cells...)
	}
	add("round trip", s.RTT)
	add("with hooks", s.InstrumentedRTT)
	for _, p := range tableParts {
		add(p.indent()+string(p.component), p.stats(s))
		add(p.indent()+"  at most", s.AtMost[p.component])
	}
	return t
}

func segmentTable(s *analysis.Series, name string) document.Table {
	t := document.Table{
		Name: name, Caption: "Every segment of " + nameOf(s) + ofStamped(s) + ", µs", Footnotes: caveats(s),
	}
	add := func(name, component, typical, tail string, stats *analysis.Stats) {
		t.Add(words("segment", name), words("component", component), number("near p50", typical),
			number("near p99", tail), percentile(stats, analysis.P50), noMargin(percentile(stats, analysis.P99)))
	}
	for i, segment := range s.Segments {
		step := func(j *analysis.Journey) string {
			if j == nil {
				return withheld
			}
			return micros(j.Steps[i].Mean)
		}
		add(segment.Name, string(segment.Component), step(s.Typical), step(s.Tail), segment.Stats)
	}
	for _, span := range s.Spans {
		add("span: "+span.Name, "overlaps", "", "", span.Stats)
	}
	return t
}
