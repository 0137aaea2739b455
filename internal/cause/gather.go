package cause

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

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

// Gatherer gathers a series' causes, periods and drops. Its p99 is known only at the end, so it
// tallies, by round trip, the verdicts on all the exchanges that may turn out to be above it.
type Gatherer struct {
	explains bool
	planned  int
	judge    judge
	finder   periodFinder

	rtt      stats.Histogram
	tallies  map[int]map[Culprit]subtotal // by bucket
	culprits map[Culprit]bool
	slowest  []*verdict
	drops    []Drop
	lost     int
	// periodic is kept only for an Explainer: the starts of the exchanges with Periodic.
	periodic map[record.Stamp]bool
}

// NewGatherer returns the Gatherer for one series of a run.
func NewGatherer(header *record.Header, series *record.Series) *Gatherer {
	g := &Gatherer{explains: header.Plan.Explain, planned: series.Count, judge: newJudge(header, series)}
	g.finder.periodic = g.findPeriodic
	if g.explains {
		g.tallies, g.culprits = map[int]map[Culprit]subtotal{}, map[Culprit]bool{}
	}
	return g
}

// Add takes a batch.
func (g *Gatherer) Add(l *breakdown.Layout, batch *record.Batch, instrumented bool) {
	if l.Whole.From == nil || l.Whole.To == nil {
		return
	}
	if batch.SetAside() { // rawlat makes its tail, at a period of its own
		g.addDrops(batch)
		return
	}
	var judged judgedBatch
	if g.explains && instrumented {
		judged = g.addVerdicts(l, batch)
		g.addDrops(batch)
	}
	g.finder.add(l.Whole, batch.Sent, judged.unexplained)
}

// addVerdicts judges the exchanges that may turn out to be above p99.
func (g *Gatherer) addVerdicts(l *breakdown.Layout, batch *record.Batch) judgedBatch {
	for row := range batch.Sent {
		if l.Whole.Stamped(row) && l.Whole.At(row) >= 0 {
			g.rtt.Add(l.Whole.At(row))
		}
	}
	if g.rtt.Count == 0 {
		return judgedBatch{}
	}
	// An exchange stays below p99 if a hundredth of all that there will be are slower already.
	// A run that goes by the clock may make more than it planned.
	beyond := max(3*float64(g.planned)/100/float64(g.rtt.Count), 0.03)
	floor := stats.Bucket(int64(g.rtt.Quantile(max(1-beyond, 0))))
	maps.DeleteFunc(g.tallies, func(bucket int, _ map[Culprit]subtotal) bool { return bucket < floor })
	q := g.judge.open(l, batch)
	judged := judgedBatch{inquiry: q, verdicts: map[int]*verdict{}}
	q.each(func(rtt int64) bool { return stats.Bucket(rtt) >= floor }, func(row int, culprit Culprit) {
		bucket := stats.Bucket(l.Whole.At(row))
		if n := len(judged.runs); n == 0 || !judged.runs[n-1].continuesWith(row, bucket, culprit) {
			judged.runs = append(judged.runs, run{Culprit: culprit, first: row, bucket: bucket})
		}
		last := &judged.runs[len(judged.runs)-1]
		last.count, last.sum = last.count+1, last.sum+float64(l.Whole.At(row))
	})
	for i := range judged.runs {
		r := &judged.runs[i]
		if len(g.culprits) >= maxCulprits && !g.culprits[r.Culprit] {
			r.Name = ""
		}
		g.culprits[r.Culprit] = true
		g.tally(r.bucket, r.Culprit, r.subtotal)
	}
	// Backwards, so that in a backlog that grows, all but the last few are turned away at once.
	for _, r := range slices.Backward(judged.runs) {
		for row := r.first + r.count - 1; row >= r.first; row-- {
			if len(g.slowest) == maxSlowest && l.Whole.At(row) <= int64(g.slowest[maxSlowest-1].RTT) {
				continue
			}
			v := judged.verdict(row, r.Culprit)
			g.slowest = g.slowest[:min(len(g.slowest), maxSlowest-1)]
			place, _ := slices.BinarySearchFunc(g.slowest, v, func(a, b *verdict) int { return cmp.Compare(b.RTT, a.RTT) })
			g.slowest = slices.Insert(g.slowest, place, v)
		}
	}
	for place, v := range g.slowest {
		if place >= maxDrawn {
			v.Lanes = nil
		} else if v.Lanes == nil { // so it is of this batch
			v.Lanes = q.lanes(v.row)
		}
	}
	return judged
}

