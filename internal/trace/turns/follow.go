package turns

import (
	"slices"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// A turn with this many sends is a stream, or one of several links that a program spreads its messages over.
	streamingSends = 1000
	// TLS has both ends talking at once in a connection's first turns and its last, which says nothing of the others.
	openingTurns = 3
)

// span is a range of a stream's bytes.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// outgoing is the stamps of a run of bytes that a host sends.
type outgoing struct{ userSend, devOut record.Stamp }

// incoming is those of a run that it receives.
type incoming struct{ devIn, lastIn, socketIn, userRecv record.Stamp }

// turn is one host's view of a run of bytes from client to server, and then a run back.
type turn struct {
	request, reply span
	outgoing
	incoming
	stage stage

	reader, writer uint32       // the threads
	resent         record.Stamp // when this end last sent some of its bytes again

	whole      bool // it has every stamp, in order
	overlaps   bool // both ends were talking at once
	streams    bool
	unsure     bool // events near it were lost, or came before the trace
	unfinished bool // the trace ended, and more of the reply may have followed
}

func (t *turn) size() int64 { return max(t.request.size(), t.reply.size()) }

func (t *turn) usable() bool { return t.whole && !t.overlaps && !t.streams && !t.unsure }

// stage is where a turn stands in its connection.
type stage uint8

const (
	middle stage = iota
	first
	edge // the rest of openingTurns, and the last turn
)

type phase uint8

const (
	idle phase = iota
	sending
	receiving
)

// follower cuts the events of one end of a connection into turns.
type follower struct {
	client bool
	done   func(*turn)

	sent, received int64 // how far each stream has come at the device
	phase          phase
	turn           turn
	hasRequest     bool // false while a server greets, and before anything
	index          int
	cut            bool // the trace began in this turn, which so is not counted
	unsureNext     bool
	lastEvent      record.Stamp
	progress       progress
}

// progress is what is known of the run under way.
type progress struct {
	sends        int
	lastSend     int64
	device       uint16 // that sent the first byte first
	resent       bool
	latest       event.Event // segment to come in
	acknowledged int64
	queued, read int64
	hole         bool
}

func newFollower(c record.Connection, client bool, done func(*turn)) *follower {
	f := &follower{client: client, done: done, sent: c.Sent, received: c.Received}
	if c.Sent > 0 || c.Received > 0 {
		f.cut, f.index = true, openingTurns
	}
	return f
}

// widen returns the offset with these low bits that is nearest to a known one.
func widen(low uint32, near int64) int64 { return near + int64(int32(low-uint32(near))) }

func (f *follower) out() *span {
	if f.client {
		return &f.turn.request
	}
	return &f.turn.reply
}

func (f *follower) in() *span {
	if f.client {
		return &f.turn.reply
	}
	return &f.turn.request
}

// missed says that events are lost here. They may have begun a turn, so the next one is unsure too.
func (f *follower) missed() { f.turn.unsure, f.unsureNext = true, true }

func (f *follower) add(e event.Event) {
	f.lastEvent = e.At
	sent, received := widen(e.Sent, f.sent), widen(e.Received, f.received)
	switch e.Point {
	case event.UserSend:
		f.userSend(e, sent, received)
	case event.DevOut:
		f.devOut(e, sent)
	case event.DevIn:
		f.devIn(e, received, sent)
	case event.SocketIn:
		f.socketIn(e.At, sent, received)
	case event.UserRecv:
		// A FIN counts as a byte, so an offset may be one past the run.
		if read := min(received, f.received); f.phase == receiving && read > f.progress.read {
			f.progress.read, f.turn.userRecv, f.turn.reader = read, e.At, e.Thread
		}
	}
}

// enter makes sure that a run in the given direction is under way, and reports whether it is a new one.
// An overlap spoils the turn that ends here as well as the one that begins.
func (f *follower) enter(next phase, overlaps bool) (began bool) {
	f.turn.overlaps = f.turn.overlaps || overlaps
	if f.phase == next {
		return false
	}
	f.endRun()
	if (next == sending) == f.client {
		f.endTurn()
		f.turn = turn{whole: true, overlaps: overlaps, unsure: f.unsureNext}
		f.hasRequest, f.unsureNext = true, false
	}
	f.phase, f.progress = next, progress{queued: f.received, read: f.received, lastSend: -1}
	if next == sending {
		*f.out() = span{f.sent, f.sent}
	} else {
		*f.in() = span{f.received, f.received}
	}
	return true
}

