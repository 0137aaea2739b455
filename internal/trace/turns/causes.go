package turns

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file says what a trace's turns waited for. Each turn goes to its longest wait.

const (
	// Every turn is woken and crosses a stack and a network, and every send takes time. Below this that is no finding.
	longWait = 200 * time.Microsecond
	// A cause is named if it has this share of the time of all turns.
	leastShare = 0.02
	mostNamed  = 6
	mostCauses = 1 << 12
)

// Cause is the turns of one series whose longest wait was of one kind.
type Cause struct {
	Cause cause.Cause `json:"cause"`
	// Host is the end whose doing it is, or whose sending it held up.
	Host record.Role `json:"host,omitempty"`
	// Series is empty for turns that are too rare for one.
	Series record.SeriesID `json:"series,omitempty"`
	Server netip.AddrPort  `json:"server"`
	// With is the peer of the other connection, if one took most of the time.
	With  netip.AddrPort `json:"with,omitzero"`
	Turns int            `json:"turns"`
	Mean  time.Duration  `json:"mean_ns"`
	// Share is that of the time of all the trace's turns.
	Share  float64 `json:"share"`
	Text   string  `json:"text"`
	Advice string  `json:"advice"`
}

type causeKey struct {
	cause  cause.Cause
	end    int
	home   *series
	server netip.AddrPort
}

type causeSum struct {
	causeKey
	turns   int
	time    time.Duration
	with    vote[netip.AddrPort]
	greeted bool
}

type causeTally struct {
	sums  map[causeKey]*causeSum
	turns map[causeKey]int // of each series or server, under a key with no cause
	time  time.Duration
}

// add takes a turn, and returns its longest wait if that is a finding.
func (c *causeTally) add(x *exchange, home *series, waits []wait, costs stretchCosts) (longest wait) {
	if c.sums == nil {
		c.sums, c.turns = map[causeKey]*causeSum{}, map[causeKey]int{}
	}
	for i, w := range waits {
		w.time = max(w.time-costs[w.in], 0)
		c.time += w.time
		// One cause may have a wait in two segments.
		for _, earlier := range waits[:i] {
			if earlier.cause == w.cause && earlier.end == w.end {
				w.time += max(earlier.time-costs[earlier.in], 0)
			}
		}
		if w.time > longest.time {
			longest = w
		}
	}
	key := causeKey{home: home, server: x.server}
	if len(c.sums) >= mostCauses || len(c.turns) >= mostCauses {
		key.server = netip.AddrPort{}
	}
	c.turns[key]++
	isEveryTurns := !longest.isOfProgram() || longest.cause == cause.SenderPause
	if longest.time == 0 || isEveryTurns && longest.time < longWait {
		return wait{}
	}
	key.cause, key.end = longest.cause, longest.end
	if c.sums[key] == nil {
		c.sums[key] = &causeSum{causeKey: key}
	}
	sum := c.sums[key]
	sum.turns, sum.time, sum.greeted = sum.turns+1, sum.time+longest.time, sum.greeted || x.greeted
	sum.with.merge(vote[netip.AddrPort]{*cmp.Or(longest.with, &netip.AddrPort{}), int64(longest.time)})
	return longest
}

// named returns the causes that are worth a reader's time, the largest first.
func (c *causeTally) named() []Cause {
	sums := slices.SortedFunc(maps.Values(c.sums), func(a, b *causeSum) int {
		return cmp.Or(cmp.Compare(b.time, a.time), cmp.Compare(a.cause, b.cause), a.end-b.end,
			a.server.Compare(b.server), b.turns-a.turns)
	})
	sums = slices.DeleteFunc(sums, func(s *causeSum) bool { return float64(s.time) < leastShare*float64(c.time) })
	// A slow request and one that it holds up wait about as long. The wait is what says that there are two.
	isBehind := func(s *causeSum) bool {
		return s.cause == cause.OtherConnection && sums[0].cause == cause.Turnaround && s.server == sums[0].server &&
			2*s.time >= sums[0].time
	}
	if i := slices.IndexFunc(sums, isBehind); i > 0 {
		sums = slices.Concat(sums[i:i+1], sums[:i], sums[i+1:])
	}
	named := []Cause{}
	for _, s := range sums[:min(len(sums), mostNamed)] {
		named = append(named, s.describe(c.turns[causeKey{home: s.home, server: s.server}], c.time))
	}
	return named
}

