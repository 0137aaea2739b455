package analysis

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Cause is what made an exchange slow. docs/explain.md has the rule.
type Cause string

// The causes.
const (
	CauseTask           Cause = "task"
	CauseThrottled      Cause = "throttled"
	CauseStopped        Cause = "stopped"
	CauseWakeUp         Cause = "wake-up"
	CauseInterrupt      Cause = "interrupt"
	CauseTimer          Cause = "timer"
	CauseSoftirq        Cause = "softirq"
	CausePageFault      Cause = "page-fault"
	CauseSteal          Cause = "steal"
	CauseRetransmission Cause = "retransmission"
	CausePeriodic       Cause = "periodic" // it keeps to one of the series' Periods, and no event shows why
	CauseOffHost        Cause = "off-host"
	CauseUnexplained    Cause = "unexplained"
)

var causeOf = map[record.EventKind]Cause{
	record.EventTask: CauseTask, record.EventThrottled: CauseThrottled, record.EventStopped: CauseStopped,
	record.EventWakeUp: CauseWakeUp, record.EventInterrupt: CauseInterrupt, record.EventTimer: CauseTimer,
	record.EventSoftirq: CauseSoftirq, record.EventPageFault: CausePageFault, record.EventSteal: CauseSteal,
	record.EventRetransmission: CauseRetransmission,
}

// Culprit is a cause, with its host and the name of its task or interrupt where those are known.
type Culprit struct {
	Cause Cause
	Host  record.Role
	Name  string // anybody's text
}

func (c Culprit) compare(other Culprit) int {
	return cmp.Or(cmp.Compare(c.Cause, other.Cause), cmp.Compare(c.Host, other.Host), cmp.Compare(c.Name, other.Name))
}

// CauseShare is the exchanges above p99 that have one culprit.
type CauseShare struct {
	Cause     Cause        `json:"cause"`
	Host      *record.Role `json:"host"`
	Name      *string      `json:"name"`
	Exchanges int          `json:"exchanges"`
	// Share is theirs of the time above the median that all the exchanges above p99 took.
	Share float64 `json:"share"`
	// Excess is the mean of their times above the median.
	Excess Nanos `json:"excess_ns"`
}

// Culprit returns the cause, host and name.
func (c CauseShare) Culprit() Culprit {
	return Culprit{c.Cause, *cmp.Or(c.Host, new(record.Role)), *cmp.Or(c.Name, new(string))}
}

// Drop counts the probes that a host dropped in instrumented rounds, for one reason.
type Drop struct {
	Host record.Role `json:"host"`
	record.Drop
}

// SlowExchange is one exchange and why it was slow.
type SlowExchange struct {
	Culprit
	Offset, RTT time.Duration // Offset is from the start of the run
	// Lanes has what each host saw of the three slowest.
	Lanes []Lane
}

// verdict is a SlowExchange while the analysis goes on.
type verdict struct {
	SlowExchange
	start record.Stamp
}

const (
	maxCulprits  = 200
	maxSlowest   = 200
	maxDrawn     = 3
	maxDropKinds = 64
)

// subtotal is the exchanges of one bucket of round trips that have one culprit.
type subtotal struct {
	count int
	sum   float64
}

// tail gathers a series' causes, periods and drops. Its p99 is known only at the end, so it
// tallies, by round trip, the verdicts on all the exchanges that may turn out to be above it.
type tail struct {
	explains bool
	planned  int
	judge    judge
	finder   periodFinder

	rtt      histogram
	tallies  map[int]map[Culprit]subtotal // by bucket
	culprits map[Culprit]bool
	slowest  []*verdict
	drops    []Drop
	lost     int
	// periodic is kept only for an Explainer: the starts of the exchanges with CausePeriodic.
	periodic map[record.Stamp]bool
}

func newTail(header *record.Header, series *record.Series) *tail {
	t := &tail{explains: header.Plan.Explain, planned: series.Count, judge: newJudge(header, series)}
	t.finder.periodic = t.findPeriodic
	if t.explains {
		t.tallies, t.culprits = map[int]map[Culprit]subtotal{}, map[Culprit]bool{}
	}
	return t
}

func (t *tail) add(l *layout, batch *record.Batch, instrumented bool) {
	if l.whole.from == nil || l.whole.to == nil {
		return
	}
	var open map[int]*verdict
	if t.explains && instrumented {
		open = t.addVerdicts(l, batch)
		t.addDrops(batch)
	}
	t.finder.add(l.whole, batch.Sent, open)
}

