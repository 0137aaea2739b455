package cause

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The rule that finds an exchange's culprit: each segment's time above its usual one
// is credited to the events that could have held that segment up, and the largest credit is the
// verdict, unless more is left unexplained. docs/reference/explain.md gives the reasons.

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
	previous map[int]*queued // by pair
}

// usual is the medians of a recent batch that was not slow as a whole.
type usual struct {
	key         string
	rtt, flight int64
	segments    []int64
}

func newJudge(header *record.Header, series *record.Series) judge {
	j := judge{spinning: series.Conditions.Wait.Spins(), openLoop: series.Conditions.Rate > 0}
	j.previous = map[int]*queued{}
	const mostHosts = 64
	for _, host := range header.Hosts[:min(len(header.Hosts), mostHosts)] {
		j.roles = append(j.roles, host.Role)
	}
	prober, reflector := header.Host(record.Prober), header.Host(record.Reflector)
	if prober != nil && reflector != nil {
		j.foreign = reflector.Version == "" && reflector.Kernel == ""
		j.oneKernel = prober.BootID != "" && prober.BootID == reflector.BootID &&
			(prober.Path.Virtual || prober.Path.Loopback)
	}
	return j
}

// inquiry is the rule at work on one batch.
type inquiry struct {
	*judge
	*breakdown.Layout
	batch  *record.Batch
	first  record.Stamp       // of the batch
	flight breakdown.Interval // the round trip without an open loop's lag
	pairs  []record.Rows
	logs   map[record.Role]*hostLog

	// These are of the exchange at hand.
	values    []int64
	credits   []credit
	rests     []rest
	ahead     *queued
	inherited int64 // from the exchange ahead
}

// open starts the inquiry into a batch.
func (j *judge) open(l *breakdown.Layout, batch *record.Batch) *inquiry {
	q := &inquiry{
		judge: j, Layout: l, batch: batch, logs: map[record.Role]*hostLog{}, values: make([]int64, len(l.Terms)),
	}
	if i := slices.IndexFunc(l.Whole.From, func(s record.Stamp) bool { return s != record.Missing }); i >= 0 {
		q.first = l.Whole.From[i]
	}
	for _, latest := range j.previous {
		latest.row = -1
	}
	q.flight = breakdown.Interval{
		From: batch.Columns.At(record.Prober, record.Request, record.UserSend), To: l.Whole.To,
	}
	if q.flight.From == nil {
		q.flight = l.Whole
	}
	q.pairs = batch.Pairs()
	for _, role := range j.roles {
		if q.logs[role] == nil {
			q.logs[role] = newHostLog(role, batch, q.pairs)
		}
	}
	q.learnUsual()
	q.readCounters()
	return q
}

func (q *inquiry) pairOf(row int) int {
	return slices.IndexFunc(q.pairs, func(rows record.Rows) bool { return row < rows.To })
}

// termsOf splits an exchange into q.values. It returns nil for one that has no breakdown.
func (q *inquiry) termsOf(row int) []breakdown.Term {
	if q.usual.key != q.Key || len(q.usual.segments) != len(q.Terms) || q.Split(row, q.values) != breakdown.Stamped {
		return nil
	}
	return q.Terms
}

func (q *inquiry) learnUsual() {
	var rtts, flights []int64
	segments := make([][]int64, len(q.Terms))
	for row := 0; row < q.batch.Sent; row += 1 + q.batch.Sent/sampleRows {
		if !q.Whole.Stamped(row) {
			continue
		}
		rtts, flights = append(rtts, q.Whole.At(row)), append(flights, q.flight.At(row))
		if q.Split(row, q.values) == breakdown.Stamped {
			for i, value := range q.values {
				segments[i] = append(segments[i], value)
			}
		}
	}
	if len(rtts) == 0 {
		return
	}
	now := usual{key: q.Key, rtt: stats.Median(rtts), flight: stats.Median(flights)}
	for _, values := range segments {
		if len(values) > 0 {
			now.segments = append(now.segments, stats.Median(values))
		}
	}
	sameCut := q.usual.key == now.key && len(q.usual.segments) >= len(now.segments)
	if q.usual.rtt == 0 || !sameCut || now.rtt < 2*q.usual.rtt && len(now.segments) == len(q.Terms) {
		q.usual = now
	}
}

// readCounters serves a host that has no events. If its thread waited for a CPU about as long as its
// long delays took together, then those were such waits. A blocking thread waits at every wake-up, which hides them.
func (q *inquiry) readCounters() {
	for role, h := range q.logs {
		activity, waited := q.batch.Activity[role], int64(q.batch.CPU[role].RunQueue)
		if activity == nil || activity.Traced || !q.spinning && activity.Throttled <= 0 {
			continue
		}
		delayed, covered := int64(0), record.Missing
		for row := range q.batch.Sent {
			if !q.Whole.Stamped(row) || q.Whole.At(row)-q.usual.rtt < longDelay || q.Whole.From[row] < covered {
				continue
			}
			q.weigh(row)
			for _, r := range q.rests {
				// The exchanges that an open loop sends meanwhile wait out the same delay.
				if r.host == role && r.to != 0 && r.time >= longDelay {
					delayed, covered = delayed+r.time, q.Whole.To[row]
				}
			}
		}
		near := func(counted int64) bool { return counted >= delayed*3/4 && counted <= 2*delayed }
		// The cgroup's count is a sum over all its CPUs, so it may be far more.
		if int64(activity.Throttled) >= delayed*3/4 && activity.Throttled > 0 && waited >= delayed*3/4 {
			h.counted = Throttled
		} else if q.spinning && activity.Throttled <= 0 && near(waited) {
			h.counted = Task
		}
	}
}

// each gives a verdict on the answered exchanges whose round trips are wanted.
func (q *inquiry) each(wanted func(rtt int64) bool, found func(row int, culprit Culprit)) {
	for row := range q.batch.Sent {
		if q.Whole.Stamped(row) && q.Whole.At(row) >= 0 && wanted(q.Whole.At(row)) {
			found(row, q.verdict(row))
		}
	}
}

// verdict returns the culprit with the most credit, unless more of the delay is unexplained.
func (q *inquiry) verdict(row int) Culprit {
	q.findAhead(row)
	if q.follows(row) {
		return q.ahead.verdict
	}
	q.weigh(row)
	q.creditRetransmission(row)
	q.creditSteal(row)
	q.creditDelays(row)
	q.creditLast(row)
	q.creditBacklog(row)
	for _, r := range q.rests {
		if r.network {
			q.credit(Culprit{Cause: OffHost}, r.time)
		} else {
			q.credit(Culprit{Cause: Unexplained, Host: r.host}, r.time)
		}
	}
	// What is unexplained counts together, and goes to the host that has most of it.
	best, most := credit{Culprit: Culprit{Cause: Unexplained}}, int64(0)
	for _, one := range q.credits {
		if one.Cause != Unexplained {
			continue
		}
		best.time += one.time
		if one.time > most {
			best.Host, most = one.Host, one.time
		}
	}
	for _, one := range q.credits {
		if one.time > best.time {
			best = one
		}
	}
	if q.openLoop {
		q.remember(row, best.Culprit)
	}
	return best.Culprit
}
