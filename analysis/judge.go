package analysis

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is the rule that finds an exchange's culprit. Each segment's time above its usual one
// is credited to the events that could have held that segment up, and the largest credit is the
// verdict, unless more is left unexplained. docs/explain.md gives the reasons.

const (
	// interruptCost is what an interrupt may take outside its tracepoints: the way in and
	// out, which in a guest leads through the hypervisor, and the caches that it spoils.
	interruptCost = int64(20 * time.Microsecond)
	// A delay must be this long for stolen time or a counter to explain it, since those do not say when.
	longDelay = int64(100 * time.Microsecond)
)

// judge is what the rule remembers of one series from batch to batch.
type judge struct {
	roles []record.Role
	// oneKernel means that the hosts are namespaces. A sender's CPU then carries its packet all the way.
	oneKernel bool
	foreign   bool // the far end runs no rawlat
	spinning  bool
	openLoop  bool

	usual    usual
	previous map[int]queued // by pair
}

// usual is the medians of a recent batch that was not slow as a whole.
type usual struct {
	key      string
	rtt      int64
	segments []int64
}

// queued is the latest exchange of an open loop that was judged.
type queued struct {
	Culprit
	end    record.Stamp
	excess int64
}

func newJudge(header *record.Header, series *record.Series) judge {
	j := judge{spinning: series.Conditions.Wait == record.Spin, openLoop: series.Conditions.Rate > 0}
	const mostHosts = 64
	for _, host := range header.Hosts[:min(len(header.Hosts), mostHosts)] {
		j.roles = append(j.roles, host.Role)
	}
	if prober, reflector := header.Host(record.Prober), header.Host(record.Reflector); prober != nil && reflector != nil {
		j.foreign = reflector.Version == "" && reflector.Kernel == ""
		j.oneKernel = prober.BootID != "" && prober.BootID == reflector.BootID && (prober.Path.Virtual || prober.Path.Loopback)
	}
	return j
}

// inquiry is the rule at work on one batch.
type inquiry struct {
	*judge
	*layout
	batch *record.Batch
	first record.Stamp // of the batch
	pairs [][2]int     // the rows of each
	logs  map[record.Role]*hostLog

	values  []int64 // of the exchange at hand
	credits []credit
	rests   []rest
}

type credit struct {
	Culprit
	time int64
}

// rest is the part of a segment's excess that no event has been credited with.
type rest struct {
	time    int64
	host    record.Role // empty between hosts
	network bool
	// from and to bound the segment on the host's clock, if its thread was at work in it.
	from, to record.Stamp
}

func (j *judge) open(l *layout, batch *record.Batch) *inquiry {
	c := &inquiry{judge: j, layout: l, batch: batch, logs: map[record.Role]*hostLog{}, values: make([]int64, len(l.terms))}
	if i := slices.IndexFunc(l.whole.from, func(s record.Stamp) bool { return s != record.Missing }); i >= 0 {
		c.first = l.whole.from[i]
	}
	const mostPairs = 255
	row := 0
	for _, rows := range batch.PairRows[:min(len(batch.PairRows), mostPairs)] {
		rows = min(max(rows, 0), batch.Sent-row)
		c.pairs, row = append(c.pairs, [2]int{row, row + rows}), row+rows
	}
	if row < batch.Sent || c.pairs == nil {
		c.pairs = append(c.pairs, [2]int{row, batch.Sent})
	}
	for _, role := range j.roles {
		if c.logs[role] == nil {
			c.logs[role] = newHostLog(role, batch, c.pairs)
		}
	}
	c.learnUsual()
	c.readCounters()
	return c
}

func (c *inquiry) pairOf(row int) int {
	return slices.IndexFunc(c.pairs, func(rows [2]int) bool { return row < rows[1] })
}

// termsOf splits an exchange into c.values. It returns nil for one that has no breakdown.
func (c *inquiry) termsOf(row int) []term {
	if c.usual.key != c.key || len(c.usual.segments) != len(c.terms) || c.split(row, c.values) != Stamped {
		return nil
	}
	return c.terms
}

