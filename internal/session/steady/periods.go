package steady

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// period is a stretch of a batch in which the hooks are on, or are off.
type period struct {
	number int
	// instrumented means that some host's hooks may be on.
	instrumented bool
	// stamped is, by pair, the rows that every host's hooks were on for. It is nil in a bare period, and in an
	// instrumented one if a server did not answer, so that nobody knows.
	stamped []record.Rows
	// awaited is set while it lasts past its planned end: by pair, the rows before this must be settled first.
	awaited []int

	begin []int // by pair, its first row
	// calm is, by pair, the rows after rawlat's latest work in it, and before its hooks began to come off.
	calm []record.Rows

	// These are set when it ends.
	end   []int // by pair, the first row that is not in it
	ended record.Stamp
	load  record.BitRate
}

// longestPeriod bounds how far the path can drift between an instrumented period and the bare one beside it.
const longestPeriod = 5 * time.Second

// PeriodFor returns Config.Period. rate is that of all pairs together, and every, if set, is how often the user
// wants a round.
func PeriodFor(length time.Duration, rate float64, every time.Duration) time.Duration {
	// Two periods of each kind let drift cancel. But switching hooks takes some tens of milliseconds, so a
	// short batch has one of each, rather than periods of under a second.
	period := max(length/4, min(length/2, time.Second))
	// The hooks stamp at most MaxRows exchanges in a period. Some of that room is kept for a late switch.
	watchable := time.Duration(0.7 * wire.MaxRows / rate * float64(time.Second))
	return min(period, longestPeriod, watchable, cmp.Or(every, period))
}

// WindowFor returns how many exchanges each pair's rings hold, which is a power of two. They hold those of the
// longest silence and of the periods around it several times over, as far as a server allows.
func WindowFor(count int, rate float64, pairs int) int {
	// Rows stay unwritten for at most about this long.
	const longestUnwritten = wire.SilenceLimit + 3*longestPeriod
	needed := min(float64(count+1), 2*rate*longestUnwritten.Seconds())
	// Twice that, so that not even a ring that holds the whole batch is ever crowded.
	const spare = 64
	return min(1<<bits.Len(uint(2*needed)+spare), wire.MaxWindow>>bits.Len(uint(pairs-1)))
}

func (d *driver) current() *period { return d.periods[len(d.periods)-1] }

// advancePeriod goes on to the next period, if it is time to. sentBefore is what had been sent before the last sleep.
func (d *driver) advancePeriod(sentBefore []int) {
	p, elapsed := d.current(), d.elapsed()
	// A server did not answer when this period began, and now it does. Nothing in the period can be split, so it
	// ends early.
	recovered := p.instrumented && p.stamped == nil && !d.hosts.Behind()
	if elapsed < d.nextSwitch && !recovered {
		return
	}
	// The replies that an outage or a stall holds up are the ones most worth splitting, so the hooks wait for them.
	// They wait only for what had been sent before the sleep that ran up to the planned end.
	if p.awaited == nil {
		p.awaited = sentBefore
	}
	if p.stamped != nil && !d.settled(p.awaited, d.lossWait()) {
		return
	}
	p.awaited = nil
	// So little may be left of the batch that a period of its own would be mostly switching. A loop that has
	// fallen well behind goes on past its length, and so do the periods.
	nearEnd := (d.Length - elapsed).Abs() <= d.Period/3
	if !d.allSent() && !nearEnd {
		d.switchPeriod()
	}
	for d.nextSwitch <= d.elapsed() {
		d.planSwitch()
	}
}

// switchPeriod ends the current period, and begins one of the other kind if it can. Hooks are not put on while a
// server is behind, so a stall that begins in a bare period may stay bare to its end, and is then not split.
func (d *driver) switchPeriod() {
	p := d.current()
	d.endPeriod()
	switch {
	case !p.instrumented:
		// Hooks that could be put on only some hosts would cost time and split nothing.
		d.beginPeriod(p.number+1, d.Instrumented && !d.hosts.Behind())
	case !d.Bare:
		d.beginPeriod(p.number+1, true)
	case d.hooksOff():
		d.beginPeriod(p.number+1, false)
	default: // a server may still have its hooks on
		d.addPeriod(p.number+1, true)
	}
	d.noteWork()
}

// addPeriod begins a period where the one before has ended.
func (d *driver) addPeriod(number int, instrumented bool) *period {
	p := &period{number: number, instrumented: instrumented, begin: d.sent(), calm: make([]record.Rows, len(d.pairs))}
	if len(d.periods) > 0 {
		p.begin = d.current().end
	}
	d.periods = append(d.periods, p)
	return p
}

func (d *driver) beginPeriod(number int, instrumented bool) {
	p := d.addPeriod(number, instrumented)
	if !instrumented {
		return
	}
	// The hooks get room for a period that runs to twice its length, and then waits for replies.
	room := min(int(d.Rate*(2*d.Period+quietLimit).Seconds())+100, wire.MaxRows/len(d.pairs))
	var watched []record.Rows
	err := d.hosts.HooksOn(number, func() []record.Rows {
		for _, pair := range d.pairs {
			from := pair.next()
			watched = append(watched, record.Rows{From: from, To: min(from+room, pair.Count)})
		}
		return watched
	})
	if d.noteResult(err) {
		// What was sent while the hosts began to watch may have been stamped by only some.
		for i, pair := range d.pairs {
			p.stamped = append(p.stamped, record.Rows{From: pair.next(), To: watched[i].To})
		}
	}
}

// endPeriod ends the current period at the rows that have been sent. It leaves the hooks as they are.
func (d *driver) endPeriod() {
	p := d.current()
	for i := range p.stamped {
		// A reply that is still to come may miss a stamp.
		pair, rows := d.pairs[i], &p.stamped[i]
		rows.To = min(rows.To, pair.next())
		for rows.To > rows.From && !pair.answered(rows.To-1) {
			rows.To--
		}
	}
	p.end, p.ended, p.load = d.sent(), d.clock.Now(), d.hosts.LoadRate()
	for i, row := range p.end {
		p.calm[i].To = row
	}
}

// hooksOff takes the hooks off after a period has ended, and reports whether they are known to be off.
func (d *driver) hooksOff() bool {
	p := d.current()
	if !p.instrumented {
		return true
	}
	off := d.noteResult(d.hosts.HooksOff())
	p.end = d.sent() // what was sent while they came off is not bare
	return off
}
