package benchlog

import (
	"regexp"
	"strings"
)

// sweep describes a tool that prints a fixed heading, and under it a row for each size.
type sweep struct {
	hint, heading string
	run           Run
	columns       shape
	time          int     // the column of the mean
	unit          float64 // of that column
	least, most   int     // the columns of the fastest and the slowest exchange, or 0
	// settle, if set, completes the run from the rest of the text. It reports whether to keep it.
	settle func(d *document, m mark, run *Run, rows []row) bool
}

var (
	fiSize = regexp.MustCompile(`^\d{1,10}(?:(?:\.\d)?[kmg])?$`)
	fiTime = regexp.MustCompile(`^\d+[.,]\d+s$`)
)

var sweeps = []sweep{{
	hint: "usec/xfer", heading: `bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec`,
	run:     Run{Tool: FiPingpong, Test: "fi_pingpong", Convention: HalfRTT, Basis: "usec/xfer is one direction"},
	columns: shape{fiSize, fiSize, otherCell, fiSize, fiTime, otherCell, decimalCell, otherCell}, time: 6, unit: microsecond,
}, {
	hint: "usec/xfer", heading: `bytes iters total time MB/sec usec/xfer Mxfers/sec`,
	run:     Run{Tool: Table, Test: "fabtests ping-pong", Convention: HalfRTT, Basis: "its total counts both directions"},
	columns: shape{fiSize, fiSize, fiSize, fiTime, decimalCell, decimalCell, otherCell}, time: 5, unit: microsecond,
	settle: settleFabtests,
}, {
	hint: "%ile", heading: `size mean min median max %ile stddev iter`,
	run:     Run{Tool: SfntPingpong, Test: "sfnt-pingpong", Convention: HalfRTT, Basis: "sfnt-pingpong halves, in ns"},
	columns: shape{wholeCell, wholeCell, wholeCell, wholeCell, wholeCell, wholeCell, wholeCell, wholeCell}, time: 1, unit: 1,
	least: 2, most: 4, settle: settleSfnt,
}, {
	hint: "paylen", heading: `paylen mean min 50% 95% 99% max`,
	run:     Run{Tool: Eflatency, Test: "eflatency", Convention: FullRTT, Basis: "eflatency does not halve", Transport: Bypass},
	columns: shape{wholeCell, decimalCell, decimalCell, otherCell, otherCell, otherCell, otherCell}, time: 1, unit: microsecond,
	least: 2, most: 6,
}}

func (s sweep) format() format {
	return format{[]string{s.hint}, pattern(s.heading), func(d *document, marks []mark) {
		for _, m := range marks {
			run, rows := s.run, d.rows(m, s.columns)
			for _, r := range rows {
				mean := figure(r.cells[s.time])
				if s.most > 0 && (mean.Most() < figure(r.cells[s.least]).Least() || mean.Least() > figure(r.cells[s.most]).Most()) {
					d.Omitted = append(d.Omitted, Omission{r.line, "this row's mean is not between its minimum and maximum, so a cell is missing or split"})
					continue
				}
				run.Points = append(run.Points, r.timed(s.time, s.unit))
			}
			if s.settle == nil || len(rows) == 0 || s.settle(d, m, &run, rows) {
				d.add(m, run)
			}
		}
	}}
}

// settleFabtests tells a stream from a ping-pong, which print the same heading: the
// total is bytes times iterations in the one, and twice that in the other.
func settleFabtests(d *document, m mark, run *Run, rows []row) bool {
	r := rows[len(rows)-1]
	digits := strings.TrimRight(r.cells[1], "kmg")
	iterations := figure(digits).Value * prefixed(r.cells[1][len(digits):], false)
	switch crossings := float64(rowSize(r.cells[2])) / float64(r.size) / iterations; {
	case crossings > 0.8 && crossings < 1.3:
		*run = Run{Tool: Fabtests, Test: "fabtests stream", Convention: Stream, Basis: "its total counts one direction"}
		for _, r := range rows {
			run.Points = append(run.Points, r.rated(4, 8e6))
		}
	case !(crossings > 1.7 && crossings < 2.3):
		d.omit(m.start, "fabtests' total does not show whether this is a stream or a ping-pong: run it with -I 10000")
		return false
	}
	return true
}

var (
	sfntCommand = pattern(`sfnt-pingpong (?:-\S+ (?:\d\S* )?)*(tcp|udp|pipe|unix_\w+)\b(?: ([\w.:-]+))?`)
	sfntFull    = pattern(`\s--rtt\b|reporting: RTT|Reporting full`)
)

func settleSfnt(d *document, m mark, run *Run, _ []row) bool {
	// The header begins with the command, and then has some lines for each of the host's interfaces.
	preamble := nearby(d.before(m))
	if start := strings.LastIndex(d.before(m), "cmdline:"); start >= 0 && len(d.before(m))-start > len(preamble) {
		preamble = d.before(m)[start:]
	}
	if sfntFull().MatchString(preamble) {
		run.Convention, run.Basis = FullRTT, "sfnt-pingpong --rtt does not halve"
	} else if !containsAny(preamble, "cmdline", "eporting") {
		run.Basis = "its header is missing, so taken to be without --rtt; with it, add --convention rtt"
		d.assume(run, HalfRTT)
	}
	if command := sfntCommand().FindStringSubmatch(preamble); command != nil {
		run.Transport, run.SameEnds = transports[command[1]], loopback(command[2])
		if run.Transport == "" { // a pipe, or a Unix socket
			run.SameEnds = command[1]
		}
	}
	if bypassLibrary().MatchString(preamble) {
		run.Transport = Bypass
	}
	for i := range run.Points {
		run.Points[i].Time.Slack = 1 // it truncates
	}
	return true
}
