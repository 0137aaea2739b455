package physics

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// measured has round trips of 10 us over UDP and 20 us over TCP.
func measured(t *testing.T) []*analysis.Summary {
	udp, tcp := synth.Layer(record.UDP, 64), synth.Layer(record.TCP, 64)
	udp.Vary, tcp.Vary, tcp.Path = synth.Exact, synth.Exact, synth.Delayed(synth.Software(), record.Reflector, record.SocketIn, 10_000)
	summary, err := analysis.Summarize(synth.Run{Series: []synth.Series{udp, tcp}, PerRound: 50}.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return []*analysis.Summary{summary}
}

// Where stalls lift the mean well above the median, a tool that prints the same mean adds nothing.
func TestLikeIsSetBesideLike(t *testing.T) {
	tcp := synth.Layer(record.TCP, 64)
	tcp.Vary = func(random *rand.Rand, _ int, leg synth.Leg) time.Duration {
		if random.IntN(200) == 0 {
			return 100 * leg.Takes
		}
		return leg.Takes
	}
	summary, err := analysis.Summarize(synth.Run{Series: []synth.Series{tcp}}.Reader())
	if err != nil {
		t.Fatal(err)
	}
	mean := float64(summary.Series[0].RTT.Mean.Value) / 1000
	for text, want := range map[string]string{
		fmt.Sprintf("0: 64 bytes 9 times --> 65.00 Mbps in %.2f usec\n", mean/2): "cannot be told from tcp 64 (one run's precision: -",
		fmt.Sprintf("size,mean rtt (us)\n64,%.4f\n", mean+20):                    "adds 20.0 us a round trip on top of tcp 64 (one run's precision: ",
		"size,median rtt (us)\n64,30.00\n":                                       "adds 20.0 us a round trip on top of tcp 64 (one run's precision: ",
	} {
		report := judged(t, text, "", Path{Transport: benchlog.TCP})
		if report.SetBeside([]*analysis.Summary{summary}); mean < 13 || !strings.Contains(written(report), want) {
			t.Errorf("want %q beside a mean of %.1f us, got\n%s", want, mean, written(report))
		}
	}
}

// sockperf takes the messages sent and received in a second.
const sockperf = "PORT = 1 # UDP\nsockperf: [Total Run] RunTime=1.000 sec; SentMessages=%d; ReceivedMessages=%d\n" +
	"Summary: Latency is 20.000 usec\n"

func TestAnEchoIsSetBesideAnEchoAlone(t *testing.T) {
	echo := synth.Layer(record.ICMP, 64)
	echo.Vary, echo.Conditions.Pause = synth.Exact, 50*time.Millisecond
	summary, err := analysis.Summarize(synth.Run{Series: []synth.Series{echo}, PerRound: 50}.Reader())
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"rtt min/avg/max/mdev = 0.010/0.011/0.012/0.001 ms\n": "fits icmp",
		osuLatency + "64 5.00\n":                              "no row like",
	} {
		report := judged(t, text, "", Path{})
		if report.SetBeside([]*analysis.Summary{summary}); !strings.Contains(written(report), want) {
			t.Errorf("want %q, got\n%s", want, written(report))
		}
	}
}

func TestSetBeside(t *testing.T) {
	runs := measured(t)
	for _, c := range []struct {
		name, text string
		transport  benchlog.Transport
		want       Verdict
		shows      string
	}{
		{"MPI over TCP", osuLatency + "8 11.00\n64 11.50\n", "", Plausible, "MPI adds 3.00 us a round trip on top of tcp"},
		{"a small row stands in", osuLatency + "8 10.00\n", benchlog.TCP, Plausible, "fits tcp"},
		{"too fast for TCP", osuLatency + "64 1.20\n", benchlog.TCP, Doubtful, "below the measured TCP floor"},
		{"perhaps another network", osuLatency + "64 1.20\n", "", Unjudged, "below the measured TCP floor"},
		{"no size", "PORT = 1 # UDP\nSummary: Latency is 5.200 usec\n", "", Plausible, "fits udp"},
		{"the log's own TCP", "PORT = 1 # TCP\nSummary: Latency is 5.200 usec\n", "", Doubtful, "fits udp"},
		{"not measured", "Send Latency Test\n" + perftest + "2 9 1.10 2.10 1.20\n", "", Unjudged, "rdma was not measured"},
		{"either convention", "size,latency (us)\n64,11\n", benchlog.TCP, Plausible, "as RTT: mean RTT 11.0 us"},
		{"no size in common", osuLatency + "4096 11.00\n", "", Unjudged, "measure again"},
		{"another size gives no difference", osuLatency + "8 15.00\n", benchlog.TCP, Plausible, "run both at one size"},
		{"unequal directions", fmt.Sprintf(netperf, 0, 64, 9000, 30000.0), "", Unjudged, "differ in size"},
		{"pipelined", fmt.Sprintf(netperf, 3, 64, 64, 30000.0), "", Unjudged, "in flight"},
		{"sockperf under load", fmt.Sprintf(sockperf, 10000, 100), "", Unjudged, "under-load"},
		{"sockperf at a set rate", fmt.Sprintf(sockperf, 100, 100), "", Plausible, "rests between exchanges"},
		{"several pairs", "# Benchmarking Multi-PingPong\n#bytes #repetitions t[usec] Mbytes/sec\n64 1000 15.00 4.27\n", "", Unjudged, "several pairs"},
		{"a stream", osuBw + "64 11.00\n", "", Unjudged, "a stream has no round trip"},
	} {
		report := judged(t, c.text, "", Path{Transport: c.transport})
		if p := &report.Runs[0].Source.Points[0]; strings.HasPrefix(c.name, "sockperf") {
			p.Size = new(record.Size(64)) // as --size gives it
		}
		if report.SetBeside(runs); report.Verdict != c.want || !strings.Contains(written(report), c.shows) {
			t.Errorf("%s: want %s with %q, got\n%s", c.name, c.want, c.shows, written(report))
		}
	}
}
