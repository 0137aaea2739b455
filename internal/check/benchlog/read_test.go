package benchlog

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// example is a text and how describe writes it, or after "!" a part of its refusal.
// A want may end in "..." and an omission is given by a part of its cause.
type example struct{ name, text, want string }

func (c example) check(t *testing.T, options Options) {
	t.Helper()
	log, err := Read(strings.NewReader(c.text), options)
	if cause, refused := strings.CutPrefix(c.want, "!"); refused || err != nil {
		if !refused || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v\n%s\nwant %s", c.name, err, describe(log), c.want)
		}
		return
	}
	got, want := strings.Split(describe(log), "\n"), strings.Split(c.want, "\n")
	matches := len(got) == len(want)
	for i := 0; matches && i < len(got); i++ {
		start, open := strings.CutSuffix(want[i], "...")
		cause, omitted := strings.CutPrefix(want[i], "omitted ")
		matches = got[i] == want[i] || open && strings.HasPrefix(got[i], start) ||
			omitted && strings.HasPrefix(got[i], "omitted") && strings.Contains(got[i], cause)
	}
	if !matches {
		t.Errorf("%s: got\n%s\nwant\n%s", c.name, describe(log), c.want)
	}
}

// The fixtures are real programs' output, from loopback, shared memory and Soft-RoCE.
func TestFixtures(t *testing.T) {
	for name, want := range map[string]string{
		"fi_pingpong":                 "fi_pingpong half-rtt 64=145.3 256=37.6 1024=32.4 4096=47.4 65536=158.1 1048576=1579.6",
		"fping":                       "fping rtt ?=29\nfping rtt ?=99",
		"iperf2_enhanced":             "iperf stream ?=206.3598",
		"iperf2_parallel":             "iperf stream ?=421",
		"iperf2_udp":                  "iperf stream ?=208",
		"iperf3":                      "iperf3 stream ?=200",
		"iperf3_both_ways":            "iperf3 stream ?=199\niperf3 stream ?=201",
		"iperf3_parallel":             "iperf3 stream ?=393",
		"iperf3_udp":                  "iperf3 stream ?=200",
		"irtt":                        "irtt rtt 100=155",
		"mtr":                         "!mtr times each router",
		"ibv_rc_pingpong":             "ibv_pingpong rtt 4096=2142.97",
		"imb":                         "imb half-rtt 0=1.1 1=1.32 2=1.36 4=2.16 8=1.52\nomitted PingPing\nomitted Sendrecv\nomitted Barrier",
		"netperf_crr":                 "netperf rtt 1=91.12514",
		"netperf_omni":                "netperf rtt 1=32.01172",
		"netperf_omni_keys":           "netperf rtt 1=31.59466",
		"netperf_rr_burst_verbose":    "netperf rtt 1=38.229",
		"netperf_rr_columns":          "netperf rtt 1=41.22",
		"netperf_rr_cpu_mbit":         "netperf rtt 1024=25.99191",
		"netperf_rr_csv":              "netperf rtt 1=38.78",
		"netperf_rr_mbyte":            "netperf rtt 1024=25.91039",
		"netperf_stream":              "netperf stream 16384=13405.02",
		"netperf_stream_keys":         "netperf stream ?=11610.33",
		"netperf_tcp_rr":              "netperf rtt 1=25.53444",
		"netperf_udp_rr_cpu":          "netperf rtt 64=23.25494",
		"netperf_udp_stream":          "netperf stream 1400=1168.79",
		"netpipe":                     "netpipe half-rtt 1=27.46 2=25.6 3=26.94 ...",
		"netpipe_out":                 "netpipe half-rtt 1=27.46 2=25.6 3=26.94 ...",
		"netpipe_bidir":               "netpipe stream/2 1=0.9437184 ...",
		"netpipe_failed":              "!no whole row",
		"netpipe5":                    "netpipe half-rtt 1=2.086 2=0.79268 4=0.7945 8=2.194 16=0.80812 32=0.73878 64=0.69992 128=0.87144 256=0.89006 512=1.57716 1024=1.19444 2048=1.71582",
		"netpipe5_out":                "netpipe half-rtt 1=2.08 2=0.8 ...",
		"osu_bcast":                   "!Broadcast Latency Test is no ping-pong",
		"osu_bibw":                    "osu_bibw stream/2 1=31.52 ...",
		"osu_bw":                      "osu_bw stream 1=17.36 2=84 ...",
		"osu_latency":                 "osu_latency half-rtt 1=0.86 2=0.58 ...",
		"osu_latency_all_columns":     "osu_latency half-rtt 4=0.58 8=0.58 16=0.6\nosu_latency half-rtt 4=0.58 8=0.6 16=0.94\nosu_latency half-rtt 4=0.58 8=0.58 16=0.82",
		"perftest_atomic_lat":         "perftest rtt 8=315.79",
		"perftest_cycles":             "!CPU cycles",
		"perftest_histogram":          "perftest half-rtt 2=607.14",
		"perftest_read_lat":           "perftest rtt 1024=289.53",
		"perftest_send_lat":           "perftest half-rtt 2=718.1",
		"perftest_write_bw":           "perftest stream 4096=43.3691",
		"perftest_write_bw_both_ways": "perftest stream/2 4096=70.44",
		"perftest_write_lat_duration": "perftest half-rtt 2=1034.32",
		"ping":                        "ping rtt 56=66",
		"ping_busybox":                "ping rtt 56=99",
		"ping_ipv6_quiet":             "ping rtt 1400=49",
		"ping_untimed":                "!ping shows no time",
		"qperf_plain":                 "qperf half-rtt ?=36.4\nqperf half-rtt ?=18.54\nqperf stream ?=18800\nqperf stream ?=11520",
		"qperf_sweep":                 "qperf half-rtt 1024=20.6\nqperf half-rtt 4096=25.8",
		"qperf_unified":               "qperf stream ?=17401.12\nqperf half-rtt ?=25.69",
		"qperf_verbose_bits":          "qperf stream 1000=2990\nqperf half-rtt 1000=23",
		"sockperf_burst":              "sockperf half-rtt ?=57.954",
		"sockperf_tcp_full_rtt":       "sockperf rtt ?=40.972",
		"sockperf_throughput":         "!what was sent",
		"sockperf_udp":                "sockperf half-rtt ?=24.658",
		"ucx_csv":                     "ucx_perftest stream ?=5.284823",
		"ucx_final":                   "ucx_perftest half-rtt ?=26.24",
		"ucx_get_both_ends":           "ucx_perftest rtt 64=1159.999",
		"ucx_tag_bw":                  "ucx_perftest stream ?=8988.645",
		"ucx_tag_bw_both_ends":        "ucx_perftest stream 65536=8988.645",
		"ucx_tag_lat":                 "ucx_perftest half-rtt ?=17.96",
		"ucx_tag_lat_both_ends":       "ucx_perftest half-rtt 64=17.96",
	} {
		example{name, contents(t, "testdata/"+name+".txt"), want}.check(t, Options{})
	}
}

const (
	osuHead      = "# OSU MPI Latency Test v5.8\n# Size Latency (us)\n"
	perftestHead = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec]\n"
	imbHead      = "#bytes #repetitions t[usec] Mbytes/sec\n"
	fiHead       = "bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec\n"
	fabtestsHead = "bytes iters total time MB/sec usec/xfer Mxfers/sec\n"
	sfntHead     = "#\tsize\tmean\tmin\tmedian\tmax\t%ile\tstddev\titer\n"
	sfntRow      = "\t64\t2500\t2000\t2400\t9000\t3000\t100\t50000\n"
	ucxHead      = "| | | latency (usec) | bandwidth (MB/s) | message rate (msg/s) |\n+---+\n| Stage | # iterations | 50.0%ile | average | overall | average | overall |\n"
)

