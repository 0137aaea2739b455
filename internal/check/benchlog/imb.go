package benchlog

import (
	"slices"
	"strings"
)

var imb = format{
	hints: []string{"#rep"},
	marks: pattern(`(?:#bytes )?#rep(?:etitions|\.s)(?: (?:t\w*\[usec\]|Mbytes/sec|Msg/sec|defects|overlap\[%\]))+`),
	read:  readIMB,
}

// IMB-P2P names its test without "Benchmarking".
var imbTitle = pattern(`(?:# ?|\bBenchmarking )(PingPong\w*|PingPing\w*|Unirandom|Birandom|Corandom|Stencil\dD|SendRecv_Replace|Benchmarking [\w-]+)\b`)

func readIMB(d *document, marks []mark) {
	omitted := "" // a collective has a table for each number of processes
	test := ""
	for _, m := range marks {
		heading := strings.Fields(squeeze(m.text))
		// One-sided and I/O tests have one title over a table for each mode.
		if title := last(imbTitle, d.before(m)); title != "" || !strings.Contains(d.before(m), "MODE:") {
			test = strings.TrimPrefix(squeeze(title), "Benchmarking ")
		}
		run := Run{Tool: IMB, Test: "IMB " + test, Convention: HalfRTT, Basis: "IMB PingPong halves the round trip"}
		// With -multi, the times are the least, greatest and mean of the pairs.
		mean := max(slices.Index(heading, "t[usec]"), slices.Index(heading, "t_avg[usec]"))
		switch {
		case mean == 2 && test == "" && !strings.Contains(d.before(m), "MODE:"):
			run.Test, run.Basis = "IMB", "taken to be PingPong, though its \"Benchmarking\" line is missing"
			d.assume(&run, HalfRTT)
		case mean < 2 || !strings.HasPrefix(strings.TrimPrefix(test, "Multi-"), "PingPong"):
			if omitted != run.Test {
				d.omit(m.start, "%s is not the ping-pong of two processes: run IMB-MPI1 PingPong", strings.TrimSpace(run.Test))
			}
			omitted = run.Test
			continue
		}
		if strings.HasPrefix(test, "Multi-") {
			run.Unlike = "it runs several pairs at once"
		}
		columns := shape{wholeCell, wholeCell, decimalCell}
		for range heading[3:] {
			columns = append(columns, otherCell)
		}
		columns[mean] = decimalCell
		for _, r := range d.rows(m, columns) {
			run.Points = append(run.Points, r.timed(mean, microsecond))
		}
		d.add(m, run)
	}
}
