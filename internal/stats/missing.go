package stats

import (
	"cmp"
	"math"
	"slices"
)

// Reason says why a statistic is withheld.
type Reason string

// The reasons.
const (
	TooFew  Reason = "too few" // samples
	Lost    Reason = "lost"    // it lies among the exchanges that got no reply
	Unsplit Reason = "unsplit" // it may lie among those that the stamps did not split
)

// Endless is the time of a percentile that lies among the lost exchanges. It is not Known, but compares as longest.
var Endless = Nanos(math.Inf(1))

// Missing is the shares of all exchanges that a distribution lacks.
type Missing struct {
	Lost, Unsplit float64
	// Slow means that the unsplit ones took so long that the mean of the rest is not that of all.
	Slow bool
}

// missing is what the missing exchanges make of one statistic.
type missing struct {
	withheld Reason
	ranked   bool
	// first and last are the statistic with the missing exchanges ranked so.
	first, last Estimate
}

// Miss withholds each tail that the missing exchanges reach, and prepares Range. It does nothing to nil Stats.
func (s *Stats) Miss(m Missing) {
	if s == nil {
		return
	}
	share := m.Lost + m.Unsplit
	if s.values != nil && share > 0 {
		for i, statistic := range statistics {
			s.missing[i] = missing{
				ranked: true, first: s.rank(statistic, share, share), last: s.rank(statistic, share, 0),
			}
		}
		// A mean has no rank. It is that of the rest as long as too little is lost to reach any tail.
		mean := &s.missing[slices.Index(statistics[:], Mean)]
		if P999.ReachedBy(m.Lost) || m.Slow {
			mean.first, mean.last = s.Mean.Scaled(Nanos(1-share), 0), Estimate{Endless, s.Mean.Low, Endless}
		}
	}
	s.values = nil
	for _, tail := range []Statistic{P99, P999} {
		if tail.ReachedBy(m.Lost) {
			s.withhold(tail, Lost)
		} else if tail.ReachedBy(share) {
			s.withhold(tail, Unsplit)
		}
	}
	if m.Slow {
		s.withhold(Mean, Unsplit)
	}
	if m.Slow && P50.ReachedBy(m.Unsplit) {
		s.withhold(P50, Unsplit)
	}
}

// Disown withholds a statistic that the missing exchanges are known to change, by any amount. It follows Miss, and
// does nothing to nil Stats.
func (s *Stats) Disown(statistic Statistic) {
	if s == nil {
		return
	}
	m := &s.missing[slices.Index(statistics[:], statistic)]
	m.ranked, m.first, m.last = true, Exactly(0), Exactly(Endless)
	s.withhold(statistic, cmp.Or(m.withheld, Unsplit))
}

func (s *Stats) withhold(statistic Statistic, reason Reason) {
	i := slices.Index(statistics[:], statistic)
	s.missing[i].withheld = reason
	*[...]*Estimate{&s.P50, &s.P99, &s.P999, &s.Mean}[i] = unbounded(Unknown)
}

// rank returns a percentile of all exchanges, given the share that is missing and the part of that which ranks first.
func (s *Stats) rank(statistic Statistic, share, first float64) Estimate {
	own, all := s.At(statistic), float64(s.Count)/(1-share)
	if statistic == Mean {
		return own
	}
	takenOut := Nanos(s.values.Max) - s.Max
	at := func(q float64) Nanos {
		switch q -= first; {
		case q <= 0:
			return 0
		case first == 0 && q > 1-share-rounding:
			return Endless
		}
		return max(0, Nanos(s.values.Quantile(q/(1-share)))-takenOut)
	}
	q := statistic.Quantile()
	open := openRanks(q, all)
	value := at(q)
	if value == Endless && all >= float64(P50.Needs()) {
		return Estimate{Endless, at(q - open), Endless}
	}
	if !own.Known() {
		return own
	}
	return Estimate{
		Value: value,
		Low:   max(0, min(at(q-open), value-(own.Value-own.Low))),
		High:  max(at(q+open), value+(own.High-own.Value)),
	}
}

// Range returns a statistic of all exchanges, with the missing ones ranked first and then last. Verdicts go by these.
func (s *Stats) Range(statistic Statistic) (first, last Estimate) {
	if i := slices.Index(statistics[:], statistic); s != nil && s.missing[i].ranked {
		return s.missing[i].first, s.missing[i].last
	}
	return s.At(statistic), s.At(statistic)
}

// Withheld says why a statistic is unknown. It returns "" for one that is known.
func (s *Stats) Withheld(statistic Statistic) Reason {
	switch {
	case s.At(statistic).Known():
		return ""
	case s == nil:
		return TooFew
	}
	return cmp.Or(s.missing[slices.Index(statistics[:], statistic)].withheld, TooFew)
}

// rounding keeps a share such as 10 in 1,000 from falling just short of 1%.
const rounding = 1e-12

// ReachedBy reports whether so large a share of the values, ranked last, would hold a percentile.
func (s Statistic) ReachedBy(share float64) bool {
	return s != Mean && share >= 1-s.Quantile()-rounding
}
