package turns

import (
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

func turnsOf(n int) string       { return units.Counted(n, "turn", "turns") }
func connectionsOf(n int) string { return units.Counted(n, "connection", "connections") }

func (r refusals) String() string {
	if r.count == 1 {
		return "the connection to " + r.server.String()
	}
	return fmt.Sprintf("%s (the first to %s)", connectionsOf(r.count), r.server)
}

// warn adds what kept turns out of the figures.
func (t *Trace) warn(h *record.Header) {
	if r := t.census.refusals[Pipelined]; r.count > 0 {
		h.Warnf(notice.Pipelined, "refused %s as pipelined or multiplexed: in %s of the turns requests and replies overlap, "+
			"so the bytes do not say which reply answers which request; trace with one request in flight on a connection",
			r, units.Percent(r.shares/float64(r.count)))
	}
	if r := t.census.refusals[Streaming]; r.count > 0 {
		h.Warnf(notice.Streaming, "refused %s: a turn with %s sends or more is a stream, or one of several links that "+
			"share the messages, and not a request and its reply", r, units.Count(streamingSends))
	}
	if p := t.plan; p.jumbled.turns > 0 {
		h.Warnf(notice.EdgeTurns, "left out %s at the starts and ends of connections, as to %s: in %s of them both ends "+
			"talk at once, as after a TLS handshake or with pipelining", turnsOf(p.jumbled.turns), p.jumbleAt,
			units.Percent(float64(p.jumbled.overlapped)/float64(p.jumbled.turns)))
	}
	for _, s := range t.distinctSources() {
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
	if t.stranger != nil {
		h.Warnf(notice.NotJoined, "%s saw none of this host's connections, so only this host is reported; "+
			"a proxy between them makes connections of its own", t.stranger.host.Name)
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

// note adds what the figures rest on.
func (t *Trace) note(h *record.Header) {
	var joined tally
	for _, s := range t.plan.series {
		if s.view == fromBoth {
			joined.merge(s.tally)
		}
	}
	if joined.turns > 0 {
		h.Notef(notice.Joined, "An exchange is a turn of the program: bytes from the client (prober), then bytes back from the "+
			"server (reflector). Both ends saw %s of %s whole (%s).", units.Count(joined.used), turnsOf(joined.turns),
			units.Percent(float64(joined.used)/float64(joined.turns)))
	}
	if t.has(fromClient) {
		h.Notef(notice.OneEnd, "Only the client was traced. A trace of the server, by --ssh or joined by 'rawlat report', "+
			"would add the network, the server's stack, wake-up and turnaround, and a sure check for pipelining.")
	}
	if t.has(fromServer) {
		h.Notef(notice.OneEnd, "Only the server was traced. A trace of the client, by --ssh or joined by 'rawlat report', "+
			"would add the round trip, the network, and the client's stack and wake-up.")
	}
	a, b := t.sources[client], t.sources[server]
	if a.header.Plan.Explain != b.header.Plan.Explain {
		h.Notef(notice.NotTraced, "Only one host was traced with --explain, so what held up the other is unexplained.")
	}
	if t.swapped {
		h.Notef(notice.Direction, "The client is the host that was named second, %s, since it made every connection.", a.host.Name)
	} else if back := b.madeTo(a); back > 0 && !t.alone() && !a.ofJob() && !b.ofJob() && a.madeTo(a) == 0 {
		h.Notef(notice.Direction, "Left out: %s that the server made to the client. To see those, take the hosts "+
			"the other way round.", connectionsOf(back))
	}
	if rare := t.plan.rare; rare.turns > 0 {
		h.Notef(notice.LeftOut, "Left out: %s of sizes or servers too rare for a series; the slowest took %s.",
			turnsOf(rare.turns), units.Time(rare.slowest))
	}
	if unsplit := t.plan.unsplit; unsplit.turns > 0 {
		h.Notef(notice.LeftOut, "Left out: %s of sizes or servers of which none was seen whole%s.",
			turnsOf(unsplit.turns), text.When(!t.alone(), " by both hosts"))
	}
	if t.census.silent > 0 && len(t.plan.series) > 0 {
		h.Notef(notice.LeftOut, "Left out: %s without a request and its reply.", connectionsOf(t.census.silent))
	}
}

// Document returns the report of a run, with a table of the connections.
func (r *Result) Document() document.Document {
	const onTerminal = 5
	d := compose.Run(r.Summary)
	d.Section("Connections", "")
	d.Add(document.Long, r.table(r.Connections))
	if len(r.Connections) > 1 || slices.ContainsFunc(r.Connections, func(c Connection) bool { return c.Refused != "" }) {
		d.Add(document.Short, r.table(r.Connections[:min(onTerminal, len(r.Connections))]))
	}
	return d
}

func (r *Result) table(connections []Connection) document.Table {
	t := document.Table{Name: "connections", Caption: "Connections, with means in µs"}
	if len(connections) < r.AllConnections {
		t.Caption += fmt.Sprintf(": the busiest %d of %s", len(connections), units.Count(r.AllConnections))
	}
	micros := func(head string, d time.Duration) document.Cell {
		return document.Number(head, text.When(d != 0, units.Digits(float64(d)/1e3)))
	}
	for _, c := range connections {
		t.Add(document.Words("client", c.Client.String()), document.Words("server", c.Server.String()),
			document.Number("turns", units.Count(c.Turns)), document.Number("used", units.Count(c.Used)).At(document.Long),
			micros("round trip", c.Mean), micros("network", c.Network).At(document.Long), micros("turnaround", c.Turnaround),
			micros("slowest", c.Max).At(document.Long), document.Words("refused", string(c.Refused)))
	}
	return t
}