func replies(milliseconds ...string) (text string) {
	for i, took := range milliseconds {
		text += fmt.Sprintf("64 bytes from h: icmp_seq=%d ttl=64 time=%s ms\n", i+1, took)
	}
	return text
}

var forms = []example{
	{"empty", " \n", "!empty"},
	{"prose", "The latency at size 8 was fine.\n", "!no results found"},
	{"packed", strings.Repeat("\x1f\x8b\x08\x00abc", 9), "!not text"},
	{"OSU, failed", osuHead + "[n1:12] 2 processes aborted\n", "!no whole row"},
	{"OSU, cut in a number", osuHead + "1 1.50\n2 1.52\n4 1", "osu_latency half-rtt 1=3 2=3.04\nomitted not a whole row"},
	{"OSU, cut in the decimals", osuHead + "1 1.50\n2 1.5", "osu_latency half-rtt 1=3\nomitted cut short"},
	{"OSU, a second table with no heading", osuHead + "1 1.50\n2 1.52\nand osu_bw:\n1 0.50\n4 2.00\n", "osu_latency half-rtt 1=3 2=3.04\nomitted start again"},
	{"OSU, remarks", osuHead + "1 1.50\n2 1.52 <-- odd\nwarning: low memory 4 1.60\n8 1.70\n", "osu_latency half-rtt 1=3 2=3.04 4=3.2 8=3.4"},
	{"OSU, unknown prefix", "INFO x # OSU MPI Latency Test v5.8\nINFO x # Size Latency (us)\nINFO x 8 1.50\nINFO x 64 1.60\n", "osu_latency half-rtt 8=3 64=3.2"},
	{"OSU, stray byte in a number", osuHead + "1 1.50\n2 1\xff5.20\n4 1.60\n", "osu_latency half-rtt 1=3 4=3.2\nomitted not a whole row"},
	{"OSU, semicolons", "# OSU MPI Latency Test v5.8\n# Size;Latency (us)\n1;1,50\n2;1,52\n", "osu_latency half-rtt 1=3 2=3.04"},
	{"OSU, saved as CSV", "# OSU MPI Latency Test v5.8\n# Size,Latency (us)\n1,1.5\n2,2\n", "osu_latency half-rtt 1=3 2=4"},
	{"OSU, Latin-1", "# OSU MPI Latency Test\n# Size Latency (\xb5s)\n1 1.50\n", "!save the text as UTF-8"},
	{"OSU, no title", "# Size Latency (us)\n1 1.50\n", "table unsaid 1=1.5"},
	{"OSU, no title but a command", "$ mpirun osu_latency\n# Size Latency (us)\n1 1.50\n", "osu_latency half-rtt 1=3"},
	{"OSU, no title on the second", osuHead + "1 1.50\n# Size Bandwidth (MB/s)\n1 2.00\n", "osu_latency half-rtt 1=3\ntable stream/2 1=16"},
	{"OSU, no heading", "# OSU MPI Latency Test v5.8\n1 1.50\n2 1.52\n# OSU MPI Bandwidth Test\n1 2.00\n", "osu_latency half-rtt 1=3 2=3.04\nosu_bw stream 1=16"},
	{"OSU, no MPI in the title", "# OSU Latency Test v7.0\n# Size Latency (us)\n1 1.50\n", "osu_latency half-rtt 1=3"},
	{"OSU, the end of a code block", "```" + osuHead + "1 1.50\n2 **1.52**\n4 1.60```\n", "osu_latency half-rtt 1=3 2=3.04 4=3.2"},
	{"OSU, a warning joined to a row", osuHead + "1 1.50\n2 1.52[n1:12] low memory\n4 1.60\n", "osu_latency half-rtt 1=3 4=3.2\nomitted not a whole row"},
	{"OSU, collapsed and damaged", osuHead + "1 1.50 2 1.52Thanks", "osu_latency half-rtt 1=3\nomitted not a whole row"},
	{"OSU, in JSON", `{"stdout": "# OSU MPI Latency Test\n# Size\tLatency (us)\n1\t1.50\n2\t1.52"}`, "osu_latency half-rtt 1=3 2=3.04"},
	{"OSU, Markdown took the #", "OSU MPI Latency Test v5.8\nSize Latency (us)\n1 1.50\nOSU MPI Bandwidth Test v5.8\nSize Bandwidth (MB/s)\n1 2.00\n",
		"osu_latency half-rtt 1=3\nosu_bw stream 1=16"},
	{"OSU, side by side", "# Size Bandwidth (MB/s)   # Size Latency (us)\n1 4.00   1 1.50\n", "!side by side"},
	{"OSU, a column pasted on", osuHead + "1 21.50 1.50\n2 21.52 1.52\n", "osu_latency half-rtt 1=43 2=43.04\nomitted no heading"},
	{"OSU, the tail of another test", osuHead + "1 1.50\n2 1.52\nand the bandwidth:\n4194304 1170.11\n", "osu_latency half-rtt 1=3 2=3.04\nomitted out of step"},
	{"OSU, rows left out", osuHead + "1 1.50\n...\n64 1.60\n[n1:12] low memory\n4096 4.00\n", "osu_latency half-rtt 1=3 64=3.2 4096=8"},
	{"OSU, numbers inside a warning", osuHead + "1 1.50\nWARN port 2 0.25 of the credits are left\n2 1.52\n", "osu_latency half-rtt 1=3 2=3.04"},
	{"OSU, a size like a year", osuHead + "00:00:01 1024 1.50\nJan 02 03:04:05 2048 1.60\nMon Jan  2 03:04:05 UTC 2023 4096 1.70\n",
		"osu_latency half-rtt 1024=3 2048=3.2 4096=3.4"},
	{"netperf, a warning among the keys", "TCP REQUEST/RESPONSE TEST to h\nRT_LATENCY=31.000\nlow memory\nMEAN_LATENCY=30.50\nREQUEST_SIZE=64\n", "netperf rtt 64=30.5"},
	{"ibv_rc_pingpong, from grep", "a.out:8192000 bytes in 0.01 seconds = 1.0 Mbit/sec\na.out:1000 iters in 0.01 seconds = 6.55 usec/iter\n", "ibv_pingpong rtt 4096=6.55"},
	{"OSU, in Python", "# OMB Python MPI Latency Test\n# Size (B)    Latency (us)\n1 1.50\n", "osu_latency half-rtt 1=3"},
	{"OSU, a collective in Python", "# OMB Python MPI Bcast Test\n# Size (B)    Latency (us)\n1 1.50\n", "!no ping-pong"},
	{"IMB, one title for two modes", "# Benchmarking Unidir_Put\n# MODE: AGGREGATE\n" + imbHead + "4 1000 0.05 76.00\n# MODE: NON-AGGREGATE\n" + imbHead + "4 100 1.05 3.60\n",
		"!Unidir_Put is not the ping-pong"},
	{"IMB, I/O", "# Benchmarking S_Write_Indv\n#bytes #rep.s t[usec] Mbytes/sec\n4096 50 0.40 10000.00\n", "!not the ping-pong"},
	{"perftest, the title of a failed run", "RDMA_Write Latency Test\nCouldn't connect\n$ ib_read_lat h | tail -3\n" + perftestHead + "2 1000 1.10 5.20 1.21\n",
		"perftest rtt 2=1.21"},
	{"perftest, multicast", "Send Multicast BW Test\n#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec]\n2048 900 9.20 9.10\n", "perftest stream 2048=9100"},
	{"netperf, CSV with a confidence", "TCP REQUEST/RESPONSE TEST to h\nThroughput Confidence Width (%),Throughput,Throughput Units\n4.12,20000.00,Trans/s\n",
		"netperf rtt ?=50"},
	{"netperf, columns with a confidence", "TCP REQUEST/RESPONSE TEST to h\nThroughput Throughput Throughput\nConfidence            Units\nWidth (%)\n4.12 20000.00 Trans/s\n",
		"netperf rtt ?=50"},
	{"ping, microseconds", "64 bytes from h: icmp_seq=0 ttl=255 time=200 usec\n64 bytes from h: icmp_seq=1 ttl=255 time=1.200 msec\n", "ping rtt 56=700"},
	{"ping, excerpts of three", "65008 bytes from a: icmp_seq=1 ttl=64 time=1.30 ms\n64 bytes from a: icmp_seq=1 ttl=64 time=0.050 ms\n" +
		"64 bytes from b: icmp_seq=1 ttl=64 time=9.00 ms\n", "ping rtt 65000=1300\nping rtt 56=50\nping rtt 56=9000"},
	{"ping, after one that was stopped", "PING h (10.0.0.2) 65000(65028) bytes of data.\n^C\nSmall ones work:\nrtt min/avg/max/mdev = 0.1/0.100/0.1/0.0 ms\n",
		"ping rtt ?=100\nomitted no reply"},
	{"IMB, Markdown took the #", "Benchmarking PingPing\n#bytes #repetitions t[usec] Mbytes/sec\n0 1000 2.23 0.00\n", "!not the ping-pong"},
	{"OSU, threads", "# OSU MPI Multi-threaded Latency Test v5.8\n# Size Latency (us)\n1 1.50\n", "osu_latency half-rtt 1=3"},
	{"OSU, CUDA", "# OSU MPI-CUDA Latency Test v5.8\n# Send Buffer on DEVICE (D)\n# Size Latency (us)\n1 1.50\n", "osu_latency half-rtt 1=3"},
	{"OSU, one-sided", "# OSU MPI_Get latency Test v5.8\n# Size Latency (us)\n1 1.50\n", "!no ping-pong"},
	{"OSU, overlap", "# OSU MPI Non-Blocking Broadcast Latency Test\n# Size  Overall(us)  Compute(us)\n1 1.50 0.70\n", "!no ping-pong"},
	{"OSU, many pairs", "# OSU MPI Multiple Bandwidth / Message Rate Test\n# Size MB/s Messages/s\n1 1.50 1500000.00\n", "osu_mbw_mr stream 1=12"},
	{"perftest, no title", perftestHead + "2 1000 1.10 5.20 1.21\n", "perftest unsaid 2=1.21"},
	{"perftest, command", "$ ib_read_lat host\n" + perftestHead + "2 1000 1.10 5.20 1.21\n", "perftest rtt 2=1.21"},
	{"perftest, reads", "Outstand reads : 16\n" + perftestHead + "2 1000 1.10 5.20 1.21\n", "perftest rtt 2=1.21"},
	{"perftest, rate", "#bytes #iterations t_avg[usec] tps average\n2 1000 2.00 250000.00\n", "perftest half-rtt 2=4"},
	{"perftest, -C", "$ ib_send_lat -C host\n" + perftestHead + "2 1000 110.00 520.00 121.00\n", "!CPU cycles"},
	{"perftest, for ever", "RDMA_Write BW Test\n#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n" +
		"65536 900 0.00 9.10 0.017\n65536 950 0.00 9.30 0.018\n", "perftest stream 65536=9100 65536=9300"},
	{"ib_rdma_lat", "Latency typical: 2.50125 usec\nLatency best   : 2.4 usec\n", "perftest half-rtt ?=5.0025"},
	{"ranks interleaved", "0: " + fiHead + "1: " + fiHead + "1: 64 10 =10 1.2k 0.00s 6.40 10.00 0.10\n0: 64 10 =10 1.2k 0.00s 3.20 20.00 0.05\n",
		"fi_pingpong half-rtt 64=40\nfi_pingpong half-rtt 64=20"},
	{"ucx, progress", ucxHead + "[thread 0] 500 1.000 1.100 1.100 6.94 6.94 909090 909090\nFinal: 1000 1.000 1.300 1.200 5.87 6.36 769230 833333\n", "ucx_perftest half-rtt ?=2.4"},
	{"ucx, an empty last interval", ucxHead + "Final: 1000 0.000 -nan 1.200 inf 6.36 inf 833333\n", "ucx_perftest half-rtt ?=2.4"},
	{"ucx, threads", ucxHead + "[thread 0] 500 1.000 1.100 1.100 6.94 6.94 909090 909090\nFinal: 1000 1.200 12.72 1666666\n", "ucx_perftest half-rtt ?=2.4"},
	{"ucx, another test's row", ucxHead + "Final: 10 1.000 1.200 1.200 6.36 6.36 833333 833333\n...\nFinal: 50 0.200 90.000 90.000 11111.11 11111.11 11111 11111\n",
		"ucx_perftest half-rtt ?=2.4\nomitted no heading of their own"},
	{"ucx, command", "$ ucx_perftest host -t ucp_fadd\n" + ucxHead + "Final: 10 1.000 1.200 1.200 6.36 6.36 833333 833333\n", "ucx_perftest rtt ?=1.2"},
	{"sockperf, summaries alone", "sockperf: Summary: Latency is 5.100 usec\nsockperf: Summary: Round trip is 5.100 usec\n", "sockperf half-rtt ?=10.2\nsockperf rtt ?=5.1"},
	{"qperf, both ways", "rc_bi_bw:\n bw = 20 GB/sec\n", "qperf stream/2 ?=160000"},
	{"qperf, READ", "rc_rdma_read_lat:\n latency = 2.5 us\nrc_lat:\nfailed\n", "qperf rtt ?=2.5\nomitted rc_lat"},
	{"NetPIPE, two runs", "0: 1 bytes 9 times --> 0.76 Mbps in 10.00 usec\n1: 8 bytes 9 times --> 6.10 Mbps in 10.00 usec\n0: 1 bytes 9 times --> 0.38 Mbps in 20.00 usec\n",
		"netpipe half-rtt 1=20 8=20\nnetpipe half-rtt 1=40"},
	{"NetPIPE, warning in a row", "0: 1 bytes 9 times --> [n1] low memory\n 0.76 Mbps in 10.00 usec\n1: 2 bytes 9 times --> killed\n", "netpipe half-rtt 1=20\nomitted no result"},
	{"NetPIPE, both ways with no banner", "0: 1024 bytes 9 times --> 1562.50 Mbps in 10.00 usec\n", "netpipe stream/2 1024=1638.4"},
	{"NetPIPE, stream", "Streaming in one direction only.\nNow starting the main loop\n0: 1024 bytes 9 times --> 781.25 Mbps in 10.00 usec\n", "netpipe stream 1024=819.2"},
	{"np.out, twice in a mail", "25 Dec 2026\n555 0100\n1 0.762939 0.00001000\n8 6.103516 0.00001000\nand now\n1 0.381470 0.00002000\n2 0.76",
		"netpipe half-rtt 1=20 8=20\nnetpipe half-rtt 1=40\nomitted not a whole row\nomitted not a whole row"},
	{"netperf, rows with no banner", "Socket Size Request Resp. Elapsed Trans.\n16384 87380 1 1 10.00 20000.00\n16384 87380\n16384 87380 64 1 10.00 10000.00\n",
		"netperf rtt 1=50\nomitted no banner"},
	{"netperf, a banner with no host", "TCP STREAM TEST\nSize Size Size Time Throughput\nbytes bytes bytes secs. 10^6bits/sec\n\n87380 16384 16384 10.00 94.05\n",
		"netperf stream 16384=94.05"},
	{"netperf, keys twice", "MEAN_LATENCY=11.08\nMEAN_LATENCY=12.00\nREQUEST_SIZE=64\n", "netperf rtt ?=11.08\nomitted no banner"},
	{"netperf, a wrapped CSV heading", "Minimum Latency Microseconds,Maximum Latency\nMicroseconds,Mean Latency\nMicroseconds\n20,90,31.50\n", "netperf rtt ?=31.5"},
	{"netperf, CSV twice", "Minimum Latency Microseconds,Mean Latency Microseconds\n20,31.50\n21,40.00\n", "netperf rtt ?=31.5\nomitted no banner"},
	{"netperf, a stream's keys with no banner", "MEAN_LATENCY=11.08\nTHROUGHPUT=940.00\nTHROUGHPUT_UNITS=10^6bits/s\n", "netperf stream ?=940"},
	{"netperf, CSV with no banner", "Minimum Latency Microseconds,Mean Latency Microseconds\n20,31.50\n", "netperf rtt ?=31.5"},
	{"netperf, one column", "MIGRATED TCP REQUEST/RESPONSE TEST to h\nMean Latency Microseconds\n31.50\n", "netperf rtt ?=31.5"},
	{"netperf, unmeasured mean", "MIGRATED TCP REQUEST/RESPONSE TEST to h\nMEAN_LATENCY=-1.00\nRT_LATENCY=30.125\n", "netperf rtt ?=30.125"},
	{"a result that reads like a heading", "8192 bytes in 0.01 seconds = 5.1 Mbit/sec\n1 iters in 0.01 seconds = 11.35 usec/iter\n1 2 3 4 5 6 7 8\n", "ibv_pingpong rtt 4096=11.35"},
	{"ping, macOS", "PING h (10.0.0.2): 56 data bytes\nround-trip min/avg/max/stddev = 1.100/2.200/3.300/0.5 ms\n", "ping rtt 56=2200"},
	{"ping, interrupted", "64 bytes from h (10.0.0.2): icmp_seq=1 ttl=64 time=0.100 ms\n64 bytes from h (10.0.0.2): icmp_seq=2 ttl=64 time=0.300 ms\n", "ping rtt 56=200"},
	{"ping, after one that failed", "PING h (10.0.0.2) 65000(65028) bytes of data.\n0 received, 100% packet loss\nrtt min/avg/max/mdev = 0.1/0.100/0.1/0.0 ms\n",
		"ping rtt ?=100\nomitted no reply"},
	{"ping, truncated replies", "PING h (10.0.0.2) 65000(65028) bytes of data.\n76 bytes from h: icmp_seq=1 ttl=64 time=0.100 ms\n", "ping rtt 68=100"},
	{"ping, decimal commas", "rtt min/avg/max/mdev = 0,100/0,200/0,300/0,050 ms\n", "ping rtt ?=200"},
	{"ping, German Windows", "Antwort von 10.0.0.2: Bytes=32 Zeit=9ms TTL=64\n Minimum = 2ms, Maximum = 9ms, Mittelwert = 4ms\n", "ping rtt 32=4000"},
	{"ping, Chinese Windows", "最短 = 2ms，最长 = 9ms，平均 = 4ms\n", "ping rtt ?=4000"},
	{"not ping", "size=8 latency=5ms\nmin = 1 ms, avg = 2 ms, max = 3 ms\nrtt min/avg/max = 1/2/3 usec\n", "!no results found"},
	{"ping, Japanese Windows", "10.0.0.2 からの応答: バイト数 =48 時間 =3ms TTL=60\n最小 = 2ms、最大 = 9ms、平均 = 3ms\n", "ping rtt 48=3000"},
	{"ping, Russian Windows", "число байт=32 время=2мс TTL=60\nМинимальное = 1мсек, Максимальное = 8 мсек, Среднее = 2 мсек\n", "ping rtt 32=2000"},
	{"ping, Turkish Windows", "En Az = 1ms, En Çok = 8ms, Ortalama = 2ms\n", "ping rtt ?=2000"},
	{"ping, French", "PING h (10.0.0.2) 100(128) octets de données.\nrtt min/moy/max/mdev = 0,100/0,200/0,300/0,050 ms\n", "ping rtt 100=200"},
	{"ping, Ukrainian", "ПІНГ h (::2) 56 байтів даних\nrtt мін/сер/макс/mdev = 0.100/0.200/0.300/0.050 мс\n", "ping rtt 56=200"},
	{"ping, German replies", "PING h (10.0.0.2) 56(84) Bytes an Daten.\n64 Bytes von h: icmp_seq=1 ttl=60 Zeit=120 ms\n", "ping rtt 56=120000"},
	{"ping, a TTL is no size", "1008 bytes from h: icmp_seq=1 ttl=60 time=120 ms\n", "ping rtt 1000=120000"},
	{"ping, address resolution", replies("258", "0.090", "0.090", "0.090") + "rtt min/avg/max/mdev = 0.090/64.567/258.000/111.6 ms\n", "ping rtt 56=90"},
	{"ping, a slow reply later", replies("0.100", "30.0", "0.100", "0.200"), "ping rtt 56=7600"},
	{"ping, replies left out", replies("258", "0.090", "0.090") + "rtt min/avg/max/mdev = 0.090/5.000/258.000/30.0 ms\n", "ping rtt 56=5000"},
	{"ping, Solaris", "round-trip (ms)  min/avg/max/stddev = 0.2/0.3/0.5/0.1\n", "ping rtt ?=300"},
	{"three other times", "connect = 1ms, total = 9ms, wait = 3ms\n", "!no results found"},
	{"OSU, a tag within a row", osuHead + "[1,0]<stdout>:1 1.50\n[1,0]<stdout>:2   [1,0]<stdout>:1.52\n", "osu_latency half-rtt 1=3 2=3.04"},
	{"OSU, another rank within a row", osuHead + "1 1.50\n2 [1,1]<stdout>:ready\n1.52\n4 1.60\n", "osu_latency half-rtt 1=3 4=3.2\nomitted line 4"},
	{"OSU, a lost line end", osuHead + "1 1.50\n2 1.524 1.60\n8 1.70\n", "osu_latency half-rtt 1=3 8=3.4\nomitted run together"},
	{"OSU, a size joined to its time", osuHead + "1 1.50\n21.52\n4 1.60\n", "osu_latency half-rtt 1=3 4=3.2\nomitted not a whole row"},
	{"perftest, a missing cell", "Send Latency Test\n#bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec]\n2 1000 1.10 1.20 1.25 0.10\n", "!below its minimum"},
	{"fping, no reply", "h : xmt/rcv/%loss = 3/0/100%\n", "!fping got no reply"},
	{"fabtests, a stream", fabtestsHead + "1k 10k 9.7m 0.02s 512.00 2.00 0.50\n", "fabtests stream 1024=4096"},
	{"fabtests, a ping-pong", fabtestsHead + "1k 10k 19m 0.04s 512.00 2.00 0.50\n", "table half-rtt 1024=4"},
	{"fabtests, neither", fabtestsHead + "1k 1k 1.5m 0.00s 512.00 2.00 0.50\n", "!stream or a ping-pong"},
	{"sfnt-pingpong", "# cmdline: sfnt-pingpong udp h\n" + sfntHead + sfntRow, "sfnt-pingpong half-rtt 64=5"},
	{"sfnt-pingpong --rtt", "# reporting: RTT\n" + sfntHead + sfntRow, "sfnt-pingpong rtt 64=2.5"},
	{"sfnt-pingpong, thousands", sfntHead + "64 2,500 2,000 2,400 9,000 3,000 100 50,000\n", "sfnt-pingpong half-rtt 64=5"},
	{"sfnt-pingpong, split cells", sfntHead + "64 2 500 2 000 2 400 9 000 3 000 100 50 000\n", "!not between its minimum"},
	{"sfnt-pingpong, a total", sfntHead + sfntRow + "Total\t128\t5000\t4000\t4800\t18000\t6000\t200\t100000\n",
		"sfnt-pingpong half-rtt 64=5\nomitted sums up"},
	{"a short row borrows no cells", sfntHead + "\t32\t24\n" + sfntRow, "sfnt-pingpong half-rtt 64=5\nomitted not a whole row"},
	{"eflatency", "paylen mean min 50% 95% 99% max\n32 2.500 2.100 2.400 2.900 3.100 9.000\nmean round-trip time: 2.500 usec\n", "eflatency rtt 32=2.5"},
	{"eflatency, its last line", "mean round-trip time: 2.500 usec\n", "eflatency rtt ?=2.5"},
	{"IMB, several pairs", "# Benchmarking Multi-PingPong\n#bytes #repetitions t_min[usec] t_max[usec] t_avg[usec] Mbytes/sec\n8 1000 1.00 3.00 2.00 2.67\n", "imb half-rtt 8=4"},
	{"perftest, both ends at once", "RDMA_Read Latency Test\n" + perftestHead + perftestHead + "2 1000 1.10 5.20 1.21\n", "perftest rtt 2=1.21"},
	{"perftest, JSON", `{"test": "RDMA_Read_Latency_Test", "results": {"MsgSize": 8, "t_min": 1.10, "t_avg": 1.50}}`, "perftest rtt 8=1.5"},
	{"perftest, bare keys", "test: Send_Latency_Test,\nresults: {\nMsgSize: 8,\nt_avg: 1.50,\n}\n", "perftest half-rtt 8=3"},
	{"perftest, JSON in Gb", `"test": "Send_BW_Test", "MsgSize": 1000, "BW_average": 8.00, "MsgRate": 1.000000}`, "perftest stream 1000=8000"},
	{"perftest, JSON in MiB", `"test": "Send_BW_Test", "MsgSize": 1024, "BW_average": 1000.00, "MsgRate": 1.024000}`, "perftest stream 1024=8388.608"},
	{"perftest, JSON cut", `"test": "Send_BW_Test", "MsgSize": 1024, "BW_average": 1000.00,`, "!whose unit"},
	{"iperf3, JSON", `"sum_received": {"bytes": 125000000, "bits_per_second": 1000000000.25, "sender": true}`, "iperf3 stream ?=1000"},
	{"iperf3, JSON with exponents", `"sum_received": {"bits_per_second": 2.5e+10} "sum_received": {"bits_per_second": 2.5e 06}`,
		"iperf3 stream ?=25000\niperf3 stream ?=2.5"},
	{"iperf3, JSON that ends in a whole rate", "\"sum_received\": {\"bits_per_second\": 900000000\n}", "iperf3 stream ?=900"},
	{"iperf3, JSON cut in the rate", `"sum_received": {"bytes": 1, "bits_per_second": 2.5`, "!no rate received"},
	{"iperf, reversed streams", "[ *1] 0.0-5.0 sec 60 MBytes 100 Mbits/sec\n[ *2] 0.0-5.0 sec 60 MBytes 100 Mbits/sec\n" +
		"[SUM] 0.0-5.0 sec 120 MBytes 200 Mbits/sec\n", "iperf stream ?=200"},
	{"fping, one target silent and one cut", "a : xmt/rcv/%loss = 3/3/0%, min/avg/max = 1.0/2.0/3.0\nb : xmt/rcv/%loss = 3/0/100%\n" +
		"c : xmt/rcv/%loss = 3/3/0%, min/avg/max = 1.0/2", "fping rtt ?=2000\nomitted line 2\nomitted line 3"},
	{"irtt, cut", "Min Mean Median Max Stddev\nRTT 10us 2", "!irtt's row"},
	{"httping", "PING h:80 (/):\n2 connects, 2 ok, 0.00% failed\nround-trip min/avg/max = 1.0/2.0/3.0 ms\n", "!httping"},
	{"hping", "--- h hping statistic ---\n2 packets transmitted\nround-trip min/avg/max = 1.0/2.0/3.0 ms\n", "!hping"},
	{"arping, then ping", "ARPING h\nrtt min/avg/max/std-dev = 4.0/5.0/6.0/0.1 ms\n" + replies("0.100"), "ping rtt 56=100\nomitted arping"},
	{"RouterOS", "SEQ HOST SIZE TTL TIME STATUS\n0 10.0.0.2 56 64 1ms\n", "!RouterOS"},
	{"sfnt-pingpong, a long header", "# cmdline: sfnt-pingpong --rtt udp h\n" + strings.Repeat("# eth0: driver: sfc\n", 200) + sfntHead + sfntRow,
		"sfnt-pingpong rtt 64=2.5"},
	{"OSU, a row in another unit", osuHead + "1 1.50\n2 1.52 ms\n4 1.60\n", "osu_latency half-rtt 1=3 4=3.2\nomitted a unit of its own"},
	{"perftest, JSON with sorted keys", `{"results": {"MsgSize": 2, "t_avg": 2.10}, "test_info": {"test": "RDMA_Read_Latency_Test"}}` + "\n" +
		`{"results": {"MsgSize": 2, "t_avg": 1.10}, "test_info": {"test": "RDMA_Write_Latency_Test"}}`, "perftest unsaid 2=2.1\nperftest unsaid 2=1.1"},
	{"iperf3, no summary", "[  5] 0.00-1.00 sec 12.0 MBytes 100 Mbits/sec\n[  5] 1.00-2.00 sec 36.0 MBytes 300 Mbits/sec\n", "iperf3 stream ?=200"},
	{"iperf3, interrupted", "[  5] 0.00-2.00 sec 24.0 MBytes 100 Mbits/sec 0 sender\n[  5] 0.00-2.00 sec 0.00 Bytes 0.00 bits/sec receiver\n", "iperf3 stream ?=100"},
	{"iperf, two excerpts", "[  3] 0.0-10.0 sec 112 MBytes 94.1 Mbits/sec\n[  3] 0.0-10.0 sec 1.10 GBytes 941 Mbits/sec\n", "iperf stream ?=94.1\niperf stream ?=941"},
	{"nccl-tests", "# size count type redop root time algbw busbw\n1024 256 float sum -1 20.5 0.05 0.05\n", "!nccl-tests"},
	{"Ethr", "Avg Min 50% 90% 95% 99% 99.9% 99.99% Max\n61.2us 40.1us 55.0us 70.3us 81.9us 120us 310us 900us 1.2ms\n", "!Ethr"},
	{"lagscope", "10:00:05 INFO: Ping statistics for 10.0.0.2:\n10:00:05 INFO: \tNumber of successful Pings: 1000\n" +
		"10:00:05 INFO: \tMinimum = 30.250us, Maximum = 410.000us, Average = 41.125us\n\nPercentile\t Latency(us)\n 50%\t 39\n 99%\t 90\n", "!lagscope"},
	{"NTttcp", "10:00:05 INFO: #####  Totals:  #####\n10:00:05 INFO: total bytes\t:1250000000\n10:00:05 INFO: \t throughput\t:1.00Gbps\n", "!NTttcp"},
	{"iperf, CSV", "20260102030405,10.0.0.1,40000,10.0.0.2,5001,3,0.0-10.0,1250000000,1000000000\n", "!without -y C"},
	{"traceroute", "traceroute to h (10.0.0.2), 30 hops max\n 1 10.0.0.2 0.3 ms 0.2 ms 0.2 ms\n", "!traceroute times"},
	{"ping, Windows under 1 ms", "Pinging h with 32 bytes of data:\nReply from 10.0.0.2: bytes=32 time<1ms TTL=128\n", "ping rtt 32=0"},
}

