package bench

import (
	"os/exec"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
)

// BenchmarkTargetPlantedInAnEndHost measures each plant by what it adds to the parts of a typical exchange.
// A stretch that is unattributed gives network nothing.
func BenchmarkTargetPlantedInAnEndHost(b *testing.B) {
	for _, plant := range rig.Plants {
		b.Run(plant.Name, func(b *testing.B) {
			n := rig.New(b, netlab.Switched, false)
			if plant.Setting != nil {
				plant.Setting(n)
			}
			n.Serve(n.Reflector)
			rig.Start(b, n.Reflector, rig.Nobody(rig.Rawlat(b, "serve --listen :19000"))).Await("Listening")
			measure := func() (all []*analysis.Series) {
				const flags = "--layers udp,tcp --rounds 2 --count 600"
				far := n.ReflectorAddress.String()
				asRoot := rig.Rawlat(b, "run", far, flags)
				asUser := rig.Nobody(rig.Rawlat(b, "run", far+":19000", flags))
				for _, run := range []*exec.Cmd{asRoot, asUser} {
					all = append(all, rig.Start(b, n.Prober, run).Expect(0).Summary().Series...)
				}
				return all
			}
			before := measure()
			plant.Put(n)
			for i, s := range measure() {
				name := string(s.Layer) + "-" + s.StampSource
				planted := s.Typical.RTT - before[i].Typical.RTT
				if planted.Duration() < rig.PlantedTime/4 {
					b.Fatalf("%s: the plant added only %v", name, planted)
				}
				share := func(part analysis.Component) float64 {
					return 100 * float64((s.Typical.In(part)-before[i].Typical.In(part))/planted)
				}
				target.AtMost(b, name+"-%-in-network", max(0, share(analysis.Network)), 5)
				if s.StampSource == "ebpf" && !plant.Opaque {
					target.AtLeast(b, name+"-%-in-stack", share(analysis.Stack), 90)
				}
			}
		})
	}
}
