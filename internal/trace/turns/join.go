package turns

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The limits that keep a damaged file from taking all memory. A trace follows at most 65,536 connections at once.
const (
	maxOpen    = 1 << 17
	maxWaiting = 1 << 19
)

// A reply is taken to be complete once its connection has been silent for this long.
const settled = record.Stamp(time.Second)

// view is which hosts saw a connection.
type view uint8

const (
	fromBoth view = iota
	fromClient
	fromServer
)

// The two ends of a connection, as indexes.
const (
	client = iota
	server
)

// linkID names a connection in every pass over the files.
type linkID struct {
	key      uint64
	reversed bool // the client accepted it, as a rank of a job may
}

// link is a connection whose turns are being joined.
type link struct {
	linkID
	view           view
	client, server netip.AddrPort

	begun, ended [2]bool
	waiting      [2][]turn // for the other end's
	passed       [2]int64  // each end has no more turns that start before this byte of the requests
	tally        linkTally
}

// visitor is what one pass over the files does with the turns.
type visitor interface {
	// seen is called for every turn of every end.
	seen(l *link, end int, t *turn)
	// settled is called for each turn of the client, or of a server alone. An end that lacks the turn is nil.
	settled(l *link, client, server *turn) error
	closed(l *link)
	// happened is called with what else an end's host did.
	happened(end int, activity *record.Activity)
}

// side is the files' ends of one kind, clients or servers.
type side struct {
	*reader
	end      int
	open     map[uint32]*followed
	gaps     int
	waiting  int
	finished bool
}

type followed struct {
	*follower
	link *link
	gaps int // the side's, at its last event
}

// joiner is one pass. It reads the two sides in step, so that few turns wait for their other halves.
type joiner struct {
	sources [2]*source
	sides   [2]side
	links   map[linkID]*link
	visitor visitor
	err     error
}

func join(sources [2]*source, v visitor) error {
	j := &joiner{sources: sources, links: map[linkID]*link{}, visitor: v}
	for end, s := range sources {
		file, err := s.open()
		if err != nil {
			return err
		}
		defer file.Close()
		j.sides[end] = side{reader: file, end: end, open: map[uint32]*followed{}}
	}
	c, s := &j.sides[client], &j.sides[server]
	for j.err == nil && (!c.finished || !s.finished) {
		// The side whose turns are waiting is ahead. No clock is compared.
		if c.finished || !s.finished && s.waiting < c.waiting {
			j.advance(s)
		} else {
			j.advance(c)
		}
		if c.waiting+s.waiting > maxWaiting || max(len(c.open), len(s.open)) > maxOpen {
			return errors.New("the traces are corrupt: they hold more open connections or turns than a trace can")
		}
	}
	return j.err
}

func (j *joiner) advance(s *side) {
	stretch, err := s.next()
	if j.err = err; stretch == nil {
		s.finished = true
		for _, id := range slices.Sorted(maps.Keys(s.open)) {
			j.close(s, id, s.source.ended-s.open[id].lastEvent < settled)
		}
		return
	}
	if stretch.Host != s.source.index {
		return
	}
	if stretch.Lost > 0 {
		s.gaps++
	}
	if stretch.Activity != nil {
		j.visitor.happened(s.end, stretch.Activity)
	}
	for _, c := range stretch.Opened {
		j.open(s, c)
	}
	if len(s.open) == 0 {
		return
	}
	err = event.Unpack(stretch.Packed, func(e event.Event) {
		if f := s.open[e.Connection]; f != nil && e.Point == event.Closed {
			j.close(s, e.Connection, false)
		} else if f != nil {
			f.catchUp(s).add(e)
		}
	})
	j.err = cmp.Or(j.err, err)
}

func (f *followed) catchUp(s *side) *follower {
	if f.gaps != s.gaps {
		f.gaps = s.gaps
		f.missed()
	}
	return f.follower
}

