package analysis

import (
	"cmp"
	"math"
	"slices"
)

// poolCauses adds up the repeats' causes, periods and drops. Each run's causes are of its own tail.
func (s *Series) poolCauses(runs []*Series) {
	s.Causes, s.Periods, s.Drops = []CauseShare{}, []Period{}, []Drop{}
	total := Nanos(0)
	for _, run := range runs {
		s.EventsLost += run.EventsLost
		for _, c := range run.Causes {
			i := slices.IndexFunc(s.Causes, func(other CauseShare) bool { return other.Culprit() == c.Culprit() })
			if i < 0 {
				i, s.Causes = len(s.Causes), append(s.Causes, CauseShare{Cause: c.Cause, Host: c.Host, Name: c.Name})
			}
			sum := &s.Causes[i]
			sum.Exchanges, total = sum.Exchanges+c.Exchanges, total+c.Excess*Nanos(c.Exchanges)
			sum.Excess += (c.Excess - sum.Excess) * Nanos(c.Exchanges) / Nanos(sum.Exchanges)
		}
		for _, p := range run.Periods {
			s.Periods = addPeriod(s.Periods, p, lagTolerance/2*float64(p.Period))
		}
		for _, drop := range run.Drops {
			s.Drops = addDrop(s.Drops, drop)
		}
	}
	for i, c := range s.Causes {
		s.Causes[i].Share = float64(c.Excess * Nanos(c.Exchanges) / total)
	}
	s.sortCauses()
}

// sortCauses puts the largest causes, periods and drops first.
func (s *Series) sortCauses() {
	slices.SortStableFunc(s.Causes, func(a, b CauseShare) int { return cmp.Compare(b.Share, a.Share) })
	slices.SortStableFunc(s.Periods, func(a, b Period) int { return cmp.Compare(b.Exchanges, a.Exchanges) })
	slices.SortStableFunc(s.Drops, func(a, b Drop) int { return cmp.Compare(b.Count, a.Count) })
}

// addPeriod merges a period with one that is within a tolerance of it.
func addPeriod(all []Period, p Period, tolerance float64) []Period {
	i := slices.IndexFunc(all, func(known Period) bool { return math.Abs(float64(known.Period-p.Period)) < tolerance })
	if i >= 0 && p.Exchanges > 0 {
		all[i].Exchanges += p.Exchanges
		all[i].Period += (p.Period - all[i].Period) * Nanos(p.Exchanges) / Nanos(all[i].Exchanges)
	} else if p.Exchanges > 0 && len(all) < maxPeriods {
		all = append(all, p)
	}
	return all
}

func addDrop(all []Drop, drop Drop) []Drop {
	i := slices.IndexFunc(all, func(d Drop) bool {
		return d.Host == drop.Host && d.Reason == drop.Reason && d.Interface == drop.Interface
	})
	if i >= 0 && drop.Count > 0 {
		all[i].Count += drop.Count
	} else if drop.Count > 0 && len(all) < maxDropKinds {
		all = append(all, drop)
	}
	return all
}
