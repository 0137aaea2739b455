package benchlog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

var ucx = format{
	hints: []string{"iterations"},
	marks: pattern(`(?:(?:latency|overhead) \(usec\) bandwidth \(MB/s\) message rate \(msg/s\) (?:[-+]+ )*)?` +
		`(?:(?:Stage|Test) )?# iterations (?:typical|[\d.]+%ile) average overall|iterations,[\w.]+_lat,avg_lat,overall_lat`),
	read: readUCX,
}

var (
	// Iterations, three times, two bandwidths and two message rates; the total of several threads has one of each.
	ucxRow = pattern(`\b(\d{1,15}(?:,\d{3})*)[\s,]+(?:\d+\.\d{3}[\s,]+(?:\d+\.\d{3}|-?nan|inf)[\s,]+(\d{1,15}\.\d{3})[\s,]+` +
		`(?:\d+\.\d\d|-?nan|inf)[\s,]+(\d{1,15}\.\d\d)\b(?:\s+(?:[\d,]+|-?nan|inf)\s+([\d,]{1,15})\s|,\d+,(\d{1,15})\s)?|(\d{1,15}\.\d{3})\s+(\d{1,15}\.\d\d)\s+([\d,]{1,15})\s)`)
	ucxBox     = pattern(`API: \w+ layer Test: ([\w\s/-]{1,80}?) Data layout`)
	ucxSize    = pattern(`Message size: (\d{1,15})`)
	ucxCommand = pattern(`ucx_perftest[^\n|]*?\s-t ?([a-z_]+)`)
)

// readUCX takes "overall" from a test's last row: those before it are progress reports.
func readUCX(d *document, marks []mark) {
	used := 0 // a box between one heading and its rows says nothing of the next test
	for _, m := range marks {
		body := d.after(m) + "\n"
		rows := slices.DeleteFunc(ucxRow().FindAllStringSubmatchIndex(body, -1), func(row []int) bool {
			return strings.HasSuffix(body[:row[0]], ".") // begins in the middle of a cut row's number
		})
		if len(rows) == 0 {
			d.add(m, Run{Test: "ucx_perftest"})
			continue
		}
		preamble := d.text[max(used, m.from, m.start-8000):m.start] + body[:rows[0][0]]
		used = min(m.end+rows[len(rows)-1][1], m.to)
		test := squeeze(cmp.Or(last(ucxBox, preamble), last(ucxCommand, preamble)))
		iterations := func(row []int) record.Size { return *size(body[row[2]:row[3]]) }
		hasFinal, isBatch := strings.Contains(body, "Final:"), strings.Contains(m.text, "Test")
		bytes := last(ucxSize, preamble)
		if isBatch && len(rows) > 1 { // each row has options of its own
			test, bytes = "", ""
		}
		for i, row := range rows {
			isFinal := strings.HasSuffix(strings.TrimSpace(body[max(0, row[0]-40):row[0]]), "Final:")
			isProgress := i+1 < len(rows) && (hasFinal || iterations(rows[i+1]) >= iterations(row))
			if !isFinal && isProgress && !isBatch {
				continue
			}
			cell := func(groups ...int) string {
				for _, g := range groups {
					if row[2*g] >= 0 {
						return body[row[2*g]:row[2*g+1]]
					}
				}
				return "0"
			}
			point := Point{Line: d.line(min(m.end+row[0], m.to)), Time: figure(cell(2, 6)).times(microsecond), Rate: figure(cell(3, 7)).times(8 * mebi)}
			if bytes != "" {
				point.Size = size(bytes)
			}
			d.add(m, d.ucxRun(m.text, test, point, figure(ungroup(cell(4, 5, 8)))))
			if !isBatch && i+1 < len(rows) {
				d.omit(m.end+rows[i+1][0], "more rows follow with no heading of their own, so what they measure is unknown")
				break
			}
		}
	}
}

// ucxRun decides what a row measured. The client prints no name, and heads
// nearly everything "latency".
func (d *document) ucxRun(heading, test string, point Point, perSecond Figure) Run {
	isPingPong := strings.HasSuffix(test, "_lat") || strings.HasSuffix(test, "latency")
	// Since 2020 the heading tells latency from bandwidth, and shows up a command that was for another table.
	saysLatency := containsAny(heading, "Stage", "%ile") && strings.Contains(heading, "latency")
	if isPingPong && strings.Contains(heading, "overhead") || saysLatency && strings.HasSuffix(test, "_bw") {
		test, isPingPong = "", false
	}
	run := Run{Tool: UCXPerftest, Test: strings.TrimSpace("ucx_perftest " + test)}
	// Until 2019 the message rate of a ping-pong counted round trips.
	countsTrips := perSecond.Value >= 50 && strings.Contains(heading, "typical") && agree(per(second, perSecond), point.Time.times(2), 0.02)
	countsMessages := perSecond.Value > 0 && agree(per(second, perSecond), point.Time, 0.02)
	switch {
	case containsAny(test, "get", "fadd", "fetch", "swap"):
		run.Convention, run.Fetch, run.Basis = FullRTT, true, "ucx_perftest times a whole get or atomic"
		run.Caveat = "-O may have kept several operations in flight"
	case isPingPong, test == "" && countsTrips:
		run.Convention, run.Basis = HalfRTT, "ucx_perftest halves a ping-pong"
	case test != "", strings.Contains(heading, "overhead"):
		run.Convention, run.Basis = Stream, "its time is per message, and its MB is 2^20 bytes"
	case saysLatency:
		run.Basis = "taken to be a *_lat test, which is not named; for get or an atomic add --convention rtt"
		d.assume(&run, HalfRTT)
	default:
		run.Basis = "the test is not named, and bandwidth tests print the same; for a *_lat test add --convention half-rtt"
		d.assume(&run, Stream)
	}
	if run.Convention == Stream {
		point.Time = Figure{}
	} else {
		if point.Size == nil && (countsTrips || countsMessages && perSecond.Value >= 50) {
			point.Carried = record.Size(point.Rate.Least() / 8 / perSecond.Most())
			if run.Convention == HalfRTT {
				point.Carried *= 2
			}
		}
		point.Rate, run.Fetch = Figure{}, run.Convention == FullRTT
	}
	run.Points = []Point{point}
	return run
}