const (
	udpStream = "Size Size Time Okay Errors Throughput\nbytes bytes secs # # 10^6bits/sec\n\n212992 1000 10.00 1000000 0 800.00\n"
	udpKeys   = "UDP STREAM TEST to h\nTHROUGHPUT=800.00\nTHROUGHPUT_UNITS=10^6bits/s\n" +
		"LOCAL_SEND_THROUGHPUT=800.00\nREMOTE_RECV_THROUGHPUT=600.00\n"
	mailHead = "Subject: slow\nContent-Type: text/plain; charset="
)

// incomplete has texts that lack something. Each is read if that can be done, or else refused for the true cause.
var incomplete = []example{
	{"fping -C", "$ fping -q -C 3 a 192.0.2.9 c\na : 1.00 - 3.00\n192.0.2.9 : 165 165 165\nc : - - -\n4 runs later\n",
		"fping rtt ?=2000\nfping rtt ?=165000\nomitted no reply"},
	{"fping -C, cut", "fping -C3 a\na : 1.00 2", "!is cut"},
	{"fping -C, no command", "a : 1.00 - 3.00\n", "!their command line"},
	{"netperf, UDP stream, no banner", udpStream + "212992 10.00 750000 600.00\n", "netperf stream 1000=600"},
	{"netperf, UDP stream, no receiver", "UDP STREAM TEST to h\n" + udpStream, "!no row with a rate received"},
	{"netperf, no unit", "TCP STREAM TEST to h\nP50_LATENCY=2\nTHROUGHPUT=900.25\n", "!THROUGHPUT_UNITS"},
	{"netperf, columns with no banner", "Minimum      Mean\nLatency      Latency\nMicroseconds Microseconds\n20 31.50\n21 32.50\n",
		"netperf rtt ?=31.5\nomitted no banner"},
	{"qperf, stopped", "udp_lat:\n latency = 5 sec\n time = 5 sec\n", "qperf half-rtt ?=0"},
	{"qperf, stopped in the default time", "ud_lat:\n latency = 1 sec\n", "qperf half-rtt ?=0"},
	{"qperf, a slow path", "udp_lat:\n latency = 1 sec\n time = 60 sec\n", "qperf half-rtt ?=2000000"},
	{"qperf, no test", "    latency  =  18.2 us\n", "!name of the test"},
	{"sockperf, percentiles", "sockperf: ---> percentile 50.000 =    1.500\n", "!Summary line"},
	{"ping, counts", "4 packets transmitted, 4 received, 0% packet loss\n", "!min/avg/max is missing"},
	{"iperf, banner", "Connecting to host h, port 5201\n", "!iperf's rows"},
	{"OSU, title", "# OSU MPI Latency Test v7.4\n", "!heading and rows"},
	{"perftest, addresses", " local address: LID 0x04 QPN 0x1\n", "!results are missing"},
	{"Latte", "Latency(usec) 41.20\nCPU(%) 3.0\n\nInterval(usec) Frequency\n40 9\n41 30\n", "!Latte"},
	{"a histogram", "Latency (us)   Number of samples\n------\n40 9\n41 30\n", "!does not head a size and a time"},
	{"a histogram with no heading", "40 9\n45 3000\n50 12\n", "!look like a histogram"},
	{"numbered samples", "Times of each request:\n1 0.21\n2 0.22\n3 0.20\n4 0.25\n", "!numbered samples"},
	{"a histogram's bins", "bin size   latency count\n1 20\n2 4000\n3 900\n", "!does not head a size and a time"},
	{"netperf, nothing answered", "UDP REQUEST/RESPONSE TEST to h\nSocket Size Request Resp. Elapsed Trans.\n" +
		"212992 212992 1 1 10.00 0.00\n", "!completed no transaction"},
	{"netperf, -P 0", "$ netperf -t TCP_RR -P 0\n16384 131072 1 1 10.00 21234.11\n", "!without -P 0"},
	{"netperf, keys of both ends", udpKeys, "netperf stream ?=600"},
	{"sockperf, no reply", "sockperf: No messages were received from the server. Is the server down?\n", "!no reply"},
	{"sockperf, a tail", "sockperf: ---> percentile 99.000 =    1.500\n", "!Summary line"},
	{"qperf, one message over TCP", "tcp_lat:\n latency = 5 sec\n time = 5 sec\n", "qperf half-rtt ?=0"},
	{"iperf3, nothing arrived", "[  5] 0.00-2.00 sec 24.0 MBytes 100 Mbits/sec 0.000 ms 0/900 (0%) sender\n" +
		"[  5] 0.00-2.04 sec 0.00 Bytes 0.00 bits/sec 0.000 ms 0/0 (0%) receiver\n\niperf Done.\n", "iperf3 stream ?=0"},
	{"another pair of columns", "size,MB/s\n1024,9\n2048,30\n", "!does not head a size and a time"},

	{"a lost micro sign in a heading", "size,rtt (\xb5s)\n8,1.5\n", "!save the text as UTF-8"},
	{"one in a wrong charset", "size,rtt (ľs)\n8,1.5\n", "!save the text as UTF-8"},
	{"one in capitals", strings.ToUpper("size,rtt (µs)\n8,1.5\n"), "table rtt 8=1.5"},
	{"a question mark for one", "size,rtt_?s\n8,1.5\n", "!save the text as UTF-8"},
	{"a lost micro sign in a cell", "size,rtt (ms)\n8,900 \xb5s\n16,1.5\n",
		"table rtt 16=1500\nomitted not a size and a time\nomitted UTF-8"},
	{"a lost apostrophe", "It\x92s slow:\nsize,rtt (us) of Bob\x92s\n8,1.5\n", "table rtt 8=1.5"},
	{"a declared charset", mailHead + "ISO-8859-1\n\nsize,rtt (\xb5s)\n8,1.5\n16,x\n", "table rtt 8=1.5\nomitted line 6"},
	{"another declared charset", mailHead + "ISO-8859-7\n\nsize,rtt (\xecs)\n8,1.5\n", "table rtt 8=1.5"},
	{"an unknown charset", mailHead + "x-none\n\nsize,rtt (us)\n8,1.5\n", "table rtt 8=1.5"},
	{"a mailbox", strings.Repeat("From a Sun Mar  1 10:20:30 2026\nContent-Transfer-Encoding: quoted-printable\n\n"+
		"rc_lat:\n latency =3D 2 us\n\n", 2), "qperf half-rtt ?=4\nqperf half-rtt ?=4"},
	{"a mail in HTML alone", "Content-Type: text/html\n\n<p>size,rtt (&micro;s)\n8,1&#46;5</p>\n", "table rtt 8=1.5"},
}

