package prober

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestARotationStaysEvenAcrossBatches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, flows := range []int{2, 5, 16, record.MaxFlows} {
		r := rotation{ports: make([]uint16, flows), carried: make([]int, flows)}
		for range 50 {
			count, warmup := 1+random.IntN(200), random.IntN(wire.MaxWarmup)
			drawn := r.draw(random, count, warmup)
			measured, byFirst := drawn.From(warmup), 0
			r.note(&record.Batch{Sent: count}, measured)
			if slices.Max(r.carried)-slices.Min(r.carried) > 1 {
				t.Fatalf("after %d exchanges and %d of warm-up the flows have carried %v", count, warmup, r.carried)
			}
			for i := range 3 * count {
				if measured.Of(i) == 0 {
					byFirst++
				}
			}
			if counted := measured.Count(0, 3*count); counted != byFirst {
				t.Fatalf("flow 0 carries %d exchanges, and %d are counted", byFirst, counted)
			}
		}
	}
}
