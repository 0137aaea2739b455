package benchlog

import (
	"cmp"
	"slices"
	"strings"
)

// Translations change ping's words, but not the order of its numbers: minimum, maximum
// and average in Windows, and minimum, average and maximum elsewhere.
const (
	windowsSummary = `= ?(\d{1,9}) ?ms,[^=\d]{1,32}= ?(\d{1,9}) ?ms,[^=\d]{1,32}= ?(\d{1,9}) ?ms`
	unixSummary    = `(?:(?:round-trip|rtt) (?:[^=/\d]{1,20}/){2}[^=\d]{1,40}|/mdev ?)= (NUM)/(NUM)/(NUM)(?:/\S+)? ?ms`
	windowsReply   = `=(\d+) [^\s=<]{1,12} ?[=<] ?\d+ ?ms TTL ?=`
)

var ping = format{
	hints: []string{"PING", "Pinging", "rtt", "round-trip", "/mdev", "ms,", "time=", "time<", "TTL", "ttl"},
	marks: pattern(`\bPING6?[\s(][^\n]{1,200}?(?:bytes of data|data bytes|bytes\)|\s\d+ ?\(\d+\)|\) \d+ \pL)|` +
		`\bPinging \S+ (?:\S+ )?with \d+ bytes|` + unixSummary + `|` + windowsSummary + `|` +
		`(?:\b\d+ bytes from \S+(?: \(\S+)?(?: \w+=\d+\.?)+? time|=\d+ (?:ttl|TTL) ?=\d+ [^\s=]{1,20} ?)= ?NUM ?(?:ms|usec)|` +
		`Reply from \S+ (?:bytes=\d+ )?time[=<]\d+ ?ms|` + windowsReply),
	read: readPing,
}

var (
	pingSummary  = pattern(unixSummary + `|` + windowsSummary)
	pingReply    = pattern(`([=<]) ?(NUM) ?(ms|usec)(?: TTL ?=)?$`)
	pingPayload  = pattern(`(\d+)(?: ?\(\d+\)$| bytes of data| data bytes| \pL$)|\+(\d+) bytes\)|with (\d+) bytes|bytes=(\d+)|` + windowsReply)
	pingPacket   = pattern(`^(\d+) bytes from`)
	pingPeer     = pattern(`^(?:PING|Pinging) (?:\S+ [(\[])?([\w.:-]+)`)
	pingSource   = pattern(`^(?:\d+ bytes|Reply) from (\S+?):?(?: bytes=\d+|\s|$)`)
	pingLoss     = pattern(`(?:\d\D{0,40}?[,(][^\d,%()\n]{0,24}|\(s\) received )(NUM ?%|%NUM)`)
	pingCounts   = pattern(`([1-9]\d{0,14}) packets transmitted, (\d{1,15}) (?:packets )?received`)
	pingSuccess  = pattern(`Success rate is (100|\d\d?) percent`) // Cisco's
	pingSequence = pattern(`(?:seq|req)[=\s](\d{1,9})\b`)
	pingFailure  = pattern(`(?i)request time(?:d )?out|(?:host|net|port) unreachable`)
	pingHeading  = pattern(`--- (\S+) ping6? statistics`)
	windowsWords = pattern(`, ?Ma|[^[:ascii:]]`)
	pingOpening  = pattern(`(?:^|seq|req)=[01]\s`)
)

const icmpHeader = 8

// pinged is one ping so far. Its times are in milliseconds.
type pinged struct {
	first   *mark
	end     int // of the text after its last mark
	peer    string
	source  string // of the replies, with their size
	point   Point
	replies int
	opening Figure  // the reply to the very first request, if it is shown
	sum     Figure  // of all replies
	later   float64 // the slowest of the others
}

// readPing takes the summary's average, or that of the replies where the summary is cut off.
func readPing(d *document, marks []mark) {
	var p pinged
	cutOff := func() {
		if p.replies > 0 {
			text, mean := d.text[p.first.start:p.end], p.sum.times(1/float64(p.replies))
			run := p.run(text, mean, max(p.opening.Value, p.later), "the mean of ping's replies")
			run.Lost, run.LossBasis = p.lostIn(text), "by its lines, if none was left out"
			d.add(*p.first, run)
		} else if p.first != nil {
			d.omit(p.first.start, "ping shows no time: it got no reply, or its payload was under 16 bytes")
		}
		p = pinged{}
	}
	for _, m := range marks {
		summary := pingSummary().FindStringSubmatch(m.text)
		var mean, slowest Figure
		if summary != nil {
			mean, slowest = pingFigure(summary[2]+summary[6]), figure(summary[3]+summary[5])
			isPing := summary[1] != "" || p.first != nil || windowsWords().MatchString(m.text) || pingLoss().MatchString(nearby(d.before(m)))
			if !isPing || mean.Value > slowest.Value || mean.Value < figure(summary[1]+summary[4]).Value {
				continue // some other program's three figures
			}
			const twoLines = 200
			above := squeeze(d.text[max(m.from, m.start-twoLines):m.start])
			if i := slices.IndexFunc(pingLikes, func(f foreign) bool { return containsAny(above, f.hint, f.sign) }); i >= 0 {
				d.omit(m.start, "%s", pingLikes[i].cause)
				p = pinged{}
				continue
			}
		}
		begins, lost := strings.HasPrefix(m.text, "P"), 0.0
		failed := p.replies == 0 && strings.Contains(d.before(m), "^C") && !containsAny(d.before(m), "statistics", "%")
		for _, share := range pingLoss().FindAllStringSubmatch(d.before(m), -1) {
			lost = figure(strings.Trim(squeeze(share[1]), " %")).Value / 100
			failed = failed || lost == 1
		}
		if share := last(pingSuccess, d.before(m)); share != "" {
			lost = 1 - figure(share).Value/100
		}
		if counts := pingCounts().FindStringSubmatch(d.before(m)); counts != nil { // older pings cut 0.9% to 0%
			lost = max(1-figure(counts[2]).Value/figure(counts[1]).Value, 0)
		}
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
			if packet := last(pingPacket, m.text); packet != "" {
				p.point.Size = sized(max(figure(packet).Value-icmpHeader, 0))
			} else if payload := pingPayload().FindStringSubmatch(m.text); payload != nil {
				p.point.Size = size(cmp.Or(payload[1:]...))
			}
		}
		p.end = m.to
		if summary != nil {
			run := p.run(d.text[min(p.first.start, m.from):m.end], mean, slowest.Value, "ping does not halve")
			if text := d.text[p.first.start:m.end]; strings.Contains(text, "unreachable.") && p.replies > 0 {
				run.Lost = max(lost, p.lostIn(text)) // Windows counts a router's refusal as received
			} else if lost < 1 {
				run.Lost = lost
			}
			d.add(*p.first, run)
			p = pinged{}
		} else if !begins {
			p.count(m.text)
		}
	}
	cutOff()
}