func TestLoss(t *testing.T) {
	reply := func(numbers ...int) (text string) {
		for _, n := range numbers {
			text += fmt.Sprintf("64 bytes from h: icmp_seq=%d ttl=64 time=1.00 ms\n", n)
		}
		return text
	}
	const windows = "Reply from 10.0.0.2: bytes=32 time=2ms TTL=128\n"
	for text, want := range map[string]float64{
		reply(7, 8, 9):                 0,
		reply(1, 2, 4):                 0.25,
		reply(1) + "...\n" + reply(90): 0,
		reply(1) + "From g icmp_seq=4 Destination Host Unreachable\n":         0.75,
		reply(0) + "Request timeout for icmp_seq 1\n":                         0.5,
		reply(1) + strings.Replace(reply(1), "ms", "ms (DUP!)", 1) + reply(4): 0.5,
		windows + "Request timed out.\n":                                      0.5,

		udpKeys: 0.25,
		windows + "Reply from g: Destination host unreachable.\nPackets: Sent = 2, Received = 2, Lost = 0 (0% loss),\n" +
			"Minimum = 2ms, Maximum = 2ms, Average = 2ms\n": 0.5,
		"1000 packets transmitted, 991 received, 0% packet loss\nrtt min/avg/max/mdev = 0.1/0.100/0.1/0.0 ms\n": 0.009,
		"[  5] 0.00-1.00 sec 1.00 MBytes 8.39 Mbits/sec 0.1 ms 200/300 (67%)\n" +
			"[  5] 1.00-2.00 sec 1.00 MBytes 8.39 Mbits/sec 0.1 ms 0/100 (0%)\n": 0.5,

		"fping -C 4 a\na : 1.00 - 3.00 2.00\n":                                                            0.25,
		udpStream + "212992 10.00 750000 600.00\n":                                                        0.25,
		"udp_bw:\n send_bw = 800 MB/sec\n recv_bw = 600 MB/sec\n":                                         0.25,
		"udp_bw:\n send_bw = 1 GB/sec\n recv_bw = 999 MB/sec\n":                                           0,
		`"sum_received": {"bits_per_second": 9000, "lost_percent": 25}`:                                   0.25,
		"Min Mean Median Max Stddev\nRTT 1ms 2ms 2ms 3ms 1ms\npackets sent/received: 4/3 (25.00% loss)\n": 0.25,
	} {
		if got := mustRead(t, text, Options{}).Runs[0].Lost; math.Abs(got-want) > 0.005 {
			t.Errorf("%v is lost, want %v in\n%s", got, want, text)
		}
	}
}