// place says whether one end of a connection belongs to a side, and whether the other side has the other end.
func (j *joiner) place(end int, c record.Connection) (v view, paired, belongs bool) {
	own, other := j.sources[end], j.sources[1-end]
	if own.ends[c.Key]&endOf(c) == 0 {
		return 0, false, false // past maxConnections
	}
	paired = other.ends[c.Key]&^endOf(c) != 0
	isClient := c.Connected
	// Either of two ranks may have made their connection, so the first file's is the client.
	if (own.ofJob() || other.ofJob()) && own.ends[c.Key] != bothEnds && other.ends[c.Key] != bothEnds {
		isClient = end == client
		if own == other { // alone, a rank may be anybody's client, and srun also starts plain servers
			rank := own.header.Trace.Rank
			isClient = c.Connected || rank == nil || rank.Rank == 0 && rank.Launcher != string(launcher.Slurm)
		}
	}
	switch {
	case isClient != (end == client):
		return 0, false, false
	case paired:
		return fromBoth, true, true
	case own != other: // the client's turns count as not joined
		return fromBoth, false, end == client
	case end == client:
		return fromClient, false, true
	}
	return fromServer, false, true
}

func (j *joiner) open(s *side, c record.Connection) {
	v, paired, belongs := j.place(s.end, c)
	if !belongs || s.open[c.ID] != nil {
		return
	}
	id := linkID{c.Key, c.Connected != (s.end == client)}
	l := j.links[id]
	if l == nil {
		l = &link{linkID: id, view: v, client: c.Peer, server: c.Local}
		l.ended[1-s.end] = !paired || j.sides[1-s.end].finished
		j.links[id] = l
	}
	if l.begun[s.end] || l.ended[s.end] {
		return
	}
	if l.begun[s.end] = true; s.end == client { // behind NAT the two differ, and the client's names stand
		l.client, l.server = c.Local, c.Peer
	}
	f := newFollower(c, s.end == client, func(t *turn) { j.add(l, s.end, t) })
	s.open[c.ID] = &followed{f, l, s.gaps}
}

func (j *joiner) close(s *side, id uint32, unfinished bool) {
	f := s.open[id]
	delete(s.open, id)
	f.catchUp(s).end(unfinished)
	l := f.link
	l.ended[s.end] = true
	if j.match(l); l.ended[1-s.end] {
		delete(j.links, l.linkID)
		j.visitor.closed(l)
	}
}

func (j *joiner) add(l *link, end int, t *turn) {
	j.visitor.seen(l, end, t)
	l.waiting[end], l.passed[end] = append(l.waiting[end], *t), t.request.end
	j.sides[end].waiting++
	j.match(l)
}

// match settles the waiting turns that have found their other halves, or never will.
func (j *joiner) match(l *link) {
	head := func(end int) *turn {
		if len(l.waiting[end]) == 0 {
			return nil
		}
		return &l.waiting[end][0]
	}
	take := func(end int) *turn {
		t := head(end)
		if l.waiting[end] = l.waiting[end][1:]; len(l.waiting[end]) == 0 {
			l.waiting[end] = nil
		}
		j.sides[end].waiting--
		return t
	}
	for {
		c, s := head(client), head(server)
		switch {
		case c != nil && s != nil && c.request == s.request && c.reply == s.reply:
			j.settle(l, take(client), take(server))
		case c != nil && s != nil && c.request.start <= s.request.start,
			c != nil && s == nil && (l.ended[server] || l.passed[server] > c.request.start):
			j.settle(l, take(client), nil)
		case s != nil && l.view == fromServer:
			j.settle(l, nil, take(server))
		case s != nil && (c != nil || l.ended[client] || l.passed[client] > s.request.start):
			take(server)
		default:
			return
		}
	}
}

// settle passes a turn on, unless the trace may have cut it short. One end that saw it finish vouches for both.
func (j *joiner) settle(l *link, c, s *turn) {
	if c != nil && !c.unfinished || s != nil && !s.unfinished {
		j.err = cmp.Or(j.err, j.visitor.settled(l, c, s))
	}
}

// usable reports whether every host in a link's view saw a settled turn whole, and alone on its connection.
func (l *link) usable(c, s *turn) bool {
	return (l.view == fromServer || c != nil && c.usable()) && (l.view == fromClient || s != nil && s.usable())
}