func (c *inquiry) learnUsual() {
	var rtts []int64
	segments := make([][]int64, len(c.terms))
	for row := 0; row < c.batch.Sent; row += 1 + c.batch.Sent/sampleRows {
		if !c.whole.stamped(row) {
			continue
		}
		if rtts = append(rtts, c.whole.at(row)); c.split(row, c.values) == Stamped {
			for i, value := range c.values {
				segments[i] = append(segments[i], value)
			}
		}
	}
	if len(rtts) == 0 {
		return
	}
	now := usual{key: c.key, rtt: sortedMedian(rtts)}
	for _, values := range segments {
		if len(values) > 0 {
			now.segments = append(now.segments, sortedMedian(values))
		}
	}
	sameCut := c.usual.key == now.key && len(c.usual.segments) >= len(now.segments)
	if c.usual.rtt == 0 || !sameCut || now.rtt < 2*c.usual.rtt && len(now.segments) == len(c.terms) {
		c.usual = now
	}
}

// readCounters serves a host that has no events. If its thread waited for a CPU about as long as its
// long delays took together, then those were such waits. A blocking thread waits at every wake-up, which hides them.
func (c *inquiry) readCounters() {
	for role, h := range c.logs {
		activity, waited := c.batch.Activity[role], int64(c.batch.CPU[role].RunQueue)
		if activity == nil || activity.Traced || !c.spinning && activity.Throttled <= 0 {
			continue
		}
		delayed, covered := int64(0), record.Missing
		for row := range c.batch.Sent {
			if !c.whole.stamped(row) || c.whole.at(row)-c.usual.rtt < longDelay || c.whole.from[row] < covered {
				continue
			}
			c.weigh(row)
			for _, r := range c.rests {
				// The exchanges that an open loop sends meanwhile wait out the same delay.
				if r.host == role && r.to != 0 && r.time >= longDelay {
					delayed, covered = delayed+r.time, c.whole.to[row]
				}
			}
		}
		near := func(counted int64) bool { return counted >= delayed*3/4 && counted <= 2*delayed }
		// The cgroup's count is a sum over all its CPUs, so it may be far more.
		if int64(activity.Throttled) >= delayed*3/4 && activity.Throttled > 0 && waited >= delayed*3/4 {
			h.counted = CauseThrottled
		} else if c.spinning && activity.Throttled <= 0 && near(waited) {
			h.counted = CauseTask
		}
	}
}

// each gives a verdict on the answered exchanges whose round trips are wanted.
func (c *inquiry) each(wanted func(rtt int64) bool, found func(row int, culprit Culprit)) {
	for row := range c.batch.Sent {
		if c.whole.stamped(row) && c.whole.at(row) >= 0 && wanted(c.whole.at(row)) {
			found(row, c.verdict(row))
		}
	}
}

func (c *inquiry) verdict(row int) Culprit {
	c.weigh(row)
	c.creditRetransmission(row)
	c.creditSteal(row)
	c.creditLast(row)
	c.creditBacklog(row)
	unexplained, most := credit{Culprit: Culprit{Cause: CauseUnexplained}}, int64(0)
	byHost := map[record.Role]int64{}
	for _, r := range c.rests {
		if r.network {
			c.credit(Culprit{Cause: CauseOffHost}, r.time)
			continue
		}
		unexplained.time, byHost[r.host] = unexplained.time+r.time, byHost[r.host]+r.time
		if byHost[r.host] > most {
			unexplained.Host, most = r.host, byHost[r.host]
		}
	}
	best := unexplained
	for _, one := range c.credits {
		if one.time > best.time {
			best = one
		}
	}
	if c.openLoop {
		if c.previous == nil {
			c.previous = map[int]queued{}
		}
		c.previous[c.pairOf(row)] = queued{best.Culprit, c.whole.to[row], c.whole.at(row) - c.usual.rtt}
	}
	return best.Culprit
}

