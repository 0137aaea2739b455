package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

const threeLayers = "--cpu 0 --layers eth,udp,tcp --count 12000 --rounds 12"

// acrossPairs returns the median of a figure over interleaved pairs of runs, for each series.
func acrossPairs(first, second []*analysis.Summary, figure func(a, b *analysis.Series) analysis.Nanos) map[string]float64 {
	medians := map[string]float64{}
	for i, series := range first[0].Series {
		var figures []float64
		for pair := range first {
			figures = append(figures, float64(figure(first[pair].Series[i], second[pair].Series[i])))
		}
		medians[string(series.Layer)] = target.Median(figures)
	}
	return medians
}

func measuring(n *rig.Net, flags ...string) func() *analysis.Summary {
	return func() *analysis.Summary { return n.Measure(flags...) }
}

// BenchmarkTargetHooksTakenOut holds a stamped run's figures against those of a run with nothing attached.
func BenchmarkTargetHooksTakenOut(b *testing.B) {
	for _, source := range []string{"ebpf", "socket"} {
		b.Run(source, func(b *testing.B) {
			n, _ := rig.Serving(b, "--cpu 1")
			stamped, none := target.Pairs(9, measuring(n, threeLayers, "--stamps", source), measuring(n, threeLayers, "--stamps none"))
			for name, figure := range map[string]func(s, none *analysis.Series) analysis.Nanos{
				"quoted-to-none":  func(s, none *analysis.Series) analysis.Nanos { return s.RTT.P50.Value / none.RTT.P50.Value },
				"typical-to-bare": func(s, _ *analysis.Series) analysis.Nanos { return s.Typical.RTT / s.BareRTT.P50.Value },
				"split-to-bare":   func(s, _ *analysis.Series) analysis.Nanos { return s.StampedRTT.P50.Value / s.BareRTT.P50.Value },
			} {
				for layer, ratio := range acrossPairs(stamped, none, figure) {
					target.Near(b, layer+"-"+name, ratio, 1, 0.03)
				}
			}
			for layer, cost := range acrossPairs(stamped, none, func(s, _ *analysis.Series) analysis.Nanos { return s.Instrument.Value }) {
				target.Show(b, layer+"-taken-out-ns", cost)
			}
		})
	}
}

// BenchmarkTargetSameSplit adds hooks, those of the bridge and those of --explain, which must move no component.
func BenchmarkTargetSameSplit(b *testing.B) {
	for _, more := range []string{"--via", "--explain"} {
		b.Run(more[2:], func(b *testing.B) {
			n, _ := rig.Serving(b, "--cpu 1")
			if more == "--via" {
				n.Serve(n.Middle)
				more += " " + n.MiddleAddress.String()
			}
			with, without := target.Pairs(9, measuring(n, threeLayers, more), measuring(n, threeLayers))
			for layer, ratio := range acrossPairs(with, without, func(a, b *analysis.Series) analysis.Nanos {
				return a.Typical.In(analysis.Network) / b.Typical.In(analysis.Network)
			}) {
				target.Near(b, layer+"-network-ratio", ratio, 1, 0.05)
			}
		})
	}
}

// mostMoved returns by how much, for each layer, the component that moves most has moved, apart from what is expected of each.
func mostMoved(before, after []*analysis.Summary, expected map[analysis.Component]analysis.Nanos) map[string]float64 {
	most := map[string]float64{}
	for _, component := range []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace} {
		for layer, moved := range acrossPairs(before, after, func(a, b *analysis.Series) analysis.Nanos {
			return b.Typical.In(component) - a.Typical.In(component) - expected[component]
		}) {
			most[layer] = max(most[layer], math.Abs(moved))
		}
	}
	return most
}

// BenchmarkTargetSlowerHook makes one of the prober's programs a microsecond slower, in a build that says so to nobody.
func BenchmarkTargetSlowerHook(b *testing.B) {
	binary := buildWithSlowHook(b)
	n, _ := rig.Serving(b, "--cpu 1")
	for hook, programs := range map[string]string{
		"queue_out": "rawlat_queue", "dev_out": "rawlat_xmit", "driver_in": "rawlat_backlog", "dev_in": "rawlat_ring",
		"socket_in": "rawlat_frame,rawlat_datagram,rawlat_ready",
	} {
		b.Run(hook, func(b *testing.B) {
			slowing := func(programs string) func() *analysis.Summary {
				return func() *analysis.Summary {
					command := rig.Command(b, "env SLOW="+programs, binary, "run", n.ReflectorAddress.String(), threeLayers)
					return rig.Start(b, n.Prober, command).Expect(0).Summary()
				}
			}
			plain, slowed := target.Pairs(7, slowing(""), slowing(programs))
			added := acrossPairs(plain, slowed, func(a, b *analysis.Series) analysis.Nanos { return b.Instrument.Value - a.Instrument.Value })
			for layer, moved := range mostMoved(plain, slowed, nil) {
				target.AtLeast(b, layer+"-added-ns", added[layer], 500)
				target.AtMost(b, layer+"-moved-ns", moved, 300)
			}
		})
	}
}

// buildWithSlowHook returns a rawlat that gives ballast to the programs named in the variable SLOW.
func buildWithSlowHook(b *testing.B) string {
	dir, original := b.TempDir(), filepath.Join(testenv.Module(), "ebpf", "stamper.go")
	source, err := os.ReadFile(original)
	rig.Must(b, err)
	const loaded = "k := &kernel{"
	if strings.Count(string(source), loaded) != 1 {
		b.Fatalf("%s does not have %q once", original, loaded)
	}
	changed := strings.Replace(string(source), `import (`, `import ("os"; "strings";`, 1)
	changed = strings.Replace(changed, loaded, `for _, name := range strings.Split(os.Getenv("SLOW"), ",") {
		if name != "" { addBallast(spec.Programs[name], time.Microsecond) }
	}
	`+loaded, 1)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {original: filepath.Join(dir, "stamper.go")}})
	rig.Must(b, err)
	rig.Must(b, os.WriteFile(filepath.Join(dir, "stamper.go"), []byte(changed), 0o600))
	rig.Must(b, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	binary := filepath.Join(dir, "rawlat")
	build := exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, "./cmd/rawlat")
	build.Dir = testenv.Module()
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	return binary
}

// BenchmarkTargetMicrosecond plants half a microsecond in each of an exchange's two crossings.
func BenchmarkTargetMicrosecond(b *testing.B) {
	for place, own := range map[inject.Place]analysis.Component{inject.Switch: analysis.Network, inject.Stack: analysis.Stack} {
		b.Run(fmt.Sprint(place), func(b *testing.B) {
			n, _ := rig.Serving(b, "--cpu 1")
			i := injector(b, n, place)
			planting := func(delay time.Duration) func() *analysis.Summary {
				return func() *analysis.Summary {
					rig.Must(b, i.Set(inject.Delay{Fixed: delay}))
					return n.Measure(threeLayers)
				}
			}
			const base = 500 * time.Nanosecond
			before, after := target.Pairs(9, planting(base), planting(base+time.Microsecond/2))
			for layer, off := range mostMoved(before, after, map[analysis.Component]analysis.Nanos{own: 1000}) {
				target.AtMost(b, layer+"-error-ns", off, 250)
			}
		})
	}
}

func BenchmarkTargetDefaultLab(b *testing.B) {
	var took []float64
	for range 3 {
		testenv.Binary(b)
		began := time.Now()
		rig.Lab(b).Expect(0)
		took = append(took, time.Since(began).Seconds())
	}
	target.AtMost(b, "s", target.Median(took), 12)
}
