package benchlog

import (
	"cmp"
	"strings"
)

// summary describes a tool that states its result in one place. The named groups of
// its patterns are time and max, with unit and maxunit, or rate; and size, lost, local and peer.
type summary struct {
	hint, result string
	after        string // what may follow the result
	before       string // what may come before it
	run          Run
	unit         float64 // where the result names none
	repeats      string  // a part of the heading of a table whose figure it only repeats
	// opening is how every result begins, and broken what is said of one that does not go on as it should.
	opening, broken string
	settle          func(run *Run, found map[string]string, preamble string) // completes the run, if set
}

const (
	irttTime    = `[\d.]+[num]?s`
	fpingBroken = "fping got no reply from this target, or its line is cut"
)

var fpingRun = Run{Tool: Fping, Test: "fping", Convention: FullRTT, Basis: "fping does not halve", Transport: ICMP}

var summaries = []summary{{
	hint: "xmt/rcv",
	result: `(?:(?P<peer>[\w.:-]+) : )?xmt/rcv/%(?:loss = \d+/\d+/(?P<lost>\d{1,3})|return = [\d/]+)%,(?: outage\(ms\) = \d+,)? ` +
		`min/avg/max = NUM/(?P<time>NUM)/(?P<max>NUM)`,
	run: fpingRun, unit: millisecond, opening: `xmt/rcv/%\w+ = \d`, broken: fpingBroken,
}, {
	hint: "Stddev", before: `connecting to (?P<peer>\S+)`,
	result: `Min Mean Median Max Stddev (?:-+ )*RTT ` + irttTime + ` (?P<time>NUM)(?P<unit>[num]?s) (?:` + irttTime + ` )?` +
		`(?P<max>NUM)(?P<maxunit>[num]?s) ` + irttTime,
	after: `(?s)(?:.*?packets sent/received: \S+ \((?P<lost>NUM)% loss)?` +
		`(?:.*?packet length: (?P<size>\d{1,9}) bytes)?`,
	run:     Run{Tool: IRTT, Test: "irtt", Convention: FullRTT, Basis: "irtt's RTT, less its server's time", Transport: UDP, Paced: true},
	opening: `Min Mean Median Max Stddev (?:-+ )*RTT`, broken: "irtt's row of RTT is cut, or holds a time of a minute or more",
}, {
	hint: "mean round-trip", result: `mean round-trip time: (?P<time>NUM) usec`, repeats: "paylen", unit: microsecond,
	run: Run{Tool: Eflatency, Test: "eflatency or TCPDirect", Convention: FullRTT, Basis: "it says round trip", Transport: Bypass},
}, {
	hint: "(ms)", result: `round-trip \(ms\) min/avg/max\S* = NUM/(?P<time>NUM)/(?P<max>NUM)`, unit: millisecond, // Solaris
	run: Run{Tool: Ping, Test: "ping", Convention: FullRTT, Basis: "ping does not halve", Transport: ICMP},
}, {
	hint: "typical:", result: `\bLatency typical: (?P<time>NUM) usec\b`, unit: microsecond,
	run: Run{Tool: Perftest, Test: "ib_rdma_lat", Convention: HalfRTT, Basis: "perftest halves SEND and WRITE",
		Statistic: Median, Transport: RDMA},
}, {
	hint: "usec/iter", result: `\b(?P<iterations>\d+) iters in NUM seconds = (?P<time>NUM) usec/iter`, unit: microsecond,
	before: `(?s).*(?:^|\s)(?P<bytes>\d{1,15}) bytes in NUM seconds`, settle: settleIbv,
	run: Run{Tool: IbvPingpong, Test: "ibv_rc_pingpong", Convention: FullRTT, Basis: "usec/iter is not halved",
		Transport: RDMA},
}, {
	// Releases up to 3.1 write large numbers with an exponent, whose plus sign some logs have lost.
	hint: "sum_received", opening: `"sum_received\w*": ?\{`,
	result: `"sum_received\w*": ?\{[^}]*?"bits_per_second": ?(?P<rate>[1-9]\d{0,14}(?:\.\d+)?(?:[eE][+\s]?[01]?\d)?) ?` +
		`(?:,(?:[^}]*?"lost_percent": ?(?P<lost>\d{1,3}(?:\.\d+)?(?:[eE]-\d\d?)?) ?[,}])?|\})`,
	before: `"local_host": ?"(?P<local>[^"]+)",[^{}]{0,100}"remote_host": ?"(?P<peer>[^"]+)"`,
	run:    Run{Tool: Iperf3, Test: "iperf3 --json", Convention: Stream, Basis: "what was received"},
	broken: "iperf3's JSON has no rate received here: it is cut, or from the end that sent",
}}

func settleIbv(run *Run, found map[string]string, preamble string) {
	if iterations := figure(found["iterations"]).Value; found["bytes"] != "" && iterations > 0 {
		run.Points[0].Size = sized(figure(found["bytes"]).Value / iterations / 2)
	}
	if strings.Count(preamble, "local address") > 1 && !strings.Contains(preamble, "ibv_rc_pingpong") {
		run.Caveat = "several queue pairs were in flight at once, as in ibv_srq_pingpong"
	}
}

func (s summary) format() format {
	result, before, after := pattern(s.result), pattern(s.before), pattern(s.after)
	sign := pattern(strings.TrimSuffix(s.result+`|`+s.opening, `|`))
	return format{[]string{s.hint}, sign, func(d *document, marks []mark) {
		for _, m := range marks {
			found := map[string]string{}
			find := func(e expression, text string) {
				for i, group := range e().FindStringSubmatch(text) {
					found[e().SubexpNames()[i]] = group
				}
			}
			find(result, m.text)
			if len(found) == 0 {
				d.omit(m.start, "%s", s.broken)
				continue
			} else if s.repeats != "" && strings.Contains(m.previous, s.repeats) {
				continue
			}
			find(before, d.before(m))
			find(after, d.text[m.end:min(m.to, m.end+4000)])
			run, point := s.run, Point{Time: figure(found["time"]).times(cmp.Or(timeUnit(found["unit"]), s.unit))}
			if found["rate"] != "" {
				point.Rate = figure(strings.Join(strings.Fields(found["rate"]), ""))
			}
			if found["size"] != "" {
				point.Size = size(found["size"])
			}
			run.Slowest = figure(found["max"]).Value * cmp.Or(timeUnit(found["maxunit"]), s.unit)
			run.Lost, run.Points = min(figure(found["lost"]).Value/100, 1), []Point{point}
			run.SameEnds = cmp.Or(sameEnds(found["local"], found["peer"]), sameVerbsAddress(nearby(d.before(m))))
			if s.settle != nil {
				s.settle(&run, found, nearby(d.before(m)))
			}
			d.add(m, run)
		}
	}}
}
