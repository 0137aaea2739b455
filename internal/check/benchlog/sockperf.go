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
	sockperfAverage  = pattern(`^avg-\w+= ?(NUM)`)
	sockperfPeer     = pattern(`IP = (\S+)`)
	sockperfProtocol = pattern(`PORT = \d+ # (UDP|TCP)`)
	sockperfTotals   = pattern(`\[Total Run\] RunTime=(NUM) sec\b[^\n]{0,40}?SentMessages=(\d{1,15}) ReceivedMessages=([1-9]\d{0,14})\b`)
	sockperfDropped  = pattern(`# dropped messages = (\d{1,15})\b`)
	sockperfTwice    = pattern(`# duplicated messages = [1-9]`)
	sockperfAnswered = pattern(`\[Valid Duration\][^\n]{0,80}?ReceivedMessages=(\d{1,15})\b`)
	bypassLibrary    = pattern(`(VMA|XLIO) (?:INFO|WARNING)|lib(?:vma|xlio|onload)|\b[Oo]nload\b`)
)

// readSockperf takes a run's mean from either of the two lines that state it.
func readSockperf(d *document, marks []mark) {
	var setup Run // several servers' statistics follow one preamble
	for _, m := range marks {
		preamble := d.before(m)
		if strings.Contains(m.text, "Message Rate") {
			d.omit(m.start, "sockperf throughput counts what was sent, not what arrived: run sockperf ping-pong")
			continue
		}
		number := last(sockperfFigure, m.text)
		if strings.HasPrefix(m.text, "Summary") && number == last(sockperfAverage, m.previous) {
			continue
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
		run.Points = []Point{{Time: figure(number).times(microsecond)}}
		sockperfTraffic(&run, nearby(preamble), d.after(m))
		if strings.Contains(m.text+d.after(m), "of burst") || containsAny(d.text[m.to:min(len(d.text), m.to+40)], "of burst") {
			run.Unlike = "it times bursts of messages"
		}
		d.add(m, run)
	}
}

// sockperfTraffic reads a run's loss and pace from its counts, since sockperf prints neither its mode nor --mps.
func sockperfTraffic(run *Run, before, after string) {
	dropped, answered := figure(last(sockperfDropped, after)).Value, figure(last(sockperfAnswered, before)).Value
	run.Duplicates = sockperfTwice().MatchString(after)
	if answered > 0 {
		run.Lost = dropped / (dropped + answered)
	}
	totals := sockperfTotals().FindStringSubmatch(before)
	if totals == nil {
		return
	}
	took, sent, received := figure(totals[1]).Value*second, figure(totals[2]).Value, figure(totals[3]).Value
	// In a ping-pong nearly every message is answered, and the round trips fill the time.
	switch busy := received * run.Points[0].RTT(run.Convention).Value / took; {
	case sent > 1.5*received || busy > 2:
		run.Unlike = "it sends without waiting for each reply, as under-load does"
	case busy < 0.25:
		run.Paced = true
	}
}
