package steady

import (
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Replies stay away for two reasons, which must be counted differently. If probes are being dropped, they are lost.
// If the reflector or the whole path is stalled, the replies may yet come, and their wait is latency. The control
// channel tells the two apart: a reflector that answers there at once is not stalled. An outage that takes the
// control channel with it looks like a stall, until a later reply comes or wire.SilenceLimit has passed.

const (
	// overdue, plus two round trips, is the wait for a reply or for a ping's answer that is cause for concern.
	overdue = 100 * time.Millisecond
	// quietLimit is how long replies may stay away, while the reflector answers pings, before they count as lost.
	quietLimit = 3 * time.Second
)

// stalls is what is known of why replies might be late rather than lost.
type stalls struct {
	lastTrouble    record.Stamp // when a server last seemed stalled or out of reach, or the prober was stopped
	lastProberStop record.Stamp // when the prober was last found to have been stopped, as by SIGSTOP
}

// quiet returns how long the series has gone without a reply, in this batch and those before it.
// It is 0 if some pair's latest exchange is answered.
func (d *driver) quiet() time.Duration {
	quiet := d.SilenceBefore + d.elapsed()
	for _, p := range d.pairs {
		if p.answered(p.next() - 1) {
			return 0
		}
		if heard := p.lastHeard(); heard != record.Missing {
			quiet = min(quiet, d.since(heard))
		}
	}
	return quiet
}

// watchSilence asks after the reflector while replies are overdue, and ends a batch that stays silent.
func (d *driver) watchSilence() {
	d.noteStops()
	quiet := d.quiet()
	if quiet <= overdue+2*d.RoundTrip {
		return
	}
	// While the prober was stopped nobody was listening, so that time was no silence.
	if d.stalls.lastProberStop != record.Missing {
		quiet = min(quiet, d.since(d.stalls.lastProberStop))
	}
	asked := d.clock.Now()
	there := d.noteResult(d.hosts.Ping())
	if d.since(asked) > overdue+2*d.ControlRoundTrip {
		d.stalls.lastTrouble = d.clock.Now()
	}
	quiet = min(quiet, d.quiet()) // a reply may have come during the ping
	// At a low rate a few losses in a row take long, and are no reason to give up.
	const few = 20 // exchanges
	fewLosses := time.Duration(few / d.Rate * float64(time.Second))
	switch {
	case d.GiveUpAfter > 0 && quiet >= d.GiveUpAfter+fewLosses:
		d.ending = GaveUp
	// A flow that was opened during an outage is dead too, so a later batch tries again, after half that time.
	case d.ReopenAfter > 0 && there && quiet >= d.ReopenAfter && d.elapsed() >= d.ReopenAfter/2:
		d.ending = Reopen
	}
}

func (d *driver) noteStops() {
	for _, p := range d.pairs {
		if stopped := p.Live.TakeStopped(); stopped > 0 {
			d.hosts.ProberStopped(stopped)
			d.noteProberStop()
		}
	}
}

func (d *driver) noteProberStop() { d.stalls = stalls{d.clock.Now(), d.clock.Now()} }

// lossWait is how long a silence must last, in mid-batch, before its exchanges count as lost.
func (d *driver) lossWait() time.Duration { return max(quietLimit, d.Timeout) }

// settled reports whether every unwritten exchange before each pair's end has its reply, or counts as lost.
// wait is how long there must have been neither a reply nor trouble before the latest exchanges do.
func (d *driver) settled(end []int, wait time.Duration) bool {
	for i, p := range d.pairs {
		if !d.pairSettled(p, end[i], wait) {
			return false
		}
	}
	return true
}

// pairSettled is settled for one pair. An exchange without a reply counts as lost if the rings are nearly full, or
// after wire.SilenceLimit. Unless the flow is reliable, it also does once a later one has been answered, or once
// there has been neither a reply nor a sign of a stall for the time wait.
func (d *driver) pairSettled(p *pair, end int, wait time.Duration) bool {
	// It is enough to judge the latest exchange without a reply: any earlier one has waited longer.
	row := end - 1
	for row >= p.written && p.answered(row) {
		row--
	}
	sent := p.sentAt(row)
	switch {
	case row < p.written:
		return true
	case p.crowded(): // keeping the rate matters more than a very late reply
		return true
	case sent == record.Missing: // it is being sent this moment
		return false
	case d.since(d.stalls.lastProberStop) < overdue: // the loop has yet to read what came meanwhile
		return false
	case d.since(sent) > wire.SilenceLimit:
		return true
	case d.Reliable:
		return false
	}
	// A later exchange's reply shows that nothing was stalled. The timeout allows for reordering.
	for later, next := row+1, p.next(); later < next; later++ {
		if p.answered(later) {
			return d.since(p.repliedAt(later)) > d.Timeout
		}
	}
	return d.since(max(sent, p.lastHeard())) > wait && d.since(d.stalls.lastTrouble) > wait
}
