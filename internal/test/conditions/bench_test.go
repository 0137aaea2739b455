package conditions

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

// likeWitness holds a run's median to within a tenth of another tool's.
func likeWitness(b *testing.B, run *rig.Process, witness time.Duration) {
	b.Helper()
	own, theirs := milliseconds(median(roundTrips(exchanges(run, record.UDP)))), milliseconds(witness)
	target.Show(b, "witness-p50-ms", theirs)
	target.Near(b, "p50-ms", own, theirs, theirs/10)
}

// irtt and rawlat take turns on the link, with 1,024 bytes up to a thousand times a second. irtt skips
// the sends that it is late for, so rawlat is given the rate that irtt achieved.
func BenchmarkTargetOverloadedLink(b *testing.B) {
	n, _ := rig.LongPath(b, 20*time.Millisecond)
	n.Shell(n.Middle, "tc qdisc add dev port1 root tbf rate 4mbit burst 3k limit 64k")
	rig.Start(b, n.Reflector, rig.Command(b, "irtt server -i 0 -b", n.ReflectorAddress.String()))
	var irtt struct {
		Stats struct {
			RTT  struct{ Median time.Duration }
			Sent int     `json:"packets_sent"`
			Loss float64 `json:"packet_loss_percent"`
		}
	}
	out := rig.Start(b, n.Prober, rig.Command(b, "irtt client -Q -i 1ms -l 1024 -d 8s --timer=busy -o -",
		n.ReflectorAddress.String())).Expect(0).Out()
	rig.Must(b, json.Unmarshal([]byte(out), &irtt))
	run := n.Run("--layers udp --sizes 1K --duration 8s --wait block --rate", fmt.Sprint(irtt.Stats.Sent/8)).Expect(0)
	s := run.Summary().Series[0]
	target.Near(b, "lost-%", percent(s.Lost, s.Sent), irtt.Stats.Loss, 3)
	target.Show(b, "irtt-lost-%", irtt.Stats.Loss)
	target.Show(b, "irtt-sent/s", float64(irtt.Stats.Sent)/8)
	likeWitness(b, run, irtt.Stats.RTT.Median)
}

// rawlat with its own load takes turns with ping beside iperf3, whose stream has the same head start.
func BenchmarkTargetLoadedPath(b *testing.B) {
	n, _ := rig.LongPath(b, 80*time.Millisecond)
	rig.Must(b, n.Prober.Sysctl("ipv4/tcp_congestion_control", "reno"))
	rig.Must(b, n.Prober.Sysctl("ipv4/tcp_no_metrics_save", "1"))
	n.Shell(n.Middle, "tc qdisc add dev port1 root tbf rate 30mbit burst 15k latency 100ms")
	far := n.ReflectorAddress.String()
	run := n.Run("--layers udp --load --rate 200 --count 3000 --wait block").Expect(0)
	rig.Start(b, n.Reflector, rig.Command(b, "iperf3 -s -1 --forceflush")).Await("listening")
	rig.Start(b, n.Prober, rig.Command(b, "iperf3 -t 19 -c", far))
	time.Sleep(2 * time.Second)
	var pings []time.Duration
	for _, reply := range regexp.MustCompile(`time=([\d.]+) ms`).FindAllStringSubmatch(n.Shell(n.Prober,
		"ping -i 0.005 -w 15 "+far), -1) {
		ms, _ := strconv.ParseFloat(reply[1], 64)
		pings = append(pings, time.Duration(ms*1e6))
	}
	slices.Sort(pings)
	likeWitness(b, run, median(pings))
	target.Show(b, "load-Mbit/s", float64(run.Summary().Series[0].Load)/1e6)
}

func BenchmarkTargetOutage(b *testing.B) {
	n, _ := rig.Serving(b)
	run := begun(b, n.Run("--layers udp --rate 100 --duration 10s"))
	outage(n, "meta protocol ip", 6*time.Second)
	target.Near(b, "lost-of-600", float64(run.Expect(0).Summary().Series[0].Lost), 600, 30)
}

func BenchmarkTargetSteadyRate(b *testing.B) {
	n, _ := rig.Serving(b)
	measure := func(rate int, flags string) (*rig.Process, []exchange) {
		run := n.Run("--layers udp --rate", fmt.Sprint(rate), flags).Expect(0)
		return run, exchanges(run, record.UDP)
	}
	for _, wait := range []string{"spin", "block"} {
		for _, rate := range []int{100, 1000, 10_000} {
			_, all := measure(rate, "--duration 4s --wait "+wait)
			tenth := record.Stamp(1e8 / rate)
			late := slices.DeleteFunc(slices.Clone(all), func(e exchange) bool { return e.sent-e.due <= tenth })
			target.AtLeast(b, fmt.Sprintf("on-time-%%/%s/%d", wait, rate), 100-percent(len(late), len(all)), 95)
		}
	}
	rig.ForgetPeakMemory(b)
	run, all := measure(50_000, "--duration 60s")
	elapsed := time.Duration(all[len(all)-1].sent - all[0].sent)
	target.Near(b, "sent/s-of-50000", float64(len(all)-1)/elapsed.Seconds(), 50_000, 500)
	target.Show(b, "lost", float64(len(all)-len(roundTrips(all))))
	target.Show(b, "run-MiB", run.PeakMiB())
}

// The lab runs on two cores, each of which has a spinning loop, so its stamps are collected on those too.
func BenchmarkTargetCollectingMakesNoTail(b *testing.B) {
	allowed := cpu.Allowed()
	if len(allowed) < 2 {
		testenv.Skip(b, "it needs two cores")
	}
	slow := map[string][]float64{}
	p99 := func(flags string) func() float64 {
		return func() float64 {
			lab := rig.Command(b, "taskset -c", host.FormatCPUs(allowed[:2]), testenv.Binary(b),
				"lab --layers udp --rate 10k --duration 4s --wait spin", flags)
			run := rig.Start(b, nil, lab).Expect(0)
			microseconds := float64(run.Summary().Series[0].RTT.P99.Value) / 1e3
			slow[flags] = append(slow[flags], slowPercent(run))
			b.Logf("p99 is %.0f us with %s", microseconds, flags)
			return microseconds
		}
	}
	ratio := target.Ratio(5, p99("--stamps auto"), p99("--stamps none"))
	// Where the host's own noise delays about 1% of the exchanges, p99 lies on a cliff, and these say more.
	for _, stamps := range []string{"auto", "none"} {
		shares := slices.Sorted(slices.Values(slow["--stamps "+stamps]))
		target.Show(b, "%-over-100us/"+stamps, shares[len(shares)/2])
	}
	target.AtMost(b, "p99-to-unstamped", ratio, 1.3)
}

// slowPercent is the share of the exchanges that took over 100 us, of those that are not set aside.
func slowPercent(run *rig.Process) float64 {
	slow, all := 0, 0
	for _, batch := range slices.DeleteFunc(batches(run), func(b record.Batch) bool { return b.Disturbed }) {
		due := batch.Columns.At(record.Prober, record.Request, record.Due)
		for row, reply := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
			if all++; time.Duration(reply-due[row]) > 100*time.Microsecond {
				slow++
			}
		}
	}
	return percent(slow, all)
}
