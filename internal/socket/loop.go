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
	out := w // the wire of the latest request
	for !p.Answered() {
		out.followed()
		now := probe.Now()
		sendAt := p.SendAt(now)
		if out.sending() {
			p.Blocked(now)
		} else if now >= sendAt {
			i := p.Send(now)
			out = w.wireOf(b, i)
			out.putRequest(b, i, now)
			sendAt = p.SendAt(now)
			out.written, p.Sent[p.Row(i)] = 0, probe.Now()
		}
		events := int16(unix.POLLIN)
		if out.sending() {
			switch out.send(p.Next - 1) {
			case failed:
				return failed
			case partly:
				p.Hear(now)
			default:
			}
			if out.sending() {
				events, sendAt = unix.POLLIN|unix.POLLOUT, pace.Never
			} else if p.Open() && p.Next%mostUndrained == 0 && p.Owes(p.Next-mostUndrained) {
				out.drain()
			}
		}
		in, result := w.ready(), idle
		if in != nil {
			result = in.receive()
		}
		switch result {
		case finished:
			hot.Spin(b.Delay)
			now = probe.Now()
			sequence, ours := in.replySequence()
			i := int(sequence - b.First)
			if !ours || i >= p.Next {
				if w.stream {
					return garbled
				}
				break
			}
			first := p.Reply(i, now)
			if first && in.farRecv != nil {
				in.farRecv[p.Row(i)], in.farReply[p.Row(i)] = stampTimes(in.in)
			}
			if first && in.xdp != nil {
				in.xdp.noteArrival(p.Row(i))
			}
			if first && in.stamps != nil {
				in.stamps.noteReceive(p.Row(i))
				in.drain()
				if b.Due == nil && b.Live.Window == 0 {
					in.stamps.awaitHardware(in, p.Sent[p.Row(i)])
				} else {
					in.stamps.letDriverRun(in, 0)
				}
			}
			in.countResends(b, in.latest, now)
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
			if !out.trickles() {
				return silent
			}
			p.Hear(now)
		}
		if w.blocks {
			w.rest(out, events, p.Rest(sendAt))
		} else if lent := p.Lendable(now, sendAt); lent > 0 {
			w.rest(out, events, lent)
		}
	}
	return finished
}

// trickles reports whether a stream is still getting its request across, as over a slow link.
//
//go:nosplit
func (w *wire) trickles() bool {
	before := w.unsent
	if w.stream {
		w.unsent = sysUnsent(w.fd)
	}
	return w.unsent != before
}

// drain collects transmit stamps, if any are being taken.
//
//go:nosplit
func (w *wire) drain() {
	if w.stamps != nil && w.stamps.expected() {
		w.stamps.drain(w)
	}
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
	in := w // the wire of the latest request
	// behind is set from when the socket was too full for a reply, until no request is left waiting.
	for index, spins, behind := -1, 0, false; ; spins++ {
		result, events := idle, int16(unix.POLLOUT)
		if in.sending() {
			behind = true
		} else {
			events = unix.POLLIN
			if ready := w.ready(); ready != nil {
				in = ready.followed()
				result = in.receive()
			}
			behind = behind && result != idle
			if result == finished {
				if index = in.answer(b); index < 0 && w.stream {
					return garbled
				} else if index < 0 {
					result = idle
				} else if behind {
					b.Live.Block(index)
				}
			}
		}
		if in.sending() {
			if result = in.send(index); result == finished {
				b.Live.See(index)
				if index == b.Warmup-1 {
					b.Live.Warm.Mark()
				}
				in.drain()
				if in.stamps != nil {
					in.stamps.letDriverRun(in, longestSleep)
				}
				b.Live.Claim(index+1, b.Columns) // now, so that the next turnaround need not
				// The last request may overtake others, and a duplicate may make up the number.
				owed, sawLast = owed-1, sawLast || index == b.Count-1
				if sawLast && owed <= 0 {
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
			in.countResends(b, in.latest, heard)
		case idle:
			if w.blocks || spins%256 == 0 {
				now := probe.Now()
				if outwaited(b, heard, now) {
					return silent
				}
				// At a low rate the reply may be collected before the next request comes.
				if now-in.resends.looked > 10*resendLook {
					in.countResends(b, in.latest, now)
				}
			}
			if w.blocks {
				w.rest(in, events, longestSleep)
			} else if b.Live.Lend.Load() {
				w.rest(in, events, pace.LendableAfter(&b.Live, time.Duration(probe.Now()-heard)))
			}
		default:
			return result
		}
	}
}

// outwaited reports whether a reflector has heard nothing for its patience, which a steady one has no end of.
//
//go:nosplit
func outwaited(b *probe.Batch, heard, now record.Stamp) bool {
	b.Live.Heard.Store(int64(heard))
	return now-heard > record.Stamp(b.Patience) && b.Live.Window == 0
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
	if row := b.Live.Row(index); w.received != nil && b.Live.Claim(index, b.Columns) && w.received[row] == record.Missing {
		w.received[row] = arrived
		if w.stamps != nil {
			w.stamps.noteReceive(row)
		}
		if w.xdp != nil {
			w.xdp.noteArrival(row)
		}
		w.sent[row] = probe.Now()
	}
	return index
}
