package analysis

import (
	"slices"
	"strconv"

	"github.com/rawlat/rawlat/rawlat/record"
)

// layout is how the columns of one batch cut its round trips into segments.
type layout struct {
	path       *record.StampPath
	leftOut    []record.Stop // the optional stops that have no stamps, and are not in path
	columns    record.Columns
	whole      interval  // the round trip
	key        string    // equal for batches that are cut alike
	bounds     string    // equal for batches whose components begin and end at the same points
	segments   []Segment // none where the stamps are too few to split anything
	terms      []term
	directions []record.Direction // in which each segment begins
	splittable bool               // there would be segments if every column held stamps
	marks      []mark             // every stop that the segments use
}

// term is a segment's arithmetic: an interval of one clock, less the interval
// of another clock that lies inside it, if any.
type term struct {
	outer, inner interval
	ends         []mark // in the order of the path
}

type interval struct{ from, to []record.Stamp }

func (i interval) at(row int) int64 {
	if i.from == nil {
		return 0
	}
	return int64(i.to[row] - i.from[row])
}

func (i interval) stamped(row int) bool {
	return i.from != nil && i.to != nil && i.from[row] != record.Missing && i.to[row] != record.Missing
}

// mark is a stop of the path that has stamps.
type mark struct {
	index  int
	stamps []record.Stamp
}

// domain is the marks of one clock, on the way out and on the way back.
type domain struct{ request, reply []mark }

func newLayout(paths []*record.StampPath, columns record.Columns) *layout {
	l := &layout{path: choosePath(paths, columns), columns: columns}
	l.leaveOutOptional()
	stops := l.path.Stops
	// The round trip starts at the scheduled send where there is one, so that a stall is not hidden.
	first := 0
	if l.column(stops[0].Place) == nil {
		first = 1
	}
	l.whole.from = l.column(stops[first].Place)
	l.whole.to = l.column(stops[len(stops)-1].Place)
	l.splittable = l.seesInside(l.domains())
	// A point that stamped nothing is a missing point, not a reason to split nothing.
	l.columns = slices.DeleteFunc(slices.Clone(columns), func(c record.Column) bool { return isBlank(c.Stamps) })
	l.dropSparse()
	domains := l.domains()
	if isBlank(l.whole.from) || isBlank(l.whole.to) || !l.seesInside(domains) {
		return l
	}
	// Only a damaged path has an outermost clock that does not time the whole round trip.
	start, end := domains[0].request[0], domains[0].reply[len(domains[0].reply)-1]
	if start.index == first && end.index == len(stops)-1 && !stops[first].Overlaps && !stops[end.index].Overlaps {
		l.alignRates(domains)
		l.cut(domains)
	}
	return l
}

// leaveOutOptional takes from the path the optional stops without stamps. Those at its ends must stay.
func (l *layout) leaveOutOptional() {
	kept := record.StampPath{Spans: l.path.Spans}
	for i, stop := range l.path.Stops {
		if stop.Optional && i > 0 && i < len(l.path.Stops)-1 && isBlank(l.column(stop.Place)) {
			l.leftOut = append(l.leftOut, stop)
		} else {
			kept.Stops = append(kept.Stops, stop)
		}
	}
	l.path = &kept
}

// cut makes a segment between each two neighbouring marks of one clock, and one
// for both directions together between each clock and the next one inside it.
func (l *layout) cut(domains []domain) {
	add := func(t term, ends ...mark) {
		l.directions = append(l.directions, l.path.Stops[ends[0].index].Direction)
		var covered []int
		for pair := range slices.Chunk(ends, 2) {
			for i := pair[0].index; i < pair[1].index; i++ {
				covered = append(covered, i)
			}
		}
		t.ends = ends
		segment := describe(l.path.Stops, covered)
		l.segments, l.terms = append(l.segments, segment), append(l.terms, t)
		// How network is divided makes no difference to the components, and nor do the boxes in it.
		for _, i := range covered {
			if stop := l.path.Stops[i]; segment.Component != Network {
				l.bounds += string(stop.Host) + string(stop.Point) + string(segment.Component)
			}
		}
	}
	along := func(marks ...mark) {
		for i, to := range marks[1:] {
			add(term{outer: interval{marks[i].stamps, to.stamps}}, marks[i], to)
		}
	}
	for i, d := range domains {
		along(d.request...)
		out, back := d.request[len(d.request)-1], d.reply[0]
		if i == len(domains)-1 {
			along(out, back)
			break
		}
		inner := domains[i+1]
		enter, leave := inner.request[0], inner.reply[len(inner.reply)-1]
		add(term{outer: interval{out.stamps, back.stamps}, inner: interval{enter.stamps, leave.stamps}}, out, enter, leave, back)
	}
	for _, d := range slices.Backward(domains) {
		along(d.reply...)
		l.marks = slices.Concat(l.marks, d.request, d.reply)
	}
	for _, mark := range l.marks {
		l.key += string(l.path.Stops[mark.index].Point) + strconv.Itoa(mark.index)
	}
}

