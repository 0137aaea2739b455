package turns

import (
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A turn with this many sends is a stream of messages, or one of several links that a parallel job spreads its
// messages over. Any other program's sends of bulkSend bytes are the pieces of one long message, such as a download.
const streamingSends, bulkSend = 1000, 2 << 10

type phase uint8

const (
	idle phase = iota
	sending
	receiving
)

// follower cuts the events of one end of a connection into turns.
type follower struct {
	end   int
	ofJob bool
	done  func(*turn)

	// How far the outgoing stream is written and has left, and the incoming one has come and is read.
	written, departed, received, read int64

	phase    phase
	turn     *turn // nil while a server greets, and before anything
	sender   sender
	receiver receiver
	// previous is held back until the turn after it is over, since that shows how it ended.
	previous *turn

	turns      int // that have begun, or openingTurns more if the trace came late
	crossings  int
	cut        bool // the trace began in this turn, which so is not counted
	unsureNext bool
	seesCalls  bool
	lastEvent  record.Stamp
}

// receiver is what is known of the incoming run under way.
type receiver struct {
	// latest is a ring of the latest arrivals, since a program may stop reading short of the last.
	latest   [4]arrival
	arrivals int
	signs    event.Signs // of the last
	// elsewhere is that of the reader's attention, at its latest read.
	elsewhere time.Duration
}

// arrival is some bytes becoming readable.
type arrival struct {
	end              int64
	lastIn, socketIn record.Stamp
}

func (r *receiver) last() arrival { return r.latest[(r.arrivals+len(r.latest)-1)%len(r.latest)] }

func newFollower(from offsets, end int, ofJob bool, done func(*turn)) *follower {
	f := &follower{end: end, ofJob: ofJob, done: done}
	f.written, f.departed, f.received, f.read = from.sent, from.sent, from.received, from.received
	if from != (offsets{}) {
		f.cut, f.turns = true, openingTurns
	}
	return f
}

// missed says that events are lost here. They may have begun a turn, so the next one is unsure too.
func (f *follower) missed() {
	if f.turn != nil {
		f.turn.unsure = true
	}
	f.unsureNext = true
}

// add takes the next event. For a call, thread is what else its thread has been doing.
func (f *follower) add(e *event.Event, thread attention) {
	f.lastEvent = max(f.lastEvent, e.At)
	sent, received := event.Widen(e.Sent, f.written), event.Widen(e.Received, f.received)
	switch e.Point {
	case event.UserSend:
		f.userSend(e, sent, received, thread)
	case event.DevOut:
		f.devOut(e, span{sent, sent + int64(e.Length)})
	case event.SocketIn:
		f.wrote(sent)
		f.socketIn(e, received)
	case event.UserRecv:
		f.userRecv(e, min(received, f.received), thread)
	case event.Shut:
		f.wrote(sent)
	}
}

// enter makes sure that a run in the given direction is under way, and reports whether it is a new one.
// crossing means that both ends are talking at once.
func (f *follower) enter(next phase, crossing bool) (began bool) {
	began = f.phase != next
	if began && (next == sending) == (f.end == client) {
		f.beginTurn(crossing)
	}
	f.phase = next
	if f.turn == nil {
		return began
	}
	if crossing && !f.turn.crossed {
		f.turn.crossed = true
		f.crossings++
		f.turn.overlaps = !f.forgives()
	}
	if began && next == sending {
		f.sender, *f.turn.out() = sender{lastSend: -1}, span{f.written, f.written}
	} else if began {
		f.receiver, *f.turn.in() = receiver{}, span{f.received, f.received}
	}
	return began
}

// wrote takes note of how far the outgoing stream is written. A call's event says only where its bytes begin.
func (f *follower) wrote(end int64) {
	if end <= f.written {
		return
	}
	// Bytes that come without a call of their own are of one that the other end's bytes have overtaken.
	f.enter(sending, f.phase == receiving && f.seesCalls)
	f.written = end
	if f.turn != nil {
		f.turn.out().end = end
	}
}

func (f *follower) userSend(e *event.Event, written, read int64, thread attention) {
	f.wrote(written)
	f.seesCalls, f.received, f.read = true, max(f.received, read), max(f.read, read)
	began := f.enter(sending, read < f.received)
	t := f.turn
	if t == nil {
		return
	}
	if written <= f.sender.lastSend { // the hook may fire twice
		f.sender.retry(e)
		return
	}
	if began || f.beginsTrueReply(e.At, written) {
		t.userSend, t.writer = e.At, e.Thread
		if t.end == server && t.writer == t.reader {
			busy := thread.elsewhere - f.receiver.elsewhere
			t.busyAfter = min(max(busy, 0), between(t.userRecv, t.userSend))
			t.noteBusy(thread, t.busyAfter)
		}
		if f.previous != nil && t.end == client {
			f.previous.nextSend = e.At
		}
	}
	t.opening.noteSend(written, e.At)
	f.sender.call(e, written, written > f.departed)
	f.sender.read = read
	t.streams = f.sender.sends >= streamingSends && (f.ofJob || t.out().size() < bulkSend*int64(f.sender.sends))
}

func (f *follower) devOut(e *event.Event, bytes span) {
	fresh := bytes.end > f.departed
	if fresh {
		f.wrote(bytes.end)
		f.departed = bytes.end
	}
	// A server's reply of the turn before may still be leaving.
	t := f.turn
	if t == nil || t.end == server && f.phase != sending || bytes.end <= t.out().start {
		return
	}
	if fresh {
		f.sender.depart(t, e, bytes)
	} else {
		f.sender.repeat(t, e, bytes, bytes.end == f.departed)
	}
}

func (f *follower) socketIn(e *event.Event, end int64) {
	if end <= f.received {
		return
	}
	acknowledged := event.Widen(e.Acknowledged, f.written)
	began := f.enter(receiving, acknowledged < f.written)
	bytes := span{f.received, end}
	f.received = end
	t, r := f.turn, &f.receiver
	if t == nil {
		return
	}
	if t.end == client && !began && f.read == bytes.start && isLateGoodbye(bytes.size(), between(t.userRecv, e.At)) {
		return
	}
	t.in().end = end
	if began {
		t.devIn, t.inDevice, t.hops, t.signs = e.FirstIn, e.Device, e.Hops, e.Signs
	} else {
		t.await(r, e)
	}
	r.latest[r.arrivals%len(r.latest)] = arrival{end, e.LastIn, e.At}
	r.arrivals, r.signs = r.arrivals+1, e.Signs
	t.opening.noteArrival(bytes, e, acknowledged)
}

func (f *follower) userRecv(e *event.Event, read int64, thread attention) {
	if read <= f.read {
		return
	}
	f.read = read
	t, r := f.turn, &f.receiver
	if t == nil || t.end == client && f.phase != receiving || read <= t.in().start || read > t.in().end {
		return
	}
	// What a server has sent before it has read all of a request is no answer to that.
	if f.phase == sending {
		f.sender.premature = true
		t.userSend = record.Missing
	}
	// The transfer ends with the last segment to arrive, which after a loss is not the one with the last byte.
	for i := r.arrivals - 1; i >= max(0, r.arrivals-len(r.latest)) && r.latest[i%len(r.latest)].end >= read; i-- {
		t.lastIn, t.socketIn = r.latest[i%len(r.latest)].lastIn, r.latest[i%len(r.latest)].socketIn
	}
	t.userRecv, t.reader, r.elsewhere = e.At, e.Thread, thread.elsewhere
	t.busyBefore = between(t.socketIn, min(thread.busyUntil, e.At))
	t.noteBusy(thread, t.busyBefore)
}

// beginTurn ends the turn under way. A crossing spoils that one as well as the new one.
func (f *follower) beginTurn(crossing bool) {
	if f.turn != nil {
		f.turn.interrupted = crossing
		f.endTurn()
	}
	f.turn = &turn{end: f.end, unsure: f.unsureNext}
	f.unsureNext = false
	switch f.turns++; {
	case f.turns == 1:
		f.turn.stage, f.turn.opening = first, &opening{}
	case f.turns <= openingTurns:
		f.turn.stage, f.turn.opening = edge, &opening{}
	}
}

// endTurn holds back the turn under way, if it has a request and a reply, and hands on the one before.
func (f *follower) endTurn() {
	t := f.turn
	f.handOn()
	if t.in().size() > 0 && f.read < t.in().end {
		f.settleUnread(t)
	}
	if t.crossed && t.userSend == record.Missing {
		t.overlaps = true
	}
	if !f.cut && t.request.size() > 0 && t.reply.size() > 0 {
		f.previous = t
	}
	f.cut = false
}

// settleUnread deals with a turn whose incoming bytes were not all read when it ended.
func (f *follower) settleUnread(t *turn) {
	if t.end == client && t.userRecv != record.Missing && t.reply.end-f.read <= mostAside {
		t.reply.end = f.read
	} else {
		t.userRecv = record.Missing
	}
}

func (f *follower) handOn() {
	t := f.previous
	f.previous = nil
	if t == nil {
		return
	}
	if t.interrupted && !f.turn.overlaps && t.end == client && t.userRecv == record.Missing {
		return // the client did not wait for this, so it was no reply
	}
	t.overlaps = t.overlaps || t.interrupted && f.turn.overlaps
	f.done(t)
}

// finish is called when the connection has closed, or the trace has ended.
func (f *follower) finish(unfinished bool) {
	t := f.turn
	if t == nil {
		return
	}
	if f.previous != nil && f.previous.stage == middle {
		f.previous.stage = edge
	}
	if t.stage == middle {
		t.stage = edge
	}
	// Both ends of TLS say goodbye, and neither waits for the other.
	unheard := t.crossed || t.end == client && t.userRecv == record.Missing
	if unheard && t.size() <= mostGoodbye && f.previous != nil && !f.previous.overlaps && !unfinished {
		t.overlaps = false
		f.handOn()
		return
	}
	t.unfinished = unfinished
	f.endTurn()
	f.handOn()
}

// unanswered returns when the request was made that the connection ended on, or Missing if that had a reply.
func (f *follower) unanswered() record.Stamp {
	t := f.turn
	if t == nil || t.reply.size() > 0 || t.unsure || t.streams {
		return record.Missing
	}
	return f.lastAsked()
}

func (f *follower) lastAsked() record.Stamp {
	if f.end == client {
		return max(f.turn.userSend, f.turn.lastOut)
	}
	return f.receiver.last().socketIn
}
