package mesh

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/stats"
)

const (
	// A pair "drags" if it takes over dragTime, and over dragFactor times the median pair of its step.
	dragTime   = time.Second
	dragFactor = 5
)

// pace cuts the count of a node that has dragged with two peers in a row. A
// cable that loses one packet in a hundred would otherwise add 8 s to every step.
type pace struct {
	dragged map[int]bool // by node: whether its last pair did
	counts  map[int]int  // by node: its count, where that was cut
}

func newPace() pace { return pace{map[int]bool{}, map[int]int{}} }

// count returns the exchanges that a pair gets, of those planned.
func (p pace) count(pair pairing, planned int) int {
	for _, n := range []int{pair.client, pair.server} {
		if count, cut := p.counts[n]; cut {
			planned = min(planned, count)
		}
	}
	return planned
}

// observe takes in the pairs of one step.
func (p pace) observe(pairs []pairing, outcomes []agent.Outcome) {
	var times []time.Duration
	for _, outcome := range outcomes {
		if outcome.Pair != nil {
			times = append(times, outcome.Pair.Elapsed)
		}
	}
	slices.Sort(times)
	for i, pair := range pairs {
		result := outcomes[i].Pair
		if result == nil {
			continue
		}
		drags := result.Elapsed > dragTime && result.Elapsed/dragFactor > times[(len(times)-1)/2]
		for _, n := range []int{pair.client, pair.server} {
			if drags && p.dragged[n] {
				fitting := int(float64(result.Sent) * float64(dragTime) / float64(result.Elapsed))
				p.counts[n] = max(fitting, min(result.Sent, stats.Few), 1)
			}
			p.dragged[n] = drags
		}
	}
}
