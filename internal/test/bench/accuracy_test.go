package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
)

func injector(b *testing.B, n *rig.Net, place inject.Place) *inject.Injector {
	i, err := inject.Into(n.Network, place, inject.Delay{})
	rig.Must(b, err)
	b.Cleanup(func() { _ = i.Close() })
	return i
}

func p50(stats *analysis.Stats) float64 { return float64(stats.P50.Value) }

// shifts is how far each component moved in each pair of runs, for one crossing.
type shifts map[analysis.Component][]float64

func (s shifts) add(from, to *analysis.Series) {
	for _, c := range []analysis.Component{analysis.Network, analysis.Stack, analysis.Userspace} {
		s[c] = append(s[c], (p50(to.Components.Of(c))-p50(from.Components.Of(c)))/2)
	}
}

// judge holds the components to 0.3 us or 1% of the delay, whichever is larger.
func (s shifts) judge(b *testing.B, prefix string, own analysis.Component, delay time.Duration) {
	tolerance, others := max(300, float64(delay)/100), 0.0
	for c, moved := range s {
		if c != own {
			others = max(others, math.Abs(median(moved)))
		}
	}
	target.Near(b, prefix+"error-ns", median(s[own])-float64(delay), 0, tolerance)
	target.AtMost(b, prefix+"others-moved-ns", others, tolerance)
}

// BenchmarkTargetInjected alternates runs with the injector idle and busy. A
// delay also spaces the exchanges out, which by itself slows a kernel down, so
// the "paced" figures are against an idle injector at the same spacing.
func BenchmarkTargetInjected(b *testing.B) {
	for place, own := range map[inject.Place]analysis.Component{inject.Switch: analysis.Network,
		inject.Stack: analysis.Stack} {
		for _, delay := range []time.Duration{5 * time.Microsecond, 20 * time.Microsecond, 100 * time.Microsecond} {
			b.Run(fmt.Sprintf("%s-%dus", place, delay.Microseconds()), func(b *testing.B) {
				n, _ := rig.Serving(b)
				i := injector(b, n, place)
				measure := func(delay, pause time.Duration) *analysis.Series {
					rig.Must(b, i.Set(inject.Delay{Fixed: delay}))
					return n.Measure(fmt.Sprintf("--layers udp --count 3000 --pause %dns", pause)).Series[0]
				}
				overIdle, overPaced := shifts{}, shifts{}
				for range pairs {
					idle, busy, paced := measure(0, 0), measure(delay, 0), measure(0, 2*delay)
					overIdle.add(idle, busy)
					overPaced.add(paced, busy)
				}
				overIdle.judge(b, "", own, delay)
				overPaced.judge(b, "paced-", own, delay)
			})
		}
	}
}

func BenchmarkTargetSwitchIsolated(b *testing.B) {
	const delay, runs = 5 * time.Microsecond, 5
	n, _ := rig.Serving(b)
	n.Serve(n.Middle)
	i := injector(b, n, inject.Switch)
	alternate := func(flags string) (idle, busy []*analysis.Summary) {
		for range runs {
			rig.Must(b, i.Set(inject.Delay{}))
			idle = append(idle, n.Measure("--layers udp --count 20000", flags))
			rig.Must(b, i.Set(inject.Delay{Fixed: delay}))
			busy = append(busy, n.Measure("--layers udp --count 20000", flags))
		}
		return idle, busy
	}
	idle, busy := alternate("")
	isolated, err := compare.IsolateSwitch(idle, busy, compare.SwitchOptions{})
	rig.Must(b, err)
	target.Near(b, "compare-error-ns", float64(isolated.Series[0].FIFO.Value)-float64(delay), 0, 300)

	idle, busy = alternate("--via " + n.MiddleAddress.String())
	var found []float64
	for run := range runs {
		found = append(found, (p50(busy[run].Series[0].Switch)-p50(idle[run].Series[0].Switch))/2)
	}
	target.Near(b, "via-error-ns", median(found)-float64(delay), 0, 300)
}

func BenchmarkTargetFalseDifferences(b *testing.B) {
	const tries, runs = 10, 5
	n, _ := rig.Serving(b)
	different := 0
	for range tries {
		var first, second []*analysis.Summary
		for range runs {
			first, second = append(first, n.Measure("--layers udp --count 10000")), append(second,
				n.Measure("--layers udp --count 10000"))
		}
		comparison, err := compare.Runs(first, second)
		rig.Must(b, err)
		series := comparison.Series[0]
		verdicts := []compare.Verdict{series.P50.Verdict, series.P99.Verdict}
		for _, component := range series.Components {
			verdicts = append(verdicts, component.Verdict)
		}
		if slices.ContainsFunc(verdicts, func(v compare.Verdict) bool { return v != compare.NoDifference }) {
			different++
		}
	}
	target.AtMost(b, "called-different-of-10", float64(different), 1)
}

func BenchmarkTargetOpenLoop(b *testing.B) {
	n, _ := rig.Serving(b)
	for _, series := range n.Measure("--layers eth,udp,tcp --rate 50k --count 200000").Series {
		target.Near(b, string(series.Layer)+"-per-s", series.Rate, 50_000, 500)
		target.Show(b, string(series.Layer)+"-p50-ns", p50(series.RTT))
		target.Show(b, string(series.Layer)+"-lost", float64(series.Lost))
	}
}

func BenchmarkTargetStampedShare(b *testing.B) {
	n := rig.New(b, netlab.Switched, false)
	n.Serve(n.Reflector)
	for _, series := range n.Measure("--layers eth,udp,tcp,handshake --count 400000").Series {
		target.AtLeast(b, string(series.Layer)+"-%", 100*series.StampedShare, 99.99)
	}
}

func BenchmarkTargetMemory(b *testing.B) {
	const mostMiB = 100
	var runs, servers []float64
	for _, count := range []string{"1M", "10M"} {
		n, server := rig.Serving(b)
		rig.ForgetPeakMemory(b)
		run := n.Run("--layers udp --count", count).Expect(0).PeakMiB()
		status, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(server.Process.Pid), "status"))
		rig.Must(b, err)
		serve := scan(b, string(status), `VmHWM:\s+(\d+)`) / 1024
		target.AtMost(b, "run-MiB/"+count, run, mostMiB)
		target.AtMost(b, "serve-MiB/"+count, serve, mostMiB)
		runs, servers = append(runs, run), append(servers, serve)
	}
	target.Flat(b, "run-10M/1M", runs[0], runs[1])
	target.Flat(b, "serve-10M/1M", servers[0], servers[1])
}
