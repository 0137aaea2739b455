package turns

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

func turnsOf(n int) string       { return units.Counted(n, "turn", "turns") }
func connectionsOf(n int) string { return units.Counted(n, "connection", "connections") }

func (n *incidents) String() string {
	if n.count == 1 {
		return "the connection to " + n.server.String()
	}
	return fmt.Sprintf("%s (the first to %s)", connectionsOf(n.count), n.server)
}

// warn adds what kept turns out of the figures.
func (t *Trace) warn(h *record.Header) {
	if r := t.census.refusals[Pipelined]; r.count > 0 {
		h.Warnf(notice.Pipelined,
			"refused %s as pipelined or multiplexed: in %s of the turns requests and replies overlap, "+
				"so the bytes do not say which reply answers which request; "+
				"trace with one request in flight on a connection",
			r, units.Percent(r.shares/float64(r.count)))
	}
	if r := t.census.refusals[Streaming]; r.count > 0 {
		h.Warnf(notice.Streaming, "refused %s: a turn with %s sends or more is a stream, or one of several links that "+
			"share the messages, and not a request and its reply", r, units.Count(streamingSends))
	}
	if p := t.plan; p.jumbled.turns > 0 {
		h.Warnf(notice.EdgeTurns,
			"left out %s at the starts and ends of connections, as to %s: in %s of them both ends "+
				"talk at once, as with pipelining", turnsOf(p.jumbled.turns), p.jumbleAt,
			units.Percent(float64(p.jumbled.overlapped)/float64(p.jumbled.turns)))
	}
	for _, s := range t.distinctSources() {
		s.warn(h)
	}
	t.warnOfBlindSpots(h)
	if t.stranger != nil && t.stranger.ended != record.Missing { // else the trailer says why it has nothing
		h.Warnf(notice.NotJoined,
			"%s saw none of this host's connections, so only this host is reported; a proxy between "+
				"them makes connections of its own, and behind NAT the far end needs --port", t.stranger.host.Name)
	}
	switch {
	case len(t.plan.series) > 0 || len(t.census.refused) > 0 || t.plan.jumbled.turns > 0:
	case t.census.connections == 0:
		h.Warnf(notice.NoTurns, "no TCP connection was seen: traffic by UDP, shared memory or RDMA is not traced, "+
			"and a program that a daemon starts, as in a container, takes --port")
	default:
		h.Warnf(notice.NoTurns, "%s had no request and reply that could be split", connectionsOf(t.census.connections))
	}
}

func (s *source) warn(h *record.Header) {
	if s.lost > 0 {
		h.Warnf(notice.LostEvents, "%s lost %s events, because rawlat could not read them in time; the turns around "+
			"each gap are left out: give it a CPU and a faster disk, or trace less", s.host.Name, units.Count(s.lost))
	}
	if s.unexplained > 0 {
		h.Warnf(notice.EventsLost, "%s had more threads or events than --explain has room for, "+
			"so some slow turns may go unexplained", s.host.Name)
	}
	if s.unfollowed > 0 {
		h.Warnf(notice.Unfollowed, "%s had more connections than a trace follows (65,536 at once, %s in all), "+
			"and the rest are left out", s.host.Name, units.Count(maxConnections))
	}
}

// blindWords says what it means that bytes were not seen at a point.
var blindWords = map[record.Point]string{
	record.UserSend: "no call that sends wrote them, as where a socket map forwards them",
	record.UserRecv: "no call read them all, as where a socket map forwards them, or a program gives up",
	record.DevOut:   "no interface sent them in the clear, as under IPsec; the stretches on both sides of it are one",
	record.DevIn: "no interface received them in the clear and with their sequence numbers, as under IPsec or " +
		"a SYN proxy; the stretches on both sides of it are one",
}

// warnOfBlindSpots names the points at which a host lost sight of more than a stray turn's bytes.
func (t *Trace) warnOfBlindSpots(h *record.Header) {
	const strayShare = 0.01
	for _, spot := range slices.SortedFunc(maps.Keys(t.census.blindSpots), func(a, b blindSpot) int {
		return cmp.Or(a.side-b.side, cmp.Compare(a.point, b.point))
	}) {
		if count := t.census.blindSpots[spot]; float64(count) > strayShare*float64(t.census.turns) {
			h.Warnf(notice.UnseenBytes, "%s lost the bytes of %s at the %s's %s: %s", t.sources[spot.side].host.Name,
				turnsOf(count), [...]string{"client", "server"}[spot.side], spot.point, blindWords[spot.point])
		}
	}
}