func isBlank(stamps []record.Stamp) bool {
	return !slices.ContainsFunc(stamps, func(stamp record.Stamp) bool { return stamp != record.Missing })
}

// domains sorts the stamped stops by clock, from the outside of an exchange inwards.
// A clock that saw only one direction encloses nothing, and is left out.
func (l *layout) domains() (domains []domain) {
	stops := l.path.Stops
	turn := slices.IndexFunc(stops, func(stop record.Stop) bool { return stop.Direction == record.Reply })
	for first, clock := range stops {
		ofClock := func(stop record.Stop) bool { return stop.Host == clock.Host && stop.Clock == clock.Clock }
		if slices.ContainsFunc(stops[:first], ofClock) {
			continue
		}
		var d domain
		whole := true
		for i, stop := range stops {
			if !ofClock(stop) {
				continue
			}
			switch stamps := l.stampsAt(i); {
			case stamps == nil:
				whole = whole && !stop.Needed
			case i < turn:
				d.request = append(d.request, mark{i, stamps})
			default:
				d.reply = append(d.reply, mark{i, stamps})
			}
		}
		if whole && d.request != nil && d.reply != nil && (domains == nil || domains[len(domains)-1].encloses(d)) {
			domains = append(domains, d)
		}
	}
	return domains
}

func (d domain) encloses(inner domain) bool {
	return d.request[len(d.request)-1].index < inner.request[0].index && inner.reply[len(inner.reply)-1].index < d.reply[0].index
}

func (l *layout) column(place record.Place) []record.Stamp {
	return l.columns.At(place.Host, place.Direction, place.Point)
}

// standsIn reports whether stop i has no stamps of its own and takes those of its stand-in.
func (l *layout) standsIn(i int) bool {
	return i < len(l.path.Stops) && l.path.Stops[i].StandIn != "" && l.column(l.path.Stops[i].Place) == nil
}

func (l *layout) stampsAt(i int) []record.Stamp {
	stop := l.path.Stops[i]
	if l.standsIn(i) {
		return l.columns.At(stop.Host, stop.Direction, stop.StandIn)
	}
	for later := i + 1; later < len(l.path.Stops) && l.path.Stops[later].Host == stop.Host; later++ {
		if next := l.path.Stops[later]; next.StandIn == stop.Point && next.Direction == stop.Direction && l.standsIn(later) {
			return nil
		}
	}
	stamps := l.column(stop.Place)
	if !stop.Overlaps || stamps == nil || i == 0 {
		return stamps
	}
	later := slices.Clone(l.column(l.path.Stops[i-1].Place))
	for row := range later {
		if later[row] != record.Missing {
			later[row] = max(later[row], stamps[row])
		}
	}
	return later
}

// span returns the interval between two places, which need not be on the path.
func (l *layout) span(s record.Span) interval {
	at := func(place record.Place) []record.Stamp {
		if i := stopAt(l.path, place); i >= 0 && l.standsIn(i) {
			return l.stampsAt(i)
		}
		return l.column(place)
	}
	return interval{at(s.From), at(s.To)}
}

// seesInside reports whether any stamp lies between a program's send and the other's receive.
func (l *layout) seesInside(domains []domain) bool {
	return slices.ContainsFunc(domains, func(d domain) bool {
		return slices.ContainsFunc(slices.Concat(d.request, d.reply), func(m mark) bool { return !l.path.Stops[m.index].Basic })
	})
}

// split fills in the segments of one answered exchange and says how that went.
func (l *layout) split(row int, segments []int64) Outcome {
	if len(l.terms) == 0 {
		return Unstamped
	}
	for _, mark := range l.marks {
		if mark.stamps[row] == record.Missing {
			return Unstamped
		}
	}
	outcome := Stamped
	for i := range l.terms {
		segments[i] = l.terms[i].outer.at(row) - l.terms[i].inner.at(row)
		if segments[i] < 0 {
			outcome = OutOfOrder
		}
	}
	return outcome
}