func (c *inquiry) credit(culprit Culprit, time int64) {
	if i := slices.IndexFunc(c.credits, func(one credit) bool { return one.Culprit == culprit }); i >= 0 {
		c.credits[i].time += time
	} else if time > 0 {
		c.credits = append(c.credits, credit{culprit, time})
	}
}

// take credits a culprit with some of a rest.
func (c *inquiry) take(r *rest, culprit Culprit, time int64) int64 {
	time = max(min(time, r.time), 0)
	r.time -= time
	c.credit(culprit, time)
	return time
}

// weigh credits the events whose times are known, and leaves the rests.
func (c *inquiry) weigh(row int) {
	c.credits, c.rests = c.credits[:0], c.rests[:0]
	terms := c.termsOf(row)
	if terms == nil {
		c.weighWhole(row)
		return
	}
	for i, t := range terms {
		r := rest{time: c.values[i] - c.usual.segments[i], host: c.segments[i].Host, network: c.segments[i].Component == Network}
		if r.time <= 0 {
			continue
		}
		from, to := c.path.Stops[t.ends[0].index], c.path.Stops[t.ends[len(t.ends)-1].index]
		switch {
		case r.host != "" && t.inner.from == nil && from.Clock == record.HostClock:
			if slices.Contains(byThread, from.Point) || slices.Contains(byThread, to.Point) {
				r.from, r.to = t.outer.from[row], t.outer.to[row]
			}
			c.weighSegment(&r, row, c.logs[r.host], t.outer.from[row], t.outer.to[row])
		case r.network:
			c.weighCarrying(&r, row, t)
		default:
			// The message was in some kernel for a part of this segment.
			for k, end := range t.ends {
				if stop := c.path.Stops[end.index]; stop.Clock == record.HostClock && slices.Contains(byThread, stop.Point) {
					c.weighNear(&r, row, c.logs[stop.Host], end.stamps[row], k%2 == 0, c.usual.segments[i])
				}
			}
			r.network = c.foreign && from.Host != record.Reflector && !slices.Contains(byThread, from.Point)
		}
		c.rests = append(c.rests, r)
	}
}

// weighSegment serves a segment within one host. A thread's CPU holds up only the segments in which that
// thread is at work or waited for. In the others, only an interrupt of a CPU that is receiving packets does.
func (c *inquiry) weighSegment(r *rest, row int, h *hostLog, from, to record.Stamp) {
	if h == nil {
		return
	}
	var met []*record.Event
	pair := c.pairOf(row)
	for e := range h.during(from, to) {
		ofThread := r.to != 0 && e.Pair == pair && e.Kind <= record.EventSoftirq && e.Kind != record.EventWakeUp
		ofPacket := r.to == 0 && e.Receiving && e.Start >= from && e.End <= to
		if ofThread || ofPacket {
			met = append(met, e)
		}
	}
	c.creditMet(r, h, met, from, to)
}

// creditMet credits overlaps, the largest first, and then what the interrupts among them cost besides.
func (c *inquiry) creditMet(r *rest, h *hostLog, met []*record.Event, from, to record.Stamp) {
	held := func(e *record.Event) int64 {
		if e.Woken {
			return overlap(e, from, to) - h.wakeUp
		}
		return overlap(e, from, to)
	}
	slices.SortStableFunc(met, func(a, b *record.Event) int { return cmp.Compare(held(b), held(a)) })
	isHard := func(e *record.Event) bool { return e.Kind == record.EventInterrupt || e.Kind == record.EventTimer }
	met = met[:min(len(met), 100)]
	for _, e := range met {
		time := held(e)
		for _, inner := range met {
			if e.Kind == record.EventSoftirq && isHard(inner) {
				time -= overlap(inner, max(e.Start, from), min(e.End, to))
			}
		}
		c.take(r, h.culprit(e), time)
	}
	for _, e := range met {
		// One that began earlier has had its way in, and may not have cost this segment anything.
		if isHard(e) && e.Start >= from || isWait(e) && !e.Woken && overlap(e, from, to) > 0 {
			c.take(r, h.culprit(e), interruptCost)
		}
	}
}

