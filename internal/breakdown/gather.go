// Package breakdown cuts round trips into segments by their stamps, and sums the segments by component,
// by box and by direction. A Layout does that for one batch, and a Gatherer for a series.
package breakdown

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// maxGroups bounds the memory of a series whose stamps change from batch to batch.
const maxGroups = 4

const notableExcess = 0.02

// Gatherer gathers the breakdown of one series from its instrumented batches. The zero value is empty.
type Gatherer struct {
	groups []*group
	// The count and the summed round trips of the answered exchanges that were meant to be split.
	answered, asRun float64
	// Splittable means that some batch had the columns for a breakdown, even if they held no stamps.
	Splittable bool
}

// Result is the breakdown of those exchanges of a series that were stamped in the commonest way.
// analysis.Series describes its figures.
type Result struct {
	Source              string
	Bounds              string // equal for results whose components begin and end at the same points
	Stamped, OutOfOrder int
	Untimed             stats.Estimate // what has been taken out besides Cost.Timed
	RTT, Switch         *stats.Stats
	Components          Components
	Hops                []Hop
	Segments            Segments
	Typical, Tail       *Journey
	AtMost              map[Component]*stats.Stats
	BoxLacks            []record.Unstamped
	// SlowUnsplit means that the other exchanges would raise the mean round trip by over notableExcess.
	SlowUnsplit bool
}

// Add takes a batch, whose stamps came from the named source.
func (g *Gatherer) Add(l *Layout, batch *record.Batch, source string) {
	g.Splittable = g.Splittable || l.splittable
	g.addAnswered(l, batch)
	if len(l.Segments) == 0 {
		return
	}
	i := slices.IndexFunc(g.groups, func(known *group) bool { return known.key == l.Key })
	if i < 0 {
		if len(g.groups) == maxGroups {
			slices.SortStableFunc(g.groups, commonestFirst)
			g.groups = g.groups[:maxGroups-1]
		}
		i, g.groups = len(g.groups), append(g.groups, newGroup(l, source))
	}
	g.groups[i].add(l, batch)
}

// Result ends the gathering. It needs the cost of the hooks, and the round trips that the series is quoted by.
func (g *Gatherer) Result(cost Cost, quoted *stats.Stats) Result {
	if len(g.groups) == 0 {
		return Result{}
	}
	commonest := slices.MinFunc(g.groups, commonestFirst)
	r := commonest.result(cost.Step, quoted)
	r.SlowUnsplit = g.asRun/g.answered > (1+notableExcess)*commonest.asRun/float64(r.Stamped)
	return r
}

// addAnswered leaves out the exchanges that were sent while hooks went on or off. A batch only
// counts those, so they are taken to be the unsplit ones nearest to its two ends.
func (g *Gatherer) addAnswered(l *Layout, batch *record.Batch) {
	values, switching := make([]int64, len(l.Terms)), batch.Switching
	for i := range batch.Sent {
		row := i / 2
		if i%2 == 1 {
			row = batch.Sent - 1 - row
		}
		switch {
		case !l.Whole.Stamped(row):
		case switching > 0 && l.Split(row, values) == Unstamped:
			switching--
		default:
			g.answered, g.asRun = g.answered+1, g.asRun+float64(l.Whole.At(row))
		}
	}
}

func commonestFirst(a, b *group) int {
	return cmp.Or(cmp.Compare(b.rtt.Count(), a.rtt.Count()), cmp.Compare(len(b.segments), len(a.segments)))
}
