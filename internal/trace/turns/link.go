package turns

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// view is which hosts saw a turn.
type view uint8

const (
	fromBoth view = iota
	fromClient
	fromServer
)

// reading is which end of a connection is taken to ask. Where the end that accepted it speaks first, that may be a
// server's greeting, or a master's first order to a worker that has dialled in.
// The bytes cannot tell, so both are read.
type reading uint8

const (
	forward  reading = iota // the end that connected asks
	backward                // the other does
)

// sideOf returns the side of the files that has one end of a turn.
func (r reading) sideOf(end int) int { return end ^ int(r) }

// linkID names one reading of a connection in every pass over the files.
type linkID struct {
	connectionID
	reading reading
}

type connectionID struct {
	key      uint64
	reversed bool // the client accepted it, as a rank of a job may
}

// link is one reading of a connection, whose turns are being joined. Its arrays are by end.
type link struct {
	linkID
	view           view
	client, server netip.AddrPort
	namespaces     [2]uint32
	greeted        bool // the end that accepted spoke first
	void           bool // an end has found that this reading does not apply

	ended   [2]bool
	waiting [2][]*turn // for the other end's
	passed  [2]int64   // each end has no more turns whose requests end at or before this byte
	// serverFrom is the byte of the requests at which the server's trace took the connection up.
	serverFrom int64
	// serverClosed means that the server's end is over because it closed, and not because its trace is.
	serverClosed bool
	tally        linkTally
}

// exchange is a turn as the hosts of its view saw it. An end that lacks the turn is nil.
type exchange struct {
	*link
	view view
	c, s *turn
	// unjoined means that the server was traced, but not then or not on this connection. The view is the client's.
	unjoined bool
	// mismatched means that the server's turn was of other bytes, which is a sign of overlap.
	mismatched bool
}

// lead returns the turn of the end that times the exchange.
func (x *exchange) lead() *turn { return cmp.Or(x.c, x.s) }

// usable reports whether every host in the view saw the turn, and alone on its connection.
func (x *exchange) usable() bool {
	switch x.view {
	case fromServer:
		return x.s.usable() && x.s.lacks() == ""
	case fromClient:
		return x.c.usable()
	}
	// A turn that the server's trace has lost still has its round trip, and must not be missing from the tail.
	return x.c.usable() && !x.mismatched && (x.s == nil || x.s.usable())
}

// time returns the round trip with the hooks' cost in it, or the time in a server alone.
func (x *exchange) time() time.Duration {
	if x.view == fromServer {
		return x.inServer()
	}
	return between(x.c.userSend, x.c.userRecv)
}

func (x *exchange) inServer() time.Duration { return between(x.s.devIn, x.s.devOut) }

// isWhole reports whether both hosts have every stamp.
func (x *exchange) isWhole() bool {
	return x.isJoined() && x.c.lacks() == "" && x.s.lacks() == ""
}

func (x *exchange) isJoined() bool { return x.c != nil && x.s != nil }

// sameBytes reports whether two ends' turns are one exchange. Near a connection's start or end they may have been cut
// differently, and are then cut again.
func sameBytes(c, s *turn) bool {
	if c.request == s.request && c.reply == s.reply {
		return true
	}
	unread := s.reply.end - c.reply.end
	if c.stage == middle || unread < 0 || unread > mostAside {
		return false
	}
	if s.opening != nil && s.request.start < c.request.start {
		s.beginRequestAt(c.request.start)
	}
	return c.recut(s.request.start, s.reply.start)
}

// next returns an exchange whose turns have found each other, or never will. It returns false if there is none.
func (l *link) next() (x exchange, ok bool) {
	for {
		c, s := l.head(client), l.head(server)
		x = exchange{link: l, view: l.view}
		switch {
		case c != nil && s != nil && c.request.end == s.request.end:
			x.c, x.s = l.take(client), l.take(server)
			x.mismatched = !s.unsure && !sameBytes(c, s)
			if x.mismatched || s.unsure || !s.usable() && !s.overlaps && !s.streams {
				x.s = nil
			}
			return x, true
		case c != nil && (s != nil && c.request.end < s.request.end || s == nil && l.isPast(server, c)):
			x.c = l.take(client)
			if l.view == fromBoth && !l.serverCovers(c) {
				x.view, x.unjoined = fromClient, true
			}
			return x, true
		case s != nil && l.view == fromServer:
			x.s = l.take(server)
			return x, true
		case s != nil && (c != nil || l.isPast(client, s)):
			l.take(server)
		default:
			return x, false
		}
	}
}

// serverCovers reports whether the server's trace was following the connection at the time of a client's turn.
func (l *link) serverCovers(c *turn) bool {
	afterIt := l.ended[server] && !l.serverClosed && c.request.start >= l.passed[server]
	return c.request.start >= l.serverFrom && !afterIt
}

// isPast reports whether an end will bring no turn like the given one.
func (l *link) isPast(end int, t *turn) bool { return l.ended[end] || l.passed[end] >= t.request.end }

func (l *link) head(end int) *turn {
	if len(l.waiting[end]) == 0 {
		return nil
	}
	return l.waiting[end][0]
}

func (l *link) take(end int) *turn {
	t := l.head(end)
	l.waiting[end][0] = nil
	l.waiting[end] = l.waiting[end][1:]
	if len(l.waiting[end]) == 0 {
		l.waiting[end] = nil
	}
	return t
}

// role returns what the analysis calls an end.
func role(end int) record.Role {
	return [...]record.Role{client: record.Prober, server: record.Reflector}[end]
}