func (f *follower) userSend(e event.Event, written, read int64) {
	// A request that comes with the handshake's last ACK passes the device before its connection is followed.
	if f.phase == idle {
		f.received = max(f.received, read)
	}
	if f.enter(sending, read < f.received) && written == f.sent {
		f.turn.userSend, f.turn.writer = e.At, e.Thread
	}
	if p := &f.progress; written > p.lastSend {
		p.sends, p.lastSend = p.sends+1, written
		f.turn.streams = f.turn.streams || p.sends >= streamingSends
	}
}

func (f *follower) devOut(e event.Event, start int64) {
	if end := start + int64(e.Length); end > f.sent {
		f.enter(sending, false)
		f.sent, f.out().end = end, end
	} else if f.phase == sending && start >= f.out().start && e.Device == f.progress.device {
		f.turn.resent = e.At
	}
	if f.phase != sending || start != f.out().start {
		return
	}
	// The first byte passes a bond, bridge or VLAN and then the device under it, whose stamp
	// is the one wanted. When it passes the upper one again, that is a retransmission.
	switch p := &f.progress; {
	case f.turn.devOut == record.Missing:
		f.turn.devOut, p.device = e.At, e.Device
	case e.Device == p.device:
		p.resent = true
	case !p.resent:
		f.turn.devOut = e.At
	}
}

func (f *follower) devIn(e event.Event, start, acknowledged int64) {
	p, end := &f.progress, start+int64(e.Length)
	if end > f.received {
		f.enter(receiving, acknowledged < f.sent)
		p.hole, p.acknowledged = p.hole || start > f.received, acknowledged
		f.received, f.in().end = end, end
	}
	onUpperDevice := e.Received == p.latest.Received && e.Length == p.latest.Length && e.Device != p.latest.Device
	if f.phase != receiving || end <= p.queued || onUpperDevice {
		return
	}
	p.latest = e
	if start <= f.in().start && f.turn.devIn == record.Missing {
		f.turn.devIn = e.At
	}
}

func (f *follower) socketIn(at record.Stamp, written, queued int64) {
	p := &f.progress
	if queued = min(queued, f.received); f.phase != receiving || queued <= p.queued {
		return
	}
	// The transfer ends with the last segment to arrive, which after a loss is not the one with the last byte.
	p.queued, f.turn.lastIn, f.turn.socketIn = queued, p.latest.At, at
	// The peer spoke while this end had bytes waiting to leave. One byte may be a FIN.
	f.turn.overlaps = f.turn.overlaps || written > p.acknowledged+1
}

func (f *follower) endRun() {
	// Before Linux 6.3 the segment that fills a hole reports only its own end.
	if p := &f.progress; f.phase == receiving && (p.read < f.received || p.queued < f.received && !p.hole) {
		f.turn.whole = false
	}
}

// endTurn hands on the turn under way, if it has a request and a reply.
func (f *follower) endTurn() {
	t := &f.turn
	if !f.hasRequest {
		return
	}
	counted := !f.cut && t.request.size() > 0 && t.reply.size() > 0
	f.cut, f.hasRequest = false, false
	if !counted {
		return
	}
	stamps := [...]record.Stamp{t.devIn, t.lastIn, t.socketIn, t.userRecv, t.userSend, t.devOut}
	if f.client {
		stamps = [...]record.Stamp{t.userSend, t.devOut, t.devIn, t.lastIn, t.socketIn, t.userRecv}
	}
	t.whole = t.whole && stamps[0] > record.Missing && slices.IsSorted(stamps[:])
	if f.index == 0 {
		t.stage = first
	} else if f.index < openingTurns {
		t.stage = edge
	}
	f.index++
	f.done(t)
}

// end is called when the connection has closed, or the trace has ended.
func (f *follower) end(unfinished bool) {
	f.endRun()
	f.turn.stage, f.turn.unfinished = edge, unfinished
	f.endTurn()
}
