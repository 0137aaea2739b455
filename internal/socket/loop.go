package socket

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const never = record.Stamp(math.MaxInt64)

// pace decides when a prober sends.
type pace struct {
	next   int          // the exchange to send next
	freeAt record.Stamp // when a closed loop may send it
	origin record.Stamp // of an open loop's schedule
	due    []record.Stamp
}

func newPace(b *probe.Batch) *pace {
	p := &pace{freeAt: probe.Now() + record.Stamp(b.Pause)} // the pause holds between batches too
	if b.Due != nil {
		p.due = b.Column(record.Request, record.Due)
	}
	return p
}

// sendAt returns when the next exchange is to be sent.
//
//go:nosplit
func (p *pace) sendAt(b *probe.Batch, now record.Stamp) record.Stamp {
	if p.next == b.Count {
		return never
	}
	if p.due == nil || p.next < b.Warmup || (p.origin == 0 && now < p.freeAt) {
		return p.freeAt
	}
	if p.origin == 0 {
		p.origin = now
	}
	p.due[p.next] = p.origin + record.Stamp(b.Due[p.next-b.Warmup])
	return p.due[p.next]
}

// probe is the prober's loop. It alternates between sending and receiving, so
// an open loop of large messages cannot deadlock against its reflector.
//
//go:nosplit
//go:noinline
func (w *wire) probe(b *probe.Batch, p *pace) outcome {
	heard := probe.Now()
	for answered := 0; answered < b.Count; {
		now := probe.Now()
		sendAt := p.sendAt(b, now)
		if now >= sendAt && !w.sending() {
			if p.next == 0 || w.received[p.next-1] != record.Missing {
				heard = now // the peer owed nothing until now
			}
			probe.PutHeader(w.out, w.token, b.First+uint32(p.next), probe.KindRequest)
			w.written, w.sent[p.next] = 0, probe.Now()
			p.next++
			// A stream loses nothing, so its closed loop waits for every reply.
			if p.freeAt = never; !w.stream {
				p.freeAt = now + record.Stamp(b.Timeout)
			}
			sendAt = p.sendAt(b, now)
		}
		events := int16(unix.POLLIN)
		if w.sending() {
			if w.send(p.next-1) == failed {
				return failed
			}
			if w.sending() {
				events, sendAt = unix.POLLIN|unix.POLLOUT, never
			} else if w.stamps != nil && p.due != nil && p.next%mostUndrained == 0 && w.received[p.next-mostUndrained] == record.Missing {
				w.stamps.drain(w)
			}
		}
		switch result := w.receive(); result {
		case finished:
			hot.Spin(b.Delay)
			now = probe.Now()
			sequence, ours := probe.Sequence(w.in, w.token, probe.KindReply)
			if index := int(sequence - b.First); ours && index < p.next {
				heard = now
				answered += w.noteReply(b, p, index, now)
			} else if w.stream {
				return garbled
			}
			continue
		case partly:
			heard = now
			continue
		case idle:
		default:
			return result
		}
		if b.Stop.Load() || w.givenUp(b, p, now, heard) {
			return finished
		}
		if p.next > 0 && w.received[p.next-1] == record.Missing && now-heard > record.Stamp(b.Patience) {
			return silent
		}
		if w.blocks {
			w.rest(events, time.Duration(sendAt-probe.Now()))
		}
	}
	return finished
}

// mostUndrained bounds the sends whose stamps wait while no reply comes. They
// take up the receive buffer, which the replies will need.
const mostUndrained = 32

// noteReply returns 1 for an exchange's first reply and 0 for a duplicate.
//
//go:nosplit
func (w *wire) noteReply(b *probe.Batch, p *pace, index int, now record.Stamp) int {
	recorded := index >= b.Warmup
	if w.received[index] != record.Missing {
		if recorded {
			b.Duplicates++
		}
		return 0
	}
	w.received[index] = now
	if recorded && !w.stream && p.due == nil && now-w.sent[index] > record.Stamp(b.Timeout) {
		b.Late++
	}
	if index == p.next-1 {
		p.freeAt = now + record.Stamp(b.Pause)
	}
	if w.stamps != nil {
		w.stamps.noteReceive(index)
		w.stamps.drain(w)
	}
	return 1
}

// givenUp reports whether the replies that are still missing count as lost.
//
//go:nosplit
func (w *wire) givenUp(b *probe.Batch, p *pace, now, heard record.Stamp) bool {
	if w.stream || p.next < b.Count {
		return false
	}
	last, wait := b.Count-1, record.Stamp(b.Timeout)
	// Only a later reply shows that an exchange was lost rather than its peer
	// stalled, and the last one has none after it.
	if w.received[last] == record.Missing {
		wait += record.Stamp(lastReplyGrace)
	}
	return now-max(heard, w.sent[last]) > wait
}

const lastReplyGrace = 500 * time.Millisecond

// reflect is the reflector's loop.
//
//go:nosplit
//go:noinline
func (w *wire) reflect(b *probe.Batch) outcome {
	heard, owed, sawLast := probe.Now(), b.Count, false
	for index, spins := -1, 0; ; spins++ {
		result, events := idle, int16(unix.POLLOUT)
		if !w.sending() {
			if result, events = w.receive(), unix.POLLIN; result == finished {
				if index = w.answer(b); index < 0 && w.stream {
					return garbled
				} else if index < 0 {
					result = idle
				}
			}
		}
		if w.sending() {
			if result = w.send(index); result == finished {
				if w.stamps != nil {
					w.stamps.drain(w)
				}
				// The last request may overtake others, and a duplicate may make up the number.
				if owed, sawLast = owed-1, sawLast || index == b.Count-1; sawLast && owed <= 0 {
					return finished
				}
			}
		}
		if b.Stop.Load() {
			return finished
		}
		switch result {
		case finished, partly:
			heard = probe.Now()
		case idle:
			if (w.blocks || spins%256 == 0) && probe.Now()-heard > record.Stamp(b.Patience) {
				return silent
			}
			w.rest(events, longestSleep)
		default:
			return result
		}
	}
}

// answer turns the message in w.in into its reply and returns its index, or -1
// if it is no request of this batch.
//
//go:nosplit
func (w *wire) answer(b *probe.Batch) int {
	hot.Spin(b.Delay)
	var arrived record.Stamp
	if w.received != nil {
		arrived = probe.Now()
	}
	sequence, ours := probe.Sequence(w.in, w.token, probe.KindRequest)
	index := int(sequence - b.First)
	if !ours || index >= b.Count {
		return -1
	}
	probe.PutHeader(w.out, w.token, sequence, probe.KindReply)
	w.written = 0
	if w.received != nil && w.received[index] == record.Missing {
		w.received[index] = arrived
		if w.stamps != nil {
			w.stamps.noteReceive(index)
		}
		w.sent[index] = probe.Now()
	}
	return index
}
