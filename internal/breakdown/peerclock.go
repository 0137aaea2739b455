package breakdown

import (
	"cmp"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A peer that runs no rawlat may send any stamps at all. They are used only if they keep real time.

// PeerClock is what became of the stamps that a peer's replies brought.
type PeerClock int

// The outcomes. The zero value is for stamps that were right, and for a batch without any.
const (
	Rescaled PeerClock = iota + 1 // they run steadily at a wrong rate, which has been corrected
	Unused
)

// peerStamps is a batch's exchanges as the prober's clock and the peer's saw them.
type peerStamps struct {
	rows                      []int // that have all four
	sent, back, arrived, left []record.Stamp
}

// checkPeerClock corrects or removes the columns of the stops that travel in the reply.
func (l *Layout) checkPeerClock() {
	stops := list.Where(l.Path.Stops, func(stop record.Stop) bool {
		return stop.InReply && l.column(stop.Place) != nil
	})
	if len(stops) != 2 {
		return
	}
	p := peerStamps{
		sent: l.columns.At(record.Prober, record.Request, record.UserSend), back: l.Whole.To,
		arrived: l.column(stops[0].Place), left: l.column(stops[1].Place),
	}
	for row := range p.sent {
		if (Interval{From: p.sent, To: p.back}).Stamped(row) && (Interval{From: p.arrived, To: p.left}).Stamped(row) {
			p.rows = append(p.rows, row)
		}
	}
	l.columns = slices.DeleteFunc(l.columns, func(c record.Column) bool {
		return c.Place == stops[0].Place || c.Place == stops[1].Place
	})
	switch {
	case len(p.rows) < 2: // nothing can be told
		return
	case p.keepsTime():
	case p.mapped(asPTP).keepsTime():
		p = p.mapped(asPTP)
	case len(p.rows) >= stats.Few && p.rescaled().keepsTime():
		p, l.PeerClock = p.rescaled(), Rescaled
	default:
		l.PeerClock = Unused
		return
	}
	l.columns = append(l.columns,
		record.Column{Place: stops[0].Place, Stamps: p.arrived}, record.Column{Place: stops[1].Place, Stamps: p.left})
}

// keepsTime reports whether the peer's clock advances between two exchanges by a time that the prober's allows:
// at least from the first reply to the second request, and at most from the first request to the second reply.
func (p peerStamps) keepsTime() bool {
	for _, apart := range []int{1, len(p.rows) / 2, len(p.rows) - 1} {
		for i, b := range p.rows[apart:] {
			a := p.rows[i]
			least, most := float64(p.sent[b]-p.back[a]), float64(p.back[b]-p.sent[a])
			slack := maxRateError * max(math.Abs(least), math.Abs(most))
			if float64(p.arrived[b]-p.left[a]) < least-slack || float64(p.left[b]-p.arrived[a]) > most+slack {
				return false
			}
		}
	}
	// Where all exchanges were under way at once, that holds of a clock that stands still too.
	return p.left[p.rows[len(p.rows)-1]] != p.left[p.rows[0]]
}

func (p peerStamps) mapped(convert func(record.Stamp) record.Stamp) peerStamps {
	arrived, left := make([]record.Stamp, len(p.arrived)), make([]record.Stamp, len(p.left))
	for _, row := range p.rows {
		arrived[row], left[row] = convert(p.arrived[row]), convert(p.left[row])
	}
	p.arrived, p.left = arrived, left
	return p
}

// asPTP reads a stamp anew whose nanoseconds were taken for NTP's binary fraction of a second.
// A reflector that echoes the request's error estimate does not say that they are PTP's.
func asPTP(stamp record.Stamp) record.Stamp { return stamp/1e9*1e9 + stamp%1e9<<32/1e9 }

// rescaled takes the clock's rate from the fastest exchanges near the two ends of the batch.
func (p peerStamps) rescaled() peerStamps {
	fastest := func(rows []int) (own, peer record.Stamp) {
		row := slices.MinFunc(rows, func(a, b int) int { return cmp.Compare(p.back[a]-p.sent[a], p.back[b]-p.sent[b]) })
		return p.sent[row] + (p.back[row]-p.sent[row])/2, p.arrived[row] + (p.left[row]-p.arrived[row])/2
	}
	quarter := len(p.rows) / 4
	ownStart, peerStart := fastest(p.rows[:quarter])
	ownEnd, peerEnd := fastest(p.rows[len(p.rows)-quarter:])
	if peerEnd <= peerStart {
		return p
	}
	scale := float64(ownEnd-ownStart) / float64(peerEnd-peerStart)
	return p.mapped(func(stamp record.Stamp) record.Stamp {
		return ownStart + record.Stamp(scale*float64(stamp-peerStart))
	})
}
