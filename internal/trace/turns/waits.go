package turns

import (
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file cuts a turn's time by what it was waiting for, where the segments cut it by where it was.

// The causes that every turn has some of. They count only where they are long.
const (
	inStack    cause.Cause = "stack"
	inNetwork  cause.Cause = "network"
	inTransfer cause.Cause = "transfer"
)

var holdCauses = [holdKinds]cause.Cause{
	byNagle: cause.Nagle, byWindow: cause.ReceiveWindow, byBuffer: cause.SendBuffer, byPause: cause.SenderPause,
	byLoss: cause.Retransmission,
}

// wait is some of a turn's time.
type wait struct {
	cause cause.Cause
	end   int  // whose doing it is, or whose sending it held up; noEnd for the network
	in    stop // the stretch that it lies in
	time  time.Duration
	with  *netip.AddrPort // the other connection, if that is known
}

const noEnd = -1

// isOfProgram reports whether a wait is one that programs bring on themselves.
func (w *wait) isOfProgram() bool {
	switch w.cause {
	case inStack, inNetwork, inTransfer, cause.WakeUp, cause.OffHost, cause.Retransmission:
		return false
	}
	return true
}

func (w *wait) forAnalysis() record.Delay {
	return record.Delay{Cause: string(w.cause), Host: role(w.end), After: stops[w.in].Place, Time: w.time}
}

// waitsOf appends the waits of a usable turn.
func waitsOf(x *exchange, all []wait) []wait {
	add := func(w wait) {
		if w.time > 0 {
			all = append(all, w)
		}
	}
	turns := [...]*turn{x.c, x.s}
	var beyond time.Duration // the client's time beyond its devices, less what the server's trace shows of that
	switch {
	case x.isJoined():
		beyond = between(x.c.devOut, x.c.devIn) - x.inServer()
	case x.c != nil:
		beyond = between(x.c.lastOut, x.c.devIn)
	}
	for end, from := range turns {
		m := messageOf(end, from, turns[1-end])
		for why, held := range holdsOf(from, turns[1-end]) {
			// A first byte is held in the send stack, and the wait for a lost one lies between the hosts.
			first := min(held, m.heldFirst)
			m.heldFirst, m.stack, held = m.heldFirst-first, m.stack-first, held-first
			later := min(held, m.transfer)
			m.transfer -= later
			// If that is longer than the turn was away, the first sending did arrive.
			if lost := held - later; hold(why) == byLoss && lost < beyond {
				beyond -= lost
				add(wait{cause: cause.Retransmission, end: end, in: replyLeaves, time: lost})
			}
			w := wait{cause: holdCauses[why], end: end, in: m.transferIn, time: first + later}
			if first > later {
				w.in = m.stackIn
			}
			if hold(why) == byWindow {
				w.end = 1 - end
			}
			add(w)
		}
		add(wait{cause: inStack, end: end, in: m.stackIn, time: m.stack})
		add(wait{cause: inTransfer, end: end, in: m.transferIn, time: m.transfer})
	}
	for end, t := range turns {
		if t == nil {
			continue
		}
		queued := [...]stop{client: replyQueued, server: requestQueued}[end]
		add(wait{cause: inStack, end: end, in: queued - 1, time: between(t.lastIn, t.socketIn)})
		add(wait{cause: cause.OtherConnection, end: end, in: queued, time: t.busyBefore, with: t.busyWith})
		add(wait{cause: cause.WakeUp, end: end, in: queued, time: between(t.socketIn, t.userRecv) - t.busyBefore})
	}
	if s := x.s; s != nil {
		add(wait{cause: cause.OtherConnection, end: server, in: serverReads, time: s.busyAfter, with: s.busyWith})
		add(wait{cause: cause.Turnaround, end: server, in: serverReads,
			time: between(s.userRecv, s.userSend) - s.busyAfter})
	}
	if x.s == nil {
		add(wait{cause: cause.OffHost, end: noEnd, in: replyLeaves, time: beyond})
	} else if x.isWhole() {
		add(wait{cause: inNetwork, end: noEnd, in: replyLeaves, time: beyond})
	}
	return all
}

// message is the times in which a request's or a reply's bytes may have been held.
type message struct {
	stack, heldFirst, transfer time.Duration
	stackIn, transferIn        stop
}

// messageOf takes the turns of a message's sender and receiver. Either may be nil.
func messageOf(sender int, from, to *turn) message {
	m := message{stackIn: clientSends, transferIn: requestComes}
	if sender == server {
		m = message{stackIn: serverSends, transferIn: replyComes}
	}
	if from != nil {
		m.stack, m.transfer = between(from.userSend, from.devOut), between(from.devOut, from.lastOut)
		m.heldFirst = min(from.heldFirst, m.stack)
	}
	if to == nil && sender == client {
		m.transferIn = requestLeaves
	} else if to != nil {
		m.transfer = between(to.devIn, to.lastIn)
	}
	return m
}