// note adds what the figures rest on.
func (t *Trace) note(h *record.Header) {
	t.noteViews(h)
	a, b := t.sources[client], t.sources[server]
	if a.header.Plan.Explain != b.header.Plan.Explain {
		h.Notef(notice.NotTraced, "Only one host was traced with --explain, so what held up the other is unexplained.")
	}
	if t.swapped {
		h.Notef(notice.Direction, "The client is the host that was named second, %s, since it made every connection.",
			a.host.Name)
	} else if back := b.madeTo(a); back > 0 && !t.alone() && !a.ofJob() && !b.ofJob() && a.madeTo(a) == 0 {
		h.Notef(notice.Direction, "Left out: %s that the server made to the client. To see those, take the hosts "+
			"the other way round.", connectionsOf(back))
	}
	if slices.ContainsFunc(t.plan.series, func(s *series) bool { return s.reading == backward }) {
		h.Notef(notice.BothReadings,
			"The end that accepted spoke first on %s, so there are two readings. If that was a "+
				"server's greeting, ignore the series named backwards. If the end that connected answers, as "+
				"a worker does, only those are its turns.", &t.census.greeted)
	}
	if t.drift.rate != 0 {
		h.Notef(notice.ClockRates, "The turns show that the server's clock runs %+.1f ppm against the client's, "+
			"and its times are put on the client's rate.", t.drift.rate*1e6)
	}
	if silences := &t.census.silences; silences.count > 0 {
		h.Notef(notice.Unanswered, "The client's last bytes on %s had no reply, for up to %s.", silences,
			units.Time(silences.longest))
	}
	t.noteLeftOut(h)
}

func (t *Trace) noteViews(h *record.Header) {
	var joined tally
	for _, s := range t.plan.series {
		if s.view == fromBoth && s.reading == forward {
			joined.merge(&s.tally)
		}
	}
	if all := joined.turns + joined.unjoined; all > 0 {
		h.Notef(notice.Joined,
			"An exchange is a turn of the program: bytes from the client (prober), then bytes back from the "+
				"server (reflector). Both ends saw %s of %s whole (%s).", units.Count(joined.served), turnsOf(all),
			units.Percent(float64(joined.served)/float64(all)))
	}
	switch {
	case t.has(fromClient) && !t.alone():
		h.Notef(notice.OneEnd, "Turns that the server's trace does not cover are given as the client alone saw them.")
	case t.has(fromClient) && t.stranger == nil:
		h.Notef(notice.OneEnd,
			"Only the client was traced. A trace of the server, by --ssh or joined by 'rawlat report', "+
				"would add the network, the server's stack, wake-up and turnaround, and a sure check for pipelining.")
	}
	if t.has(fromServer) {
		h.Notef(notice.OneEnd,
			"Only the server was traced. A trace of the client, by --ssh or joined by 'rawlat report', "+
				"would add the round trip, the network, and the client's stack and wake-up.")
	}
}

func (t *Trace) noteLeftOut(h *record.Header) {
	if rare := t.plan.rare; rare.turns > 0 {
		h.Notef(notice.LeftOut, "In no series: %s of rare sizes or servers; the slowest took %s.",
			turnsOf(rare.turns), units.Time(rare.slowest))
	}
	if unsplit := t.plan.unsplit; unsplit.turns > 0 {
		h.Notef(notice.LeftOut, "Left out: %s that could not be followed from the request to the read of its reply, "+
			"as where both ends talk at once in HTTP/2.", turnsOf(unsplit.turns))
	}
	if t.census.silent > 0 && len(t.plan.series) > 0 {
		h.Notef(notice.LeftOut, "Left out: %s without a request and its reply.", connectionsOf(t.census.silent))
	}
}

// noteCommand says where a command's wall time is not all that it seems.
func (t *Trace) noteCommand(r *Result, s *source) {
	if failed := r.Elapsed.failed; failed > 0 {
		if t.census.connections == 0 { // that would send the reader to look for another protocol
			r.Withdraw(notice.NoTurns)
			r.Concerns.Withdraw(notice.NoTurns)
		}
		r.Warnf(notice.NotConnected, "%s of the command to connect came to nothing: refused, unanswered or given up",
			units.Counted(failed, "attempt", "attempts"))
	}
	if traced := s.tracedCommand(); traced.To < s.command.To {
		r.Notef(notice.LeftOut, "Left out of the command's time: the %s that it ran on after the trace.",
			units.Time(between(traced.To, s.command.To)))
	}
}

// noteCost says what the trace did to the program.
func (t *Trace) noteCost(r *Result, bySeries map[*series]int) {
	for _, s := range t.distinctSources() {
		if s.cost != nil && s.cost.Failure != "" {
			r.Warnf(notice.TraceCost, "%s could not measure what its hooks cost, so the figures include that: %s",
				s.host.Name, s.cost.Failure)
		}
	}
	if len(r.Series) > 0 && r.Series[0].Instrument.Known() {
		r.Notef(notice.TraceCost,
			"While it was traced, each of the program's turns took some %s longer than is shown, "+
				"in rawlat's hooks. "+
				"Its own figures and its wall time include that.", units.Time(r.Series[0].Instrument.Value.Duration()))
	}
	setAside := 0
	for _, turns := range bySeries {
		setAside += turns
	}
	if setAside > 0 {
		r.Notef(notice.LeftOut, "Left out: %s that rawlat itself held up, by taking a CPU to write the file.",
			turnsOf(setAside))
	}
}
