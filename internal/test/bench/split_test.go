package bench

import (
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
)

// BenchmarkTargetOwnComponent adds time to a host or a box, and reports how much of it lands in that one's component.
func BenchmarkTargetOwnComponent(b *testing.B) {
	const readings = 30_000
	stack := func(j *analysis.Journey) analysis.Nanos { return j.In(analysis.Stack) }
	userspace := func(j *analysis.Journey) analysis.Nanos { return j.In(analysis.Userspace) }
	links := func(j *analysis.Journey) analysis.Nanos { return j.In(analysis.Network) - j.InSwitch() }
	for _, c := range []struct {
		name string
		add  func(*rig.Net)
		own  func(*analysis.Journey) analysis.Nanos
	}{
		{"prober-queue", func(n *rig.Net) { n.FillQueue(n.Prober, "lab0") }, stack},
		{"reflector-queue", func(n *rig.Net) { n.FillQueue(n.Reflector, "lab0") }, stack},
		{"box-queue", func(n *rig.Net) { n.FillQueue(n.Middle, netlab.ReflectorPort) }, (*analysis.Journey).InSwitch},
		{"reflector-xdp", func(n *rig.Net) { n.SlowXDP(n.Reflector, "lab0", readings) }, stack},
		{"box-xdp", func(n *rig.Net) { n.SlowXDP(n.Middle, netlab.ProberPort, readings) },
			(*analysis.Journey).InSwitch},
	} {
		b.Run(c.name, func(b *testing.B) {
			n, _ := rig.Serving(b)
			n.Serve(n.Middle)
			typical := func() *analysis.Journey {
				const flags = "--layers udp --wait block --rounds 4 --count 200 --timeout 1s --via"
				return n.Measure(flags, n.MiddleAddress.String()).Series[0].Typical
			}
			before := typical()
			c.add(n)
			after := typical()
			added := func(part func(*analysis.Journey) analysis.Nanos) analysis.Nanos {
				return part(after) - part(before)
			}
			target.Show(b, "added-ns", float64(after.RTT-before.RTT))
			target.Show(b, "userspace-ns", float64(added(userspace)))
			target.Show(b, "links-ns", float64(added(links)))
			target.AtLeast(b, "own-%", float64(100*added(c.own)/(after.RTT-before.RTT)), 95)
		})
	}
}
