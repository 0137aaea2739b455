package turns

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// A trace follows at most 65,536 connections at once, and lost events may leave some open.
	// The limit keeps a damaged file from taking all memory.
	maxOpen = 1 << 17
	// A reply is taken to be complete once its connection has been silent for this long.
	settled = time.Second
)

// So many turns may wait for their other halves. Past that, those of the connections with the most give up.
// Tests lower it.
var maxWaiting = 1 << 18

// visitor is what one pass over the files does with the turns.
type visitor interface {
	// seen is called for every turn of every end.
	seen(l *link, t *turn)
	// settled is called for each turn of the client, or of a server alone.
	settled(x *exchange) error
	// unanswered is called with how long the request had waited that a connection ended on, or 0.
	unanswered(l *link, waited time.Duration)
	closed(l *link)
	// happened is called with what else a side's host did.
	happened(side int, activity *record.Activity)
}

// side is the files' ends of one kind: those that connected, or those that accepted.
type side struct {
	*reader
	index    int
	open     map[uint32]*socket
	threads  threads
	gaps     int
	waiting  int
	finished bool
}

// connection is both ends of one, with a link for each reading.
type connection struct {
	links        [2]link
	begun, ended [2]bool // by side
}

// socket is one end of a connection.
type socket struct {
	customer
	id uint32
	// connection is nil for a bystander, which is followed only for the time that it takes of the host's threads.
	connection *connection
	followers  [2]*follower // by reading
	gaps       int          // the side's, at its last event
}

// joiner is one pass. It reads the two sides in step, so that few turns wait for their other halves.
type joiner struct {
	sources     [2]*source
	sides       [2]side
	connections map[connectionID]*connection
	visitor     visitor
	err         error
}

func join(sources [2]*source, v visitor) error {
	j := &joiner{sources: sources, connections: map[connectionID]*connection{}, visitor: v}
	for i, s := range sources {
		file, err := s.open()
		if err != nil {
			return err
		}
		defer file.Close()
		j.sides[i] = side{reader: file, index: i, open: map[uint32]*socket{}, threads: threads{}}
	}
	c, s := &j.sides[client], &j.sides[server]
	for j.err == nil && (!c.finished || !s.finished) {
		// The side whose turns are waiting is ahead. No clock is compared.
		if c.finished || !s.finished && s.waiting < c.waiting {
			j.advance(s)
		} else {
			j.advance(c)
		}
		if c.waiting+s.waiting > maxWaiting {
			j.giveUp()
		}
		if max(len(c.open), len(s.open)) > maxOpen {
			return errors.New("the file is corrupt: it holds more open connections than a trace can")
		}
	}
	return j.err
}

