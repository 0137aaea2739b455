package bench

import (
	"math"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
)

// BenchmarkTargetPlantedInOneBox plants 20 us in each crossing of the second of three bridges. The
// runs without it pause for as long, because exchanges that are further apart meet colder caches.
func BenchmarkTargetPlantedInOneBox(b *testing.B) {
	const delay, slow, tries = 20 * time.Microsecond, 1, 7
	c := rig.NewChain(b, 3).ServeAll()
	i, err := inject.New()
	rig.Must(b, err)
	b.Cleanup(func() { _ = i.Close() })
	rig.Must(b, i.Attach(c.Boxes[slow], netlab.ProberPort))
	rig.Must(b, i.Attach(c.Boxes[slow], netlab.ReflectorPort))
	measure := func(delay, pause time.Duration) []analysis.Hop {
		rig.Must(b, i.Set(inject.Delay{Fixed: delay}))
		hops := c.Measure("--layers udp --count 4000 --rounds 4 --pause", pause.String(), c.Via(2, 0, 1)).Series[0].Hops
		if len(hops) != 3 || hops[slow].Address != c.Addresses[slow] {
			b.Fatalf("the hops are %+v", hops)
		}
		return hops
	}
	var requests, replies [3][]float64
	var links [4][]float64
	for range tries {
		idle, busy := measure(0, 2*delay), measure(delay, 0)
		for k := range busy {
			requests[k] = append(requests[k], p50(busy[k].Request)-p50(idle[k].Request))
			replies[k] = append(replies[k], p50(busy[k].Reply)-p50(idle[k].Reply))
			links[k] = append(links[k], p50(busy[k].Before)-p50(idle[k].Before))
		}
		links[3] = append(links[3], p50(busy[2].After)-p50(idle[2].After))
	}
	largest := func(all ...[]float64) (most float64) {
		for _, moves := range all {
			most = max(most, math.Abs(median(moves)))
		}
		return most
	}
	target.Near(b, "request-error-ns", median(requests[slow])-float64(delay), 0, 500)
	target.Near(b, "reply-error-ns", median(replies[slow])-float64(delay), 0, 500)
	target.AtMost(b, "other-boxes-moved-ns", largest(requests[0], requests[2], replies[0], replies[2]), 500)
	target.AtMost(b, "links-moved-ns", largest(links[:]...), 500)
}

// costOfBoxes is what observing adds to the probe effect, for each box.
func costOfBoxes(b *testing.B, n *rig.Net, via string, boxes int) {
	const flags, tries = "--layers udp --count 20000 --rounds 10", 7
	var costs []float64
	for range tries {
		plain, observed := n.Measure(flags).Series[0], n.Measure(flags, via).Series[0]
		if len(observed.Hops) != boxes {
			b.Fatalf("the hops are %+v", observed.Hops)
		}
		costs = append(costs, float64(observed.ProbeEffect.Value-plain.ProbeEffect.Value)/float64(boxes))
	}
	target.AtMost(b, "ns/box", median(costs), 1200)
}

// BenchmarkTargetCostOfABox is what the hooks of one box add to a round trip.
func BenchmarkTargetCostOfABox(b *testing.B) {
	b.Run("three-bridges", func(b *testing.B) {
		c := rig.NewChain(b, 3).ServeAll()
		costOfBoxes(b, c.Net, c.Via(0, 1, 2), 3)
	})
	b.Run("overlay", func(b *testing.B) {
		n := rig.New(b, netlab.Overlay, false)
		for _, host := range []*netlab.Host{n.Reflector, n.Middle, n.FarNode} {
			n.Serve(host)
		}
		costOfBoxes(b, n, "--via "+n.MiddleAddress.String()+" --via "+n.FarNodeAddress.String(), 2)
	})
}
