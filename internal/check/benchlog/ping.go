package benchlog

import (
	"cmp"
	"strings"
)

// Windows translates its words, but always gives minimum, maximum and average in that order.
const windowsSummary = `= \d{1,9} ?ms, ?(?:M[^=\n]{1,12}|[^=\n!-~]{1,24}) ?= \d{1,9} ?ms, ?[^=\n]{1,24}= (\d{1,9}) ?ms`

var ping = format{
	hints: []string{"PING", "Pinging", "min/avg/max", "ms,", "time=", "time<", "TTL="},
	marks: pattern(`\bPING6?[\s(][^\n]{1,200}?(?:bytes of data|data bytes|bytes\))|\bPinging \S+ (?:\S+ )?with \d+ bytes|` +
		`(?:round-trip|rtt) min/avg/max\S* = NUM/NUM/NUM(?:/\S+)? ?ms|` + windowsSummary + `|` +
		`\b\d+ bytes from \S+(?: \(\S+)?(?: \w+=\d+\.?)+? time= ?NUM ?(?:ms|usec)|` +
		`Reply from \S+ (?:bytes=\d+ )?time[=<]\d+ ?ms|=\d+ [^\s=<]{1,12}[=<]\d+ ?ms TTL=`),
	read: readPing,
}

var (
	pingSummary = pattern(`min/avg/max\S* = NUM/(NUM)/|` + windowsSummary)
	pingReply   = pattern(`([=<]) ?(NUM) ?(ms|usec)(?: TTL=)?$`)
	pingPayload = pattern(`(\d+)(?:\(\d+\))? (?:bytes of data|data bytes)|\+(\d+) bytes\)|with (\d+) bytes|=(\d+) [^\s=<]+[=<]\d+ ?ms`)
	pingPacket  = pattern(`^(\d+) bytes from`)
	pingPeer    = pattern(`^(?:PING|Pinging) (?:\S+ [(\[])?([\w.:-]+)`)
	pingSource  = pattern(`^(?:\d+ bytes|Reply) from \S+(?: bytes=\d+)?`)
)

const icmpHeader = 8

// pinged is one ping so far.
type pinged struct {
	first   *mark
	peer    string
	source  string // of the replies, with their size
	point   Point
	sum     Figure
	replies int
}

// readPing takes the summary's average, or that of the replies where the summary is cut off.
func readPing(d *document, marks []mark) {
	var p pinged
	finish := func(mean Figure, basis string) {
		if mean.Value == 0 {
			basis += "; 0 ms only means too short for it to show"
		}
		p.point.Time = mean.times(millisecond)
		d.add(*p.first, Run{Tool: Ping, Test: "ping", Convention: FullRTT, Basis: basis, Transport: ICMP,
			SameEnds: loopback(p.peer), Points: []Point{p.point}})
		p = pinged{}
	}
	cutOff := func() {
		if p.replies > 0 {
			finish(p.sum.times(1/float64(p.replies)), "the mean of ping's replies")
		} else if p.first != nil {
			d.omit(p.first.start, "ping shows no time: it got no reply, or its payload was under 16 bytes")
		}
		p = pinged{}
	}
	for _, m := range marks {
		begins := strings.HasPrefix(m.text, "P")
		failed := containsAny(d.before(m), "100% packet loss", "100.0% packet loss", "(100% loss)") ||
			p.replies == 0 && strings.Contains(d.before(m), "^C") && !strings.Contains(d.before(m), "statistics")
		source := squeeze(pingSource().FindString(m.text))
		// Replies with no banner between them may be excerpts of several pings.
		if begins || failed || p.replies > 0 && source != "" && source != p.source && !strings.HasPrefix(p.first.text, "P") ||
			p.replies > 0 && source != "" && last(pingPacket, source) != last(pingPacket, p.source) {
			cutOff()
			p.peer = last(pingPeer, m.text)
		}
		p.source = cmp.Or(source, p.source)
		if p.first == nil {
			p.first = &m
		}
		if p.replies == 0 { // a reply outranks the banner: some hosts truncate theirs
			if payload := pingPayload().FindStringSubmatch(m.text); payload != nil {
				p.point.Size = size(cmp.Or(payload[1:]...))
			} else if packet := last(pingPacket, m.text); packet != "" {
				p.point.Size = sized(max(figure(packet).Value-icmpHeader, 0))
			}
		}
		if begins {
			continue
		}
		if summary := pingSummary().FindStringSubmatch(m.text); summary != nil {
			finish(pingFigure(summary[1]+summary[2]), "ping does not halve")
		} else if reply := pingReply().FindStringSubmatch(m.text); reply != nil {
			took := pingFigure(reply[2])
			if reply[3] == "usec" { // as iputils once wrote times under a millisecond
				took = took.times(microsecond / millisecond)
			}
			if reply[1] == "<" {
				took = Figure{Slack: took.Value}
			}
			p.sum, p.replies = Figure{p.sum.Value + took.Value, p.sum.Slack + took.Slack}, p.replies+1
		}
	}
	cutOff()
}

// pingFigure allows for truncation. Windows truncates each reply to whole
// milliseconds, and then their average again.
func pingFigure(text string) Figure {
	f := figure(text)
	f.Slack *= 2
	if decimals(text) == 0 {
		f.Slack = 2
	}
	return f
}