func (p *pinged) count(text string) {
	reply := pingReply().FindStringSubmatch(text)
	if reply == nil {
		return
	}
	took := pingFigure(reply[2])
	if reply[3] == "usec" { // as iputils once wrote times under a millisecond
		took = took.times(microsecond / millisecond)
	}
	if reply[1] == "<" {
		took = Figure{Slack: took.Value}
	}
	// Windows does not number its replies.
	if p.replies == 0 && (pingOpening().MatchString(text) || !containsAny(text, "seq", "req", "ttl")) {
		p.opening = took
	} else {
		p.later = max(p.later, took.Most())
	}
	p.sum, p.replies = p.sum.plus(took), p.replies+1
}

// lostIn returns the share of requests that a ping with no summary shows no reply to. Some systems print a line
// for each of those, and the others leave a gap in the sequence numbers, unless dots show that lines were cut.
func (p *pinged) lostIn(text string) float64 {
	answered := float64(max(p.replies-strings.Count(text, "DUP!"), 1))
	sent := answered + float64(len(pingFailure().FindAllStringIndex(text, -1)))
	if numbers := pingSequence().FindAllStringSubmatch(text, -1); numbers != nil && !containsAny(text, "...", "…") {
		sent = max(answered, figure(numbers[len(numbers)-1][1]).Value-figure(numbers[0][1]).Value+1)
	}
	return 1 - answered/sent
}

// run sets the first reply apart if it dwarfs the others and makes most of the mean: it waited for
// address resolution. That needs all the replies, which are there if they have the printed mean.
func (p *pinged) run(text string, mean Figure, slowest float64, basis string) Run {
	run := Run{Tool: Ping, Test: "ping", Convention: FullRTT, Basis: basis, Transport: ICMP,
		Slowest: slowest * millisecond, Duplicates: containsAny(text, "DUP!", " duplicates,"),
		SameEnds: loopback(cmp.Or(p.peer, last(pingSource, p.source), last(pingHeading, text)))}
	if n := float64(p.replies); n > 2 && p.opening.Value > 10*p.later && p.opening.Value > p.sum.Value/2 && agree(p.sum.times(1/n), mean, 0.01) {
		run.SetApart, run.Slowest = &SetApart{First: p.opening.Value * millisecond, Mean: mean.Value * millisecond}, 0
		mean = p.sum.plus(p.opening.times(-1)).times(1 / (n - 1))
		run.Basis = "the mean of ping's replies after the first"
	}
	if mean.Value == 0 {
		run.Basis += "; 0 ms only means too short for it to show"
	}
	p.point.Time = mean.times(millisecond)
	run.Points = []Point{p.point}
	return run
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

// fpingLists is "fping -C". It prints each target's round trips with no heading, so its mark is the command line.
var fpingLists = format{[]string{"fping"}, verbatim(`\bfping6? (?:[^\n]*? )?(?:-[a-z]*C ?|--vcount[= ])\d+`), readFping}

var fpingList = pattern(`([\w.:-]+) : ((?:(?:NUM|-)(?: |$))+)`)

func readFping(d *document, marks []mark) {
	for _, m := range marks {
		sent := int(figure(m.text[len(strings.TrimRight(m.text, "0123456789")):]).Value)
		for _, at := range fpingList().FindAllStringSubmatchIndex(d.after(m), -1) {
			run, times, sum, answered := fpingRun, strings.Fields(d.after(m)[at[4]:at[5]]), Figure{}, 0.0
			for _, time := range times[:min(len(times), max(sent, 0))] {
				if took := figure(time).times(millisecond); time != "-" {
					sum, answered, run.Slowest = sum.plus(took), answered+1, max(run.Slowest, took.Value)
				}
			}
			if answered == 0 || len(times) < sent {
				d.omit(m.end+at[0], fpingBroken)
				continue
			}
			run.Lost, run.SameEnds = 1-answered/float64(sent), loopback(d.after(m)[at[2]:at[3]])
			run.Points = []Point{{Time: sum.times(1 / answered)}}
			d.add(mark{from: m.end + at[0], start: m.end + at[0]}, run)
		}
	}
}
