package claim

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/rawlat/record"
)

// doubts returns those that concern the figure that a claim is about.
func (c Claim) doubts(repeats Repeats) (doubts []record.Doubt) {
	for _, series := range repeats {
		for _, doubt := range series.Doubts {
			if doubt.Concerns(c.figure()) && !slices.Contains(doubts, doubt) {
				doubts = append(doubts, doubt)
			}
		}
	}
	return doubts
}

func (c Claim) figure() record.Component { return cmp.Or(record.Component(c.Part), record.RoundTrip) }

// crossingDoubts turns the doubts about the figure that a crossing comes from into doubts about
// the crossing. It is a difference of two runs, so an error in them may move it either way.
func crossingDoubts(ofBasis []record.Doubt) (doubts []record.Doubt) {
	for _, doubt := range ofBasis {
		doubt.Over, doubt.Under = record.Switch, record.Switch
		doubts = append(doubts, doubt)
	}
	return doubts
}

// boundedByWhole reports whether a part would be under the limit even if it were the whole round trip.
func (c Claim) boundedByWhole(repeats Repeats) bool {
	whole := repeats.Across(func(s *analysis.Series) analysis.Estimate { return s.StampedRTT.At(c.Statistic) })
	if c.Convention != benchlog.FullRTT {
		whole = scaled(whole, 0.5)
	}
	return whole.Bounded() && whole.High < analysis.Nanos(c.Limit.Value)
}

// overturning returns a doubt that could put the true figure on the other side of the limit, or nil.
// A figure that is under its limit stays so if it can only be too high, or if all that it could gain is too little.
func (c Claim) overturning(f Finding, under bool) *record.Doubt {
	for _, doubt := range f.Doubts {
		mayRise := doubt.Understates(record.RoundTrip) || doubt.Understates(c.figure()) && !f.withinLimit
		if under && mayRise || !under && doubt.Overstates(c.figure()) {
			return &doubt
		}
	}
	return nil
}
