package analysis

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxLayouts = 4
	maxMoments = 200
)

// gatherer accumulates the batches of one series.
type gatherer struct {
	*Series
	paths              []*record.StampPath
	instrumented, bare roundTrips
	all                sample
	course             course
	listener           listener
	onTime             int // probes of an open loop
	breakdowns         []*breakdown
	spans              []*spanSample
	tail               *tail
	directions         directionGatherer
	flows              flowGatherer

	splittable bool // some batch had columns that should give a breakdown
	backwards  int  // round trips that end before they start
	elapsed    time.Duration
	loadBits   float64
	scheduled  map[record.Role]record.Scheduled
}

// roundTrips keeps two samples, because a timeline wants more sections than an interval does.
type roundTrips struct{ coarse, fine sample }

type spanSample struct {
	name string
	sample
}

func newGatherer(series record.Series) *gatherer {
	g := &gatherer{Series: &Series{Series: series}, paths: pathsOf(&series), scheduled: map[record.Role]record.Scheduled{}}
	g.Counters = []record.CounterChange{}
	g.Doubts = addDoubts(nil, series.Doubts...)
	g.instrumented.fine.limit, g.bare.fine.limit = maxMoments, maxMoments
	return g
}

func (g *gatherer) add(batch *record.Batch, layout *layout, instrumented bool) {
	g.Sent += batch.Sent
	g.Doubts = addDoubts(g.Doubts, batch.Doubts...)
	g.Counters = counter.Add(g.Counters, batch.Counters...)
	g.Late += batch.Late
	g.Duplicates += batch.Duplicates
	g.Switching += min(batch.Switching, batch.Sent)
	g.elapsed += batch.Elapsed
	g.loadBits += float64(batch.Load) * batch.Elapsed.Seconds()
	for role, cpu := range batch.CPU {
		sum := g.scheduled[role]
		g.scheduled[role] = record.Scheduled{Wall: sum.Wall + cpu.Wall, RunQueue: sum.RunQueue + cpu.RunQueue}
	}
	for _, role := range rolesIn(batch.Placement) {
		if slices.ContainsFunc(g.paths[0].Stops, func(stop record.Stop) bool { return stop.Host == role }) {
			g.Placement.Add(role, batch.Placement[role])
		}
	}
	g.addSpans(layout, batch)
	g.tail.add(layout, batch, instrumented)
	g.flows.add(layout.whole, batch)
	g.directions.add(layout, batch, instrumented)
	if !instrumented {
		g.addRoundTrips(&g.bare, layout.whole, batch)
		return
	}
	g.addRoundTrips(&g.instrumented, layout.whole, batch)
	source := sourceOf(batch)
	g.StampSource = cmp.Or(g.StampSource, source)
	g.splittable = g.splittable || layout.splittable
	if len(layout.segments) == 0 {
		return
	}
	i := slices.IndexFunc(g.breakdowns, func(b *breakdown) bool { return b.key == layout.key })
	if i < 0 {
		if len(g.breakdowns) == maxLayouts {
			slices.SortStableFunc(g.breakdowns, commonestFirst)
			g.breakdowns = g.breakdowns[:maxLayouts-1]
		}
		i, g.breakdowns = len(g.breakdowns), append(g.breakdowns, newBreakdown(layout, source))
	}
	g.breakdowns[i].add(layout, batch)
}

func commonestFirst(a, b *breakdown) int {
	return cmp.Or(cmp.Compare(b.stamped(), a.stamped()), cmp.Compare(len(b.segments), len(a.segments)))
}

func (g *gatherer) addRoundTrips(into *roundTrips, whole interval, batch *record.Batch) {
	for row := range batch.Sent {
		if !whole.stamped(row) {
			g.Lost++
		} else if rtt := whole.at(row); rtt < 0 {
			g.backwards++
		} else {
			into.coarse.add(rtt)
			into.fine.add(rtt)
			g.all.add(rtt)
		}
	}
	into.coarse.endRound(batch.Offset)
	into.fine.endRound(batch.Offset)
	g.all.endRound(batch.Offset)
}

