// Package steady drives a steady batch: an open loop that keeps its rate for any length of time.
//
// A pair is one ping-pong between prober and reflector. Each has a timed loop on a thread of its own, which sends on
// its schedule from the first probe to the last. It stamps into columns that are rings (package live), and waits for
// this package only if they are full. Run is an ordinary goroutine beside the loops, and makes every call to the
// servers. It wakes a few times a second, and does three things:
//
//   - It cuts time into periods, instrumented and bare by turns, and has every host's hooks go on and off (periods.go).
//   - It watches for silence, and asks after the reflector to tell a stall from loss (silence.go).
//   - It has the exchanges of periods that have ended written as rounds, once each has its reply or is known to be
//     lost. That frees their rows of the rings (rounds.go). What was sent during such work gets rounds of its own
//     if the work had to share a CPU with a loop (calm.go).
//
// The words that it uses:
//
//   - A row is an exchange's number within its pair, from 0, warm-up included. Rows never wrap round; only packages
//     live and pace mean a place in the ring by that word.
//   - The window is how many exchanges a pair's rings hold. It is a count, not a time.
//   - A period is a few seconds with the hooks on (instrumented) or off (bare).
//   - A round is consecutive rows of one period that has ended: what is collected and written at once.
//   - An exchange is settled once it has its reply or counts as lost. pairSettled has the rules.
//
// The package reads no clock and no socket of its own, so its tests run hours of outages in milliseconds.
package steady