func (j *joiner) advance(s *side) {
	stretch, err := s.next()
	j.err = err
	if stretch == nil {
		s.finished = true
		for _, id := range slices.Sorted(maps.Keys(s.open)) {
			j.close(s, s.open[id], record.Missing)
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
		j.visitor.happened(s.index, stretch.Activity)
	}
	for _, c := range stretch.Opened {
		j.open(s, c)
	}
	if len(s.open) == 0 {
		return
	}
	err = s.events.Unpack(stretch, func(e *event.Event) {
		if end := s.open[e.Connection]; end != nil {
			j.add(s, end, e)
		}
	})
	j.err = cmp.Or(j.err, err)
}

func (j *joiner) add(s *side, end *socket, e *event.Event) {
	var thread attention
	switch {
	case e.IsCall():
		thread = s.threads.called(&end.customer, e)
	case e.Point == event.Closed:
		j.close(s, end, e.At)
		return
	}
	if end.connection == nil {
		return
	}
	end.catchUp(s)
	if end.followers[forward].phase == idle {
		j.chooseReadings(s, end, e)
	}
	for _, f := range end.followers {
		if f != nil {
			f.add(e, thread)
		}
	}
}

func (end *socket) catchUp(s *side) {
	for _, f := range end.followers {
		if f != nil && end.gaps != s.gaps {
			f.missed()
		}
	}
	end.gaps = s.gaps
}

// chooseReadings looks at the first bytes of a connection.
func (j *joiner) chooseReadings(s *side, end *socket, e *event.Event) {
	l := &end.connection.links[backward]
	if l.void || e.Point != event.UserSend && e.Point != event.SocketIn {
		return
	}
	greets := s.index == server && e.Point == event.UserSend && e.Received == 0
	isGreeted := s.index == client && e.Point == event.SocketIn
	if (greets || isGreeted) && s.gaps == 0 {
		end.followers[backward] = j.follow(l, s, offsets{})
		end.connection.links[forward].greeted = true
		return
	}
	end.connection.links[forward].greeted = false
	j.abandon(l)
}

func (j *joiner) abandon(l *link) {
	l.void = true
	for end, waiting := range l.waiting {
		j.sides[l.reading.sideOf(end)].waiting -= len(waiting)
	}
	l.waiting = [2][]*turn{}
}

func (j *joiner) follow(l *link, s *side, from offsets) *follower {
	return newFollower(from, l.reading.sideOf(s.index), j.ofJob(), func(t *turn) {
		if l.void {
			return
		}
		j.visitor.seen(l, t)
		l.waiting[t.end], l.passed[t.end] = append(l.waiting[t.end], t), max(l.passed[t.end], t.request.end)
		s.waiting++
		j.match(l)
	})
}

// placement is what one end of a connection is to a side.
type placement struct {
	view
	belongs   bool // its turns are the side's
	bystander bool // it is of the side's kind, but the other host is not its client
	paired    bool // the other side has the other end
}

func (j *joiner) place(side int, c record.Connection) placement {
	own, other := j.sources[side], j.sources[1-side]
	if own.ends[c.Key]&endOf(c) == 0 {
		return placement{} // past maxConnections
	}
	isClient := c.Connected
	// Either of two ranks may have made their connection, so the first file's is the client.
	if j.ofJob() && own.ends[c.Key] != bothEnds && other.ends[c.Key] != bothEnds {
		isClient = side == client
		if own == other { // alone, a rank may be anybody's client, and srun also starts plain servers
			rank := own.header.Trace.Rank
			isClient = c.Connected || rank == nil || rank.Rank == 0 && rank.Launcher != string(launcher.Slurm)
		}
	}
	switch {
	case isClient != (side == client):
		return placement{}
	case other.ends[c.Key]&^endOf(c) != 0:
		return placement{view: fromBoth, belongs: true, paired: true}
	case own != other:
		return placement{view: fromBoth, belongs: side == client, bystander: side == server}
	case side == client:
		return placement{view: fromClient, belongs: true}
	}
	return placement{view: fromServer, belongs: true}
}

func (j *joiner) ofJob() bool { return j.sources[client].ofJob() || j.sources[server].ofJob() }

func (j *joiner) open(s *side, c record.Connection) {
	p := j.place(s.index, c)
	if s.open[c.ID] != nil || !p.belongs && !p.bystander {
		return
	}
	end := &socket{customer: customer{peer: c.Peer}, id: c.ID, gaps: s.gaps}
	if p.bystander {
		s.open[c.ID] = end
		return
	}
	id := connectionID{c.Key, c.Connected != (s.index == client)}
	both := j.connections[id]
	if both == nil {
		both = j.newConnection(id, s, c, p)
		j.connections[id] = both
	}
	if both.begun[s.index] || both.ended[s.index] {
		return
	}
	both.begun[s.index] = true
	for r := range both.links {
		l := &both.links[r]
		l.namespaces[l.reading.sideOf(s.index)] = c.Namespace
		if s.index == client { // behind NAT the two differ, and the client's names stand
			l.client, l.server = c.Local, c.Peer
		} else if !both.begun[client] {
			l.client, l.server = c.Peer, c.Local
		}
	}
	end.connection, end.followers[forward] = both, j.follow(&both.links[forward], s, offsets{c.Sent, c.Received})
	s.open[c.ID] = end
}

func (j *joiner) newConnection(id connectionID, s *side, c record.Connection, p placement) *connection {
	both, other := &connection{}, 1-s.index
	ahead, back := &both.links[forward], &both.links[backward]
	*ahead = link{linkID: linkID{id, forward}, view: p.view}
	// An end that took the connection up later has none of the turns before.
	ahead.passed[other] = j.sources[other].takenUp[endKey{c.Key, !c.Connected}].of(other)
	ahead.serverFrom = j.sources[server].takenUp[endKey{c.Key, id.reversed}].of(server)

	*back = link{linkID: linkID{id, backward}, view: [...]view{fromBoth, fromServer, fromClient}[p.view]}
	back.void = j.ofJob() || c.Sent+c.Received+ahead.passed[other] > 0 || p.view == fromBoth && !p.paired
	if !p.paired || j.sides[other].finished {
		both.ended[other], ahead.ended[other], back.ended[s.index] = true, true, true
	}
	return both
}

// close ends a socket at some time, or with the trace if that is Missing.
func (j *joiner) close(s *side, end *socket, at record.Stamp) {
	delete(s.open, end.id)
	both := end.connection
	if both == nil {
		return
	}
	end.catchUp(s)
	if end.followers[backward] == nil {
		j.abandon(&both.links[backward])
	}
	ahead := &both.links[forward]
	if s.index == client || ahead.view == fromServer {
		j.visitor.unanswered(ahead, between(end.followers[forward].unanswered(), cmp.Or(at, s.source.ended)))
	}
	if s.index == server && at != record.Missing {
		ahead.serverClosed = true
	}
	for r, f := range end.followers {
		if f != nil {
			f.finish(at == record.Missing && between(f.lastEvent, s.source.ended) < settled)
			both.links[r].ended[f.end] = true
			j.match(&both.links[r])
		}
	}
	both.ended[s.index] = true
	if !both.ended[1-s.index] {
		return
	}
	delete(j.connections, both.links[forward].connectionID)
	for r := range both.links {
		if !both.links[r].void {
			j.visitor.closed(&both.links[r])
		}
	}
}

// match settles the waiting turns that have found their other halves, or never will.
func (j *joiner) match(l *link) {
	before := [2]int{len(l.waiting[client]), len(l.waiting[server])}
	for x, ok := l.next(); ok; x, ok = l.next() {
		// The trace may have cut a turn short. One end that saw it finish vouches for both.
		if x.c != nil && !x.c.unfinished || x.s != nil && !x.s.unfinished {
			if x.view == fromClient {
				x.c.guessReply()
			}
			j.err = cmp.Or(j.err, j.visitor.settled(&x))
		}
	}
	for end, waiting := range l.waiting {
		j.sides[l.reading.sideOf(end)].waiting -= before[end] - len(waiting)
	}
}

// giveUp settles the longer half of the queues without their other halves. It takes traces whose connections
// have had no turn in common for that long, as after very many lost events.
func (j *joiner) giveUp() {
	var queued []*link
	for _, both := range j.connections {
		queued = append(queued, &both.links[forward], &both.links[backward])
	}
	length := func(l *link) int { return len(l.waiting[client]) + len(l.waiting[server]) }
	slices.SortFunc(queued, func(a, b *link) int {
		return cmp.Or(length(b)-length(a), cmp.Compare(a.key, b.key), cmp.Compare(a.reading, b.reading))
	})
	for _, l := range queued {
		if j.sides[client].waiting+j.sides[server].waiting <= maxWaiting/2 {
			return
		}
		furthest := max(l.passed[client], l.passed[server])
		l.passed = [2]int64{furthest, furthest}
		j.match(l)
	}
}
