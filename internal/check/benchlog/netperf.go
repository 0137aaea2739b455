package benchlog

import (
	"cmp"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

var netperf = format{
	hints: []string{"TEST", "Resp.", "_LATENCY=", "Microseconds", "usec/tran", "Tran/s", "Throughput Units", "Okay"},
	marks: pattern(`\b(?:TCP|UDP|SCTP|OMNI) (?:[\w/|-]+ ){1,3}?TEST (?:from|to)\b|\b(?:TCP|UDP) (?:STREAM|REQUEST/RESPONSE) TEST\b|` +
		`Socket Size Request Resp\.|\bOkay Errors\b|(?:\b[A-Z\d_]+=[^\s=]+\s+)*\b(?:MEAN|RT|P50)_LATENCY=|` +
		`(?m:^[\w\x20,/()%]*(?:Latency\x20Microseconds|Latency\x20usec/tran|Throughput\x20Units)[\w\x20,/()%]*$)|` +
		`(?m:^)[\x20\t]*(?:(?:[A-Z][a-z][a-z/]*|\d\dth|usec/tran)\s+){2,}(?:Microseconds|usec/tran|Tran/s)\b`),
	read: readNetperf,
}

var (
	netperfBanner  = pattern(` TEST(?: from| to)?$`)
	netperfBurst   = pattern(`first burst (\d{1,6})`)
	netperfEnds    = pattern(`^ (\S+) (?:\(\S*\) port \d+ \w+ to (\S+)(?: \((\S+)\))?)?`)
	netperfClassic = pattern(`(?s)Socket Size Request Resp\.(.{1,400}?)(?:^|\s)\d+ \d+ (\d{1,15}) (\d{1,15}) \d+[.,]\d\d (\d{1,15}[.,]\d\d)\b`)
	netperfRow     = pattern(`\b\d+ \d+ \d+ \d+[.,]\d\d \d+[.,]\d\d\b`)
	netperfVerbose = pattern(`(?s)usec/Tran per sec Outbound Inbound.{0,400}?\s\d+ \d+ \d+ \d+ (\d{1,15}[.,]\d{3})\b`)
	netperfStream  = pattern(`(?s)Throughput.{1,200}?(10\^\dbits|[KMG]Bytes)/s.{0,100}?\s\d+ \d+ (\d{1,15}) \d+[.,]\d\d (\d{1,15}[.,]\d\d)\b`)
	// UDP_STREAM has a row for the sender and one for the receiver, each with its count of messages.
	netperfDatagrams = pattern(`(?s)Okay Errors.{1,200}?(10\^\dbits|[KMG]Bytes)/s.{0,200}?` +
		`\s\d+ (\d{1,15}) \d+[.,]\d\d ([1-9]\d*) \d+ NUM.{0,200}?\s\d+ \d+[.,]\d\d (\d+) (\d{1,15}[.,]\d+)`)
	netperfUnit    = pattern(`10\^(\d)bits|([KMG])Bytes`)
	netperfKey     = pattern(`\b([A-Z\d_]+)=([^\s=]+)`)
	netperfLastKey = pattern(`\b\w+_LATENCY=$`)
	netperfNumber  = verbatim(`^\d{1,15}(?:[.,]\d{1,15})?$`)

	// Under -o and -O the first word of a heading tells these apart.
	netperfHeadings = map[string]string{"Mean": "MEAN_LATENCY", "Round": "RT_LATENCY", "50th": "P50_LATENCY",
		"Request": "REQUEST_SIZE", "Response": "RESPONSE_SIZE", "Transaction": "TRANSACTION_RATE",
		"Initial": "BURST_SIZE", "Throughput": "THROUGHPUT"}
)

// netperfValues is a test's output by netperf's own keys, whichever way it was laid out.
type netperfValues map[string]string

func (v netperfValues) figure(key string) Figure {
	isCut := decimals(v[key]) < 2 && containsAny(key, "MEAN", "RT_", "RATE", "THROUGHPUT")
	if isCut || !netperfNumber().MatchString(v[key]) || figure(v[key]).Value == 0 { // -1 stands for not measured
		return Figure{}
	}
	return figure(v[key])
}

func readNetperf(d *document, marks []mark) {
	for i := 0; i < len(marks); i++ {
		m := marks[i]
		if isBanner(m) && i+1 < len(marks) && marks[i+1].start == m.to && !isBanner(marks[i+1]) {
			i++
			m.to = marks[i].to
		}
		for i+1 < len(marks) && d.continuesKeys(m.start, marks[i], marks[i+1]) {
			i++
			m.to = marks[i].to
		}
		d.readNetperfTest(m)
	}
}

// continuesKeys reports whether two marks are one test's -k output, parted by warnings or prefixes.
func (d *document) continuesKeys(start int, m, next mark) bool {
	key := netperfLastKey().FindString(next.text)
	return key != "" && next.start == m.to && strings.HasSuffix(m.text, "=") &&
		!strings.Contains(d.text[start:next.start], key) && !strings.Contains(d.before(next), "netperf ")
}

func isBanner(m mark) bool { return netperfBanner().MatchString(m.text) }

func (d *document) readNetperfTest(m mark) {
	const longestOutput = 32 << 10
	m.to = min(m.to, m.end+longestOutput)
	text, banner := d.text[m.start:m.to], ""
	run := Run{Tool: Netperf, Test: "netperf"}
	if isBanner(m) {
		banner, _, _ = strings.Cut(squeeze(m.text), " TEST")
		run.Test += " " + banner
		if ends := netperfEnds().FindStringSubmatch(d.after(m)); ends != nil {
			run.SameEnds = cmp.Or(sameEnds(ends[1], ends[2]), loopback(cmp.Or(ends[2], ends[1])), loopback(ends[3]))
		}
		run.Transport = transports[strings.ToLower(banner[:3])]
	}
	values, more := netperfLayout(text)
	if more || len(netperfRow().FindAllStringIndex(text, 2)) > 1 {
		d.omit(m.start, "more results follow this one with no banner of their own, so their test and burst are unknown: run netperf without -P 0")
	}
	hasBitRate := strings.HasPrefix(text, "Okay") || netperfRate(values["THROUGHPUT_UNITS"]) > 0
	if banner != "" && !containsAny(strings.ToLower(banner), "response", "send recv", "close") ||
		banner == "" && hasBitRate && values.figure("REQUEST_SIZE").Value == 0 {
		d.readNetperfStream(m, run, values)
		return
	}
	inFlight := 1 + max(values.figure("BURST_SIZE").Value, figure(last(netperfBurst, text)).Value)
	request, response := values.figure("REQUEST_SIZE").Value, values.figure("RESPONSE_SIZE").Value
	perSecond := values.figure("TRANSACTION_RATE")
	if throughput, unit := values.figure("THROUGHPUT"), values["THROUGHPUT_UNITS"]; perSecond.Value == 0 {
		if strings.HasPrefix(unit, "Trans") {
			perSecond = throughput
		} else if request > 0 && response > 0 {
			perSecond = throughput.times(netperfRate(unit) / 8 / (request + response))
		}
	}
	run.Convention, run.Basis = FullRTT, "netperf times whole transactions"
	point := Point{Carried: record.Size(request + response)}
	if inFlight > 1 {
		point.Rate, run.Unlike = perSecond.times(8*max(request, response)), "it keeps several transactions in flight"
	} else if response > 0 && response != request {
		run.Unlike = "its requests and responses differ in size"
	}
	if request > 0 {
		point.Size = sized(request)
	}
	if mean := cmp.Or(values.figure("MEAN_LATENCY"), values.figure("RT_LATENCY")); mean.Value > 0 {
		point.Time = mean.times(microsecond)
		point.Time.Slack += microsecond // each transaction is truncated to whole microseconds
	} else if perSecond.Value > 0 {
		point.Time, run.Basis = per(inFlight*second, perSecond), "transactions in flight over transactions per second"
		if banner == "" && values["BURST_SIZE"] == "" && inFlight == 1 {
			run.Caveat = "netperf's banner is missing, so -b may have kept several transactions in flight"
		}
	} else if median := values.figure("P50_LATENCY"); median.Value > 0 {
		// The histogram's buckets are up to a tenth wide.
		point.Time, run.Statistic = Figure{median.Value, 1 + median.Value/10}.times(microsecond), Median
	} else if values["THROUGHPUT"] == "0.00" {
		d.omit(m.start, "%s completed no transaction: its first request or reply was lost", run.Test)
		return
	} else {
		d.omit(m.start, "%s shows no mean, median or rate with its unit: keep its headings on their own lines, or run it with -- -k RT_LATENCY", run.Test)
		return
	}
	if strings.Contains(banner, "Connect") {
		run.Basis, run.Unlike = run.Basis+", each with a connection of its own", "it connects for each transaction"
	}
	run.Points = []Point{point}
	d.add(m, run)
}

// readNetperfStream ignores the latency columns, which in a stream time the send call.
func (d *document) readNetperfStream(m mark, run Run, values netperfValues) {
	run.Convention, run.Basis = Stream, "netperf's throughput"
	point := Point{Rate: values.figure("THROUGHPUT").times(netperfRate(values["THROUGHPUT_UNITS"]))}
	if row := netperfDatagrams().FindStringSubmatch(d.text[m.start:m.to]); row != nil {
		point = Point{Size: size(row[2]), Rate: figure(row[5]).times(netperfRate(row[1]))}
		run.Basis, run.Transport = "what was received", UDP
		run.Lost = max(1-figure(row[4]).Value/figure(row[3]).Value, 0)
	} else if row := netperfStream().FindStringSubmatch(d.after(m)); row != nil && run.Transport != UDP {
		point = Point{Size: size(row[2]), Rate: figure(row[3]).times(netperfRate(row[1]))}
	} else if received := values.figure("REMOTE_RECV_THROUGHPUT"); received.Value > 0 && run.Transport == UDP {
		point.Rate, run.Basis = received.times(netperfRate(values["THROUGHPUT_UNITS"])), "what was received"
		run.Lost = max(1-received.Most()/values.figure("LOCAL_SEND_THROUGHPUT").Value, 0)
	} else if run.Transport != TCP {
		run.Basis, run.MayBeSent, run.Caveat = "netperf's throughput, perhaps the sender's", true, senderCaveat
	}
	switch {
	case point.Rate.Value > 0:
		run.Points = []Point{point}
		d.add(m, run)
	case values.figure("THROUGHPUT").Value > 0 && !netperfUnit().MatchString(d.after(m)):
		d.omit(m.start, "%s gives THROUGHPUT without its unit: add THROUGHPUT_UNITS to its keys", run.Test)
	default:
		d.omit(m.start, "%s has no row with a rate received above 0; its latencies only time the send call", run.Test)
	}
}

// netperfRate returns the bits per second in one of netperf's units, or 0.
func netperfRate(unit string) float64 {
	match := netperfUnit().FindStringSubmatch(unit)
	switch {
	case match == nil:
		return 0
	case match[1] != "":
		return figure("1e" + match[1]).Value
	}
	return 8 * prefixed(match[2], true)
}
