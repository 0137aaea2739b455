package turns

import (
	"cmp"
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Above this share of overlapping turns, the clean ones are no fair sample of the rest.
	maxOverlap = 0.05
	// maxGroups bounds the combinations of server and size that are counted apart.
	maxGroups = 1 << 14
	// listed is how many connections a result names, the busiest first.
	listed = 100
	// Sizes up to this are one class, and from here each class is twice the one before.
	smallestClass = 64
)

// group is the turns to one server that are of about one size.
type group struct {
	view   view
	server netip.AddrPort
	class  int64 // the largest size
	stage  stage
}

func groupOf(l *link, t *turn) group {
	return group{l.view, l.server, 1 << bits.Len64(uint64(max(t.size(), smallestClass)-1)), t.stage}
}

// tally counts the turns of a group.
type tally struct {
	turns, used, overlapped int
	// The rest is of those that are used.
	requests, replies int64 // bytes
	time, slowest     time.Duration
	inServer, between time.Duration // where both hosts saw them
	turnaround        time.Duration
	// size is the commonest, if lead says that it is: see Boyer and Moore's majority vote.
	size int64
	lead int
}

func (t *tally) merge(o tally) {
	t.turns, t.used, t.overlapped = t.turns+o.turns, t.used+o.used, t.overlapped+o.overlapped
	t.requests, t.replies = t.requests+o.requests, t.replies+o.replies
	t.time, t.slowest, t.turnaround = t.time+o.time, max(t.slowest, o.slowest), t.turnaround+o.turnaround
	t.inServer, t.between = t.inServer+o.inServer, t.between+o.between
	switch {
	case t.size == o.size:
		t.lead += o.lead
	case t.lead >= o.lead:
		t.lead -= o.lead
	default:
		t.size, t.lead = o.size, o.lead-t.lead
	}
}

func tallyOf(l *link, c, s *turn) tally {
	one := tally{turns: 1}
	if c != nil && c.overlaps && !c.unsure || s != nil && s.overlaps && !s.unsure {
		one.overlapped = 1
	}
	if !l.usable(c, s) {
		return one
	}
	t := cmp.Or(c, s)
	one.used, one.requests, one.replies, one.size, one.lead = 1, t.request.size(), t.reply.size(), t.size(), 1
	if s != nil {
		one.inServer, one.turnaround = time.Duration(s.devOut-s.devIn), time.Duration(s.userSend-s.userRecv)
		one.time = one.inServer
	}
	if c != nil {
		one.time, one.between = time.Duration(c.userRecv-c.userSend), time.Duration(c.devIn-c.devOut)-one.inServer
	}
	one.slowest = one.time
	return one
}

// linkTally counts the turns of a connection until it is known whether they can be used.
type linkTally struct {
	ends   [2]struct{ turns, overlapped, streamed int }
	groups []groupTally
}

type groupTally struct {
	group
	tally
}

// Refusal says why a connection cannot be split.
type Refusal string

// The refusals.
const (
	Pipelined Refusal = "pipelined"
	Streaming Refusal = "streaming"
)

// refusal also returns the share of the turns that gave cause.
func (t *linkTally) refusal() (why Refusal, share float64) {
	for _, end := range t.ends {
		turns := float64(max(1, end.turns))
		if overlapped := float64(end.overlapped) / turns; overlapped > max(maxOverlap, share) {
			why, share = Pipelined, overlapped
		}
		if streamed := float64(end.streamed) / turns; streamed > max(maxOverlap, share) {
			why, share = Streaming, streamed
		}
	}
	return why, share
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
}

// refusals is the connections that were refused for one reason.
type refusals struct {
	count  int
	shares float64
	server netip.AddrPort // of the first
}

// census is the pass that decides which connections can be split, and what series their turns make.
type census struct {
	groups      map[group]*tally
	ungrouped   tally // past maxGroups
	refused     map[linkID]bool
	refusals    map[Refusal]refusals
	connections int
	silent      int // connections without a turn
	busiest     []Connection
}

func newCensus() *census {
	return &census{groups: map[group]*tally{}, refused: map[linkID]bool{}, refusals: map[Refusal]refusals{}}
}

func (*census) happened(int, *record.Activity) {}

func (*census) seen(l *link, end int, t *turn) {
	if t.unsure {
		return
	}
	counts := &l.tally.ends[end]
	counts.turns++
	if t.overlaps && t.stage == middle {
		counts.overlapped++
	}
	if t.streams {
		counts.streamed++
	}
}

func (*census) settled(l *link, c, s *turn) error {
	g := groupOf(l, cmp.Or(c, s))
	i := slices.IndexFunc(l.tally.groups, func(known groupTally) bool { return known.group == g })
	if i < 0 {
		i, l.tally.groups = len(l.tally.groups), append(l.tally.groups, groupTally{group: g})
	}
	l.tally.groups[i].merge(tallyOf(l, c, s))
	return nil
}

func (c *census) closed(l *link) {
	var all tally
	for _, g := range l.tally.groups {
		all.merge(g.tally)
	}
	why, share := l.tally.refusal()
	if c.connections++; all.turns == 0 && why == "" {
		c.silent++
		return
	}
	connection := Connection{Client: l.client, Server: l.server, Turns: all.turns, Refused: why}
	if why != "" {
		before := c.refusals[why]
		c.refused[l.linkID] = true
		c.refusals[why] = refusals{before.count + 1, before.shares + share, cmp.Or(before.server, l.server)}
	} else {
		connection.describe(l.view, all)
		c.addGroups(l.tally.groups)
	}
	if c.busiest = append(c.busiest, connection); len(c.busiest) == 2*listed {
		c.keepBusiest()
	}
}

func (c *Connection) describe(v view, all tally) {
	used := time.Duration(max(1, all.used))
	c.Used, c.Turnaround = all.used, all.turnaround/used
	if v != fromServer {
		c.Mean, c.Max = all.time/used, all.slowest
	}
	if v == fromBoth {
		c.Network = all.between / used
	}
}

func (c *census) addGroups(groups []groupTally) {
	for _, g := range groups {
		if c.groups[g.group] == nil && len(c.groups) < maxGroups {
			c.groups[g.group] = &tally{}
		}
		cmp.Or(c.groups[g.group], &c.ungrouped).merge(g.tally)
	}
}

func (c *census) keepBusiest() {
	slices.SortStableFunc(c.busiest, func(a, b Connection) int { return cmp.Or(b.Turns-a.Turns, a.Client.Compare(b.Client)) })
	c.busiest = c.busiest[:min(listed, len(c.busiest))]
}

// typicalSize is the size that most turns have exactly, or else the largest of their class.
func (t *tally) typicalSize(class int64) record.Size {
	if 2*t.lead >= t.used {
		return record.Size(t.size)
	}
	return record.Size(class)
}
