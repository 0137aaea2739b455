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
	// listed is how many connections a result names, the busiest first, and how many turns.
	listed = 100
	// Sizes up to this are one class, and from here each class is twice the one before.
	smallestClass = 64
	// A connection's last bytes may want no reply, as a goodbye does not. One that stays open this long did wait.
	longUnanswered = time.Second
)

// group is the turns to one server that are of about one size.
type group struct {
	view    view
	reading reading
	server  netip.AddrPort
	class   int64 // the largest size
	stage   stage
}

func groupOf(x *exchange) group {
	t := x.lead()
	return group{x.view, x.reading, x.server, 1 << bits.Len64(uint64(max(t.size(), smallestClass)-1)), t.stage}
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

func (t *linkTally) add(g group, one *tally) {
	i := slices.IndexFunc(t.groups, func(known groupTally) bool { return known.group == g })
	if i < 0 {
		i, t.groups = len(t.groups), append(t.groups, groupTally{group: g})
	}
	t.groups[i].merge(one)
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

// incidents is the connections that one thing happened to.
type incidents struct {
	count  int
	server netip.AddrPort // of the first
	// shares is the sum, for refusals, of the shares of turns that gave cause. longest is, for silences, the longest.
	shares  float64
	longest time.Duration
}

func (n *incidents) add(l *link) { n.count, n.server = n.count+1, cmp.Or(n.server, l.server) }

// blindSpot is a point of a side's host at which bytes were not seen.
type blindSpot struct {
	side  int
	point record.Point
}

// census is the pass that decides which connections can be split, and what series their turns make.
type census struct {
	groups      map[group]*tally
	ungrouped   tally // past maxGroups
	refused     map[linkID]bool
	refusals    map[Refusal]*incidents
	silences    incidents // ended on a request
	greeted     incidents // are read both ways
	blindSpots  map[blindSpot]int
	turns       int
	connections int
	silent      int // connections without a turn
	busiest     []Connection
	clocks      *clocks
}

func newCensus() *census {
	return &census{
		groups: map[group]*tally{}, refused: map[linkID]bool{}, blindSpots: map[blindSpot]int{},
		refusals: map[Refusal]*incidents{Pipelined: {}, Streaming: {}}, clocks: newClocks(),
	}
}

func (*census) happened(int, *record.Activity) {}

func (c *census) seen(l *link, t *turn) {
	if t.unsure {
		return
	}
	counts := &l.tally.ends[t.end]
	counts.turns++
	if t.overlaps && t.stage == middle {
		counts.overlapped++
	}
	if t.streams {
		counts.streamed++
	}
	if point := t.lacks(); point != "" && l.reading == forward && !t.crossed && !t.interrupted && !t.unfinished {
		c.blindSpots[blindSpot{t.end, point}]++
	}
}

func (c *census) settled(x *exchange) error {
	g, one := groupOf(x), tallyOf(x)
	x.tally.add(g, &one)
	if x.unjoined {
		g.view = fromBoth
		x.tally.add(g, &tally{unjoined: 1})
	}
	if one.used > 0 && x.reading == forward && x.isWhole() {
		c.clocks.add(x.c, x.s)
	}
	return nil
}

func (c *census) unanswered(l *link, waited time.Duration) {
	if waited >= longUnanswered && !l.greeted {
		c.silences.add(l)
		c.silences.longest = max(c.silences.longest, waited)
	}
}

func (c *census) closed(l *link) {
	why, share := l.tally.refusal()
	if why != "" {
		c.refused[l.linkID] = true
	} else {
		c.addGroups(l.tally.groups)
	}
	if l.reading == backward {
		if why == "" && len(l.tally.groups) > 0 {
			c.greeted.add(l)
		}
		return
	}
	c.connections++
	connection := describeConnection(l, why)
	c.turns += connection.Turns
	switch {
	case why != "":
		c.refusals[why].add(l)
		c.refusals[why].shares += share
	case connection.Turns == 0:
		c.silent++
		return
	}
	c.busiest = append(c.busiest, connection)
	if len(c.busiest) == 2*listed {
		c.keepBusiest()
	}
}

func (c *census) addGroups(groups []groupTally) {
	for _, g := range groups {
		if c.groups[g.group] == nil && len(c.groups) < maxGroups {
			c.groups[g.group] = &tally{}
		}
		cmp.Or(c.groups[g.group], &c.ungrouped).merge(&g.tally)
	}
}

func (c *census) keepBusiest() {
	slices.SortStableFunc(c.busiest, func(a, b Connection) int {
		return cmp.Or(b.Turns-a.Turns, a.Client.Compare(b.Client))
	})
	c.busiest = c.busiest[:min(listed, len(c.busiest))]
}
