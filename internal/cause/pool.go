package cause

import (
	"cmp"
	"github.com/rawlat/rawlat/internal/stats"
	"math"
	"slices"
)

// Pool adds up the repeats' causes, periods and drops. Each run's causes are of its own tail.
func Pool(runs []Explanation) Explanation {
	e := Explanation{Causes: []Share{}, Periods: []Period{}, Drops: []Drop{}}
	total := stats.Nanos(0)
	for _, run := range runs {
		e.EventsLost += run.EventsLost
		for _, c := range run.Causes {
			i := slices.IndexFunc(e.Causes, func(other Share) bool { return other.Culprit() == c.Culprit() })
			if i < 0 {
				i, e.Causes = len(e.Causes), append(e.Causes, Share{Cause: c.Cause, Host: c.Host, Name: c.Name})
			}
			sum := &e.Causes[i]
			sum.Exchanges, total = sum.Exchanges+c.Exchanges, total+c.Excess*stats.Nanos(c.Exchanges)
			sum.Excess += (c.Excess - sum.Excess) * stats.Nanos(c.Exchanges) / stats.Nanos(sum.Exchanges)
		}
		for _, p := range run.Periods {
			e.Periods = addPeriod(e.Periods, p, lagTolerance/2*float64(p.Period))
		}
		for _, drop := range run.Drops {
			e.Drops = addDrop(e.Drops, drop)
		}
	}
	for i, c := range e.Causes {
		e.Causes[i].Share = float64(c.Excess * stats.Nanos(c.Exchanges) / total)
	}
	e.sort()
	return e
}

// sort puts the largest causes, periods and drops first.
func (e *Explanation) sort() {
	slices.SortStableFunc(e.Causes, func(a, b Share) int { return cmp.Compare(b.Share, a.Share) })
	slices.SortStableFunc(e.Periods, func(a, b Period) int { return cmp.Compare(b.Exchanges, a.Exchanges) })
	slices.SortStableFunc(e.Drops, func(a, b Drop) int { return cmp.Compare(b.Count, a.Count) })
}

// addPeriod merges a period with one that is within a tolerance of it.
func addPeriod(all []Period, p Period, tolerance float64) []Period {
	i := slices.IndexFunc(all, func(known Period) bool { return math.Abs(float64(known.Period-p.Period)) < tolerance })
	if i >= 0 && p.Exchanges > 0 {
		all[i].Exchanges += p.Exchanges
		all[i].Period += (p.Period - all[i].Period) * stats.Nanos(p.Exchanges) / stats.Nanos(all[i].Exchanges)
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
