package turns

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Elapsed is a command's wall time. Each moment goes to the first of these that applies to any of its connections.
type Elapsed struct {
	InTurns     time.Duration `json:"in_turns"`
	Connecting  time.Duration `json:"connecting"`
	Waiting     time.Duration `json:"waiting"` // for a server that speaks first
	Between     time.Duration `json:"between"` // turns, with a connection open
	Unconnected time.Duration `json:"unconnected"`

	failed     int           // attempts to connect
	unanswered time.Duration // of InTurns, after a connection's last request, which had no reply
}

// Total returns the whole wall time.
func (e *Elapsed) Total() time.Duration {
	return e.InTurns + e.Connecting + e.Waiting + e.Between + e.Unconnected
}

// state is what a connection is doing, in the order of Elapsed.
type state int

const (
	inTurn state = iota
	isUnanswered
	isConnecting
	isWaiting
	isOpen
	states
)

// moments is how many evenly spaced instants stand for the wall time. What a connection was doing may show only much
// later, and a bit for each instant keeps that open in fixed memory. A part is right to about a millionth of the whole.
const moments = 1 << 20

// calendar marks the instants of a period at which some connection was in each state.
type calendar struct {
	record.Period
	marks [states][moments / 64]uint64
}

func (c *calendar) moment(at record.Stamp) int {
	return int(float64(min(max(at, c.From), c.To)-c.From)/float64(c.To-c.From)*moments + 0.5)
}

func (c *calendar) mark(s state, from, to record.Stamp) {
	if from == record.Missing {
		return
	}
	for i, end := c.moment(from), c.moment(to); i < end; {
		n := min(64-i%64, end-i)
		c.marks[s][i/64] |= ^uint64(0) >> (64 - n) << (i % 64)
		i += n
		for ; i+64 <= end; i += 64 {
			c.marks[s][i/64] = ^uint64(0)
		}
	}
}

func (c *calendar) elapsed() *Elapsed {
	var counts [states]int
	for word := range moments / 64 {
		var taken uint64
		for s := range states {
			counts[s] += bits.OnesCount64(c.marks[s][word] &^ taken)
			taken |= c.marks[s][word]
		}
	}
	whole := time.Duration(c.To - c.From)
	part := func(s state) time.Duration { return time.Duration(float64(whole) * float64(counts[s]) / moments) }
	e := &Elapsed{
		InTurns: part(inTurn) + part(isUnanswered), unanswered: part(isUnanswered),
		Connecting: part(isConnecting), Waiting: part(isWaiting), Between: part(isOpen),
	}
	e.Unconnected = whole - e.Total()
	return e
}

// life follows one of the command's connections through its states.
type life struct {
	asks               bool
	connecting, opened record.Stamp // Missing once that state is over
	// since is from when the time was in a turn, if more of that turn turns out to follow.
	since record.Stamp
	// sent is the latest send or departure, and came the latest arrival.
	sent, came record.Stamp
	// owed means that a request has had no reply yet, and spoke that this end has sent something.
	owed, spoke bool
	queued      uint32 // how far the incoming stream has come
	// leaving means that the latest bytes to come were a goodbye.
	leaving bool
}

func (l *life) add(c *calendar, e *event.Event) {
	switch e.Point {
	case event.Connecting:
		l.connecting = e.At
	case event.Established:
		c.mark(isConnecting, l.connecting, e.At)
		l.connecting, l.opened, l.since = record.Missing, e.At, e.At
	case event.Shut:
		l.shut(c, e.At)
	default:
		if l.asks {
			l.ask(c, e)
		} else {
			l.answer(c, e)
		}
	}
}