import (
	"cmp"
	"errors"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Clock is the time by which the loops stamp.
type Clock interface {
	Now() record.Stamp
	// Sleep returns after d, or earlier if wake is closed.
	Sleep(d time.Duration, wake <-chan struct{})
}

// Loops is the prober's timed loops, set up and waiting to begin. A *local.Job is one.
type Loops interface {
	Batches() []*probe.Batch // by pair
	Begin()
	Done() <-chan struct{}
	Running() bool
	SendNoMore()
	Halt()
}

// Hosts is every host of the session, the prober included. While the loops run, a server that does not answer
// within a few seconds gives wire.ErrUnanswered, and the batch goes on. Any other error ends it.
type Hosts interface {
	// HooksOn attaches every host's hooks, and tells them which rows to stamp in this period. It calls rows once
	// they are attached, since that takes long and the loops go on meanwhile.
	HooksOn(period int, rows func() []record.Rows) error
	// HooksOff takes every host's hooks off. The hosts keep the period's stamps until its rounds are written.
	HooksOff() error
	// Ping asks whether the reflector is running and within reach.
	Ping() error
	// Behind reports whether some server has yet to answer an earlier request.
	Behind() bool
	// LoadRate returns the rate of the bulk load since the last call.
	LoadRate() record.BitRate
	// ProberStopped reports that the loops themselves did not run for a time.
	ProberStopped(time.Duration)
	// Write collects a round's rows from every host, and writes it.
	Write(Round) error
}

// Config describes a steady batch.
type Config struct {
	Rate   float64       // exchanges a second of each pair
	Length time.Duration // how long the batch takes if it keeps that rate
	// Deadline, if set, is how long after its beginning a loop that has fallen behind may still send.
	Deadline time.Duration

	Instrumented, Bare bool          // the kinds of period that it has: either, or both
	Period             time.Duration // see PeriodFor
	RoundSize          int           // exchanges over all pairs
	// ServerWait is how long a round is kept back for the stamps of a server that is out of reach.
	// After that it is written without them.
	ServerWait time.Duration
	// NoSpareCPU means that an end's loops have to share their CPUs with the rest of rawlat.
	NoSpareCPU bool

	// Reliable means that replies come in order, and that none is lost while the connection lasts.
	Reliable         bool
	RoundTrip        time.Duration // the path's usual one
	ControlRoundTrip time.Duration
	Timeout          time.Duration // the longest that a reply is waited for, once a later one has come
	// UnderWay is how long an exchange must have waited to count as lost if the batch is cut off.
	UnderWay time.Duration
	// Patience is how long a reliable flow's last replies are waited for, while the reflector answers otherwise.
	Patience time.Duration

	// SilenceBefore is how long the series had gone without a reply when its previous batch ended.
	SilenceBefore time.Duration
	// GiveUpAfter and ReopenAfter, if set, are the silences that end the batch with GaveUp and with Reopen.
	GiveUpAfter, ReopenAfter time.Duration
}

// Ending is why a batch ended, if no error did that.
type Ending int

// The endings.
const (
	Finished Ending = iota // silence has not ended it: it sent its count, was stopped, or is still going on
	GaveUp                 // no reply came for Config.GiveUpAfter
	Reopen                 // none came for Config.ReopenAfter, though the reflector answers: the flow may be dead
)

// Outcome is how a batch went.
type Outcome struct {
	Ending  Ending
	Written int           // exchanges, over all pairs
	Silence time.Duration // for the next batch's Config
}

// tick is the longest that Run sleeps.
const tick = 200 * time.Millisecond

// driver is the state of Run.
type driver struct {
	Config
	clock Clock
	loops Loops
	hosts Hosts
	pairs []*pair

	began      record.Stamp
	periods    []*period     // those not yet written whole, oldest first; the last is going on
	nextSwitch time.Duration // after began, when the current period is planned to end
	switches   int           // that have been planned
	stalls     stalls

	ending Ending
	err    error // the first that ends the batch
}

// Run begins the loops and drives them to their end. Every exchange is written, even with an error, except for the
// last few if they were still under way, and a round that Hosts.Write refuses as no measurement of the path.
func Run(config Config, clock Clock, loops Loops, hosts Hosts) (Outcome, error) {
	d := &driver{Config: config, clock: clock, loops: loops, hosts: hosts}
	d.planSwitch()
	for _, b := range loops.Batches() {
		d.pairs = append(d.pairs, newPair(b))
	}
	d.beginPeriod(0, config.Instrumented)
	hosts.LoadRate() // starts the first period's reading
	d.began = clock.Now()
	loops.Begin()
	for d.err == nil && d.ending == Finished {
		sentBefore := d.sent()
		d.sleep()
		if d.Deadline > 0 && d.elapsed() >= d.Deadline {
			loops.SendNoMore()
		}
		if !loops.Running() || d.allSent() && d.lastRepliesSettled() {
			break
		}
		d.advancePeriod(sentBefore)
		d.watchSilence()
		d.writeSettled()
	}
	d.finish()

	outcome := Outcome{Ending: d.ending, Silence: d.quiet()}
	for _, p := range d.pairs {
		outcome.Written += p.written - p.Warmup
	}
	return outcome, d.err
}

// sleep waits for a tick, or less if something falls due first.
func (d *driver) sleep() {
	wait := tick
	for _, at := range []time.Duration{d.nextSwitch, d.Deadline} {
		if left := at - d.elapsed(); left > 0 {
			wait = min(wait, left)
		}
	}
	// The sooner the last period is written, the more of this one is calm.
	if left := stampLag - d.since(d.periods[0].ended); len(d.periods) > 1 && left > 0 {
		wait = min(wait, left)
	}
	began := d.clock.Now()
	d.clock.Sleep(wait, d.loops.Done())
	// The loops report a stop of the whole process too, but this goroutine may be the first to run after it.
	if d.since(began) > wait+time.Second {
		d.noteProberStop()
	}
}

// finish stops the loops and writes all that is left.
func (d *driver) finish() {
	// An exchange that was cut off soon after it was sent is neither answered nor lost. Loops that ended by
	// themselves have cut off none.
	underWay := d.UnderWay
	if !d.loops.Running() && !d.pairs[0].Stop.Load() {
		underWay = 0
	}
	d.loops.Halt()
	d.noteStops()
	d.endPeriod()
	d.hooksOff()
	d.writeRest(underWay)
}

// lastRepliesSettled reports whether a batch that has sent everything need wait no longer.
func (d *driver) lastRepliesSettled() bool {
	if d.Reliable && d.quiet() > d.Patience && d.since(d.stalls.lastTrouble) > d.Patience {
		return true
	}
	return d.settled(d.sent(), d.Timeout+pace.LastReplyGrace)
}

// sent returns, by pair, the row that will be sent next.
func (d *driver) sent() (rows []int) {
	for _, p := range d.pairs {
		rows = append(rows, max(p.next(), p.written))
	}
	return rows
}

func (d *driver) allSent() bool {
	for _, p := range d.pairs {
		if p.next() < p.Count && !p.Live.Last.Load() {
			return false
		}
	}
	return true
}

// noteResult records a request that a server did not answer as trouble, and any other error as the batch's end.
// It reports whether the request was carried out.
func (d *driver) noteResult(err error) bool {
	if errors.Is(err, wire.ErrUnanswered) {
		d.stalls.lastTrouble = d.clock.Now()
	} else {
		d.err = cmp.Or(d.err, err)
	}
	return err == nil
}

func (d *driver) since(stamp record.Stamp) time.Duration { return time.Duration(d.clock.Now() - stamp) }

func (d *driver) elapsed() time.Duration { return d.since(d.began) }

// RealClock is the Clock of a real run.
type RealClock struct{}

// Now implements Clock.
func (RealClock) Now() record.Stamp { return probe.Now() }

// Sleep implements Clock.
func (RealClock) Sleep(d time.Duration, wake <-chan struct{}) {
	select {
	case <-wake:
	case <-time.After(d):
	}
}
