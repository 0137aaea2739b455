package socket

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// probe is the prober's loop. It alternates between sending and receiving, so
// an open loop of large messages cannot deadlock against its reflector.
//
//go:nosplit
//go:noinline
func (w *wire) probe(b *probe.Batch, p *pace.Pacer) outcome {
	for !p.Answered() {
		now := probe.Now()
		sendAt := p.SendAt(now)
		if now >= sendAt && !w.sending() {
			i := p.Send(now)
			probe.PutHeader(w.out, w.token, b.First+uint32(i), probe.KindRequest)
			sendAt = p.SendAt(now)
			w.written, p.Sent[i] = 0, probe.Now()
		}
		events := int16(unix.POLLIN)
		if w.sending() {
			if w.send(p.Next-1) == failed {
				return failed
			}
			if w.sending() {
				events, sendAt = unix.POLLIN|unix.POLLOUT, pace.Never
			} else if w.stamps != nil && p.Open() && p.Next%mostUndrained == 0 && p.Received[p.Next-mostUndrained] == record.Missing {
				w.stamps.drain(w)
			}
		}
		switch result := w.receive(); result {
		case finished:
			hot.Spin(b.Delay)
			now = probe.Now()
			sequence, ours := probe.Sequence(w.in, w.token, probe.KindReply)
			if i := int(sequence - b.First); !ours || i >= p.Next {
				if w.stream {
					return garbled
				}
			} else if p.Reply(i, now) && w.stamps != nil {
				w.stamps.noteReceive(i)
				w.stamps.drain(w)
			}
			continue
		case partly:
			p.Hear(now)
			continue
		case idle:
		default:
			return result
		}
		if p.Over(now) {
			return finished
		}
		if p.Silent(now) {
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
