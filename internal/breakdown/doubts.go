package breakdown

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// maxDoubts bounds a series' doubts, whose texts come from the file.
const maxDoubts = 12

// AddDoubts appends those that are new. Past the limit it keeps only a doubt
// about a further figure, so that no verdict depends on their order.
func AddDoubts(all []record.Doubt, more ...record.Doubt) []record.Doubt {
	for _, doubt := range more {
		doubt.Over, doubt.Under = knownFigure(doubt.Over), knownFigure(doubt.Under)
		covered := slices.ContainsFunc(all, func(d record.Doubt) bool {
			return d == doubt || len(all) >= maxDoubts && d.Over == doubt.Over && d.Under == doubt.Under
		})
		if !covered {
			all = append(all, doubt)
		}
	}
	return all
}

// knownFigure takes a figure that a later release has added for a doubt about everything.
func knownFigure(figure record.Component) record.Component {
	if figure == "" || figure == record.Switch || slices.Contains(AllComponents[:], Component(figure)) {
		return figure
	}
	return record.RoundTrip
}

// doubts returns those of the stops that were stood in for or left out, on the hosts whose stamps are used.
func (l *Layout) doubts() (doubts []record.Doubt) {
	for _, mark := range l.marks {
		if doubt := l.Path.Stops[mark.Index].StandInDoubt; doubt != nil && l.standsIn(mark.Index) {
			doubts = AddDoubts(doubts, *doubt)
		}
	}
	for _, stop := range l.leftOut {
		// Where a host's kernel stamped nothing, all its time is unattributed anyway. A box that stamped
		// the point in one direction has the hooks for it, and its other port has nothing to stamp.
		var split, otherWay bool
		for _, mark := range l.marks {
			if used := l.Path.Stops[mark.Index]; used.Host == stop.Host && used.Clock == stop.Clock {
				split, otherWay = split || !used.Basic, otherWay || used.Point == stop.Point
			}
		}
		if stop.StandInDoubt != nil && split && !otherWay {
			doubts = AddDoubts(doubts, *stop.StandInDoubt)
		}
	}
	return doubts
}
