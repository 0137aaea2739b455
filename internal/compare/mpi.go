package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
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

// setMPI adds each rank's library, and the options that choose its transport.
func (s *settings) setMPI(ranks []record.MPIRank) {
	for i, rank := range ranks {
		prefix := fmt.Sprintf("rank %d ", i)
		s.set(prefix+"MPI library", rank.Library.Version+", from "+rank.Library.Path)
		for _, name := range slices.Sorted(maps.Keys(rank.Watch.Settings)) {
			if name != "OMPI_COMM_WORLD_SIZE" {
				s.set(prefix+name, rank.Watch.Settings[name])
			}
		}
	}
}

// differingCarriers lists the series of MPI that the two sides sent different ways. That is
// no part of settingsOf, since a library may choose anew in each run of one set-up.
func differingCarriers(a, b []*analysis.Summary) (differing []Setting) {
	ways := func(runs []*analysis.Summary, id record.SeriesID) string {
		var all []string
		for _, run := range runs {
			for _, s := range run.Series {
				if s.ID == id && s.Carriage != nil && len(s.CarriedBy) > 0 {
					links := list.Map(s.CarriedBy, func(c analysis.Carrier) string { return c.Via })
					all = append(all, strings.Join(slices.Sorted(slices.Values(links)), " and "))
				}
			}
		}
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), " or ")
	}
	for _, run := range a[:min(len(a), 1)] {
		for _, s := range run.Series {
			way := Setting{s.Name + " carried by", ways(a, s.ID), ways(b, s.ID)}
			if way.A != way.B && way.A != "" && way.B != "" {
				differing = append(differing, way)
			}
		}
	}
	return differing
}
