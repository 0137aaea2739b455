package steady

import (
	"errors"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Round is some consecutive exchanges of one period.
type Round struct {
	Period       int
	Instrumented bool
	Rows         []record.Rows // by pair
	// Stamped is, by pair, the rows of the whole period that every hook was on for. It is nil if none is known to be.
	Stamped     []record.Rows
	Load        record.BitRate
	Disturbance Disturbance
	// CanWait means that if a server does not answer, Write is to write nothing and return wire.ErrUnanswered.
	// Otherwise it writes the round without that server's stamps.
	CanWait bool
}

// stampLag is how long after its reply an exchange may still get a stamp: adapters report their sends late.
const stampLag = 100 * time.Millisecond

// writeSettled writes the periods that have ended, as far as their exchanges are settled.
func (d *driver) writeSettled() {
	for len(d.periods) > 1 && d.err == nil {
		p := d.periods[0]
		round, end := d.nextRound(p)
		if d.since(p.ended) < stampLag || !d.settled(end, d.lossWait()) {
			return
		}
		round.CanWait = d.worthWaitingFor(p, end)
		if round.CanWait && d.hosts.Behind() || !d.write(round) {
			return
		}
		d.noteWork()
	}
}

// worthWaitingFor reports whether a round has exchanges that the servers' stamps would split, and can be kept back.
func (d *driver) worthWaitingFor(p *period, end []int) (worth bool) {
	if p.stamped == nil || d.since(p.ended) > d.ServerWait {
		return false
	}
	for i, pair := range d.pairs {
		if pair.crowded() {
			return false
		}
		for row := pair.written; row < end[i] && !worth; row++ {
			worth = pair.answered(row)
		}
	}
	return worth
}

// writeRest writes all that is left once the loops have ended. It leaves out the last exchanges if they have no
// reply and were sent less than underWay ago.
func (d *driver) writeRest(underWay time.Duration) {
	for i, pair := range d.pairs {
		end := max(pair.next(), pair.written)
		for ; end > pair.written && !pair.answered(end-1); end-- {
			if sent := pair.sentAt(end - 1); sent != record.Missing && d.since(sent) >= underWay {
				break
			}
		}
		for _, p := range d.periods {
			p.end[i] = min(p.end[i], end)
		}
	}
	for len(d.periods) > 0 {
		round, _ := d.nextRound(d.periods[0])
		d.write(round)
	}
}

// nextRound returns the next round of a period that has ended, and by pair where it ends.
// What is left of the period's part is cut into equal rounds, of about RoundSize.
func (d *driver) nextRound(p *period) (round Round, end []int) {
	partEnd, disturbance := d.nextPart(p)
	left := d.unwritten(partEnd)
	// A server collects at most MaxRows at once, and rounding up each pair's share may add a row for each pair.
	fewest := divideUp(left, wire.MaxRows-wire.MaxPairs)
	// A remainder under a quarter of RoundSize is spread over the other rounds.
	rounds := max((left+d.RoundSize*3/4)/d.RoundSize, fewest, 1)
	round = Round{Period: p.number, Instrumented: p.instrumented, Stamped: p.stamped, Load: p.load, Disturbance: disturbance}
	for i, pair := range d.pairs {
		end = append(end, pair.written+divideUp(partEnd[i]-pair.written, rounds))
		round.Rows = append(round.Rows, record.Rows{From: pair.written, To: end[i]})
	}
	return round, end
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// write writes a round of the oldest period, and frees its rows. It reports false if the round is kept back.
// After any other error the rows are freed all the same, since Hosts.Write has written what it could.
func (d *driver) write(round Round) bool {
	if slices.ContainsFunc(round.Rows, func(rows record.Rows) bool { return rows.Len() > 0 }) {
		err := d.hosts.Write(round)
		d.noteResult(err)
		if round.CanWait && errors.Is(err, wire.ErrUnanswered) {
			return false
		}
	}
	whole := true
	for i, pair := range d.pairs {
		pair.written = round.Rows[i].To
		pair.Live.Freed.Store(int64(pair.written))
		whole = whole && pair.written == d.periods[0].end[i]
	}
	if whole {
		d.periods = d.periods[1:]
	}
	return true
}
