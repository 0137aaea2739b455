package physics

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	osuLatency = "# OSU MPI Latency Test v5.8\n# Size Latency (us)\n"
	osuBw      = "# OSU MPI Bandwidth Test v5.8\n# Size Bandwidth (MB/s)\n"
	osuBibw    = "# OSU MPI Bi-Directional Bandwidth Test v5.8\n# Size Bandwidth (MB/s)\n"
	perftest   = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec]\n"
	netperf    = "MIGRATED TCP REQUEST/RESPONSE TEST to h : first burst %d\nREQUEST_SIZE=%d\nRESPONSE_SIZE=%d\nTRANSACTION_RATE=%.3f\n"
)

func judged(t interface{ Fatal(...any) }, text, link string, path Path) *Report {
	log, err := benchlog.Read(strings.NewReader(text), benchlog.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if link != "" {
		parsed, err := ParseLink(link)
		if err != nil {
			t.Fatal(err)
		}
		path.Link = &parsed
	}
	report := Judge(log, path)
	sentences := slices.Concat(report.Notes, report.Warnings)
	for _, run := range report.Runs {
		for _, reading := range run.Readings {
			sentences = append(sentences, reading.Reasons...)
		}
	}
	if i := slices.IndexFunc(sentences, func(s string) bool { return report.Codes[s] == "" }); i >= 0 {
		t.Fatal("this has no code: ", sentences[i])
	}
	return report
}

func written(report *Report) string {
	var page strings.Builder
	_ = document.Terminal(&page, report.Document(), false)
	return page.String()
}

func TestVerdicts(t *testing.T) {
	tcp := Path{Transport: benchlog.TCP}
	for _, c := range []struct {
		name, text, link string
		path             Path
		want             Verdict
		shows            string
	}{
		{"no link", osuLatency + "0 0.10\n", "", Path{}, Unjudged, "shared memory"},
		{"too fast for the wire", osuLatency + "0 9.00\n65536 40.00\n4194304 946.00\n", "10G", tcp, Impossible, "first break, line 4: 65,536 bytes"},
		{"the link that fits", osuLatency + "4194304 946.00\n", "QDR", Path{}, Impossible, "35.5 Gbit/s; the slowest standard link that fits is 40GbE"},
		{"two ports", osuLatency + "4194304 1900.00\n", "2x10G", Path{}, Plausible, "20 Gbit/s"},
		{"rounded down to the limit", osuLatency + "1024 8.19\n", "1G", Path{}, Plausible, "8.19 us"},
		{"just past it", osuLatency + "1024 8.18\n", "1G", Path{}, Impossible, "--mca pml ob1"},
		{"light", osuLatency + "0 3.30\n", "100G", Path{CableMetres: 1000}, Impossible, "light over 1000 m = 3.34 us"},
		{"faster than cable, not than light", osuLatency + "0 4.00\n", "100G", Path{CableMetres: 1000}, Doubtful, "cable and switches add 4.30 us"},
		{"hops are no law", osuLatency + "0 0.70\n", "100G", Path{Hops: 5}, Doubtful, "add 450 ns"},
		{"shared memory", osuLatency + "0 0.20\n", "EDR", Path{}, Doubtful, "--map-by node"},
		{"just over shared memory", osuLatency + "0 0.55\n", "100G", Path{}, Doubtful, "--map-by node"},
		{"GPUs", "# OSU MPI-CUDA Bandwidth Test\n# Send Buffer on DEVICE (D)\n# Size Bandwidth (MB/s)\n65536 80000.00\n", "HDR", Path{}, Impossible, "NVLink"},
		{"iperf's receiver", "[ 5] 0.00-10.00 sec 10.0 GBytes 8.59 Gbits/sec receiver\n", "1G", Path{}, Impossible, "10GbE"},
		{"iperf's sender, briefly", "[ 3] 0.0- 0.0 sec 2.00 MBytes 8.59 Gbits/sec\n", "1G", Path{}, Doubtful, "still holds"},
		{"a flat 43 ms over TCP", "size,rtt (ms)\n1,43.1\n64,43.0\n", "10G", tcp, Plausible, "Nagle"},
		{"better than sockets", osuLatency + "0 2.40\n", "10G", tcp, Doubtful, "kernel sockets is 5.00 us"},
		{"as RDMA", osuLatency + "0 2.40\n", "10G", Path{Transport: benchlog.RDMA}, Plausible, "590 ns"},
		{"gigabit has no bypass", osuLatency + "0 2.40\n", "1G", Path{}, Doubtful, "kernel sockets"},
		{"sockperf's own transport", "PORT = 1 # UDP\nSummary: Latency is 1.100 usec\n", "10G", Path{}, Doubtful, "--transport bypass"},
		{"VMA", "VMA INFO: x\nPORT = 1 # UDP\nSummary: Latency is 1.100 usec\n", "10G", tcp, Plausible, "shows that it used bypass"},
		{"stream", osuBw + "1024 0.00\n4096 233.25\n", "1G", Path{}, Impossible, "2.5GbE"},
		{"both ways", osuBibw + "4096 20900.00\n", "100G", Path{}, Plausible, "2 x 100 Gbit/s"},
		{"too much both ways", osuBibw + "4096 26000.00\n", "100G", Path{}, Impossible, "104 Gbit/s each way"},
		{"READ carries once", "RDMA_Read Latency Test\n" + perftest + "65536 9 60.00 70.00 60.00\n", "10G", Path{}, Plausible, "65,536 bytes x 8"},
		{"unequal sizes", fmt.Sprintf(netperf, 0, 100000, 1, 1100.0), "1G", Path{}, Plausible, "100,001 bytes"},
		{"pipelined", fmt.Sprintf(netperf, 6, 32768, 32768, 3400.0), "1G", Path{CableMetres: 100e3}, Plausible, "pipelined"},
		{"pipelined past the link", fmt.Sprintf(netperf, 6, 32768, 32768, 4000.0), "1G", Path{}, Impossible, "1.05 Gbit/s one way"},
		{"several senders", "# Number of Sender threads: 4\n# OSU MPI Multi-threaded Latency Test\n# Size Latency (us)\n65536 30.00\n", "10G", Path{}, Doubtful, "not called impossible"},
		{"a burst that the banner would show", "Socket Size Request Resp. Elapsed Trans.\n16384 87380 32768 32768 10.00 3400.00\n", "1G", Path{}, Doubtful, "banner is missing"},
		{"a part of the exchange", "size,send time (us),recv time (us)\n65536,3.0,600.2\n", "10G", Path{}, Doubtful, "only a part"},
		{"a switch tester's table", "Frame size,Avg latency (us)\n9216,0.85\n", "10G", Path{}, Doubtful, "frame's own time"},
		{"truncated to whole units", "size,half rtt (us)\n2400,1\n", "10G", Path{}, Plausible, "1.92 us"},
		{"a zero", "size,half rtt (s)\n1024,0.000030\n65536,0.000000\n", "10G", Path{}, Doubtful, "coarse clock"},
		{"a zero excuses no other row", "size,half rtt (s)\n4096,0.000000\n65536,0.000030\n", "10G", Path{}, Impossible, "first break"},
		{"0ms", "Minimum = 0ms, Maximum = 1ms, Average = 0ms\n", "10M", Path{CableMetres: 100e3}, Plausible, "too short for it to show"},
		{"kilobytes may be decimal", "size,half rtt (us)\n1 MB,8001.0\n", "1G", Path{}, Plausible, "1,000,000 bytes"},
		{"unsaid, and it matters", "size,latency (us)\n4096,5.5\n", "10G", Path{}, Plausible, "as RTT: impossible"},
		{"unsaid, and it does not", "size,latency (us)\n2048,3.32\n", "1G", Path{}, Impossible, "as half RTT: impossible"},
	} {
		report := judged(t, c.text, c.link, c.path)
		if page := written(report); report.Verdict != c.want || !strings.Contains(page, c.shows) || c.want.Adverse() && len(report.Next) == 0 {
			t.Errorf("%s: want %s with %q and a next step, got\n%s", c.name, c.want, c.shows, page)
		}
		if _, err := json.Marshal(report); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

// A path at the very limit, printed with any rounding, is never impossible; one a twentieth faster is.
func TestImpossibleMeansImpossible(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		link := rapid.SampledFrom(append(ethernet[2:], infiniBand...)).Draw(t, "link")
		size, metres := rapid.IntRange(0, 1<<24).Draw(t, "size"), float64(rapid.IntRange(0, 100_000).Draw(t, "metres"))
		wire, light := 8e6*float64(size)/float64(link.Rate), metres/299.792458
		form := rapid.IntRange(0, 3).Draw(t, "form")
		text := func(share float64) string {
			half, read := share*(wire+light), share*(wire+2*light)
			return []string{
				fmt.Sprintf("%s%d %.2f\n", osuLatency, size, half),
				fmt.Sprintf("RDMA_Read Latency Test\n%s%d 9 0.01 0.01 %.2f\n", perftest, size, read),
				fmt.Sprintf("%d bytes in 0.01 seconds\n10 iters in 0.01 seconds = %.2f usec/iter\n", 20*size, 2*half),
				fmt.Sprintf("size,latency (ms)\n%d,%.5f\n", size, half/1000),
			}[form]
		}
		if report := judged(t, text(1), link.Name, Path{CableMetres: metres}); report.Verdict == Impossible {
			t.Fatalf("falsely\n%s", written(report))
		}
		if report := judged(t, text(0.95), link.Name, Path{CableMetres: metres}); wire+light > 1 && report.Verdict != Impossible {
			t.Fatalf("missed\n%s", written(report))
		}
	})
}

func sweep(halfRTT func(size record.Size) float64) string {
	text := osuLatency
	for size := record.Size(1); size <= 1<<27; size *= 2 {
		text += fmt.Sprintf("%d %.2f\n", size, halfRTT(size))
	}
	return text
}

func TestSignatures(t *testing.T) {
	line := func(start, perByte float64) string {
		return sweep(func(size record.Size) float64 { return start + perByte*float64(size) })
	}
	for _, c := range []struct{ name, text, note string }{
		{"twins", line(10, 0.001) + line(10.1, 0.00101), "suspiciously well"},
		{"a copy", line(10, 0.001) + line(10, 0.001), "quoted copy"},
		{"different networks", line(10, 0.001) + line(2, 0.0002), ""},
		{"a sweep that passes through 40 ms", line(10, 20_000/math.Pow(2, 24)), ""},
		{"a step to 40 ms", osuLatency + "1024 30.00\n2048 20010.00\n4096 20020.00\n", "line 4: a round trip of 40.0 ms looks like TCP's 40 ms delayed ACK"},
		{"25 transactions a second", fmt.Sprintf(netperf, 0, 1, 1, 24.9), "delayed ACK"},
		{"a flat 43 ms", "size,rtt (ms)\n1,43.1\n64,43.0\n1024,43.2\n", "delayed ACK"},
		{"a stalled row", osuLatency + "1 2.00\n2 900.00\n4 2.00\n8 2.00\n", "line 4: 2 bytes in 900 us half RTT is 225 times slower"},
		{"a row that lost a digit", osuLatency + "1 21.00\n2 1.00\n4 22.00\n8 22.00\n", "times faster"},
		{"a dip in a stream", osuBw + "1024 900.00\n2048 9.00\n4096 950.00\n", "line 4"},
		{"rows left out", osuLatency + "1 2.00\n2 2.00\n4194304 400.00\n", ""},
		{"milliseconds at every size", osuLatency + "1 3000.00\n2 3001.00\n", "times the record"},
		{"loss", "10 packets transmitted, 9 received, 10% packet loss\nrtt min/avg/max/mdev = 1.0/2.0/3.0/0.5 ms\n", "lost 10% of"},
		{"loss in French", "8 paquets transmis, 7 reçus, 12,5 % paquets perdus\nrtt min/moy/max/mdev = 1,0/2,0/3,0/0,5 ms\n", "lost 12.5% of"},
		{"loss on a router", "Success rate is 80 percent (4/5), round-trip min/avg/max = 1/2/4 ms\n", "lost 20% of"},
		{"loss on its own line", "4 packet(s) received\n20.00% packet loss\nround-trip min/avg/max = 1/2/4 ms\n", "lost 20% of"},
		{"loss in sockperf", "sockperf: [Valid Duration] RunTime=1.000 sec; SentMessages=90; ReceivedMessages=90\n" +
			"avg-latency=12.000 (std-dev=1.000)\n# dropped messages = 10; # duplicated messages = 0\n", "lost 10% of"},
		{"loss in iperf3's JSON", `"sum_received": {"bits_per_second": 1000000, "lost_percent": 12.5}`, "lost 12.5% of"},
		{"one host in iperf3's JSON", `"local_host": "10.0.0.1", "local_port": 1, "remote_host": "10.0.0.1"}` +
			`"sum_received": {"bits_per_second": 1000000}`, "same address"},
		{"a stall", "rtt min/avg/max/mdev = 1.0/2.0/300.0/9.5 ms\n", "slowest round trip took 300 ms"},
		{"address resolution", "64 bytes from h: icmp_seq=1 ttl=64 time=258 ms\n" + strings.Repeat("64 bytes from h: icmp_seq=2 ttl=64 time=0.090 ms\n", 3),
			"the first reply took 258 ms, probably for address resolution"},
		{"a distant host", "rtt min/avg/max/mdev = 40.0/41.0/42.0/0.5 ms\n", ""},
		{"one adapter", "local address: LID 0x04\nremote address: LID 0x04\n" + perftest + "2 9 1.10 2.10 1.20\n", "same address at both ends (LID 0x04)"},
	} {
		notes := strings.Join(judged(t, c.text, "100G", Path{}).Notes, "\n")
		if !strings.Contains(notes, c.note) || (c.note == "") != (notes == "") {
			t.Errorf("%s: got notes %q, want %q", c.name, notes, c.note)
		}
	}
}

func TestAnAdverseRunIsShownAmongMany(t *testing.T) {
	page := written(judged(t, strings.Repeat(osuLatency+"1 9.00\n", 30)+osuLatency+"65536 9.00\n", "10G", Path{}))
	if !strings.Contains(page, "run 31, line 92: osu_latency, 1 row: impossible") || !strings.Contains(page, "22 more runs") {
		t.Error(page)
	}
}
