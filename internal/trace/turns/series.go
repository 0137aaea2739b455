package turns

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxSeries = 64
	// Fewer turns than this make no series, unless a trace has nothing else.
	fewestTurns = 20
	// Ethernet allows a clock to run this far off its rate.
	clockTolerance = 100e-6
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

	rare     tally // turns in no series, for being too few of their kind
	unsplit  tally // of groups without a turn that could be used
	jumbled  tally // of connections' first and last turns, where too many overlap
	jumbleAt netip.AddrPort
}

func compareGroups(a, b group) int {
	return cmp.Or(cmp.Compare(a.view, b.view), a.server.Compare(b.server), cmp.Compare(a.class, b.class), cmp.Compare(a.stage, b.stage))
}

func newPlan(c *census, ofJob bool) *plan {
	p := &plan{of: map[group]*series{}, rare: c.ungrouped}
	byGroup := map[group]*series{}
	var all []*series
	for _, g := range slices.SortedFunc(maps.Keys(c.groups), compareGroups) {
		t, home := c.groups[g], g
		if home.stage = middle; t.overlapped > openingTurns && float64(t.overlapped) > maxOverlap*float64(t.turns) {
			p.jumbled.merge(*t)
			p.jumbleAt = g.server
			continue
		}
		// First turns pay for accepting and for handshakes. Where they are many, they would blur the others.
		if g.stage == first && t.turns >= fewestTurns && 4*t.turns > cmp.Or(c.groups[home], &tally{}).turns {
			home = g
		}
		if byGroup[home] == nil {
			byGroup[home] = &series{group: home}
			all = append(all, byGroup[home])
		}
		p.of[g] = byGroup[home]
		p.of[g].merge(*t)
	}
	slices.SortStableFunc(all, func(a, b *series) int { return b.used - a.used })
	nothingElse := len(all) > 0 && all[0].used < fewestTurns && len(c.refused) == 0 && p.jumbled.turns == 0
	for _, s := range all {
		switch {
		case s.used == 0:
			p.unsplit.merge(s.tally)
		case len(p.series) < maxSeries && (s.used >= fewestTurns || nothingElse):
			p.series = append(p.series, s)
		default:
			p.rare.merge(s.tally)
		}
	}
	maps.DeleteFunc(p.of, func(_ group, s *series) bool { return !slices.Contains(p.series, s) })
	for _, s := range p.series {
		s.describe(p.nameOf(s.server, ofJob))
	}
	return p
}

// nameOf gives a server a name that another trace of the same program gives it too, so that the two can be compared.
func (p *plan) nameOf(server netip.AddrPort, ofJob bool) string {
	var servers []netip.AddrPort
	for _, s := range p.series {
		if !slices.Contains(servers, s.server) {
			servers = append(servers, s.server)
		}
	}
	switch {
	case ofJob: // ranks listen on ports of chance
		return fmt.Sprint("peer#", slices.Index(servers, server)+1)
	case slices.ContainsFunc(servers, func(other netip.AddrPort) bool { return other != server && other.Port() == server.Port() }):
		return server.String()
	}
	return fmt.Sprint(":", server.Port())
}

func (s *series) describe(operation string) {
	if s.stage == first {
		operation += " first"
	}
	caveat := ""
	switch s.view {
	case fromClient:
		caveat = "seen from the client alone, which cannot rule out pipelining"
	case fromServer:
		operation += " in server"
		caveat = "not a round trip, but the time from a request's arrival at the server to its reply's departure"
	}
	size := s.typicalSize(s.class)
	s.Series = record.Series{
		ID: record.SeriesID(fmt.Sprintf("tcp/%s/%d", operation, size)), Layer: record.TCP, Size: size,
		Conditions: record.Conditions{Operation: record.Operation(operation)}, Count: s.used,
		Title: "TCP", Transport: record.OverTCP, Answerer: record.ByProgram, Caveat: caveat,
		OneWay: 2*min(s.requests, s.replies) < max(s.requests, s.replies),
		Paths:  []*record.StampPath{pathOf(s.view)},
		Settings: map[record.Role][]record.Fact{
			record.Prober:    {{Name: "mean request", Value: units.Count(s.requests/int64(s.used)) + " B"}},
			record.Reflector: {{Name: "mean reply", Value: units.Count(s.replies/int64(s.used)) + " B"}, {Name: "address", Value: s.server.String()}},
		},
	}
}

// addDoubts says what may be wrong with a series' figures.
func (s *series) addDoubts(twoClocks bool) {
	if float64(s.used) < (1-maxOverlap)*float64(s.turns) {
		s.Doubts = append(s.Doubts, record.Doubt{
			Code: notice.FewTurns, Over: record.RoundTrip, Under: record.RoundTrip,
			Text: "over 5% of the turns were not seen whole, and those may differ from the rest",
		})
	}
	if twoClocks && s.view == fromBoth && clockTolerance*float64(s.inServer) > 0.1*float64(s.between) {
		s.Doubts = append(s.Doubts, record.Doubt{
			Code: notice.ClockRates, Over: record.Network, Under: record.Network,
			Text: "network is the small difference of two long times on two clocks, so it is a tenth off " +
				"if their rates differ by 100 ppm; under NTP they differ far less",
		})
	}
}

// joinedShare is the share of a series' turns that both hosts saw whole.
func (s *series) joinedShare() float64 {
	if s.view != fromBoth {
		return 0
	}
	return float64(s.used) / float64(s.turns)
}
