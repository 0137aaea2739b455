package conditions

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/rawlat/record"
)

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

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
	out := rig.Start(b, n.Prober, rig.Command(b, "irtt client -Q -i 1ms -l 1024 -d 8s --timer=busy -o -", n.ReflectorAddress.String())).Expect(0).Out()
	rig.Must(b, json.Unmarshal([]byte(out), &irtt))
	run := n.Run("--layers udp --sizes 1K --duration 8s --wait block --rate", fmt.Sprint(irtt.Stats.Sent/8)).Expect(0)
	s := run.Summary().Series[0]
	b.ReportMetric(percent(s.Lost, s.Sent), "lost-%")
	b.ReportMetric(irtt.Stats.Loss, "irtt-lost-%")
	b.ReportMetric(float64(irtt.Stats.Sent)/8, "irtt-sent/s")
	b.ReportMetric(milliseconds(median(roundTrips(exchanges(run, record.UDP)))), "p50-ms")
	b.ReportMetric(milliseconds(irtt.Stats.RTT.Median), "irtt-p50-ms")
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
	for _, reply := range regexp.MustCompile(`time=([\d.]+) ms`).FindAllStringSubmatch(n.Shell(n.Prober, "ping -i 0.005 -w 15 "+far), -1) {
		ms, _ := strconv.ParseFloat(reply[1], 64)
		pings = append(pings, time.Duration(ms*1e6))
	}
	slices.Sort(pings)
	b.ReportMetric(milliseconds(median(roundTrips(exchanges(run, record.UDP)))), "p50-ms")
	b.ReportMetric(milliseconds(median(pings)), "ping-p50-ms")
	b.ReportMetric(float64(run.Summary().Series[0].Load)/1e6, "load-Mbit/s")
}

func BenchmarkTargetOutage(b *testing.B) {
	n, _ := rig.Serving(b)
	run := begun(b, n.Run("--layers udp --rate 100 --duration 10s"))
	outage(n, "meta protocol ip", 6*time.Second)
	b.ReportMetric(float64(run.Expect(0).Summary().Series[0].Lost), "lost-of-600")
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
			b.ReportMetric(100-percent(len(late), len(all)), fmt.Sprintf("on-time-%%/%s/%d", wait, rate))
		}
	}
	run, all := measure(50_000, "--duration 60s")
	b.ReportMetric(float64(len(all)-1)/time.Duration(all[len(all)-1].sent-all[0].sent).Seconds(), "sent/s-of-50000")
	b.ReportMetric(float64(len(all)-len(roundTrips(all))), "lost")
	b.ReportMetric(float64(run.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "run-MiB")
}
