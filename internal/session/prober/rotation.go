package prober

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/record"
)

// rotation spreads a flow set's exchanges over several source ports, for Plan.Flows. The zero rotation has none.
type rotation struct {
	ports, farPorts []uint16 // by flow
	carried         []int    // exchanges so far
}

// draw gives every flow one exchange in each cycle of a batch, in an order that is shuffled anew for each.
// In a fixed order something periodic, or the wake of a slow flow, would always hit the same one.
func (r *rotation) draw(random *rand.Rand, count, warmup int) (drawn live.Rotation) {
	flows := len(r.ports)
	if flows < 2 {
		return drawn
	}
	for cycle := range min(count/flows+1, wire.MaxRotation/flows) {
		order := random.Perm(flows)
		if cycle == count/flows { // the batch ends within it, so those that have carried least go first
			slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(r.carried[a], r.carried[b]) })
		}
		for _, flow := range order {
			drawn.Order = append(drawn.Order, byte(flow))
		}
	}
	drawn.Start = len(drawn.Order) - warmup%len(drawn.Order) // a cycle begins where the warm-up ends
	return drawn
}

// note records the flow of each exchange of a batch. drawn begins at its first row.
func (r *rotation) note(batch *record.Batch, drawn live.Rotation) {
	if r.ports == nil {
		return
	}
	batch.Flows = &record.Flows{Ports: r.ports, FarPorts: r.farPorts, Turns: make([]byte, batch.Sent)}
	for row := range batch.Flows.Turns {
		flow := drawn.Of(row)
		batch.Flows.Turns[row] = byte(flow)
		r.carried[flow]++
	}
}
