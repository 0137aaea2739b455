package breakdown

import (
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Files of 01acee0 have doubts where later ones say what a stretch holds.

// doubtedSoftware is what each doubt feared to lie in the network.
var doubtedSoftware = map[record.Code]string{
	points.UnseenQueue: "queue", points.UnseenDriver: "receive driver", notice.FarStamps: "stack",
}

// doubtsAsHolds needs the layout's domains, since a path's doubts depend on the stamps that are used.
func (l *Layout) doubtsAsHolds(series *record.Series, batch *record.Batch, domains []domain) []record.Unstamped {
	held := slices.Clone(series.Holds)
	add := func(doubt *record.Doubt, hosts ...record.Role) {
		for _, host := range hosts {
			if doubt != nil && doubtedSoftware[doubt.Code] != "" {
				held = append(held, record.Unstamped{Host: host, Name: doubtedSoftware[doubt.Code]})
			}
		}
	}
	for _, doubt := range batch.Doubts {
		switch { // it does not say which host it is about
		case doubt.Code == notice.FarStamps:
			add(&doubt, record.Reflector)
		case doubt.Over == record.Network:
			add(&doubt, record.Prober, record.Reflector)
		default:
			add(&doubt, record.Observer)
		}
	}
	for _, d := range domains {
		marks := slices.Concat(d.request, d.reply)
		for _, mark := range marks {
			if stop := l.Path.Stops[mark.Index]; l.standsIn(mark.Index) {
				add(stop.StandInDoubt, stop.Host)
			}
		}
		// A box that stamped the point in one direction has the hooks for it, and its other port has nothing to stamp.
		for _, stop := range l.leftOut {
			own := l.Path.Stops[marks[0].Index]
			otherWay := slices.ContainsFunc(marks, func(m Mark) bool {
				return l.Path.Stops[m.Index].Point == stop.Point
			})
			if own.Host == stop.Host && own.Clock == stop.Clock && !otherWay {
				add(stop.StandInDoubt, stop.Host)
			}
		}
	}
	return held
}
