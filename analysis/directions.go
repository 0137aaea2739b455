package analysis

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Directions tells the way out from the way back, as far as clocks that are not synchronised allow.
type Directions struct {
	Request Direction `json:"request"`
	Reply   Direction `json:"reply"`
	// Unplaced counts the lost exchanges of which it is not known how far they got.
	Unplaced int `json:"lost_unplaced"`
}

// Direction is one half of a series' exchanges.
type Direction struct {
	// Lost is nil if exchanges were lost and none of them could be placed.
	Lost *int `json:"lost"`
	// Excess is the network time above this direction's floor. The floor itself, the one-way delay, is not known.
	// Where a series has more than 65,536 stamped exchanges, or a run many series, it is of a random sample.
	Excess *Stats `json:"excess_ns"`
}

// The crossings that are kept of all series together, and the bounds on those of one.
const keptCrossings, fewestKept, mostKept = 1 << 19, 1 << 10, 1 << 16

// directionGatherer counts each direction's losses, and keeps crossings until their floors are known.
type directionGatherer struct {
	lostRequests, lostReplies int

	ends      string // the places that the crossings were stamped at
	crossings []crossingStamps
	limit     int
	thinned   int // one crossing in 1<<thinned is kept
	random    rand.PCG
}

// crossingStamps is one exchange entering and leaving the network: out and back on the
// near clock, and arrived and left on the far one.
type crossingStamps struct {
	out, arrived, left, back record.Stamp
}

func (d *directionGatherer) add(l *layout, batch *record.Batch, instrumented bool) {
	d.addLosses(l, batch)
	if instrumented {
		d.addCrossings(l, batch)
	}
}

// addLosses goes by what the reflector said that it answered, or else by its program's own stamps.
func (d *directionGatherer) addLosses(l *layout, batch *record.Batch) {
	if len(batch.LostRequests)+len(batch.LostReplies) > 0 {
		lost := func(rows []int) (count int) {
			for _, row := range rows {
				if !l.whole.stamped(row) {
					count++
				}
			}
			return count
		}
		d.lostRequests, d.lostReplies = d.lostRequests+lost(batch.LostRequests), d.lostReplies+lost(batch.LostReplies)
		return
	}
	stops := l.path.Stops
	turn := slices.IndexFunc(stops, func(stop record.Stop) bool { return stop.Direction == record.Reply })
	if turn < 1 || !stops[turn-1].Basic || stops[turn-1].Host == stops[0].Host || stops[turn-1].InReply {
		return
	}
	for row, received := range l.column(stops[turn-1].Place) {
		switch {
		case l.whole.stamped(row):
		case received == record.Missing:
			d.lostRequests++
		default:
			d.lostReplies++
		}
	}
}

// networkEnds returns the stops at which a request and then its reply enter and leave
// the network. It fails unless they are stamped, and on one clock at each end.
func (l *layout) networkEnds() (ends [4]int, ok bool) {
	stops := l.path.Stops
	for i, direction := range []record.Direction{record.Request, record.Reply} {
		inNetwork := func(stop record.Stop) bool { return stop.Direction == direction && stop.Component == record.Network }
		from := slices.IndexFunc(stops, inNetwork)
		if from < 0 {
			return ends, false
		}
		ends[2*i], ends[2*i+1] = from, from+slices.IndexFunc(stops[from:], func(s record.Stop) bool { return !inNetwork(s) })
	}
	for _, end := range ends {
		if !slices.ContainsFunc(l.marks, func(m mark) bool { return m.index == end }) {
			return ends, false
		}
	}
	oneClock := func(a, b int) bool { return stops[a].Host == stops[b].Host && stops[a].Clock == stops[b].Clock }
	return ends, oneClock(ends[0], ends[3]) && oneClock(ends[1], ends[2])
}

func (d *directionGatherer) addCrossings(l *layout, batch *record.Batch) {
	ends, ok := l.networkEnds()
	if !ok {
		return
	}
	var columns [4][]record.Stamp
	places := ""
	for i, end := range ends {
		columns[i] = l.stampsAt(end) // as they were taken: the marks may be rescaled batch by batch
		places += fmt.Sprint(l.path.Stops[end].Place, l.standsIn(end))
	}
	// Other points have other floors.
	if d.ends = cmp.Or(d.ends, places); d.ends != places {
		return
	}
	segments := make([]int64, len(l.terms))
	for row := range batch.Sent {
		if d.random.Uint64()&(1<<d.thinned-1) != 0 || l.split(row, segments) != Stamped {
			continue
		}
		d.crossings = append(d.crossings, crossingStamps{columns[0][row], columns[1][row], columns[2][row], columns[3][row]})
		if len(d.crossings) > d.limit {
			d.thinned++
			d.crossings = slices.DeleteFunc(d.crossings, func(crossingStamps) bool { return d.random.Uint64()&1 == 0 })
		}
	}
}

// findDirections gives every series its Directions. Series that differ only in their conditions
// share their floors, so that an idle one shows how much of a queue that never drains is queue.
func findDirections(all []*gatherer) {
	type kind struct {
		layer     record.Layer
		operation record.Operation
		size      record.Size
		ends      string
	}
	kinds := map[kind][]*gatherer{}
	for _, g := range all {
		k := kind{g.Layer, g.Conditions.Operation, g.Size, g.directions.ends}
		kinds[k] = append(kinds[k], g)
	}
	for _, alike := range kinds {
		var crossings []crossingStamps
		for _, g := range alike {
			crossings = append(crossings, g.directions.crossings...)
		}
		floors := findFloors(crossings)
		for _, g := range alike {
			g.Directions = g.directions.finish(floors, g.Lost)
		}
	}
}

func (d *directionGatherer) finish(floors floors, lost int) Directions {
	var request, reply sample
	perSection := max(len(d.crossings)/maxSections+1, P50.Needs())
	for i, c := range d.crossings {
		if out, back, ok := floors.excess(c); ok {
			request.add(out)
			reply.add(back)
		}
		if (i+1)%perSection == 0 {
			request.endRound(0)
			reply.endRound(0)
		}
	}
	found := Directions{Request: Direction{Excess: request.stats()}, Reply: Direction{Excess: reply.stats()}}
	found.Unplaced = max(lost-d.lostRequests-d.lostReplies, 0)
	if lost == 0 || found.Unplaced < lost {
		found.Request.Lost, found.Reply.Lost = new(d.lostRequests), new(d.lostReplies)
	}
	return found
}
