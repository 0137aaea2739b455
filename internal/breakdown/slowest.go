package breakdown

import (
	"slices"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

const maxSlowest = 100

// SlowExchange is one of the slowest exchanges in a series' breakdown, without the hooks.
type SlowExchange struct {
	RTT      stats.Nanos
	Segments []stats.Nanos // one for each of the series'
}

// SlowestGatherer keeps the slowest exchanges that are split. The zero value is empty.
type SlowestGatherer struct {
	kept []slowExchange // the slowest first
}

type slowExchange struct {
	rtt    int64 // with the hooks
	cut    []Segment
	values []int64
}

// Add takes an instrumented batch.
func (g *SlowestGatherer) Add(l *Layout, batch *record.Batch) {
	values := make([]int64, len(l.Segments)+1)
	for row := range batch.Sent {
		if !l.Whole.Stamped(row) {
			continue
		}
		rtt := l.Whole.At(row)
		if len(g.kept) == maxSlowest && rtt <= g.kept[maxSlowest-1].rtt || l.splitWithWait(row, values) != Stamped {
			continue
		}
		l.takeOutTimed(values)
		place := len(g.kept)
		for place > 0 && g.kept[place-1].rtt < rtt {
			place--
		}
		g.kept = slices.Insert(g.kept, place, slowExchange{rtt, l.Segments, slices.Clone(values)})
		g.kept = g.kept[:min(len(g.kept), maxSlowest)]
	}
}

// Result returns those that were cut into the given segments, the slowest first.
func (g *SlowestGatherer) Result(segments Segments) (slowest []SlowExchange) {
	for _, kept := range g.kept {
		// The series has the wait for a retransmission only if there was one.
		cut := append(slices.Clip(kept.cut), Retransmission)
		if len(segments) == len(kept.cut) {
			cut = kept.cut
		}
		if !slices.EqualFunc(cut, segments, func(a, b Segment) bool { return a.Name == b.Name }) {
			continue
		}
		var e SlowExchange
		for i, value := range kept.values[:len(cut)] {
			e.Segments = append(e.Segments, max(stats.Nanos(value)-segments[i].Untimed, 0))
			e.RTT += e.Segments[i]
		}
		slowest = append(slowest, e)
	}
	return slowest
}
