package benchlog

import (
	"cmp"
	"strings"
)

// summary describes a tool that states its result in one place. The named groups of
// its patterns are time and max, with unit and maxunit; and size, lost and peer.
type summary struct {
	hint, result string
	details      []string // what may follow the result
	run          Run
	unit         float64 // where the result names none
	repeats      string  // a part of the heading of a table whose figure it only repeats
	// opening is how every result begins, and broken what is said of one that does not go on as it should.
	opening, broken string
}

const irttTime = `[\d.]+[num]?s`

var summaries = []summary{{
	hint: "xmt/rcv",
	result: `(?:(?P<peer>[\w.:-]+) : )?xmt/rcv/%(?:loss = \d+/\d+/(?P<lost>\d{1,3})|return = [\d/]+)%,(?: outage\(ms\) = \d+,)? ` +
		`min/avg/max = NUM/(?P<time>NUM)/(?P<max>NUM)`,
	run:     Run{Tool: Fping, Test: "fping", Convention: FullRTT, Basis: "fping does not halve", Transport: ICMP},
	unit:    millisecond,
	opening: `xmt/rcv/%\w+ = \d`, broken: "fping got no reply from this target, or its line is cut",
}, {
	hint: "Stddev",
	result: `Min Mean Median Max Stddev (?:-+ )*RTT ` + irttTime + ` (?P<time>NUM)(?P<unit>[num]?s) (?:` + irttTime + ` )?` +
		`(?P<max>NUM)(?P<maxunit>[num]?s) ` + irttTime,
	details: []string{`packets sent/received: \S+ \((?P<lost>NUM)% loss`, `packet length: (?P<size>\d{1,9}) bytes`},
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
}}

func (s summary) format() format {
	patterns := []expression{pattern(s.result)}
	for _, detail := range s.details {
		patterns = append(patterns, pattern(detail))
	}
	sign := patterns[0]
	if s.opening != "" {
		sign = pattern(s.result + `|` + s.opening)
	}
	return format{[]string{s.hint}, sign, func(d *document, marks []mark) {
		for _, m := range marks {
			if !patterns[0]().MatchString(m.text) {
				d.omit(m.start, "%s", s.broken)
				continue
			}
			if s.repeats != "" && strings.Contains(m.previous, s.repeats) {
				continue
			}
			found := map[string]string{}
			for _, e := range patterns {
				for i, text := range e().FindStringSubmatch(d.text[m.start:min(m.to, m.end+4000)]) {
					found[e().SubexpNames()[i]] = text
				}
			}
			run, point := s.run, Point{Time: figure(found["time"]).times(cmp.Or(timeUnit(found["unit"]), s.unit))}
			if found["size"] != "" {
				point.Size = size(found["size"])
			}
			run.Slowest = figure(found["max"]).Value * cmp.Or(timeUnit(found["maxunit"]), s.unit)
			run.Lost, run.Points = figure(found["lost"]).Value/100, []Point{point}
			run.SameEnds = cmp.Or(loopback(found["peer"]), sameVerbsAddress(nearby(d.before(m))))
			d.add(m, run)
		}
	}}
}
