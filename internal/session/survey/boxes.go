// Package survey works out, from a few exchanges before the first round, what a path is like: which boxes its probes
// cross and in which order, and how large a message it carries. The prober makes the exchanges.
package survey

import (
	"slices"
	"strconv"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// MaxBoxes keeps a batch's columns, and a round's stamps, within the limits of a result file.
const MaxBoxes = 8

// Box is a server in the middle of the path.
type Box struct {
	*wire.Client
	Address string // as the user gave it
}

// Number gives boxes their roles in the order of the list: observer, observer2 and so on.
func Number(boxes []*Box) {
	for i, b := range boxes {
		b.Host.Role = record.Observer
		if i > 0 {
			b.Host.Role += record.Role(strconv.Itoa(i + 1))
		}
	}
}

// Stamped reports whether the box stamped some answered exchange of a batch in both directions.
func (b *Box) Stamped(batch record.Batch) bool { return sight(batch, b).whole > 0 }

// Merge adds the boxes of one layer's line to those of others, since layers may take different routes.
// A new box goes behind the one that precedes it on its own line.
func Merge(all, line []*Box) []*Box {
	next := 0
	for _, b := range line {
		if !slices.Contains(all, b) {
			all = slices.Insert(all, next, b)
		}
		next = slices.Index(all, b) + 1
	}
	return all
}

// sighting is what one box saw of a batch's answered exchanges.
type sighting struct {
	*Box
	// The columns of an exchange's four passages, in order. One that saw nothing is nil.
	requestIn, requestOut, replyIn, replyOut []record.Stamp
	crossed                                  []bool // by row: all four are stamped
	answered, whole                          int
}

func sight(batch record.Batch, b *Box) sighting {
	at := func(d record.Direction, p record.Point) []record.Stamp { return batch.Columns.At(b.Role(), d, p) }
	v := sighting{
		Box: b, crossed: make([]bool, batch.Sent),
		requestIn: at(record.Request, record.DevIn), requestOut: at(record.Request, record.QueueOut),
		replyIn: at(record.Reply, record.DevIn), replyOut: at(record.Reply, record.QueueOut),
	}
	passages := [][]record.Stamp{v.requestIn, v.requestOut, v.replyIn, v.replyOut}
	for row, received := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
		if received == record.Missing {
			continue
		}
		v.answered++
		if !slices.ContainsFunc(passages, func(c []record.Stamp) bool { return c == nil || c[row] == record.Missing }) {
			v.crossed[row] = true
			v.whole++
		}
	}
	return v
}

// encloses reports whether another box lies further along the path. Then it has seen a request
// and its reply within the time for which this one waited, and no clock is compared with another.
func (s sighting) encloses(other sighting) bool {
	// Two kernels' clocks may run at rates this far apart, which on a long path outweighs a short link.
	const drift = 200e-6
	ownBoot := s.Host.BootID
	sameKernel := ownBoot != "" && ownBoot == other.Host.BootID
	votes := 0
	for row := range s.crossed {
		if !s.crossed[row] || !other.crossed[row] {
			continue
		}
		waited, inner := s.replyIn[row]-s.requestOut[row], other.replyOut[row]-other.requestIn[row]
		room := float64(waited - inner)
		if !sameKernel {
			room += drift * float64(waited)
		}
		// With that allowance each box might enclose the other, so the one that held the exchange for longer does.
		if room >= 0 && s.replyOut[row]-s.requestIn[row] > inner {
			votes++
		} else {
			votes--
		}
	}
	return votes > 0
}

// LineUp returns the boxes that a batch's exchanges crossed, in their order, and why each of the others is left out.
func LineUp(batch record.Batch, boxes []*Box) (line []*Box, off map[*Box]string) {
	off = map[*Box]string{}
	var seen []sighting
	for _, b := range boxes {
		v := sight(batch, b)
		// A breakdown needs every box's stamps, so a box on one of several routes would leave the rest unsplit.
		if v.whole == 0 || v.whole < v.answered*9/10 {
			off[b] = v.explain()
			continue
		}
		place, rival := 0, -1
		for i, other := range seen {
			if other.encloses(v) {
				place = i + 1
			} else if !v.encloses(other) {
				rival = i
			}
		}
		if rival >= 0 {
			off[b] = "lies neither before nor after " + seen[rival].Address +
				": they are one box, or replies pass them in the order of the requests"
			continue
		}
		seen = slices.Insert(seen, place, v)
	}
	for _, v := range seen {
		line = append(line, v.Box)
	}
	return line, off
}

// explain says why a box did not see enough whole exchanges.
func (s sighting) explain() string {
	const none = "stamped no exchange in both directions: "
	request, reply := s.requestIn != nil && s.requestOut != nil, s.replyIn != nil && s.replyOut != nil
	switch {
	case s.answered == 0:
		return none + "every probe that was to find it was lost"
	case s.whole > 0 || request && reply:
		return "is crossed both ways by only some of the probes, as on one of several routes"
	case request:
		return none + "it is crossed one way only, by the requests, and the replies take another route"
	case reply:
		return none + "it is crossed one way only, by the replies, and the requests take another route"
	case s.requestOut != nil && s.replyIn != nil:
		return none + "the probes start there, as in the prober's own network namespace"
	case s.requestIn != nil && s.replyOut != nil:
		return none + "the probes end there, as in the far end's own network namespace"
	case s.requestIn != nil || s.requestOut != nil || s.replyIn != nil || s.replyOut != nil:
		return none + "it sees the probes on one side only, so they do not cross it, or are encrypted or redirected in it"
	}
	return none + "the probes do not cross it, or are encrypted there, or pass by its kernel"
}
