package stats

import (
	"encoding/json"
	"math"
)

// Statistic names a figure of a distribution that has an interval.
type Statistic string

// The statistics.
const (
	P50  Statistic = "p50"
	P99  Statistic = "p99"
	P999 Statistic = "p999"
	Mean Statistic = "mean"
)

var statistics = [...]Statistic{P50, P99, P999, Mean}

// SamplesBeyond is how many samples must lie beyond a tail's percentile for it to be shown.
const SamplesBeyond = 10

// Few is the count under which a median is given only with the whole range of the samples as its interval.
const Few = 2 * SamplesBeyond

// Needs returns the fewest samples from which the statistic is given.
func (s Statistic) Needs() int {
	switch s {
	case Mean:
		return 1
	case P50:
		return 6 // the fewest whose range holds the true median 95% of the time
	}
	return int(math.Round(SamplesBeyond / (1 - s.Quantile())))
}

// Quantile returns the share of the values that lie at or under a percentile.
func (s Statistic) Quantile() float64 {
	switch s {
	case P99:
		return 0.99
	case P999:
		return 0.999
	}
	return 0.5
}

// Stats describes a distribution of times. Min, Max and Mean are exact, and
// percentiles are within 0.1%. One that is Withheld is unknown.
type Stats struct {
	Count          int
	Min, Max       Nanos
	P50, P99, P999 Estimate
	Mean           Estimate

	values  *Histogram // until Miss
	missing [len(statistics)]missing
}

// At returns one statistic. Of nil Stats every statistic is unknown.
func (s *Stats) At(statistic Statistic) Estimate {
	if s != nil {
		switch statistic {
		case P50:
			return s.P50
		case P99:
			return s.P99
		case P999:
			return s.P999
		case Mean:
			return s.Mean
		}
	}
	return unbounded(Unknown)
}

// MarshalJSON writes each figure as a bare number, with the intervals and the
// reasons for what is withheld beside them.
func (s Stats) MarshalJSON() ([]byte, error) {
	intervals, needs := map[Statistic][2]Nanos{}, map[Statistic]int{}
	withheld := map[Statistic]Reason{}
	for _, statistic := range statistics {
		if estimate := s.At(statistic); estimate.Bounded() {
			intervals[statistic] = [2]Nanos{estimate.Low, estimate.High}
		} else if reason := s.Withheld(statistic); reason == TooFew {
			needs[statistic] = statistic.Needs()
		} else if reason != "" {
			withheld[statistic] = reason
		}
	}
	return json.Marshal(struct {
		Min       Nanos                  `json:"min"`
		P50       Nanos                  `json:"p50"`
		P99       Nanos                  `json:"p99"`
		P999      Nanos                  `json:"p999"`
		Max       Nanos                  `json:"max"`
		Mean      Nanos                  `json:"mean"`
		Count     int                    `json:"count"`
		Intervals map[Statistic][2]Nanos `json:"intervals,omitempty"`
		Needs     map[Statistic]int      `json:"needs,omitempty"`
		Withheld  map[Statistic]Reason   `json:"withheld,omitempty"`
	}{s.Min, s.P50.Value, s.P99.Value, s.P999.Value, s.Max, s.Mean.Value, s.Count, intervals, needs, withheld})
}