var tables = []example{
	{"CSV", "size,latency (us)\n1,1.5\n1024,3\n", "table unsaid 1=1.5 1024=3"},
	{"named convention", "bytes,rtt_ns\n64,9000\n", "table rtt 64=9"},
	{"one way", "Message size  One-way latency [ms]\n64  0.5\n", "table half-rtt 64=1000"},
	{"RTT/2", "size\tRTT/2 (usec)\n64\t5\n", "table half-rtt 64=10"},
	{"bandwidth once", "Size Latency (usec) Bandwidth (Mbps)\n1 2.00 3.81\n1024 4.00 1953.13\n", "table half-rtt 1=4 1024=8"},
	{"bandwidth twice", "size,time_us,MB/s\n1000,4.00,500.0\n", "table rtt 1000=4"},
	{"bandwidth in one case", "size,time_us,mb/s\n1000,4.00,250.0\n", "table half-rtt 1000=8"},
	{"capitals", "SIZE,LATENCY (US),BANDWIDTH (MB/S)\n1000,4.00,250.0\n", "table half-rtt 1000=8"},
	{"full-width digits", "size,rtt (us)\n８,１．５\n", "table rtt 8=1.5"},
	{"begins like OSU", "# Size  Latency (us)  Bandwidth (MB/s)\n1000 4.00 250.00\n", "table half-rtt 1000=8"},
	{"a telephone number", "size rtt(us)\n8 2.5\n-- \nA. Sender\n555 0100\n", "table rtt 8=2.5\nomitted not written like"},
	{"heading alone", "size,rtt (us)\n", "!no row under this heading"},
	{"bandwidth of another test", "size,time_us,MB/s\n1000,4.00,9000.0\n", "table unsaid 1000=4"},
	{"units in cells, the first one missing", "| Size | A | B |\n| 4 B | n/a | 2.0 us |\n| 8 B | 3.0 us | 2.5 us |\n",
		"table unsaid 8=3\ntable unsaid 4=2 8=2.5\nomitted not a size and a time"},
	{"collapsed", "# Benchmarking PingPong Size Latency (usec) Bandwidth (Mbps) 1 2.00 3.81 2 2.00 7.63 Thanks", "table half-rtt 1=4 2=4"},
	{"semicolons", "Größe size;Latenz latency (µs)\n1;1,5\n1.024;1.234,5\n", "table unsaid 1=1.5 1024=1234.5"},
	{"quoted commas", "\"size\",\"rtt (us)\"\n\"1,024\",\"1,5\"\n", "table rtt 1024=1.5"},
	{"thousands", "size\trtt (us)\n1\t1.5\n4096\t1,234\n", "table rtt 1=1.5 4096=1234"},
	{"Markdown", "| Size | Avg RTT | p99 RTT |\n|---|--:|--:|\n| 4 KiB | **12.5 us** | 1 ms |\n", "table rtt 4096=12.5"},
	{"units in cells", "size rtt\n64 B 900 ns\n1 KB 1.5 us\n", "table rtt 64=0.9 1024=1.5"},
	{"only the cells name times", "| Size | old | new | delta |\n|--|--|--|--|\n| 8 B | 3.5 us | 900 ns | 2.6 us |\n", "table unsaid 8=3.5\ntable unsaid 8=0.9"},
	{"other columns", "host,min_us,mean_us,stddev_us,payload\nn1,1,2,3,64\n", "table unsaid 64=2"},
	{"two series", "size,tcp rtt (us),rdma rtt (us)\n8,20,2\n", "table rtt 8=20\ntable rtt 8=2"},
	{"seconds", "size,rtt (s)\n8,1.5e-05\n", "table rtt 8=15"},
	{"kilobytes", "size (KB),rtt (us)\n0.5,2\n", "table rtt 512=2"},
	{"any order", "size,rtt (us)\n64,3\n8,2\n\n8,2.5\n", "table rtt 64=3 8=2 8=2.5"},
	{"a gap", "size,rtt (us)\n8,2\n16,n/a\n32,3\n", "table rtt 8=2 32=3\nomitted not a size and a time"},
	{"cut", "size,rtt (us)\n8,2.25\n65536,120.5\n131072,2", "table rtt 8=2.25 65536=120.5\nomitted cut short"},
	{"unclear comma", "size;rtt (us)\n8;1,234\n", "!thousands separator"},
	{"unclear point", "size;rtt (us)\n8;1.234\n", "!thousands separator"},
	{"unquoted decimal commas", "size,rtt (us)\n8,1,5\n16,1,6\n", "!3 cells under 2 headings"},
	{"a row of units", "Size RTT StdDev\n(bytes) (us) (us)\n1024 20.5 0.1\n", "table rtt 1024=20.5"},
	{"a row of units in CSV", "size,rtt,runs\nKB,ms,\n8,1.5,3\n", "table rtt 8192=1500"},
	{"a row of fewer units", "Size  Runs  RTT\n(KB)        (ms)\n8  3  1.5\n", "table rtt 8192=1500"},
	{"units in two words", "size,a rtt ($\\mu$s),b rtt (micro sec),c rtt (m s),d rtt (mus)\n8,1,2,3,4\n", "table rtt 8=1\ntable rtt 8=2\ntable rtt 8=3000\ntable rtt 8=4"},
	{"names like units", "size,MS MPI rtt (us),rtt (us) on Bob's\n8,1.5,2.5\n", "table rtt 8=1.5\ntable rtt 8=2.5"},
	{"an average of something else", "size,rtt_us,avg_retries\n8,20.5,0.1\n", "table rtt 8=20.5"},
	{"time per message", "size,time per message (us)\n8,20.5\n", "table unsaid 8=20.5"},
	{"a web page", "<table><tr><th>Size</th><th>RTT (us)</th></tr>\n<tr><td>8</td><td>1.5</td></tr></table>\n", "table rtt 8=1.5"},
	{"a power of ten", "size,rtt (10^-6 s)\n8,1.5\n", "!scaled"},
	{"a factor", "size,rtt (x1000 ns)\n8,1.5\n", "!scaled"},
	{"a link's name is no factor", "size,2x10G rtt (us)\n8,1.5\n", "table rtt 8=1.5"},
	{"bits", "size (bits),rtt (us)\n8,1.5\n", "!not in bytes"},
	{"a logarithm", "log2(size),rtt (us)\n3,1.5\n", "!not in bytes"},
	{"no unit", "size,latency\n8,1.5\n", "!--unit"},
	{"no heading", "8 1.5\n16 1.6\n", "!--unit"},
	{"no heading, three columns", "8 1.5 7.1\n16 1.6 9.9\n", "!no heading"},
	{"total time", "size iterations time(s)\n8 1000 0.02\n", "!all the repetitions"},
}

