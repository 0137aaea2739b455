package turns

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxSeries = 64
	// Fewer turns than this make no series, unless a trace has nothing else.
	fewestTurns = 20
)

// series is one or more groups that are reported together.
type series struct {
	record.Series
	group
	tally
}

// plan is the series that a census leads to.
type plan struct {
	series []*series // the busiest first
	of     map[group]*series

	// The rest is of the forward reading.
	rare     tally // turns in no series, for being too few of their kind
	unsplit  tally // of groups without a turn that could be used
	jumbled  tally // of connections' first and last turns, where too many overlap
	jumbleAt netip.AddrPort
	jumbles  map[group]bool
}

func compareGroups(a, b group) int {
	return cmp.Or(cmp.Compare(a.reading, b.reading), cmp.Compare(a.view, b.view), a.server.Compare(b.server),
		cmp.Compare(a.class, b.class), cmp.Compare(a.stage, b.stage))
}

func newPlan(c *census, ofJob bool) *plan {
	p := &plan{of: map[group]*series{}, jumbles: map[group]bool{}, rare: c.ungrouped}
	all := p.gather(c.groups)
	slices.SortStableFunc(all, func(a, b *series) int {
		return cmp.Or(cmp.Compare(a.reading, b.reading), b.used-a.used)
	})
	hasMany := slices.ContainsFunc(all, func(s *series) bool { return s.used >= fewestTurns })
	nothingElse := !hasMany && c.refusals[Pipelined].count+c.refusals[Streaming].count+p.jumbled.turns == 0
	for _, s := range all {
		switch {
		case s.used > 0 && len(p.series) < maxSeries && (s.used >= fewestTurns || nothingElse):
			p.series = append(p.series, s)
		case s.reading == backward:
		case s.used == 0:
			p.unsplit.merge(&s.tally)
		default:
			p.rare.merge(&s.tally)
		}
	}
	maps.DeleteFunc(p.of, func(_ group, s *series) bool { return !slices.Contains(p.series, s) })
	for _, s := range p.series {
		s.describe(p.operationOf(s, ofJob))
	}
	return p
}

// gather puts each group into a series that may yet turn out too small.
func (p *plan) gather(groups map[group]*tally) (all []*series) {
	byGroup := map[group]*series{}
	for _, g := range slices.SortedFunc(maps.Keys(groups), compareGroups) {
		t, home := groups[g], g
		const byChance = 3
		if t.overlapped > byChance && float64(t.overlapped) > maxOverlap*float64(t.turns) {
			p.jumbles[g] = true
			if g.reading == forward {
				p.jumbled.merge(t)
				p.jumbleAt = g.server
			}
			continue
		}
		// First turns pay for accepting and for handshakes. Where they are many, they would blur the others.
		home.stage = middle
		if g.stage == first && t.turns >= fewestTurns && 4*t.turns > cmp.Or(groups[home], &tally{}).turns {
			home = g
		}
		if byGroup[home] == nil {
			byGroup[home] = &series{group: home}
			all = append(all, byGroup[home])
		}
		p.of[g] = byGroup[home]
		p.of[g].merge(t)
	}
	return all
}

// operationOf gives a series a name that another trace of the same program gives it too, so that they can be compared.
func (p *plan) operationOf(s *series, ofJob bool) string {
	var servers []netip.AddrPort
	for _, other := range p.series {
		if !slices.Contains(servers, other.server) {
			servers = append(servers, other.server)
		}
	}
	name := fmt.Sprint(":", s.server.Port())
	sharesPort := func(other netip.AddrPort) bool { return other != s.server && other.Port() == s.server.Port() }
	if ofJob { // ranks listen on ports of chance
		name = fmt.Sprint("peer#", slices.Index(servers, s.server)+1)
	} else if slices.ContainsFunc(servers, sharesPort) {
		name = s.server.String()
	}
	if s.reading == backward {
		name += " backwards"
	}
	if s.stage == first {
		name += " first"
	}
	isJoined := func(other *series) bool { return other.view == fromBoth && other.server == s.server }
	if s.view == fromServer {
		name += " in server"
	} else if s.view == fromClient && slices.ContainsFunc(p.series, isJoined) {
		name += " from client"
	}
	return name
}

func (s *series) shape() shape { return shape{s.view, s.longRequests} }

func (s *series) describe(operation string) {
	var caveats []string
	if s.reading == backward {
		caveats = append(caveats, "read backwards, with the end that accepted the connection as the prober")
	}
	switch s.view {
	case fromClient:
		caveats = append(caveats, "seen from the client alone, which cannot rule out pipelining")
	case fromServer:
		caveats = append(caveats,
			"not a round trip, but the time from a request's arrival at the server to its reply's departure")
	}
	size, used := s.typicalSize(s.class), int64(s.used)
	s.Series = record.Series{
		ID: record.SeriesID(fmt.Sprintf("tcp/%s/%d", operation, size)), Layer: record.TCP, Size: size,
		Conditions: record.Conditions{Operation: record.Operation(operation)}, Count: s.used,
		Title: "TCP", Transport: record.OverTCP, Answerer: record.ByProgram, Caveat: strings.Join(caveats, "; "),
		OneWay: 2*min(s.requests, s.replies) < max(s.requests, s.replies),
		Paths:  []*record.StampPath{s.shape().path()},
		Settings: map[record.Role][]record.Fact{
			record.Prober: {{Name: "mean request", Value: units.Count(s.requests/used) + " B"}},
			record.Reflector: {
				{Name: "mean reply", Value: units.Count(s.replies/used) + " B"},
				{Name: "address", Value: s.server.String()},
			},
		},
	}
}

// joinedShare is the share of a series' turns that both hosts saw whole.
func (s *series) joinedShare() float64 {
	if s.view != fromBoth {
		return 0
	}
	return float64(s.served) / float64(s.turns+s.unjoined)
}
