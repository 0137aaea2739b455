package turns

import (
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// vote finds the value that most have, if most have one: see Boyer and Moore's majority vote.
type vote[T comparable] struct {
	value T
	lead  int64
}

func (v *vote[T]) merge(o vote[T]) {
	switch {
	case v.value == o.value:
		v.lead += o.lead
	case v.lead >= o.lead:
		v.lead -= o.lead
	default:
		v.value, v.lead = o.value, o.lead-v.lead
	}
}

// tally counts some turns.
type tally struct {
	turns, used, overlapped int
	served                  int // of those used, the ones that the server's trace has
	// unjoined counts more turns, which only the client's trace has, and which are in a tally of that view.
	unjoined int
	// The rest is of those that are used. Its times have the hooks' cost in them.
	greeted, longRequests bool
	requests, replies     int64 // bytes
	size                  vote[int64]
	route                 vote[route]
	time, slowest         time.Duration
	turnaround            time.Duration
	// whole counts those with every stamp of both hosts, which inServer and network are of.
	whole             int
	inServer, network time.Duration
}

func (t *tally) merge(o *tally) {
	t.turns, t.used, t.overlapped = t.turns+o.turns, t.used+o.used, t.overlapped+o.overlapped
	t.unjoined, t.served = t.unjoined+o.unjoined, t.served+o.served
	t.greeted, t.longRequests = t.greeted || o.greeted, t.longRequests || o.longRequests
	t.requests, t.replies = t.requests+o.requests, t.replies+o.replies
	t.size.merge(o.size)
	t.route.merge(o.route)
	t.time, t.slowest, t.turnaround = t.time+o.time, max(t.slowest, o.slowest), t.turnaround+o.turnaround
	t.whole, t.inServer, t.network = t.whole+o.whole, t.inServer+o.inServer, t.network+o.network
}

func tallyOf(x *exchange) tally {
	c, s, one := x.c, x.s, tally{turns: 1}
	if c != nil && c.overlaps && !c.unsure || s != nil && s.overlaps && !s.unsure {
		one.overlapped = 1
	}
	if !x.usable() {
		return one
	}
	t := x.lead()
	one.used, one.requests, one.replies, one.greeted = 1, t.request.size(), t.reply.size(), x.greeted
	one.size, one.route = vote[int64]{t.size(), 1}, vote[route]{routeOf(x), 1}
	one.time, one.slowest = x.time(), x.time()
	one.longRequests = c != nil && c.lastOut > c.devOut
	if s != nil {
		one.served, one.turnaround = 1, between(s.userRecv, s.userSend)
	}
	if x.isWhole() {
		one.whole, one.inServer, one.network = 1, x.inServer(), between(c.devOut, c.devIn)-x.inServer()
	}
	return one
}

// typicalSize is the size that most turns have exactly, or else the largest of their class.
func (t *tally) typicalSize(class int64) record.Size {
	if 2*t.size.lead >= int64(t.used) {
		return record.Size(t.size.value)
	}
	return record.Size(class)
}

// Connection is what a trace found for one connection.
type Connection struct {
	Client netip.AddrPort `json:"client"`
	Server netip.AddrPort `json:"server"`
	Turns  int            `json:"turns"`
	// Used counts the turns that could be split. The times are of those, and left out where they are not known.
	Used       int           `json:"used"`
	Refused    Refusal       `json:"refused,omitempty"`
	Mean       time.Duration `json:"mean_rtt_ns,omitempty"`
	Max        time.Duration `json:"max_rtt_ns,omitempty"`
	Network    time.Duration `json:"mean_network_ns,omitempty"`
	Turnaround time.Duration `json:"mean_turnaround_ns,omitempty"`

	// What the times are worked out from, once the clocks' rates are known.
	view view
	all  tally
}

func describeConnection(l *link, why Refusal) Connection {
	c := Connection{Client: l.client, Server: l.server, Refused: why, view: fromClient}
	for _, g := range l.tally.groups {
		c.all.merge(&g.tally)
		if g.view != fromClient && g.used > 0 {
			c.view = g.view
		}
	}
	c.Turns = c.all.turns
	return c
}

// finish works out the times, as the series have them.
func (c *Connection) finish(t *Trace) {
	if c.Refused != "" || c.all.used == 0 {
		return
	}
	all, costs := &c.all, t.costs.of(c.view, forward, c.all.route.value)
	mean := func(sum time.Duration, count int, from, to stop) time.Duration {
		if count == 0 {
			return 0
		}
		return max(sum/time.Duration(count)-costs.sum(from, to), 1)
	}
	c.Used, c.Turnaround = all.used, mean(all.turnaround, all.served, serverReads, serverSends)
	if c.view != fromServer {
		c.Mean, c.Max = mean(all.time, all.used, clientSends, clientReads), mean(all.slowest, 1, clientSends,
			clientReads)
	}
	if !t.drift.hides(all) {
		gained := time.Duration(t.drift.rate * float64(all.inServer))
		c.Network = mean(all.network+gained, all.whole, replyLeaves, replyComes)
	}
}