// weighCarrying serves the network within one kernel, where it runs inside the sender's call.
func (c *inquiry) weighCarrying(r *rest, row int, t term) {
	if !c.oneKernel || t.inner.from == nil {
		return
	}
	for _, end := range []mark{t.ends[0], t.ends[2]} {
		stop := c.path.Stops[end.index]
		h, from := c.logs[stop.Host], end.stamps[row]
		if h == nil || stop.Clock != record.HostClock {
			continue
		}
		to := from + record.Stamp(t.outer.at(row)-t.inner.at(row))
		var met []*record.Event
		most := int64(0)
		for e := range h.during(from, to) {
			if e.Receiving && e.Start >= from && e.End <= to && (e.Pair == c.pairOf(row) || stop.Host.Observes()) {
				met, most = append(met, e), most+int64(e.End-e.Start)+interruptCost
			}
		}
		// A packet that is held up anyway meets interrupts that cost it nothing.
		if most >= r.time*4/5 {
			c.creditMet(r, h, met, from, to)
		}
	}
}

// weighWhole serves an exchange without a breakdown, such as one of many packets.
func (c *inquiry) weighWhole(row int) {
	r := rest{time: c.whole.at(row) - c.usual.rtt}
	for _, column := range c.batch.Columns {
		if sends := column.Point == record.UserSend; column.Stamps[row] != record.Missing && (sends || column.Point == record.UserRecv) {
			c.weighNear(&r, row, c.logs[column.Host], column.Stamps[row], sends, c.usual.rtt)
		}
	}
	// An open loop's send may be late, and a reflector's turnaround long.
	for _, span := range c.path.Spans {
		if between := c.span(span); between.stamped(row) && span.To.Point == record.UserSend && span.From.Host == span.To.Host {
			lag := rest{time: min(r.time, between.at(row)), from: between.from[row], to: between.to[row]}
			before := lag.time
			c.weighSegment(&lag, row, c.logs[span.To.Host], lag.from, lag.to)
			r.time -= before - lag.time
		}
	}
	c.rests = append(c.rests, r)
}

// weighNear credits a thread's waits that began soon after it sent, or ended shortly before it
// received. One in between may have been spent while the message was elsewhere, and delayed nothing.
func (c *inquiry) weighNear(r *rest, row int, h *hostLog, stamp record.Stamp, sends bool, usual int64) {
	if h == nil {
		return
	}
	from, to := stamp-record.Stamp(usual), stamp
	if sends {
		from, to = stamp, stamp+record.Stamp(usual)
	}
	for e := range h.during(from, to) {
		touches := sends && e.Start >= from || !sends && e.End <= to
		if e.Pair != c.pairOf(row) || !isWait(e) || e.Kind == record.EventWakeUp || !touches {
			continue
		}
		// A wait that is far longer than the delay began after the message had left.
		if length := int64(e.End - e.Start); !sends || length <= 2*r.time+usual {
			c.take(r, h.culprit(e), length-h.wakeUp)
		}
	}
}

// around returns the time on a host's clock in which an exchange lies, whatever the clocks' offset.
func (c *inquiry) around(role record.Role, row int) (from, to record.Stamp, known bool) {
	if role == record.Prober {
		return c.whole.from[row], c.whole.to[row], true
	}
	for _, column := range c.batch.Columns {
		if stamp := column.Stamps[row]; column.Host == role && column.Clock() == record.HostClock && stamp != record.Missing {
			from, to, known = min(cmp.Or(from, stamp), stamp), max(to, stamp), true
		}
	}
	away := record.Stamp(c.whole.at(row)) - (to - from)
	return from - away, to + away, known
}

