package steady

import (
	"math"
	"time"
)

// Switching hooks and collecting rounds take a few percent of a CPU. On a host with none to spare that time is taken
// from a loop, and delays its probes by anything up to milliseconds: enough of them to make the p99. All that work
// falls at the ends of a period, so a period is cut in three, and only its calm middle is a measure of the path.

// Disturbance is how rawlat's own work bears on a round.
type Disturbance int

// The disturbances.
const (
	Calm      Disturbance = iota // none went on, or it had a CPU of its own
	Disturbed                    // the round is what was sent while it went on
	Restless                     // it went on for most of the period, so too little would be left without that
)

const (
	// aftermath is how long after the work a loop may still be catching up, or Go collecting the garbage.
	aftermath = 20 * time.Millisecond
	// leastCalm is the share of a period that must be calm for the rest to be set aside.
	leastCalm = 0.1
)

// planSwitch sets the next time to switch periods. Where a period's beginning is set aside, the times are uneven,
// or something that holds up the path once a second might fall there every time.
func (d *driver) planSwitch() {
	d.switches++
	periods := float64(d.switches)
	if d.NoSpareCPU {
		// This spreads evenly over [0, 1). Two switches share a shift, so that both kinds of period get their time.
		_, shift := math.Modf(math.Ceil(periods/2) * math.Phi)
		periods += (shift - 0.5) / 2
	}
	d.nextSwitch = time.Duration(periods * float64(d.Period))
}

// noteWork records that rawlat has been at work until now.
func (d *driver) noteWork() {
	for i, row := range d.sent() {
		d.current().calm[i].From = row + int(math.Ceil(d.Rate*aftermath.Seconds()))
	}
}

// nextPart returns, by pair, where the part of a period ends that is to be written next, and what it is like.
func (d *driver) nextPart(p *period) (end []int, _ Disturbance) {
	if !d.NoSpareCPU {
		return p.end, Calm
	}
	var calmFrom, calmTo []int
	calm, all := 0, 0
	for i, last := range p.end {
		to := max(min(p.calm[i].To, last), p.begin[i])
		from := min(max(p.calm[i].From, p.begin[i]), to)
		calmFrom, calmTo, calm, all = append(calmFrom, from), append(calmTo, to), calm+to-from, all+last-p.begin[i]
	}
	switch {
	case float64(calm) < leastCalm*float64(all):
		return p.end, Restless
	case d.unwritten(calmFrom) > 0:
		return calmFrom, Disturbed
	case d.unwritten(calmTo) > 0:
		return calmTo, Calm
	}
	return p.end, Disturbed
}

// unwritten counts the rows before each pair's end that are still to be written.
func (d *driver) unwritten(end []int) (rows int) {
	for i, pair := range d.pairs {
		rows += end[i] - pair.written
	}
	return rows
}
