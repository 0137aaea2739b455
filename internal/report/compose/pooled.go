package compose

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
)

// Pooled returns the report on repeats of one set-up, with each run's own medians so that an odd one shows.
func Pooled(pooled *analysis.Summary, runs []*analysis.Summary, names []string) document.Document {
	const mostColumns = 5
	d := withoutNext(pooled)
	shown := spread(pooled.Series, mostColumns)
	t := document.Table{
		Name: "runs", Caption: "Each run's p50, as in the first table, µs." + selection(len(shown), len(pooled.Series)),
		Footnotes: []string{"--detail adds each run's own report, with what cannot be pooled."},
	}
	for i, run := range runs {
		cells := row{words("file", names[i])}
		for _, s := range shown {
			own := number(s.Name, "") // a file that was taken for a copy may hold other series
			if j := slices.IndexFunc(run.Series, func(other *analysis.Series) bool { return other.ID == s.ID }); j >= 0 {
				own = number(s.Name, micros(run.Series[j].RTT.At(analysis.P50).Value))
			}
			cells = append(cells, own)
		}
		t.Add(cells...)
	}
	d.Section("The runs", "")
	d.Add(document.Always, t)
	addNext(&d, pooled)
	return d
}