func (g *Gatherer) tally(bucket int, culprit Culprit, more subtotal) {
	if g.tallies[bucket] == nil {
		g.tallies[bucket] = map[Culprit]subtotal{}
	}
	before := g.tallies[bucket][culprit]
	g.tallies[bucket][culprit] = subtotal{before.count + more.count, before.sum + more.sum}
}

// findPeriodic changes a verdict. A period names no host: it shows on all that share a hypervisor.
func (g *Gatherer) findPeriodic(v *verdict) {
	if g.tallies[stats.Bucket(int64(v.RTT))][v.Culprit].count == 0 {
		return // it has fallen below p99 since
	}
	bucket := stats.Bucket(int64(v.RTT))
	g.tally(bucket, v.Culprit, subtotal{-1, -float64(v.RTT)})
	v.Culprit = Culprit{Cause: Periodic}
	g.tally(bucket, v.Culprit, subtotal{1, float64(v.RTT)})
	if g.periodic != nil {
		g.periodic[v.start] = true
	}
}

func (g *Gatherer) addDrops(batch *record.Batch) {
	for _, role := range record.Roles(batch.Activity) {
		activity := batch.Activity[role]
		if activity == nil || !slices.Contains(g.judge.roles, role) {
			continue
		}
		g.lost += min(max(activity.Overflow, 0), math.MaxUint32)
		for _, drop := range activity.Drops {
			drop.Count = min(drop.Count, math.MaxUint32)
			g.drops = addDrop(g.drops, Drop{role, drop})
		}
	}
}

// above returns the first bucket above p99's, and whether there are enough exchanges for a p99.
func (g *Gatherer) above() (bucket int, known bool) {
	if g.rtt.Count < stats.P99.Needs() {
		return 0, false
	}
	// Where the slowest hundredth are all alike, they are the tail.
	return min(stats.Bucket(int64(g.rtt.Statistic(stats.P99)))+1, stats.Bucket(g.rtt.Max)), true
}

// Finish ends the gathering.
func (g *Gatherer) Finish() Explanation {
	e := Explanation{
		Causes: []Share{}, Periods: g.finder.finish(), Drops: append([]Drop{}, g.drops...), EventsLost: g.lost,
	}
	g.addCauses(&e)
	e.sort()
	return e
}

// addCauses sums the verdicts on the exchanges above p99.
func (g *Gatherer) addCauses(e *Explanation) {
	first, known := g.above()
	if !known {
		return
	}
	median, total := g.rtt.Statistic(stats.P50), 0.0
	sums := map[Culprit]subtotal{}
	add := func(culprit Culprit, count int, sum float64) {
		if excess := sum - float64(count)*median; count > 0 && excess > 0 {
			sums[culprit], total = subtotal{sums[culprit].count + count, sums[culprit].sum + excess}, total+excess
		}
	}
	for bucket, unjudged := range g.rtt.Buckets() {
		if bucket < first {
			continue
		}
		for _, culprit := range slices.SortedFunc(maps.Keys(g.tallies[bucket]), Culprit.compare) {
			one := g.tallies[bucket][culprit]
			add(culprit, one.count, one.sum)
			unjudged -= one.count
		}
		add(Culprit{Cause: Unexplained}, unjudged, float64(unjudged)*stats.BucketMiddle(bucket))
	}
	for _, culprit := range slices.SortedFunc(maps.Keys(sums), Culprit.compare) {
		sum := sums[culprit]
		share := Share{
			Cause: culprit.Cause, Exchanges: sum.count, Share: sum.sum / total,
			Excess: stats.Nanos(sum.sum / float64(sum.count)),
		}
		if culprit.Host != "" {
			share.Host = &culprit.Host
		}
		if culprit.Name != "" {
			share.Name = &culprit.Name
		}
		e.Causes = append(e.Causes, share)
	}
	for _, v := range g.slowest {
		if stats.Bucket(int64(v.RTT)) >= first {
			e.Slowest = append(e.Slowest, v.SlowExchange)
		}
	}
}