func (g *gatherer) addSpans(l *layout, batch *record.Batch) {
	for _, named := range l.path.Spans {
		span := l.span(named)
		if span.from == nil || span.to == nil {
			continue
		}
		i := slices.IndexFunc(g.spans, func(s *spanSample) bool { return s.name == named.Name })
		if i < 0 {
			i, g.spans = len(g.spans), append(g.spans, &spanSample{name: named.Name})
		}
		for row := range batch.Sent {
			if span.stamped(row) && span.at(row) >= 0 {
				g.spans[i].add(span.at(row))
			}
		}
		g.spans[i].endRound(batch.Offset)
	}
}

// rolesIn returns the keys of a map, the two ends before the boxes in the middle.
func rolesIn[T any](byRole map[record.Role]T) []record.Role {
	roles := slices.Sorted(maps.Keys(byRole))
	ends := slices.DeleteFunc(slices.Clone(roles), record.Role.Observes)
	return append(ends, slices.DeleteFunc(roles, func(role record.Role) bool { return !role.Observes() })...)
}

func sourceOf(batch *record.Batch) string {
	return strings.Join(collect(rolesIn(batch.Sources), func(role record.Role) string { return string(batch.Sources[role]) }), "+")
}

// finish works out the series' figures. In a run without stamps every round has been added as bare.
func (g *gatherer) finish(withoutStamps bool) *Series {
	g.RTT, g.BareRTT = g.instrumented.coarse.stats(), g.bare.coarse.stats()
	g.AllRTT, g.Course = g.all.stats(), g.course.finish()
	g.ProbeEffect = probeEffect(g.RTT.At(P50), g.BareRTT.At(P50))
	if withoutStamps {
		g.RTT = g.BareRTT
	}
	if g.splittable && g.RTT != nil {
		stamped := 0
		if len(g.breakdowns) > 0 {
			commonest := slices.MinFunc(g.breakdowns, commonestFirst)
			commonest.report(g.Series)
			stamped, g.OutOfOrder = commonest.stamped(), commonest.outOfOrder
		}
		hooked := max(g.RTT.Count-g.Switching, stamped, 1)
		g.Unstamped = max(0, hooked-stamped-g.OutOfOrder)
		g.StampedShare = float64(stamped) / float64(hooked)
	}
	g.OutOfOrder = max(g.OutOfOrder, g.backwards)
	g.StampSource = cmp.Or(g.StampSource, string(record.SourceNone))
	for _, span := range g.spans {
		if stats := span.stats(); stats != nil {
			g.Spans = append(g.Spans, Segment{Name: span.name, Stats: stats})
		}
	}
	undisturbed := &g.bare
	if g.BareRTT == nil {
		undisturbed = &g.instrumented
	}
	undisturbed.fine.endSection()
	g.Distribution, g.Timeline = distribution(&undisturbed.fine.pooled), timeline(undisturbed.fine.sections)
	g.Drift, g.Humps = drift(undisturbed.coarse.sections), humps(&undisturbed.coarse.pooled)
	g.finishRates()
	g.finishSchedule()
	g.tail.finish(g.Series)
	g.Flows, g.FlowGroups = g.flows.finish()
	return g.Series
}

func (g *gatherer) finishRates() {
	if median := g.Undisturbed().At(P50).Value; median > 0 {
		g.Bandwidth = record.BitRate(8e9 * directions(&g.Series.Series) * float64(g.Size) / float64(median))
	}
	if seconds := g.elapsed.Seconds(); seconds > 0 {
		g.Rate, g.Load = float64(g.Sent-g.Lost)/seconds, record.BitRate(g.loadBits/seconds)
	}
	g.RunQueue = map[record.Role]float64{}
	for role, cpu := range g.scheduled {
		if cpu.Wall > 0 {
			g.RunQueue[role] = float64(cpu.RunQueue) / float64(cpu.Wall)
		}
	}
}

// probeEffect treats the two medians as independent. Their rounds alternate,
// so slow drift is in both intervals and makes this one too wide, not too narrow.
func probeEffect(with, without Estimate) Estimate {
	return around(float64(with.Value-without.Value), math.Hypot(with.reach(), without.reach()))
}
