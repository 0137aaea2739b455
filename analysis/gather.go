package analysis

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/rawlat/record"
)

// gatherer accumulates the batches of one series.
type gatherer struct {
	*Series
	paths              []*record.StampPath
	instrumented, bare roundTrips
	disturbed          roundTrips // without the hooks
	all                stats.Sample
	instrument         breakdown.Instrument
	course             timeline.Course
	listener           timeline.Listener
	onTime             frequency // probes of an open loop
	parts              breakdown.Gatherer
	stalls             breakdown.Stalls
	spans              []*spanSample
	causes             *cause.Gatherer
	directions         breakdown.DirectionGatherer
	flows              flowGatherer
	pairs              pairGatherer
	slowest            breakdown.SlowestGatherer
	stages             *stage.Gatherer
	usage              usageGatherer

	slowUnsplit bool
	backwards   int // round trips that end before they start
	elapsed     time.Duration
	loadBits    float64
	scheduled   map[record.Role]record.Scheduled
}

type spanSample struct {
	name  string
	steps int // untimed, of the hooks within it
	stats.Sample
}

func newGatherer(series record.Series) *gatherer {
	g := &gatherer{
		Series: &Series{Series: series, RetransmittedUnknown: true}, paths: breakdown.PathsOf(&series),
		scheduled: map[record.Role]record.Scheduled{},
	}
	g.Counters = []record.CounterChange{}
	g.instrumented, g.bare, g.disturbed = newRoundTrips(), newRoundTrips(), newRoundTrips()
	return g
}

// add takes a batch, and returns its round trips without the hooks.
func (g *gatherer) add(batch *record.Batch, layout *breakdown.Layout, instrumented bool) breakdown.Interval {
	g.stalls.Carry(layout)
	g.Sent += batch.Sent
	g.countFailures(layout.Whole, batch)
	if g.Conditions.Pairs > 1 {
		g.pairs.add(layout.Whole, batch)
	}
	g.Retransmitted += len(batch.Retransmitted)
	// The first release to count them was also the first to record usage.
	g.RetransmittedUnknown = g.RetransmittedUnknown && len(batch.Usage)+len(batch.Retransmitted) == 0
	g.peerClock = max(g.peerClock, layout.PeerClock)
	for _, doubt := range batch.Doubts {
		if doubt.Over == record.RoundTrip {
			g.impostor = &doubt
		}
	}
	g.Counters = counter.Add(g.Counters, batch.Counters...)
	g.Late += batch.Late
	g.Duplicates += batch.Duplicates
	g.elapsed += batch.Elapsed
	g.loadBits += float64(batch.Load) * batch.Elapsed.Seconds()
	for role, cpu := range batch.CPU {
		sum := g.scheduled[role]
		g.scheduled[role] = record.Scheduled{Wall: sum.Wall + cpu.Wall, RunQueue: sum.RunQueue + cpu.RunQueue}
	}
	for _, role := range record.Roles(batch.Placement) {
		if slices.ContainsFunc(g.paths[0].Stops, func(stop record.Stop) bool { return stop.Host == role }) {
			g.Placement.Add(role, batch.Placement[role])
			if batch.Sources[role] == record.SourceEBPF {
				g.edges.Add(role, batch.Placement[role])
			}
		}
	}
	g.addToAll(layout.Whole, batch)
	if batch.SetAside() {
		return g.addSetAside(batch, layout)
	}
	g.Switching += min(batch.Switching, batch.Sent)
	g.usage.add(batch, instrumented)
	g.addSpans(layout, batch)
	g.causes.Add(layout, batch, instrumented)
	g.instrument.Add(layout, batch, instrumented)
	whole := g.instrument.Without(layout)
	g.flows.add(whole, batch)
	g.directions.Add(layout, batch, instrumented)
	if !instrumented {
		g.bare.add(layout.Whole, batch)
		return whole
	}
	g.instrumented.add(layout.Whole, batch)
	source := sourceOf(batch)
	g.StampSource = cmp.Or(g.StampSource, source)
	g.parts.Add(layout, batch, source)
	g.slowest.Add(layout, batch)
	return whole
}

