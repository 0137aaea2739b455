package benchlog

import "slices"

// foreign describes a tool that is known and not read.
type foreign struct{ hint, sign, cause string }

const (
	isCollective = " times a collective, which has no round trip: run osu_latency or osu_bw"
	isRequest    = " times a server's work with the network's: run sockperf ping-pong or netperf -t TCP_RR"
	isLocal      = " measures within one host, not a network"
	fpingMissing = "fping is read from the summary of -c, or the lists of -C under their command line: keep those"
	isUnread     = " is not read: give its figure as a claim, such as --claim '30us rtt'"
)

// lookalikes print what would pass for a table of size and latency, so they are refused wherever they stand.
var lookalikes = []foreign{
	{"algbw", `size count (?:\w+ ){0,3}time algbw busbw`, "nccl-tests" + isCollective},
	{"Time, us", `Count Size Time, us`, "ucc_perftest" + isCollective},
	{"elements", `elements min \(us\) p50 \(us\)`, "Gloo's benchmark" + isCollective},
	{"#target", `#target send recv`, "sfnt-stream times one way under load: run sfnt-pingpong"},
	{"usec/xfer", `bytes (?:xfers )?iters total time Gb/sec usec/xfer`, "rstream mixes streams and ping-pongs: run ib_send_lat"},
	{"Wrst", `Loss% Snt Last Avg Best Wrst`, "mtr times each router's own answer, and its last hop may not be the host: ping the host"},
	{"TTL TIME", `HOST SIZE TTL TIME`, "RouterOS's ping" + isUnread},
}

// pingLikes end with ping's summary line, and time something other than an ICMP echo. Their signs are plain text.
var pingLikes = []foreign{
	{"ARPING", `% unanswered`, "arping" + isUnread},
	{"HPING", `hping statistic`, "hping" + isUnread},
	{"ibping stat", `ibping statistics`, "ibping" + isUnread},
	{"connects, ", `connects, `, "httping" + isRequest},
}

// strangers are only sought to say why a text has no results.
var strangers = []foreign{
	{" avg, ", `bytes, NUM ms \(NUM avg,`, fpingMissing},
	{" : ", `(?m)^\S+ :(?: (?:\d+\.\d+|\d{3}|-)){3,}\s*$`, fpingMissing},
	{"percentile", `percentile \d\d\.\d+ =`, "sockperf's Summary line is missing, which tells half from full"},
	{"No messages", `No messages were received from the server`, "sockperf got no reply from its server"},
	{"netperf ", `netperf [^\n]*-P ?0`, "netperf's headings are missing: run it without -P 0"},
	{"received", `\d+ packets transmitted, \d+`, "ping's line of min/avg/max is missing: it got no reply, or is cut"},
	{"latency", `\blatency = NUM (?:ns|us|ms)\b`, "qperf's name of the test, such as tcp_lat:, is missing"},
	{"onnect", iperfBanner, "iperf's rows of Interval, Transfer and Bitrate are missing"},
	{"address:", `local address: ?LID`, "the RDMA test's results are missing: give the client's output to its end"},
	{"Test", `OSU (?:\S+ ){1,9}?Test\b`, "OSU's heading and rows are missing"},
	{"round trip time)", `\(avg round trip time\)`, "fping -s mixes all its targets: run it with -c"},
	{" rd=", `seq=\d+ rtt=\S+ rd=`, "irtt's summary is missing: keep it, with its heading"},
	{"test_start", `"test_start":`, "iperf3's JSON has no rate received: give its text output"},
	{"race", `traceroute6? to \S+|Tracing route to`, "traceroute times each router's own answer: ping the host"},
	{"pmtu", `\[LOCALHOST\] pmtu|Resume: pmtu`, "tracepath times each router's own answer: ping the host"},
	{"Minimum =", `Minimum = \d+\.\d\dms, Maximum`, "PsPing" + isUnread},
	{"Avg rtt", `Max rtt: \S+ Min rtt`, "Nping" + isUnread},
	{"wping statistics", `[ot]wping statistics`, "owping or twping" + isUnread},
	{"Latency(usec)", `Latency\(usec\) (?:NUM )?CPU\(%\)`, "Latte" + isUnread},
	{"latency using", `(?:TCP|UDP) latency using`, "lmbench" + isUnread},
	{"PingPongLatency", `PingPongLatency_usec`, "HPC Challenge" + isUnread},
	{"99.99%", `Avg Min 50% 90% 95% 99% 99\.9% 99\.99% Max`, "Ethr" + isUnread},
	{"successful Pings", `Number of successful Pings:`, "lagscope" + isUnread},
	{"Totals:", `##### Totals: #####`, "NTttcp is not read: run iperf3"},
	{".0-", `\b\d{14}(?:\.\d{3})?(?:,[^,\s]*){5},0\.0-\d+\.\d+,\d+,\d+`, "iperf's CSV is not read: run it without -y C"},
	{"%TX", `Mbps \d+ %TX \d+ %RX`, "nuttcp is not read: run iperf3"},
	{"Req/Sec", `Thread Stats Avg`, "wrk" + isRequest},
	{"Time per request", `Time per request:`, "ApacheBench" + isRequest},
	{"requests completed", `\d+ requests completed in`, "redis-benchmark" + isRequest},
	{"clat", `\bclat \([num]sec\)`, "fio times storage, not a network's round trip"},
	{"Act:", `Min: ?\d+ Act: ?\d+`, "cyclictest" + isLocal},
	{"P2P=", `P2P=(?:En|Dis)abled`, "p2pBandwidthLatencyTest" + isLocal},
	{"Latency Checker", `Memory Latency Checker`, "Intel MLC" + isLocal},
}

// format names the tool once, however many tables it printed.
func (f foreign) format() format {
	return format{[]string{f.hint}, pattern(f.sign), func(d *document, marks []mark) {
		if len(marks) > 0 {
			d.omit(marks[0].start, "%s", f.cause)
		}
	}}
}

func (d *document) nameStrangers() {
	for _, f := range slices.Concat(strangers, pingLikes) {
		if spans := f.format().find(d.text); spans != nil {
			d.omit(spans[0][0], "%s", f.cause)
		}
	}
}
