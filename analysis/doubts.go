package analysis

import (
	"slices"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// warnOfDoubts gives each doubt one warning, for all the series that have it.
func (s *Summary) warnOfDoubts() {
	var all []record.Doubt
	for _, series := range s.Series {
		all = breakdown.AddDoubts(all, series.Doubts...)
	}
	for _, doubt := range all {
		s.warnOf(doubt.Code, doubt.Text, func(series *Series) (string, bool) {
			return "", slices.Contains(series.Doubts, doubt)
		})
	}
}
