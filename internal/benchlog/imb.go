package benchlog

import "strings"

var imb = format{
	hints: []string{"Benchmarking", "#repetitions"},
	marks: pattern(`# ?Benchmarking [\w-]+|(?:#bytes )?#repetitions(?: (?:t\w*\[usec\]|Mbytes/sec|Msg/sec|defects|overlap\[%\]))+`),
	read:  readIMB,
}

// IMB-P2P names its test without "Benchmarking".
var imbP2PTitle = pattern(`# (?:Benchmarking )?(PingPong|PingPing|Unirandom|Birandom|Corandom|Stencil\dD|SendRecv_Replace)\b`)

func readIMB(d *document, marks []mark) {
	test, omitted := "", ""
	for i, m := range marks {
		heading := strings.Fields(squeeze(m.text))
		if strings.Contains(m.text, "Benchmarking") {
			test = heading[len(heading)-1]
			continue
		}
		if i == 0 || marks[i-1].end != m.from || !strings.Contains(marks[i-1].text, "Benchmarking") {
			test = last(imbP2PTitle, nearby(d.before(m)))
		}
		run := Run{Tool: IMB, Test: "IMB " + test, Convention: HalfRTT, Basis: "IMB PingPong halves the round trip"}
		switch plain := len(heading) > 2 && heading[2] == "t[usec]"; {
		case plain && test == "":
			run.Test, run.Basis = "IMB", "taken to be PingPong, though its \"Benchmarking\" line is missing"
			d.assume(&run, HalfRTT)
		case !plain || !strings.HasPrefix(test, "PingPong"):
			if omitted != run.Test {
				d.omit(m.start, "%s is not the ping-pong of two processes: run IMB-MPI1 PingPong", strings.TrimSpace(run.Test))
			}
			omitted = run.Test
			continue
		}
		columns := shape{wholeCell, wholeCell, decimalCell}
		for range heading[3:] {
			columns = append(columns, otherCell)
		}
		for _, r := range d.rows(m, columns) {
			run.Points = append(run.Points, r.timed(2, microsecond))
		}
		d.add(m, run)
	}
}
