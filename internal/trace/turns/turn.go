package turns

import (
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The two ends of a connection, as indexes. The client is the end that asks.
const (
	client = iota
	server
)

// span is a range of a stream's bytes.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

func (s span) contains(offset int64) bool { return s.start <= offset && offset < s.end }

// turn is one end's view of a run of bytes from client to server, and then a run back.
type turn struct {
	end            int
	request, reply span
	outgoing
	incoming
	// nextSend is, at the client, when its next turn began.
	nextSend record.Stamp

	stage stage
	// opening is nil after a connection's first turns.
	opening *opening

	crossed     bool // the other end was still talking, or had not been heard out, as this end spoke
	interrupted bool // the next turn began like that
	overlaps    bool // one of those two, and not of the kind that a handshake or a goodbye has
	streams     bool
	unsure      bool // events near it were lost
	unfinished  bool // the trace ended, and more of the reply may have followed
}

// outgoing is the run of bytes that an end sends.
type outgoing struct {
	userSend, devOut, lastOut record.Stamp
	writer                    uint32 // the thread
	outDevice                 uint16
	resent                    record.Stamp // when some of it was last sent again
	// held is how long its bytes waited to leave, by cause. Of that, heldFirst came before devOut.
	held      [holdKinds]time.Duration
	heldFirst time.Duration
}

// incoming is the run that it receives.
type incoming struct {
	devIn, lastIn, socketIn, userRecv record.Stamp
	reader                            uint32 // the thread
	inDevice                          uint16
	hops                              uint8
	signs                             event.Signs // of its first bytes
	// awaited is what this end can tell of the other's held.
	awaited [holdKinds]time.Duration

	// The reader was at work for other connections for so long before it read, and between that and its answer.
	busyBefore, busyAfter time.Duration
	busyWith              *netip.AddrPort // the one that took longest, if that is known
}

// stage is where a turn stands in its connection.
type stage uint8

const (
	middle stage = iota
	first
	edge // the rest of openingTurns, and the last two
)

func (t *turn) size() int64 { return max(t.request.size(), t.reply.size()) }

// out returns the bytes that this end sends.
func (t *turn) out() *span {
	if t.end == client {
		return &t.request
	}
	return &t.reply
}

// in returns those that it receives.
func (t *turn) in() *span {
	if t.end == client {
		return &t.reply
	}
	return &t.request
}

// stamps returns those of the path, in its order.
func (t *turn) stamps() [6]record.Stamp {
	if t.end == client {
		return [...]record.Stamp{t.userSend, t.devOut, t.devIn, t.lastIn, t.socketIn, t.userRecv}
	}
	return [...]record.Stamp{t.devIn, t.lastIn, t.socketIn, t.userRecv, t.userSend, t.devOut}
}

// lacks returns the first point at which the turn's bytes were not seen, or "".
func (t *turn) lacks() record.Point {
	switch record.Missing {
	case t.userSend:
		return record.UserSend
	case t.userRecv:
		return record.UserRecv
	case t.devOut:
		return record.DevOut
	case t.devIn, t.lastIn:
		return record.DevIn
	}
	return ""
}

// usable reports whether the turn gives a time. Without a device's stamps it does, and is split less finely.
func (t *turn) usable() bool {
	if t.overlaps || t.streams || t.unsure || t.userSend == record.Missing || t.userRecv == record.Missing {
		return false
	}
	stamps := t.stamps()
	return slices.IsSorted(slices.DeleteFunc(stamps[:], func(s record.Stamp) bool { return s == record.Missing }))
}

// between returns the time from one stamp to a later one, or 0 if either is missing.
func between(from, to record.Stamp) time.Duration {
	if from == record.Missing || to < from {
		return 0
	}
	return time.Duration(to - from)
}
