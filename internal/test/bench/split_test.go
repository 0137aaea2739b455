package bench

import (
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
)

// BenchmarkTargetBreakdownCost is UDP with every stamp over bare UDP, whose rounds take turns within each run.
func BenchmarkTargetBreakdownCost(b *testing.B) {
	for _, queue := range []string{"noqueue", "pfifo"} {
		b.Run(queue, func(b *testing.B) {
			n, _ := rig.Serving(b, "--cpu 1")
			for _, host := range []*netlab.Host{n.Prober, n.Reflector} {
				n.Shell(host, "tc qdisc replace dev lab0 root "+queue)
			}
			var ratios, added []float64
			for range 7 {
				s := n.Measure("--cpu 0 --layers udp --stamps ebpf --count 40000").Series[0]
				if stamped := s.Segments.Named("prober queue") != nil; stamped != (queue == "pfifo") || s.StampedShare < 0.99 {
					b.Fatalf("%v of the exchanges are split, into %v", s.StampedShare, s.Segments)
				}
				ratios, added = append(ratios, p50(s.RTT)/p50(s.BareRTT)), append(added, p50(s.RTT)-p50(s.BareRTT))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ratios), "p50-ratio")
			b.ReportMetric(median(added), "added-ns")
		})
	}
}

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
		{"box-xdp", func(n *rig.Net) { n.SlowXDP(n.Middle, netlab.ProberPort, readings) }, (*analysis.Journey).InSwitch},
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
			added := func(part func(*analysis.Journey) analysis.Nanos) analysis.Nanos { return part(after) - part(before) }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(after.RTT-before.RTT), "added-ns")
			b.ReportMetric(float64(added(userspace)), "userspace-ns")
			b.ReportMetric(float64(added(links)), "links-ns")
			b.ReportMetric(float64(100*added(c.own)/(after.RTT-before.RTT)), "own-%")
		})
	}
}
