package benchlog

import "strings"

var sockperf = format{
	hints: []string{"avg-", "Summary:"},
	marks: pattern(`\bavg-(?:lat|latency|rtt)= ?NUM ?\(|` +
		`Summary: (?:(?:Latency|Round trip)(?: of burst of \d+ \w+)? is NUM usec|Message Rate is)`),
	read: readSockperf,
}

var (
	sockperfFigure   = pattern(`(?:=|\bis) ?(NUM)`)
	sockperfPeer     = pattern(`IP = (\S+)`)
	sockperfProtocol = pattern(`PORT = \d+ # (UDP|TCP)`)
	bypassLibrary    = pattern(`(VMA|XLIO) (?:INFO|WARNING)|lib(?:vma|xlio|onload)|\b[Oo]nload\b`)
)

// readSockperf takes a run's mean from either of the two lines that state it.
func readSockperf(d *document, marks []mark) {
	var setup Run // several servers' statistics follow one preamble
	stated := ""
	for _, m := range marks {
		preamble := d.before(m)
		if strings.Contains(m.text, "Message Rate") {
			d.omit(m.start, "sockperf throughput counts what was sent, not what arrived: run sockperf ping-pong")
			continue
		}
		number := last(sockperfFigure, m.text)
		if strings.HasPrefix(m.text, "Summary") && number == stated {
			stated = ""
			continue
		}
		stated = ""
		if strings.HasPrefix(m.text, "avg") {
			stated = number
		}
		if protocol := last(sockperfProtocol, preamble); protocol != "" || !strings.Contains(preamble, "Server No") {
			setup = Run{Transport: Transport(strings.ToLower(protocol)), SameEnds: loopback(last(sockperfPeer, preamble))}
		}
		if bypassLibrary().MatchString(preamble) {
			setup.Transport = Bypass
		}
		run := setup
		run.Tool, run.Test, run.Convention, run.Basis = Sockperf, "sockperf", HalfRTT, "sockperf's \"latency\" is half the round trip"
		if containsAny(m.text, "rtt", "Round") {
			run.Convention, run.Basis = FullRTT, "sockperf --full-rtt does not halve"
		}
		if strings.Contains(m.text+d.after(m), "of burst") || containsAny(d.text[m.to:min(len(d.text), m.to+40)], "of burst") {
			run.Unlike = "it times bursts of messages"
		}
		run.Points = []Point{{Time: figure(number).times(microsecond)}}
		d.add(m, run)
	}
}