func TestForms(t *testing.T) {
	for _, c := range slices.Concat(forms, tables, incomplete) {
		c.check(t, Options{})
	}
}

func TestOptionsFillGapsOnly(t *testing.T) {
	options := Options{Convention: HalfRTT, Unit: time.Millisecond, Size: new(record.Size(98))}
	for _, c := range []example{
		{"bare columns", "8 1.5\n16 2\n", "table half-rtt 8=3000 16=4000"},
		{"a table that says", "size,rtt (us)\n8,1.5\n", "table rtt 8=1.5"},
		{"perftest", perftestHead + "2 1000 1.10 5.20 1.21\n", "perftest half-rtt 2=2.42"},
		{"sockperf", contents(t, "testdata/sockperf_tcp_full_rtt.txt"), "sockperf rtt 98=40.972"},
		{"ucx", contents(t, "testdata/ucx_csv.txt"), "ucx_perftest half-rtt 98=24.05"},
	} {
		c.check(t, options)
	}
}

func TestSameEnds(t *testing.T) {
	const (
		result   = "\n100 iters in 0.01 seconds = 5.00 usec/iter\n"
		osuRow   = "# OSU MPI Latency Test\n# Size Latency (us)\n0 1.21\n"
		iperfRow = "[  5] 0.00-2.00 sec 24.0 MBytes 100 Mbits/sec receiver\n"
	)
	for text, want := range map[string]string{
		"local address: LID 0x04, QPN 0x1, PSN 0x2\nremote address: LID 0x04, QPN 0x3, PSN 0x4" + result:             "LID 0x04",
		"local address: LID 0x0000, QPN 0x1, GID fe80::1\nremote address: LID 0x0000, QPN 0x3, GID fe80::1" + result: "GID fe80::1",
		strings.ReplaceAll(contents(t, "testdata/perftest_read_lat.txt"), ":10:09:00:01", ":10:09:00:02"):            "GID 00:00:00:00:00:00:00:00:00:00:255:255:10:09:00:02",
		contents(t, "testdata/perftest_read_lat.txt"):                                                                "", contents(t, "testdata/ibv_rc_pingpong.txt"): "",
		contents(t, "testdata/ping.txt"): "127.0.0.1", contents(t, "testdata/sockperf_udp.txt"): "127.0.0.1",
		contents(t, "testdata/netperf_tcp_rr.txt"): "127.0.0.1",

		"sockperf: using recvfrom()\n[ 0] IP = 127.0.0.2 PORT = 1 # TCP\nsockperf: Summary: Latency is 5.300 usec\n": "127.0.0.2",
		"PING node1 (127.0.1.1) 56(84) bytes of data.\nrtt min/avg/max/mdev = 0.1/0.100/0.1/0.0 ms\n":                "127.0.1.1",

		"0: n1\n1: n1\nNow starting the main loop\n0: 1 bytes 9 times --> 0.76 Mbps in 10.00 usec\n":       "n1",
		"0: n1\n1: n2\nNow starting the main loop\n0: 1 bytes 9 times --> 0.76 Mbps in 10.00 usec\n":       "",
		"$ qperf localhost tcp_lat\ntcp_lat:\n latency = 9 us\n":                                           "localhost",
		"$ qperf localhost conf\n$ qperf n2 tcp_lat\ntcp_lat:\n latency = 9 us\n":                          "",
		"tcp_lat:\n latency = 9 us\nconf:\n loc_node = n1\n loc_cpu = x\n rem_node = n1\n":                 "n1",
		"64 bytes from ::1: icmp_seq=1 ttl=64 time=0.020 ms\n":                                             "::1",
		"--- localhost ping statistics ---\nrtt min/avg/max/mdev = 0.1/0.100/0.1/0.0 ms\n":                 "localhost",
		"[Connecting] connecting to 127.0.0.1:2112\nMin Mean Median Max Stddev\nRTT 1ms 2ms 2ms 3ms 1ms\n": "127.0.0.1:2112",
		"$ fi_pingpong -p tcp 127.0.0.1\n" + fiHead + "64 10 =10 1.2k 0.00s 6.40 10.00 0.10\n":             "127.0.0.1",

		"$ ib_send_lat localhost\n" + perftestHead + "2 1000 1.10 5.20 1.21\n":                                      "localhost",
		"$ NPtcp -h 127.0.0.1\n0: 1 bytes 9 times --> 0.76 Mbps in 10.00 usec\n":                                    "127.0.0.1",
		"$ mpirun -H n1,n1 osu_latency\n" + osuRow:                                                                  "n1",
		"$ mpirun -H n1,localhost osu_latency\n" + osuRow:                                                           "",
		"$ mpirun -H n1,n1 hostname\n$ mpirun -H n1:1,n2:1 osu_latency\n" + osuRow:                                  "",
		"Proc 0 is on host n1\n\nProc 1 is on host n1\n1: 1 B 9 times --> 8.000 Mbps in 1.000 usecs\n":              "n1",
		"Connecting to host localhost, port 5201\n" + iperfRow:                                                      "localhost",
		"[  5] local ::ffff:127.0.0.2 port 1 connected to ::ffff:127.0.0.1 port 2\n" + iperfRow:                     "::ffff:127.0.0.1",
		"TCP REQUEST/RESPONSE TEST from ::0 (::) port 0 AF_INET6 to me (::1) port 0 AF_INET6\nMEAN_LATENCY=30.00\n": "::1",

		"TCP REQUEST/RESPONSE TEST from (null) (0.0.0.0) port 0 AF_INET to (null) () port 0 AF_INET\nMEAN_LATENCY=30.00\n": "",
	} {
		if got := mustRead(t, text, Options{}).Runs[0].SameEnds; got != want {
			t.Errorf("got %q, want %q in\n%s", got, want, text)
		}
	}
}
