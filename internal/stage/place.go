package stage

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// ends says what a segment lies between, and so which work can be on its path.
type ends struct {
	fromThread, toThread bool // the measuring thread takes that stamp
	// inKernel means that the message begins it in the kernel's hands, and not on a socket.
	inKernel bool
	// fromSocket means that it begins with the delivery to the probe's socket, and toSocket that it holds some of that.
	fromSocket, toSocket bool
	// toStack means that it ends where the protocols begin.
	toStack bool
	// direction is that of its message, at its end.
	direction record.Direction
}

func endsOf(l *breakdown.Layout, segment int) ends {
	marks := l.Terms[segment].Ends
	from, to := l.Path.Stops[marks[0].Index], l.Path.Stops[marks[1].Index]
	byThread := []record.Point{record.Due, record.UserSend, record.SendDone, record.PollStart, record.UserRecv}
	e := ends{fromThread: slices.Contains(byThread, from.Point), toThread: slices.Contains(byThread, to.Point)}
	e.inKernel = !e.fromThread && l.Segments[segment].Component != breakdown.Userspace
	e.fromSocket = from.Point == record.SocketIn
	e.toSocket = to.Point == record.SocketIn || to.Point == record.UserRecv
	e.toStack = e.inKernel && to.Point == record.DevIn && from.Point == record.DriverIn
	e.direction = to.Direction
	return e
}

// placer puts one host's samples of one batch into one segment.
type placer struct {
	*Gatherer
	ticks *hostTicks
	ends
	median  time.Duration
	filters bool // the host has tc filters or programs that are not rawlat's
}

func (p placer) place(s *segment, interval breakdown.Interval, split []bool, pairs []record.Rows) {
	// A sample's own halt is no stall, and nor are a few.
	limit := stalledAbove(p.median) + 3*p.ticks.Cost
	usual, stalled := make([][]span, len(pairs)), make([][]span, len(pairs))
	for pair, rows := range pairs {
		for row := rows.From; row < rows.To; row++ {
			way := spanOf(interval, row)
			switch {
			case !split[row] || way.from < p.ticks.From || way.to > p.ticks.Until:
			case time.Duration(way.to-way.from) > limit:
				stalled[pair] = append(stalled[pair], way)
			// A thread that was halted in an empty poll, and was still so when its
			// message came, would pass for one that was fetching the message.
			case p.toThread && !p.fromThread && p.ticks.isHalted(pair, way.from):
			default:
				usual[pair] = append(usual[pair], way)
			}
		}
	}
	// In a send that takes microseconds the thread does nothing else. In a long one it may have gone on to poll.
	onlySends := func(t *tick) bool { return t.doing&sending != 0 }
	if p.median < stall {
		p.count(&s.usual, usual, func(t *tick) bool { return t.doing&polling == 0 })
	} else {
		p.count(&s.usual, usual, onlySends)
	}
	p.count(&s.stalled, stalled, onlySends)
}

// count adds the samples that are on the path of some exchanges, which are given by pair.
func (p placer) count(into *tally, byPair [][]span, isSending func(*tick) bool) {
	all := slices.Concat(byPair...)
	into.exchanges += len(all)
	into.chances += float64(len(all)) * p.ticks.rate()
	into.halts += float64(len(all)) * min(float64(p.ticks.Cost)*p.ticks.rate(), 0.5)
	for _, way := range all {
		into.time += float64(way.to - way.from)
	}
	within(list.Where(p.ticks.all, p.movesAnyPacket), all, func(t *tick, times int) {
		p.add(&into.moving, t, t.chain.packetsPart(), times)
	})
	for pair, spans := range byPair {
		within(p.ticks.byPair[pair], spans, func(t *tick, times int) {
			switch {
			case p.movesAnyPacket(t), p.inKernel && p.isBehind(t):
			case p.inKernel && t.doing&(inSoftirq|carrying) != 0:
				p.add(&into.moving, t, t.chain.packetsPart(), times)
			case p.toThread:
				p.add(&into.fetching, t, t.chain.ownPart(), times)
			case p.fromThread && isSending(t):
				p.add(&into.moving, t, t.chain.ownPart(), times)
			}
		})
	}
}

// movesAnyPacket reports whether a sample is of the kernel's work on a CPU that receives the probes.
// Work for another packet counts too, since the probe waits behind it.
func (p placer) movesAnyPacket(t *tick) bool {
	moves := p.inKernel && t.doing&(inSoftirq|carrying) != 0 || p.fromSocket && t.doing&delivering != 0
	return moves && t.receives && !p.isBehind(t)
}

// isBehind reports whether a sample is of a CPU that has yet to return from delivering the message before, which went
// the other way. Waking a thread can take it longer than that thread takes to answer.
func (p placer) isBehind(t *tick) bool { return t.carries != "" && t.carries != p.direction }

func (p placer) add(into *weights, t *tick, c chain, times int) {
	packetSockets := Tap
	if p.rawFrames && p.toSocket {
		packetSockets = Packet
	}
	weight := t.weight * float64(times)
	w := c.work(packetSockets)
	if w.stage == dispatch && p.filters {
		w.stage = TC
	}
	if w.stage == hook || w.stage == dispatch {
		into.hooks += weight
		return
	}
	// The message has not reached these yet. It waits in the backlog, while the softirq
	// finishes with an earlier packet, or on a virtual link with the host before.
	later := []Name{Socket, Security, TCP, UDP, IP, Route, Netfilter, Conntrack, XFRM, Neighbour, Bridge}
	if p.toStack && slices.Contains(later, w.stage) {
		w.stage = Softirq
	}
	into.add(p.chains.siteOf(w, c), weight)
}
