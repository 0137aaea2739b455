package claim

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/analysis"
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
func crossingDoubts(crossing analysis.Crossing) (doubts []record.Doubt) {
	for _, doubt := range crossing.Doubts {
		doubt.Over, doubt.Under = record.Switch, record.Switch
		doubts = append(doubts, doubt)
	}
	return doubts
}

// overturning returns a doubt that could put the true figure on the other side of the limit, or nil.
// A figure that is under its limit stays so if it can only be too high.
func (c Claim) overturning(doubts []record.Doubt, under bool) *record.Doubt {
	for i, doubt := range doubts {
		if under && doubt.Understates(c.figure()) || !under && doubt.Overstates(c.figure()) {
			return &doubts[i]
		}
	}
	return nil
}
