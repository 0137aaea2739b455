package compare

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
)

// poolCarriages gives the library's part only if every run has one, over the same carrier.
func poolCarriages(runs []*analysis.Series) *analysis.Carriage {
	if slices.ContainsFunc(runs, func(s *analysis.Series) bool { return s.Carriage == nil }) {
		return nil
	}
	pooled := &analysis.Carriage{CarriedBy: []analysis.Carrier{}}
	var verdicts analysis.Expectation
	var carriers []analysis.Carrier
	for _, s := range runs {
		verdicts.Add(s.Verdict, nil)
		carriers = append(carriers, s.CarriedBy...)
		pooled.NoLibrary = cmp.Or(pooled.NoLibrary, s.NoLibrary)
		pooled.Impossible = cmp.Or(pooled.Impossible, s.Impossible)
	}
	pooled.Verdict = verdicts.Verdict
	for _, same := range list.Groups(carriers, func(c analysis.Carrier) string { return c.Via }) {
		mean := same[0]
		mean.Share = 0
		for _, c := range same {
			mean.Share += c.Share / float64(len(runs))
		}
		pooled.CarriedBy = append(pooled.CarriedBy, mean)
	}
	slices.SortStableFunc(pooled.CarriedBy, func(a, b analysis.Carrier) int { return cmp.Compare(b.Share, a.Share) })
	switch {
	case pooled.NoLibrary != "":
	case slices.ContainsFunc(carriers, func(c analysis.Carrier) bool { return c.Series != carriers[0].Series }):
		pooled.NoLibrary = "the runs took different ways"
	default:
		libraries := list.Map(runs, func(s *analysis.Series) stats.Estimate { return *s.Library })
		pooled.Library = new(stats.BySpread(libraries))
	}
	return pooled
}
