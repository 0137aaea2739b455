package turns

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file says what the hooks add to each stretch of a turn. A program reads the clock first, so its own time lies
// after its stamp. The kernel's call of it lies half before and half after, which makes one call a stretch.

// hookCosts is what one host's hooks cost a message.
type hookCosts struct {
	call     time.Duration // of one program
	programs [event.Points]time.Duration
	own      [event.Points]time.Duration
}

// hookCostsOf returns false for a host that has not measured them.
func hookCostsOf(s *source) (h hookCosts, known bool) {
	// A file may hold anything. No real hook comes near these.
	const mostPrograms, longest = 16, time.Millisecond
	c := s.cost
	if c == nil || len(c.Bare) == 0 || len(c.Bare) != len(c.Hooked) {
		return h, false
	}
	var all time.Duration
	for _, p := range c.Points {
		if p.Point < uint8(event.Points) {
			h.programs[p.Point] = time.Duration(min(max(p.Programs, 0), mostPrograms))
			h.own[p.Point] = min(max(p.Total/time.Duration(max(p.Runs, 1)), 0), longest)
			all += h.programs[p.Point]
		}
	}
	added := make([]time.Duration, len(c.Bare))
	for i := range added {
		added[i] = c.Hooked[i] - c.Bare[i]
	}
	slices.Sort(added)
	h.call = min(max(added[len(added)/2]/max(2*all, 1), 0), longest) // a round trip is two messages
	return h, true
}

// at returns what a followed message spends from a point's stamp to that of the next hook.
func (h *hookCosts) at(p event.Point) time.Duration { return h.own[p] + h.programs[p]*h.call }

// receiving returns what a message spends from its arrival's stamp to the socket's. The program at an edge does about
// as much as the one that follows it.
func (h *hookCosts) receiving(atEdge bool) time.Duration {
	if atEdge {
		return 2 * h.at(event.DevIn)
	}
	return h.at(event.DevIn)
}

// forwarding returns what a message spends in the hooks of a namespace that only passes it on.
func (h *hookCosts) forwarding() time.Duration { return 2 * h.call }

// unfollowed returns what the far end's two messages spend in them, if that is in the same kernel and not traced.
func (h *hookCosts) unfollowed() (sum time.Duration) {
	for _, programs := range h.programs {
		sum += programs * h.call
	}
	return sum
}

// costs is those of a trace's two sides.
type costs struct {
	known bool
	sides [2]hookCosts
}

func costsOf(sources [2]*source) (c costs) {
	a, knownA := hookCostsOf(sources[client])
	b, knownB := hookCostsOf(sources[server])
	// Every message of a kernel passes the hooks of both its traces.
	if sources[client] != sources[server] && sources[client].sharesKernel(sources[server]) {
		a.call += b.call
		b.call = a.call
	}
	return costs{knownA && knownB, [2]hookCosts{a, b}}
}

// route is what a turn's messages showed of their way through the traced kernels.
type route struct {
	hops       uint8   // of the reply, which the request is taken to have too
	atEdge     [2]bool // by the end that received it: a second program has stamped it further out
	sameKernel bool    // of the reply
}

func routeOf(x *exchange) (r route) {
	if x.c != nil {
		r.hops, r.sameKernel = x.c.hops, x.c.signs.Has(event.FromThisKernel)
		r.atEdge[client] = x.c.signs.Has(event.AtEdge)
	}
	if x.s != nil {
		r.atEdge[server] = x.s.signs.Has(event.AtEdge)
	}
	return r
}

// stretchCosts is the hooks' time in the stretch after each stop.
type stretchCosts [stopCount]time.Duration

func (c *costs) of(v view, r reading, way route) (in stretchCosts) {
	if !c.known {
		return in
	}
	near, far := &c.sides[r.sideOf(client)], &c.sides[r.sideOf(server)]
	in[clientSends], in[serverSends] = near.at(event.UserSend), far.at(event.UserSend)
	in[requestHasCome], in[replyHasCome] = far.receiving(way.atEdge[server]), near.receiving(way.atEdge[client])
	in[requestQueued] = far.at(event.SocketIn) + far.at(event.Copy)
	in[replyQueued] = near.at(event.SocketIn) + near.at(event.Copy)
	in[serverReads], in[clientReads] = far.at(event.UserRecv), near.at(event.UserRecv)
	// Both ways through the network are one segment.
	network := near.at(event.DevOut) + 2*time.Duration(way.hops)*near.forwarding()
	switch {
	case v == fromClient && way.sameKernel:
		network += near.unfollowed()
	case v == fromBoth:
		network += far.at(event.DevOut)
	}
	if v == fromClient {
		clear(in[requestComes:replyLeaves])
	}
	in[replyLeaves] = network
	return in
}

// sum returns the cost from one stop to a later one.
func (in *stretchCosts) sum(from, to stop) (sum time.Duration) {
	for _, cost := range in[from:to] {
		sum += cost
	}
	return sum
}

// hooks returns the costs as the analysis takes them, which is each before the stop that ends its stretch.
func (in *stretchCosts) hooks(v view) (hooks []record.Hook) {
	first, last := v.ends()
	for i := first + 1; i <= last; i++ {
		if (shape{view: v}).stamps(i) {
			hooks = append(hooks, record.Hook{Place: stops[i].Place, Before: record.Cost{Timed: in[i-1]}})
		}
	}
	return hooks
}
