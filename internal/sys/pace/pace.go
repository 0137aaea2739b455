// Package pace decides, for every layer, when a prober sends, what a reply counts
// as, and when a batch is over. Its methods run inside timed loops, so they are
// nosplit and store no pointer.
package pace

import (
	"math"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Never is the time of a send that is not to be made.
const Never = record.Stamp(math.MaxInt64)

// lastReplyGrace is added to the timeout of a batch's last exchange. Only a later
// reply shows that an exchange was lost rather than its peer stalled, and the last has none.
const lastReplyGrace = 500 * time.Millisecond

// Pacer paces one batch, in a closed loop or an open one.
type Pacer struct {
	// Sent and Received are the batch's user_send and user_recv. The loop stamps Sent itself.
	Sent, Received []record.Stamp
	// Next is the exchange to send next.
	Next int

	batch    *probe.Batch
	reliable bool
	timeout  record.Stamp
	due      []record.Stamp
	answered int
	freeAt   record.Stamp // when a closed loop may send
	origin   record.Stamp // of an open loop's schedule
	heard    record.Stamp // since when the peer has been silent while it owed a reply
}

// New adds the prober's columns to a batch. A reliable flow loses nothing, so
// every reply is waited for, and none is late.
func New(b *probe.Batch, reliable bool) *Pacer {
	p := &Pacer{
		Sent: b.Column(record.Request, record.UserSend), Received: b.Column(record.Reply, record.UserRecv),
		batch: b, reliable: reliable, timeout: record.Stamp(b.Timeout),
		freeAt: probe.Now() + record.Stamp(b.Pause), // the pause holds between batches too
	}
	if b.Due != nil {
		p.due = b.Column(record.Request, record.Due)
	}
	return p
}

// Open reports whether the next send keeps to a schedule, and so may fall due while replies are owed.
//
//go:nosplit
func (p *Pacer) Open() bool { return p.origin != record.Missing }

// Owed reports whether the latest request has no reply yet.
//
//go:nosplit
func (p *Pacer) Owed() bool { return p.Next > 0 && p.Received[p.Next-1] == record.Missing }

// SendAt returns when the next exchange is to be sent.
//
//go:nosplit
func (p *Pacer) SendAt(now record.Stamp) record.Stamp {
	b := p.batch
	if p.Next == b.Count {
		return Never
	}
	if p.due == nil || p.Next < b.Warmup || !p.Open() && now < p.freeAt {
		return p.freeAt
	}
	if !p.Open() {
		p.origin = now
	}
	p.due[p.Next] = p.origin + record.Stamp(b.Due[p.Next-b.Warmup])
	return p.due[p.Next]
}

// Send begins the next exchange, and returns its number.
//
//go:nosplit
func (p *Pacer) Send(now record.Stamp) int {
	if !p.Owed() {
		p.heard = now
	}
	p.freeAt = now + p.timeout
	if p.reliable {
		p.freeAt = Never
	}
	p.Next++
	return p.Next - 1
}

// Hear notes that the peer is there, as when a part of a reply has come.
//
//go:nosplit
func (p *Pacer) Hear(now record.Stamp) { p.heard = now }

// Reply stamps and counts the reply of exchange i. It reports false for a duplicate.
//
//go:nosplit
func (p *Pacer) Reply(i int, now record.Stamp) bool {
	b := p.batch
	p.heard = now
	recorded := i >= b.Warmup
	if p.Received[i] != record.Missing {
		if recorded {
			b.Duplicates++
		}
		return false
	}
	p.Received[i] = now
	p.answered++
	if recorded && !p.reliable && p.due == nil && now-p.Sent[i] > p.timeout {
		b.Late++
	}
	if i == p.Next-1 {
		p.freeAt = now + record.Stamp(b.Pause)
	}
	return true
}

// Answered reports whether every exchange of the batch has its reply.
//
//go:nosplit
func (p *Pacer) Answered() bool { return p.answered == p.batch.Count }

// Over reports whether the batch was stopped, or the replies that it still lacks count as lost.
//
//go:nosplit
func (p *Pacer) Over(now record.Stamp) bool {
	if p.batch.Stop.Load() {
		return true
	}
	if p.reliable || p.Next < p.batch.Count {
		return false
	}
	wait := p.timeout
	if p.Owed() {
		wait += record.Stamp(lastReplyGrace)
	}
	return now-max(p.heard, p.Sent[p.Next-1]) > wait
}

// Silent reports whether the peer has owed a reply for longer than the batch's patience.
//
//go:nosplit
func (p *Pacer) Silent(now record.Stamp) bool {
	return p.Owed() && now-p.heard > record.Stamp(p.batch.Patience)
}
