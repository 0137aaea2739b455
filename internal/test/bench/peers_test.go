// Package bench holds the benchmarks behind docs/performance.md that need a
// lab network. The machine's floor drifts, so each reports the median ratio of
// interleaved runs.
package bench

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	pairs     = 15
	exchanges = 50_000
)

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// figures is a run's full round trips in nanoseconds.
type figures struct{ p50, p99 float64 }

func scan(b *testing.B, text, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		b.Fatalf("no %q in:\n%s", pattern, text)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	rig.Must(b, err)
	return value
}

// peers runs rawlat and its rivals over one network, all with the server on CPU 1 and the client on CPU 0.
type peers struct {
	*rig.Net
	b     *testing.B
	floor string
	port  int
}

func (p *peers) rawlat(layer record.Layer, stamps record.Source, count int) figures {
	rtt := p.Measure(fmt.Sprintf("--cpu 0 --layers %s --stamps %s --count %d", layer, stamps, count)).Series[0].RTT
	return figures{float64(rtt.P50.Value), float64(rtt.P99.Value)}
}

func (p *peers) rival(server, client string) string {
	p.port++
	where := strings.NewReplacer("ADDRESS", p.ReflectorAddress.String(), "PORT", strconv.Itoa(p.port))
	far := rig.Start(p.b, p.Reflector, rig.Command(p.b, "taskset -c 1", where.Replace(server)))
	defer far.Kill()
	rig.Eventually(p.b, "the server", func() bool { return p.Shell(p.Reflector, where.Replace("ss -Htuln sport PORT")) != "" })
	return p.Shell(p.Prober, "taskset -c 0 "+where.Replace(client))
}

func (p *peers) c(layer record.Layer) figures {
	text := p.rival(fmt.Sprint(p.floor, " server ", layer, " ADDRESS PORT"),
		fmt.Sprint(p.floor, " client ", layer, " ADDRESS PORT 64 ", exchanges, " 5000"))
	return figures{scan(p.b, text, `p50=(\d+)`), scan(p.b, text, `p99=(\d+)`)}
}

func (p *peers) sockperf(layer record.Layer) figures {
	flags := " -i ADDRESS -p PORT --nonblocked"
	if layer == record.TCP {
		flags += " --tcp"
	}
	text := p.rival("sockperf server"+flags, "sockperf ping-pong -m 64 -t 1 --full-rtt"+flags)
	return figures{1000 * scan(p.b, text, `percentile 50.000 = +([\d.]+)`), 1000 * scan(p.b, text, `percentile 99.000 = +([\d.]+)`)}
}

func BenchmarkTargetAgainstPeers(b *testing.B) {
	net, _ := rig.Serving(b, "--cpu 1")
	p := &peers{Net: net, b: b, floor: filepath.Join(b.TempDir(), "floor"), port: 9000}
	source, err := filepath.Abs("testdata/floor.c")
	rig.Must(b, err)
	p.Shell(nil, "cc -O2 -o "+p.floor+" "+source)

	bare := func(layer record.Layer) func() figures {
		return func() figures { return p.rawlat(layer, record.SourceNone, exchanges) }
	}
	of := func(rival func(record.Layer) figures, layer record.Layer) func() figures {
		return func() figures { return rival(layer) }
	}
	for _, match := range []struct {
		name         string
		ours, theirs func() figures
	}{
		{"udp-to-C", bare(record.UDP), of(p.c, record.UDP)},
		{"tcp-to-C", bare(record.TCP), of(p.c, record.TCP)},
		{"eth-to-C-udp", bare(record.Eth), of(p.c, record.UDP)},
		{"udp-to-sockperf", bare(record.UDP), of(p.sockperf, record.UDP)},
		{"tcp-to-sockperf", bare(record.TCP), of(p.sockperf, record.TCP)},
		// Half of these exchanges are bare; the figure is that of the instrumented half.
		{"udp-ebpf-to-sockperf", func() figures { return p.rawlat(record.UDP, record.SourceEBPF, 2*exchanges) }, of(p.sockperf, record.UDP)},
	} {
		b.Run(match.name, func(b *testing.B) {
			var p50, p99, own []float64
			for pair := range pairs {
				var ours, theirs figures
				if pair%2 == 0 {
					ours, theirs = match.ours(), match.theirs()
				} else {
					theirs, ours = match.theirs(), match.ours()
				}
				p50, p99, own = append(p50, ours.p50/theirs.p50), append(p99, ours.p99/theirs.p99), append(own, ours.p50)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(p50), "p50-ratio")
			b.ReportMetric(median(p99), "p99-ratio")
			b.ReportMetric(median(own), "rawlat-p50-ns")
		})
	}
}
