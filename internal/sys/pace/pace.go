// Package pace decides, for every layer, when a prober sends, what a reply counts
// as, and when a batch is over. Its methods run inside timed loops, so they are
// nosplit and store no pointer.
package pace

import (
	"math"
	"time"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Never is the time of a send that is not to be made.
const Never = record.Stamp(math.MaxInt64)

const (
	// LastReplyGrace is added to the timeout of a batch's last exchange. Only a later
	// reply shows that an exchange was lost rather than its peer stalled, and the last has none.
	LastReplyGrace = 500 * time.Millisecond
	// overdue is when the driver is told of a missing reply, in time for it to ask after the peer.
	overdue = record.Stamp(100 * time.Millisecond)
	// stopped is a pause between two iterations of a loop that no wait of its own explains.
	stopped = record.Stamp(500 * time.Millisecond)
	// wakeUp is how long before a scheduled send a blocking loop starts to spin, since waking takes about that long.
	wakeUp = 100 * time.Microsecond
)

// Pacer paces one batch, in a closed loop or an open one.
type Pacer struct {
	// Sent and Received are the batch's user_send and user_recv, by Row. The loop stamps Sent itself.
	Sent, Received []record.Stamp
	// Next is the exchange to send next.
	Next int

	batch    *probe.Batch
	live     *live.Loop
	reliable bool
	timeout  record.Stamp
	answered int
	freeAt   record.Stamp // when a closed loop may send
	heard    record.Stamp // since when the peer has been silent while it owed a reply
	looked   record.Stamp // when the loop last asked SendAt
	blocked  record.Stamp // up to when a full socket, or the backlog that it left, kept the loop from sending

	due []record.Stamp // nil in a closed loop
	schedule
}

// New adds the prober's columns to a batch. A reliable flow loses nothing, so
// every reply is waited for, and none is late.
func New(b *probe.Batch, reliable bool) *Pacer {
	p := &Pacer{
		Sent: b.Column(record.Request, record.UserSend), Received: b.Column(record.Reply, record.UserRecv),
		batch: b, live: &b.Live, reliable: reliable, timeout: record.Stamp(b.Timeout), schedule: newSchedule(b),
		freeAt: probe.Now() + record.Stamp(b.Pause), // the pause holds between batches too
	}
	b.Live.KeepFailures(b.Count)
	if b.Due != nil || b.Live.Window > 0 {
		p.due = b.Column(record.Request, record.Due)
	}
	return p
}

// Row returns where the columns hold exchange i.
//
//go:nosplit
func (p *Pacer) Row(i int) int { return p.live.Row(i) }

// Open reports whether the next send keeps to a schedule, and so may fall due while replies are owed.
// It is false during an open loop's warm-up, which is a closed loop.
//
//go:nosplit
func (p *Pacer) Open() bool { return p.origin != record.Missing }

// Owes reports whether exchange i, which was sent lately, has no reply yet.
//
//go:nosplit
func (p *Pacer) Owes(i int) bool { return i >= 0 && p.Received[p.Row(i)] == record.Missing }

// Owed reports whether the latest request has no reply yet.
//
//go:nosplit
func (p *Pacer) Owed() bool { return p.Owes(p.Next - 1) }

// AllSent reports whether the batch sends nothing more.
//
//go:nosplit
func (p *Pacer) AllSent() bool { return p.Next == p.batch.Count || p.live.Last.Load() }

// SendAt returns when the next exchange is to be sent. A loop calls it in every iteration.
//
//go:nosplit
func (p *Pacer) SendAt(now record.Stamp) record.Stamp {
	// While this end was stopped, the peer was not silent: nobody was listening.
	if pause := now - p.looked; pause > stopped && p.looked != record.Missing {
		p.live.Stopped.Add(int64(pause))
		p.heard = now
	}
	p.looked = now
	switch {
	case p.AllSent(), p.live.Window > 0 && p.Next-int(p.live.Freed.Load()) >= p.live.Window:
		return Never
	case p.due == nil || p.Next < p.batch.Warmup || !p.Open() && now < p.freeAt:
		return p.freeAt
	case !p.Open():
		p.origin = now
	}
	return p.origin + record.Stamp(p.offset)
}

// Rest returns how long a blocking loop may sleep before a send. It wakes early
// for a scheduled one, unless it would then spin for the only reply that is owed.
//
//go:nosplit
func (p *Pacer) Rest(sendAt record.Stamp) time.Duration {
	rest := time.Duration(sendAt - probe.Now())
	if p.Open() && !p.live.Frugal && (!p.Owed() || p.Owes(p.Next-2)) {
		rest -= wakeUp
	}
	return rest
}

// Lendable returns how long a spinning loop is to sleep now, until a message comes, so as to lend its CPU.
// It spins for a reply that may be about to come, and before a send.
//
//go:nosplit
func (p *Pacer) Lendable(now, sendAt record.Stamp) time.Duration {
	if !p.live.Lend.Load() || p.Owed() && now-p.Sent[p.Row(p.Next-1)] < record.Stamp(wakeUp/2) {
		return 0
	}
	return worthSleeping(time.Duration(sendAt - now))
}

// LendableAfter is Pacer.Lendable for a reflector whose latest request was answered some time ago.
//
//go:nosplit
func LendableAfter(l *live.Loop, ago time.Duration) time.Duration {
	switch gap := time.Duration(l.Gap); {
	case !l.Lend.Load():
		return 0
	case ago > gap+lendMargin: // the request is late, and may be long in coming
		return gap
	default:
		return worthSleeping(gap - ago - lendMargin/2) // the latest request came before its answer went
	}
}

// lendMargin is the time that a loop takes to wake on a CPU that is at work, with room to spare.
const lendMargin = 24 * time.Microsecond

//go:nosplit
func worthSleeping(until time.Duration) time.Duration {
	if until < lendMargin*3/2 {
		return 0
	}
	return until - lendMargin
}

// Send begins the next exchange, and returns its number.
//
//go:nosplit
func (p *Pacer) Send(now record.Stamp) int {
	if !p.Owed() {
		p.heard = now
	}
	i := p.Next
	if i == p.batch.Warmup {
		p.live.Warm.Mark()
	}
	p.live.Claim(i, p.batch.Columns)
	p.Next++
	p.freeAt = now + max(p.timeout, record.Stamp(p.batch.Pause)) // loss must not quicken the pace
	if p.reliable {
		p.freeAt = Never
	}
	if p.Open() {
		p.due[p.Row(i)] = p.origin + record.Stamp(p.offset)
		p.advance()
		if p.due[p.Row(i)] <= p.blocked {
			p.blocked = now
			p.live.Block(i)
		}
	}
	return i
}

// Blocked notes that the socket has yet to take the latest request, so that no other can be sent.
//
//go:nosplit
func (p *Pacer) Blocked(now record.Stamp) { p.blocked = now }

// GoOnAt lets a closed loop send its next request at a given time, though the latest has no reply by then.
//
//go:nosplit
func (p *Pacer) GoOnAt(at record.Stamp) { p.freeAt = at }

// Hear notes that the peer is there, as when a part of a reply has come.
//
//go:nosplit
func (p *Pacer) Hear(now record.Stamp) { p.heard = now }

// Reply stamps and counts the reply of exchange i. It reports false if that is not to be stamped any more.
//
//go:nosplit
func (p *Pacer) Reply(i int, now record.Stamp) bool {
	b, row := p.batch, p.Row(i)
	p.heard = now
	if p.live.Window > 0 {
		p.live.Heard.Store(int64(now))
	}
	switch {
	case p.live.Holds(i) && p.Received[row] != record.Missing:
		if i >= b.Warmup {
			b.Duplicates++
			p.live.Duplicates.Add(1)
		}
		return false
	case i >= b.Warmup && i < int(p.live.Freed.Load()):
		p.live.Late.Add(1)
		return false
	case !p.live.Holds(i):
		return false
	}
	p.Received[row] = now
	p.answered++
	if i >= b.Warmup && !p.reliable && p.due == nil && now-p.Sent[row] > p.timeout {
		b.Late++
	}
	if i == p.Next-1 {
		p.freeAt = now + record.Stamp(b.Pause)
	}
	return true
}

// Replies returns how many exchanges have theirs.
func (p *Pacer) Replies() int { return p.answered }

// Answered reports whether the batch is all sent, and every exchange has its reply.
//
//go:nosplit
func (p *Pacer) Answered() bool { return p.answered == p.Next && p.AllSent() }

// Over reports whether the batch was stopped, or the replies that it still
// lacks count as lost. For a steady loop, its driver judges that.
//
//go:nosplit
func (p *Pacer) Over(now record.Stamp) bool {
	if p.batch.Stop.Load() {
		return true
	}
	if p.Next == 0 || p.live.Window > 0 {
		return false
	}
	if owing := p.Owed() && now-p.heard > overdue; owing != p.live.Owing.Load() {
		p.live.Owing.Store(owing)
	}
	if p.live.Hold.Load() {
		p.heard = now
	}
	if p.reliable || !p.AllSent() {
		return false
	}
	wait := p.timeout
	if p.Owed() {
		wait += record.Stamp(LastReplyGrace)
	}
	return now-max(p.heard, p.Sent[p.Next-1]) > wait
}

// Silent reports whether the peer has owed a reply for longer than the batch's patience.
//
//go:nosplit
func (p *Pacer) Silent(now record.Stamp) bool {
	return p.live.Window == 0 && p.Owed() && now-p.heard > record.Stamp(p.batch.Patience)
}