// creditRetransmission credits the wait from a message's first sending to its last. Where
// a reply was lost, both ends send again, and the end whose wait is the longer cured it.
func (c *inquiry) creditRetransmission(row int) {
	var best credit
	for role, direction := range map[record.Role]record.Direction{record.Prober: record.Request, record.Reflector: record.Reply} {
		h, sent := c.logs[role], c.batch.Columns.At(role, direction, record.UserSend)
		if h == nil || sent == nil || sent[row] == record.Missing {
			continue
		}
		_, to, _ := c.around(role, row)
		for e := range h.during(sent[row], to) {
			one := credit{h.culprit(e), int64(e.Start - sent[row])}
			if e.Kind == record.EventRetransmission && e.Pair == c.pairOf(row) && cmp.Or(cmp.Compare(one.time, best.time), one.compare(best.Culprit)) > 0 {
				best = one
			}
		}
	}
	for i := range c.rests {
		if r := &c.rests[i]; r.to == 0 {
			best.time -= c.take(r, best.Culprit, best.time)
		}
	}
}

// creditSteal credits long rests to the hypervisor, if it took about as much from a CPU that mattered.
func (c *inquiry) creditSteal(row int) {
	for i := range c.rests {
		r := &c.rests[i]
		if r.time < longDelay {
			continue
		}
		var best credit
		least, most := r.time/2, 3*r.time
		if r.network {
			least, most = r.time*4/5, r.time*3/2
		}
		for _, role := range c.roles {
			from, to, known := r.from, r.to, role == r.host
			// Without a breakdown any host may be the one, and within one kernel the sender's CPU runs the far side too.
			uncertain := r.to == 0 && (c.oneKernel || r.host == "" && !r.network)
			if uncertain {
				from, to, known = c.around(role, row)
			}
			if !known || to == 0 {
				continue
			}
			stolen := int64(0)
			for e := range c.logs[role].during(from, to) {
				if e.Kind == record.EventSteal && e.Pair == c.pairOf(row) {
					stolen += min(int64(e.Stolen), overlap(e, from, to))
					if uncertain && int64(e.Stolen) > most {
						stolen = 0
						break
					}
				}
			}
			if stolen > best.time && stolen >= least {
				best = credit{Culprit{Cause: CauseSteal, Host: role}, stolen}
			}
		}
		c.take(r, best.Culprit, best.time)
	}
}

// creditLast credits what stolen time would have explained better: a slow wake-up,
// a page fault, whose end no hook shows, and what a host's counters blame.
func (c *inquiry) creditLast(row int) {
	for i := range c.rests {
		r := &c.rests[i]
		h := c.logs[r.host]
		if h == nil || r.to == 0 {
			continue
		}
		for e := range h.during(r.from, r.to) {
			if e.Pair == c.pairOf(row) && e.Kind == record.EventWakeUp {
				c.take(r, h.culprit(e), overlap(e, r.from, r.to)-h.wakeUp)
			} else if e.Pair == c.pairOf(row) && e.Kind == record.EventPageFault {
				c.take(r, h.culprit(e), r.time)
			}
		}
		if h.counted != "" && r.time >= longDelay {
			c.take(r, Culprit{Cause: h.counted, Host: r.host}, r.time)
		}
	}
}

// creditBacklog has an exchange of an open loop that waited behind a slow one share its culprit.
func (c *inquiry) creditBacklog(row int) {
	ahead, known := c.previous[c.pairOf(row)]
	if !known || ahead.end <= c.whole.from[row] || ahead.Cause == CauseUnexplained || ahead.Cause == CauseOffHost {
		return
	}
	left := min(ahead.excess, int64(ahead.end-c.whole.from[row]))
	for i := range c.rests {
		// Only a stream makes a message wait in the network for the one before.
		if r := &c.rests[i]; !r.network || ahead.Cause == CauseRetransmission {
			left -= c.take(r, ahead.Culprit, left)
		}
	}
}
