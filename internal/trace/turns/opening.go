package turns

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A protocol may have both ends talking at once as a connection opens. In TLS 1.3 the client follows its last
// handshake message with a request, while the server follows the handshake with session tickets. The two ends then
// cut their turns at different bytes. This file finds the true turn among those: the server's reply is what it sends
// once it has read the whole request, and the request is what it has read since it last sent.

const (
	openingTurns, mostCrossings = 5, 2
	// What an end says unasked as a connection opens, or as it closes, is no longer than these.
	mostAside, mostGoodbye = 8 << 10, 64
	// A server that falls silent for this long after a few bytes of an opening turn had not begun its answer.
	longSilence = time.Millisecond
	mostMarks   = 16
)

// isLateGoodbye reports whether some bytes that follow a silence are the alert with which TLS closes an idle
// connection. Taken for the end of the last reply, it would make that turn as long as the server's patience.
func isLateGoodbye(size int64, silence time.Duration) bool {
	const chaCha, version13, gcm = 23, 24, 31 // the sizes of that record
	return silence >= time.Second && (size == chaCha || size == version13 || size == gcm)
}

// opening is the first sends, departures and arrivals of one of a connection's first turns.
// Its methods do nothing on nil, which the other turns have.
type opening struct{ sends, departures, arrivals []mark }

type mark struct {
	span
	at record.Stamp
	// The rest is of an arrival.
	acknowledged int64
	signs        event.Signs
}

func appendMark(marks []mark, m mark) []mark {
	if len(marks) == mostMarks {
		return marks
	}
	return append(marks, m)
}

// timeOf returns the time of the mark that holds an offset, or Missing.
func timeOf(marks []mark, offset int64) record.Stamp {
	if i := slices.IndexFunc(marks, func(m mark) bool { return m.contains(offset) }); i >= 0 {
		return marks[i].at
	}
	return record.Missing
}

func (o *opening) noteSend(offset int64, at record.Stamp) {
	if o == nil {
		return
	}
	// A send ends where the next begins.
	const unknown = 1 << 62
	if last := len(o.sends) - 1; last >= 0 {
		o.sends[last].end = min(o.sends[last].end, offset)
	}
	o.sends = appendMark(o.sends, mark{span: span{offset, unknown}, at: at})
}

func (o *opening) noteDeparture(bytes span, at record.Stamp) {
	if o != nil {
		o.departures = appendMark(o.departures, mark{span: bytes, at: at})
	}
}

func (o *opening) noteLowerDevice(at record.Stamp) {
	if o != nil && len(o.departures) > 0 && len(o.departures) < mostMarks {
		o.departures[len(o.departures)-1].at = at
	}
}

func (o *opening) noteArrival(bytes span, e *event.Event, acknowledged int64) {
	if o != nil {
		o.arrivals = appendMark(o.arrivals, mark{bytes, e.FirstIn, acknowledged, e.Signs})
	}
}

// forgives reports whether the crossing that has just happened is a handshake's. A pipeline has one after another.
func (f *follower) forgives() bool { return f.turn.opening != nil && f.crossings <= mostCrossings }

// beginsTrueReply reports whether a server's send is the first of its answer, although others came before it.
// The turn then begins anew.
func (f *follower) beginsTrueReply(at record.Stamp, offset int64) bool {
	t, s := f.turn, &f.sender
	if t.end != server || t.opening == nil || offset-t.reply.start > mostAside {
		return false
	}
	switch {
	case s.premature:
		t.beginRequestAt(max(t.request.start, s.read))
	// A server that reads ahead has taken the handshake's end and the request together, and sent its tickets then.
	case t.stage == first || len(t.opening.arrivals) < 2 || f.crossings > 0:
		return false
	case between(s.waitingSince, at) < max(longSilence, between(t.userRecv, t.userSend)) || offset > f.departed:
		return false
	default:
		f.crossings++
	}
	t.reply, t.outgoing, *s = span{offset, offset}, outgoing{}, sender{lastSend: -1}
	return true
}

// beginRequestAt takes the bytes before an offset from a server's request.
func (t *turn) beginRequestAt(offset int64) {
	t.request.start, t.devIn, t.awaited = offset, timeOf(t.opening.arrivals, offset), [holdKinds]time.Duration{}
}

// recut makes a client's turn begin, in each direction, where the server's does.
func (t *turn) recut(request, reply int64) (ok bool) {
	if request == t.request.start && reply == t.reply.start {
		return true
	}
	if t.opening == nil || !t.request.contains(request) || !t.reply.contains(reply) {
		return false
	}
	if request != t.request.start {
		t.userSend, t.devOut = timeOf(t.opening.sends, request), timeOf(t.opening.departures, request)
		// A pause before this send lies outside the turn, and a hold of its first byte is in its send stack.
		t.held[byPause], t.heldFirst = 0, min(t.held[byNagle], between(t.userSend, t.devOut))
	}
	if reply != t.reply.start {
		t.devIn, t.awaited = timeOf(t.opening.arrivals, reply), [holdKinds]time.Duration{}
	}
	t.request.start, t.reply.start = request, reply
	return true
}

// guessReply is recut for a client alone. The reply acknowledges the whole request, and follows any long silence
// that comes after a few bytes.
func (t *turn) guessReply() {
	if t.opening == nil || t.stage == first || !t.crossed && len(t.opening.sends) < 2 {
		return
	}
	start, longest := t.reply.start, longSilence
	for i, m := range t.opening.arrivals {
		if m.end > t.reply.end || m.start-t.reply.start > mostAside {
			break
		}
		if m.acknowledged < t.request.end {
			start = m.end
		} else if i > 0 && !m.signs.Has(event.AfterDelayedACK) && between(t.opening.arrivals[i-1].at, m.at) > longest {
			start, longest = m.start, between(t.opening.arrivals[i-1].at, m.at)
		}
	}
	t.overlaps = t.overlaps || !t.recut(t.request.start, start)
}