func (s *causeSum) describe(outOf int, allTime time.Duration) Cause {
	c := Cause{
		Cause: s.cause, Server: s.server, Turns: s.turns, Mean: s.time / time.Duration(s.turns),
		Share: float64(s.time) / float64(allTime),
	}
	if s.end != noEnd {
		c.Host = role(s.end)
	}
	if 2*s.with.lead >= int64(s.time) {
		c.With = s.with.value
	}
	where := ""
	if s.home != nil {
		varies := text.When(int64(s.home.Size) != s.home.size.value, "up to ")
		c.Series, where = s.home.ID, " of "+varies+units.Count(int64(s.home.Size))+" B"
	}
	if s.server.IsValid() {
		where += " to " + s.server.String()
	}
	var what string
	what, c.Advice = wordsFor(s.cause, s.end, c.With)
	some := text.When(s.turns < outOf, units.Count(s.turns)+" of the ") + turnsOf(outOf)
	c.Text = fmt.Sprintf("%s: %s%s in %s%s, which is %s of all the turns' time",
		what, units.Time(c.Mean), text.When(s.turns > 1, " on average"), some, where, units.Percent(c.Share))
	if s.greeted {
		c.Text += ", if the end that connected is the one that asks"
	}
	return c
}

// wordsFor says what a cause is, and what to try against it.
func wordsFor(c cause.Cause, end int, with netip.AddrPort) (what, advice string) {
	who := map[int]string{client: "client", server: "server"}[end]
	switch c {
	case cause.Turnaround:
		return "The server's own work, in its turnaround from reading a request to answering it",
			"profile the server, or read its log of slow requests; its waits for disks, " +
				"locks and other servers are in this too"
	case cause.OtherConnection:
		what = "The " + who + " was busy with another connection"
		if with.IsValid() {
			what += ", that with " + with.String()
		}
		return what, "find and shorten what it does for the others, or give it more threads or processes"
	case cause.Nagle:
		return "Nagle's algorithm held the " + who + "'s bytes until a delayed ACK came",
			"set TCP_NODELAY on the " + who + "'s socket, or have it send each message in one write"
	case cause.ReceiveWindow:
		return "The " + who + "'s receive window was full",
			"raise SO_RCVBUF on the " + who + ", or leave it unset so that the kernel tunes it (tcp_rmem), " +
				"and have it read sooner"
	case cause.SendBuffer:
		return "The " + who + "'s send buffer was full",
			"raise SO_SNDBUF on the " + who + ", or leave it unset so that the kernel tunes it (tcp_wmem)"
	case cause.SenderPause:
		return "The " + who + " paused between the sends of one message",
			"look at what the " + who + " does between its writes, such as reading a file, " +
				"encrypting or waiting for another server"
	case cause.Retransmission:
		return "The " + who + " had to retransmit", "find the loss in the counters of the hosts and the switches"
	case cause.WakeUp:
		return "The " + who + " was slow to read what had come",
			"--explain says whether it waited for a CPU; if not, it was at work on something that was not traced"
	case inStack:
		return "The " + who + "'s own network stack", "look at its queues, firewall and eBPF programs; " +
			"'rawlat doctor' lists them"
	case inTransfer:
		return "The transfer of the " + who + "'s long messages", "send less, or look at the slowest link; " +
			"a new connection also starts slowly, and an untraced sender's pauses are in this too"
	case inNetwork:
		return "The way between the two hosts", "'rawlat run' measures that by itself"
	}
	return "The network and the server, which was not traced", "trace the server too, with --ssh"
}