func (l *life) ask(c *calendar, e *event.Event) {
	switch {
	case e.Point == event.SocketIn:
		l.leaving = !l.owed && l.spoke && isLateGoodbye(int64(e.Received-l.queued), between(l.since, e.At))
		l.queued, l.came = e.Received, e.At
	case e.Point == event.UserSend:
		// It goes on without reading what came, such as TLS's session tickets, so it has not been waiting since.
		ignored := e.Received != l.queued && l.came > l.since
		if l.owed && ignored {
			c.mark(inTurn, l.since, l.came)
		}
		if !l.owed || ignored {
			l.since = e.At
		}
		l.sent, l.owed, l.spoke = e.At, true, true
	case e.Point == event.DevOut && l.owed: // making a request is part of a turn, even if no reply follows
		c.mark(inTurn, l.sent, e.At)
		l.sent = e.At
	case e.Point != event.UserRecv || l.leaving:
	case l.spoke:
		c.mark(inTurn, l.since, e.At)
		l.since, l.owed = e.At, false
	default:
		c.mark(isWaiting, l.since, e.At)
		l.since = e.At
	}
}

func (l *life) answer(c *calendar, e *event.Event) {
	switch {
	case e.Point == event.SocketIn:
		if !l.owed {
			l.since = cmp.Or(e.FirstIn, e.At)
		}
		l.came, l.owed, l.spoke = e.At, true, true
	case e.Point == event.DevOut && !l.owed && isLateGoodbye(int64(e.Length), between(l.since, e.At)):
	case e.Point == event.UserSend && l.owed, e.Point == event.DevOut && l.spoke:
		c.mark(inTurn, l.since, e.At)
		l.since, l.owed = e.At, false
	}
}

// shut ends the time in which a connection is open. A request that had no reply was waited for until then, from
// its last bytes: the pauses of a program that only ever sends are no turn.
func (l *life) shut(c *calendar, at record.Stamp) {
	c.mark(isConnecting, l.connecting, at)
	c.mark(isOpen, l.opened, at)
	switch {
	case !l.owed || l.opened == record.Missing:
	case !l.asks:
		c.mark(isUnanswered, l.came, at)
	case l.came > l.sent: // it did not read what came
		c.mark(inTurn, l.sent, l.came)
	default:
		c.mark(isUnanswered, l.sent, at)
	}
	l.opened = record.Missing
}

// elapsedOf reads a source once more, for where its command's time went. It returns nil if it had no command.
func elapsedOf(s *source) (*Elapsed, error) {
	if s.command == nil {
		return nil, nil
	}
	c := &calendar{Period: s.tracedCommand()}
	if c.To <= c.From || c.From <= record.Missing {
		return nil, nil
	}
	file, err := s.open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lives, failed := map[uint32]*life{}, 0
	visit := func(e *event.Event) {
		l := lives[e.Connection]
		if l == nil && e.Point == event.Connecting && len(lives) < maxOpen {
			l = &life{}
			lives[e.Connection] = l
		}
		if l == nil {
			return
		}
		l.add(c, e)
		if e.Point == event.Shut && l.connecting != record.Missing {
			failed, l.connecting = failed+1, record.Missing
		} else if e.Point == event.Closed {
			l.shut(c, e.At)
			delete(lives, e.Connection)
		}
	}
	err = file.each(func(stretch *record.Events) error {
		if stretch.Host != s.index {
			return nil
		}
		for _, opened := range stretch.Opened {
			if len(lives) < maxOpen {
				lives[opened.ID] = cmp.Or(lives[opened.ID], &life{})
				lives[opened.ID].asks = opened.Connected || s.ofJob() // a rank waits for its peers, whoever dialled
			}
		}
		return file.events.Unpack(stretch, visit)
	})
	if err != nil {
		return nil, err
	}
	for _, l := range lives {
		l.shut(c, c.To)
	}
	elapsed := c.elapsed()
	elapsed.failed = failed
	return elapsed, nil
}

// tracedCommand returns as much of the command's time as the trace covers.
func (s *source) tracedCommand() record.Period {
	return record.Period{From: s.command.From, To: min(s.command.To, cmp.Or(s.ended, s.command.To))}
}
