// Package bench holds the benchmarks behind docs/performance.md that need a
// lab network. The machine's floor drifts, so each reports the median ratio of
// interleaved runs.
package bench

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	pairs     = 15
	exchanges = 50_000
)

var median = target.Median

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
	rig.Eventually(p.b, "the server", func() bool {
		return p.Shell(p.Reflector, where.Replace("ss -Htuln sport PORT")) != ""
	})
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
	return figures{1000 * scan(p.b, text, `percentile 50.000 = +([\d.]+)`),
		1000 * scan(p.b, text, `percentile 99.000 = +([\d.]+)`)}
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
	// With hooks, half of the exchanges are bare, and it is their figure that is quoted.
	quoted := func() figures { return p.rawlat(record.UDP, record.SourceEBPF, 2*exchanges) }
	for _, match := range []struct {
		name         string
		ours, theirs func() figures
		most         figures // the ratios allowed; 0 for no target
	}{
		{"udp-to-C", bare(record.UDP), of(p.c, record.UDP), figures{1.05, 1.15}},
		{"tcp-to-C", bare(record.TCP), of(p.c, record.TCP), figures{1.05, 1.15}},
		{"eth-to-C-udp", bare(record.Eth), of(p.c, record.UDP), figures{p50: 0.80}},
		{"udp-to-sockperf", bare(record.UDP), of(p.sockperf, record.UDP), figures{p50: 0.95}},
		{"tcp-to-sockperf", bare(record.TCP), of(p.sockperf, record.TCP), figures{p50: 1}},
		{"udp-ebpf-to-sockperf", quoted, of(p.sockperf, record.UDP), figures{p50: 0.95}},
	} {
		b.Run(match.name, func(b *testing.B) {
			var p50, p99, own []float64
			ours, theirs := target.Pairs(pairs, match.ours, match.theirs)
			for i := range pairs {
				p50, p99 = append(p50, ours[i].p50/theirs[i].p50), append(p99, ours[i].p99/theirs[i].p99)
				own = append(own, ours[i].p50)
			}
			target.AtMost(b, "p50-ratio", median(p50), match.most.p50)
			if match.most.p99 > 0 {
				target.AtMost(b, "p99-ratio", median(p99), match.most.p99)
			} else {
				target.Show(b, "p99-ratio", median(p99))
			}
			target.Show(b, "rawlat-p50-ns", median(own))
		})
	}
}
