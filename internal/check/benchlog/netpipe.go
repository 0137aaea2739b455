package benchlog

import (
	"slices"
	"strings"
)

var netpipe = format{
	hints: []string{"times", "loop", "trials"},
	marks: pattern(`Now starting (?:the )?main loop|Start testing with \d+ trials|` +
		`\b\d+: NUM (?:bytes|[KMG]?B) \d+ times -->`),
	read: readNetPIPE,
}

var (
	netpipeSize = pattern(`: (NUM) ([KMG]?)(bytes|B)`)
	// Under MPI each rank prints "0: HOST". Cleaning has taken the rank for a label. Version 5 has words.
	netpipeHost   = verbatim(`(?m)^[ \t]*(?:Proc \d+ is on host )?([A-Za-z][\w.-]*)[ \t]*$`)
	netpipeResult = pattern(`(?:^|\s)(NUM) ([KMGT]?bps) in (NUM) ([num]?sec)`)
)

const netpipeBasis = "NetPIPE halves the round trip"

// readNetPIPE reads the screen output of versions 3 and 5. Each row is a mark,
// and its result is whatever comes next, since warnings land in mid-row.
func readNetPIPE(d *document, marks []mark) {
	var run Run
	var first *mark
	finish := func() {
		if first != nil {
			d.add(*first, run)
		}
	}
	for _, m := range marks {
		printed := netpipeSize().FindStringSubmatch(m.text)
		var point Point
		if printed != nil {
			point = Point{Line: d.line(m.start), Size: sized(figure(printed[1]).Value * prefixed(printed[2], false))}
		}
		if first == nil || printed == nil || startsOver(run.Points, point) {
			finish()
			run, first = netpipeRun(nearby(d.before(m))), &m
		}
		if printed == nil {
			continue
		}
		result := netpipeResult().FindStringSubmatch(d.after(m))
		if result == nil {
			d.omit(m.start, "this row has no result")
			continue
		}
		if run.Convention == Stream {
			point.Rate = figure(result[1]).times(rateUnit(result[2]))
			if printed[3] == "bytes" {
				point.Rate = figure(result[1]).times(mebi)
			}
		} else {
			point.Time, run.BestTrial = figure(result[3]).times(timeUnit(result[4])), printed[3] == "bytes" // version 3
		}
		run.Points = append(run.Points, point)
		// With its banner cut off, the two-way mode still shows in a rate of twice size over time.
		if len(run.Points) == 1 && run.Convention != Stream && printed[3] == "bytes" && point.Time.Value > 0 {
			once, rate := per(8*second*float64(*point.Size), point.Time), figure(result[1]).times(mebi)
			if agree(once.times(2), rate, 0.02) && !agree(once, rate, 0.02) {
				run = netpipeRun("both directions simultaneously")
				run.Points = []Point{{Line: point.Line, Size: point.Size, Rate: rate}}
			}
		}
	}
	finish()
}

func netpipeRun(preamble string) Run {
	run := Run{Tool: NetPIPE, Test: "NetPIPE", Convention: HalfRTT, Basis: netpipeBasis}
	if hosts := netpipeHost().FindAllStringSubmatch(preamble, -1); len(hosts) >= 2 {
		run.SameEnds = sameEnds(hosts[len(hosts)-2][1], hosts[len(hosts)-1][1])
	}
	switch preamble = squeeze(preamble); {
	case containsAny(preamble, "both directions simultaneously", "Bidirectional mode"):
		run.Convention, run.Summed, run.Basis = Stream, 2, "the sum of both directions"
		if strings.Contains(preamble, "Bidirectional mode") && !strings.Contains(preamble, "using 1 pairs") {
			run.Caveat = "it sums several pairs of processes"
		}
	case containsAny(preamble, "Streaming in one direction", "Streaming data in one direction"):
		run.Convention, run.Basis = Stream, "NetPIPE's streaming mode"
		run.Caveat = "the receiver may have timed data that was already in its buffer"
	}
	if strings.Contains(preamble, "Send and receive buffers are") {
		run.Transport = TCP
	}
	return run
}

// readNetpipeFile recognises np.out, which has no heading, by its arithmetic: size,
// rate in 2^20 bit/s and seconds; or in version 5 size, three rates in Gbit/s and microseconds.
func (d *document) readNetpipeFile(rows []tableRow) bool {
	first := slices.IndexFunc(rows, func(r tableRow) bool { return d.netpipeFileRow(r) != nil })
	if first < 0 {
		return false
	}
	model := rows[first].cells
	var files [][]Point
	var starts, damaged []int
	for _, r := range rows {
		point := d.netpipeFileRow(r)
		switch n := len(files); {
		case len(r.cells) != len(model) || decimals(r.cells[len(model)-1]) < decimals(model[len(model)-1]):
			damaged = append(damaged, r.offset)
		case point == nil:
			return false
		case n == 0 || startsOver(files[n-1], *point):
			files, starts = append(files, []Point{*point}), append(starts, r.offset)
		default:
			files[n-1] = append(files[n-1], *point)
		}
	}
	for _, offset := range damaged {
		d.omit(offset, "this is not a whole row of np.out")
	}
	for i, points := range files {
		run := Run{Tool: NetPIPE, Test: "NetPIPE np.out", Convention: HalfRTT, Points: points, BestTrial: len(model) == 3,
			Basis: netpipeBasis + " unless it streams, which np.out does not record"}
		if !slices.ContainsFunc(points, func(p Point) bool { return *p.Size%2 == 1 }) {
			run.Basis = netpipeBasis + " unless it streams or sends both ways, which np.out does not record"
			run.Caveat = "with only even sizes this may be the two-way mode, which doubles them"
		}
		d.add(mark{start: starts[i]}, run)
	}
	return true
}

// netpipeFileRow returns nil unless the row's rate is its size over its time.
func (d *document) netpipeFileRow(r tableRow) *Point {
	point := Point{Line: d.line(r.offset), Size: size(r.cells[0])}
	var rate Figure
	switch cells := r.cells; {
	case len(cells) == 3 && plainCell.MatchString(cells[1]) && plainCell.MatchString(cells[2]):
		point.Time, rate = figure(cells[2]).times(second), figure(cells[1]).times(mebi)
	case len(cells) == 5 && plainCell.MatchString(cells[1]) && plainCell.MatchString(cells[4]):
		point.Time, rate = figure(cells[4]).times(microsecond), figure(cells[1]).times(1e9)
	}
	if point.Time.Value == 0 || !agree(per(8*second*float64(*point.Size), point.Time), rate, 0.002) {
		return nil
	}
	return &point
}

// startsOver tells a new run from version 3's steps back, by a few bytes round each size.
func startsOver(points []Point, next Point) bool {
	return len(points) > 0 && *next.Size < *points[len(points)-1].Size/2
}