// addSetAside takes what holds of a batch although rawlat slowed it: whose exchanges were lost, and why.
func (g *gatherer) addSetAside(batch *record.Batch, layout *breakdown.Layout) breakdown.Interval {
	whole := g.instrument.Without(layout)
	if batch.Sampled {
		g.Sampled += batch.Sent
	} else {
		g.Disturbed += batch.Sent
		g.disturbed.add(whole, batch)
	}
	g.flows.add(whole, batch)
	g.directions.AddLosses(layout, batch)
	g.causes.Add(layout, batch, true)
	return whole
}

func (g *gatherer) addSpans(l *breakdown.Layout, batch *record.Batch) {
	for _, named := range l.Path.Spans {
		span := l.Span(named)
		if span.From == nil || span.To == nil {
			continue
		}
		i := slices.IndexFunc(g.spans, func(s *spanSample) bool { return s.name == named.Name })
		if i < 0 {
			i, g.spans = len(g.spans), append(g.spans, &spanSample{name: named.Name})
		}
		cost := l.CostOf(named)
		span, g.spans[i].steps = span.Less(Nanos(cost.Timed)), cost.Untimed
		for row := range batch.Sent {
			if span.Stamped(row) && span.At(row) >= 0 {
				g.spans[i].Add(span.At(row))
			}
		}
		g.spans[i].EndRound(batch.Offset)
	}
}

func sourceOf(batch *record.Batch) string {
	return strings.Join(list.Keys(record.Roles(batch.Sources),
		func(role record.Role) string { return string(batch.Sources[role]) }), "+")
}

// finish works out the series' figures.
func (g *gatherer) finish() *Series {
	cost := g.instrument.Cost()
	g.finishRoundTrips(cost)
	g.Course = g.course.Finish()
	if g.parts.Splittable && g.InstrumentedRTT != nil {
		g.finishBreakdown(cost)
	}
	g.OutOfOrder = max(g.OutOfOrder, g.backwards)
	g.StampSource = cmp.Or(g.StampSource, string(record.SourceNone))
	for _, span := range g.spans {
		if stats := span.Stats().Less(cost.Step.Scaled(Nanos(span.steps), 0)); stats != nil {
			g.Spans = append(g.Spans, Segment{Name: span.name, Stats: stats})
		}
	}
	g.finishRates()
	g.finishSchedule()
	g.usage.finish(g.Series)
	g.Explanation = g.causes.Finish()
	g.Flows, g.FlowGroups = g.flows.finish()
	g.Stragglers = g.pairs.stragglers()
	g.withhold(g.slowUnsplit)
	g.Profile = g.stages.Finish(g.Segments)
	return g.Series
}

func (g *gatherer) finishBreakdown(cost breakdown.Cost) {
	r := g.parts.Result(cost, g.RTT)
	g.StampSource, g.Bounds = cmp.Or(r.Source, g.StampSource), r.Bounds
	g.StampedRTT, g.Components, g.Segments = r.RTT, r.Components, r.Segments
	g.Switch, g.Hops, g.Typical, g.Tail = r.Switch, r.Hops, r.Typical, r.Tail
	g.AtMost, g.boxLacks, g.slowUnsplit = r.AtMost, r.BoxLacks, r.SlowUnsplit
	g.SlowestSplit = g.slowest.Result(r.Segments)
	if cost.Placed && r.RTT != nil {
		g.Instrument = r.Untimed.Scaled(1, cost.Timed)
	}
	hooked := max(g.InstrumentedRTT.Count-g.Switching, r.Stamped, 1)
	g.OutOfOrder, g.Unstamped = r.OutOfOrder, max(0, hooked-r.Stamped-r.OutOfOrder)
	g.StampedShare = float64(r.Stamped) / float64(hooked)
}

func (g *gatherer) finishRates() {
	if median := g.RTT.At(P50).Value; median > 0 {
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

// finishDirections needs all series of a run, since those of one layer and size share their floors.
func finishDirections(all []*gatherer) {
	type kind struct {
		layer     record.Layer
		operation record.Operation
		size      record.Size
	}
	kindOf := func(g *gatherer) kind { return kind{g.Layer, g.Conditions.Operation, g.Size} }
	for _, alike := range list.Groups(all, kindOf) {
		breakdown.ShareFloors(list.Map(alike, func(g *gatherer) *breakdown.DirectionGatherer { return &g.directions }))
		for _, g := range alike {
			g.Directions = g.directions.Finish(g.Lost)
		}
	}
}
