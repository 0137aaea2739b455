package benchlog

import (
	"cmp"
	"strings"
)

var qperf = format{
	hints: []string{"_lat:", "_bw:"},
	marks: pattern(`\b(?:tcp|udp|sctp|sdp|rds|rc|uc|ud|xrc)_(?:bi_|rdma_read_|rdma_write_(?:poll_)?)?(?:lat|bw):`),
	read:  readQperf,
}

// qperf groups thousands with commas, whatever the locale.
const qperfNumber = `(\d[\d,]{0,18}(?:\.\d{1,9})?)`

var (
	qperfLatency = pattern(`\blatency ?= ?` + qperfNumber + ` (ns|us|ms|sec)\b`)
	// With send_bw beside it, recv_bw is what arrived.
	qperfRate   = pattern(`\b(?:recv_)?bw ?= ?` + qperfNumber + ` ((?:[KMGT][Bb]|bytes|bits)/sec)`)
	qperfSent   = pattern(`\bsend_bw ?= ?` + qperfNumber + ` (\w+/sec)`)
	qperfLength = pattern(`\stime ?= ?(NUM) sec`)
	qperfNodes  = pattern(`(?s)loc_node ?= ?(\S+).{0,400}?rem_node ?= ?(\S+)`)
	qperfSize   = pattern(`\bmsg_size ?= ?` + qperfNumber + ` (?:bytes|([KMG])(i?)B)(?: \(([\d,]{1,19})\))?`)
)

func readQperf(d *document, marks []mark) {
	for _, m := range marks {
		test, stanza := strings.TrimSuffix(m.text, ":"), d.after(m)
		protocol, _, _ := strings.Cut(test, "_")
		run := Run{Tool: Qperf, Test: "qperf " + test, Transport: transports[protocol]}
		if nodes := qperfNodes().FindStringSubmatch(nearby(d.before(m)) + stanza); nodes != nil {
			run.SameEnds = sameEnds(nodes[1], nodes[2])
		}
		var point Point
		if size := qperfSize().FindStringSubmatch(stanza); size != nil {
			bytes := figure(ungroup(size[1])).Value * prefixed(size[2], size[3] != "")
			point.Size = sized(cmp.Or(figure(ungroup(size[4])).Value, bytes))
		}
		if latency := qperfLatency().FindStringSubmatch(stanza); latency != nil && strings.HasSuffix(test, "_lat") {
			point.Time = qperfFigure(latency[1]).times(timeUnit(latency[2]))
			// The figure is the test's length, by default 2 s, over its messages, and none that is lost is sent again.
			length := figure(cmp.Or(last(qperfLength, stanza), "2")).Value * second
			if t := point.Time; t.Value == 0 || t.Value == length || test[0] == 'u' && t.Most() >= length/2 {
				point.Time, run.Void = Figure{}, "it stopped at its start, probably on a lost message"
			}
			run.Convention, run.Basis = HalfRTT, "qperf halves the round trip"
			if test == "rc_rdma_read_lat" {
				run.Convention, run.Fetch, run.Basis = FullRTT, true, "qperf does not halve a READ"
			}
			run.Points = []Point{point}
		} else if rate := qperfRate().FindStringSubmatch(stanza); rate != nil && strings.HasSuffix(test, "_bw") {
			point.Rate = qperfFigure(rate[1]).times(rateUnit(rate[2]))
			run.Convention, run.Basis = Stream, "what was received, in decimal units"
			if sent := qperfSent().FindStringSubmatch(stanza); sent != nil && strings.HasPrefix(rate[0], "recv") {
				run.Lost = max(1-point.Rate.Most()/max(qperfFigure(sent[1]).times(rateUnit(sent[2])).Least(), 1), 0)
			}
			if strings.Contains(test, "_bi_") {
				run.Summed, run.Basis = 2, "the sum of both directions"
			}
			run.Points = []Point{point}
		}
		d.add(m, run)
	}
}

// qperfFigure reads a number of three digits or more, from which qperf drops trailing zeros.
func qperfFigure(text string) Figure {
	if strings.Contains(text, ".") || decimals(text) == 3 {
		text = ungroup(text)
	}
	f := figure(text)
	if f.Value > 0 {
		f.Slack = min(f.Slack, f.Value/200)
	}
	return f
}