// addVerdicts returns those that found no cause, by row.
func (t *tail) addVerdicts(l *layout, batch *record.Batch) (open map[int]*verdict) {
	for row := range batch.Sent {
		if l.whole.stamped(row) && l.whole.at(row) >= 0 {
			t.rtt.add(l.whole.at(row))
		}
	}
	if t.rtt.count == 0 {
		return nil
	}
	// An exchange stays below p99 if a hundredth of all that there will be are slower already.
	// A run that goes by the clock may make more than it planned.
	beyond := max(3*float64(t.planned)/100/float64(t.rtt.count), 0.03)
	floor := bucketOf(int64(t.rtt.quantile(max(1-beyond, 0))), fineBits)
	maps.DeleteFunc(t.tallies, func(bucket int, _ map[Culprit]subtotal) bool { return bucket < floor })
	open = map[int]*verdict{}
	c := t.judge.open(l, batch)
	c.each(func(rtt int64) bool { return bucketOf(rtt, fineBits) >= floor }, func(row int, culprit Culprit) {
		if len(t.culprits) >= maxCulprits && !t.culprits[culprit] {
			culprit.Name = ""
		}
		t.culprits[culprit] = true
		v := &verdict{start: l.whole.from[row], SlowExchange: SlowExchange{
			Culprit: culprit, RTT: time.Duration(l.whole.at(row)), Offset: batch.Offset + time.Duration(l.whole.from[row]-c.first),
		}}
		t.count(v, +1)
		if culprit.Cause == CauseUnexplained {
			open[row] = v
		}
		place, _ := slices.BinarySearchFunc(t.slowest, v, func(a, b *verdict) int { return cmp.Compare(b.RTT, a.RTT) })
		if place < maxDrawn {
			v.Lanes = c.lanes(row)
		}
		if place < maxSlowest {
			t.slowest = slices.Insert(t.slowest[:min(len(t.slowest), maxSlowest-1)], place, v)
		}
		if len(t.slowest) > maxDrawn {
			t.slowest[maxDrawn].Lanes = nil
		}
	})
	return open
}

func (t *tail) count(v *verdict, change int) {
	bucket := bucketOf(int64(v.RTT), fineBits)
	if t.tallies[bucket] == nil {
		t.tallies[bucket] = map[Culprit]subtotal{}
	}
	before := t.tallies[bucket][v.Culprit]
	t.tallies[bucket][v.Culprit] = subtotal{before.count + change, before.sum + float64(change)*float64(v.RTT)}
}

// findPeriodic changes a verdict. A period names no host: it shows on all that share a hypervisor.
func (t *tail) findPeriodic(v *verdict) {
	if t.tallies[bucketOf(int64(v.RTT), fineBits)][v.Culprit].count == 0 {
		return // it has fallen below p99 since
	}
	t.count(v, -1)
	v.Culprit = Culprit{Cause: CausePeriodic}
	t.count(v, +1)
	if t.periodic != nil {
		t.periodic[v.start] = true
	}
}

func (t *tail) addDrops(batch *record.Batch) {
	for _, role := range rolesIn(batch.Activity) {
		activity := batch.Activity[role]
		if activity == nil || !slices.Contains(t.judge.roles, role) {
			continue
		}
		t.lost += min(max(activity.Overflow, 0), maxExchanges)
		for _, drop := range activity.Drops {
			drop.Count = min(drop.Count, maxExchanges)
			t.drops = addDrop(t.drops, Drop{role, drop})
		}
	}
}

// above returns the first bucket above p99's, and whether there are enough exchanges for a p99.
func (t *tail) above() (bucket int, known bool) {
	if t.rtt.count < P99.Needs() {
		return 0, false
	}
	// Where the slowest hundredth are all alike, they are the tail.
	return min(bucketOf(int64(t.rtt.statistic(P99)), fineBits)+1, bucketOf(t.rtt.max, fineBits)), true
}

func (t *tail) finish(series *Series) {
	series.Periods, series.EventsLost = t.finder.finish(), t.lost
	defer series.sortCauses()
	series.Drops, series.Causes = append([]Drop{}, t.drops...), []CauseShare{}
	first, known := t.above()
	if !known {
		return
	}
	median, total := t.rtt.statistic(P50), 0.0
	sums := map[Culprit]subtotal{}
	add := func(culprit Culprit, count int, sum float64) {
		if excess := sum - float64(count)*median; count > 0 && excess > 0 {
			sums[culprit], total = subtotal{sums[culprit].count + count, sums[culprit].sum + excess}, total+excess
		}
	}
	for bucket, unjudged := range t.rtt.buckets() {
		if bucket < first {
			continue
		}
		for _, culprit := range slices.SortedFunc(maps.Keys(t.tallies[bucket]), Culprit.compare) {
			one := t.tallies[bucket][culprit]
			add(culprit, one.count, one.sum)
			unjudged -= one.count
		}
		add(Culprit{Cause: CauseUnexplained}, unjudged, float64(unjudged)*middleOf(bucket))
	}
	for _, culprit := range slices.SortedFunc(maps.Keys(sums), Culprit.compare) {
		sum := sums[culprit]
		share := CauseShare{Cause: culprit.Cause, Exchanges: sum.count, Share: sum.sum / total, Excess: Nanos(sum.sum / float64(sum.count))}
		if culprit.Host != "" {
			share.Host = &culprit.Host
		}
		if culprit.Name != "" {
			share.Name = &culprit.Name
		}
		series.Causes = append(series.Causes, share)
	}
	for _, v := range t.slowest {
		if bucketOf(int64(v.RTT), fineBits) >= first {
			series.Slowest = append(series.Slowest, v.SlowExchange)
		}
	}
}
