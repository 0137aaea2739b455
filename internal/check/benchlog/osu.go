package benchlog

import (
	"cmp"
	"strings"
)

var osu = format{
	hints: []string{"OSU", "OMB ", "Datatype:", "(us)", "MB/s"},
	marks: pattern(`\b(?:OSU|OMB Python) (?:[\w/+()-]+ ){1,9}?Test\b|# ?Datatype: ?MPI_\w+\.?|` +
		`# ?Size (?:(?:Avg )?Latency ?\(us\)|(?:Bi-)?Bandwidth ?\(MB/s\)|MB/s Messages/s)` +
		`(?: (?:Validation|P\d+ Tail (?:Lat\(us\)|BW\(MB/s\))|(?:Min|Max) Latency\(us\)|Iterations|Transmit Size))*`),
	read: readOSU,
}

var (
	osuTitle   = pattern(`^(?:OSU|OMB Python) (?:(?:MPI|[NRX]CCL)(?:-\w+)? )?(.*?)(?: Persistent)? Test$`)
	osuCommand = pattern(`\b(osu_[a-z_]+)`)
	osuColumn  = pattern(`Validation|Tail|Messages/s`)
	osuSenders = pattern(`(?i)(?:Sender threads|processes in sender|pairs): ?(\d+)`)

	osuFirstRows = pattern(`^(?: v\S+)?(?: Size (?:Bi-)?Bandwidth ?\(MB/s\))? \d+ \d+[.,]\d\d\b`)

	osuPrograms = map[string]string{
		"Latency": "osu_latency", "Multi-threaded Latency": "osu_latency_mt", "Multi-process Latency": "osu_latency_mp",
		"Multi Latency": "osu_multi_lat", "Bandwidth": "osu_bw", "Multiple Bandwidth / Message Rate": "osu_mbw_mr",
		"Bi-Directional Bandwidth": "osu_bibw", "Bidirectional Bandwidth": "osu_bibw",
	}
)

const (
	osuBasis = "OSU halves the round trip"
	osuOther = "%s is no ping-pong or stream of plain messages between two processes: run osu_latency or osu_bw"
)

// osuTest returns the program that prints a title, or the title itself, or "" for what is no title.
func osuTest(text string) string {
	if !strings.HasPrefix(text, "OSU") && !strings.HasPrefix(text, "OMB Python") {
		return ""
	}
	text = squeeze(text)
	return cmp.Or(osuPrograms[last(osuTitle, text)], text)
}

// readOSU needs a table's title, because collectives and one-sided tests have the same headings.
func readOSU(d *document, marks []mark) {
	var test, heading string
	var titled, read bool // whether the title is still unused, and whether the heading is used
	senders := ""
	for i, m := range marks {
		continued := i > 0 && marks[i-1].end == m.from
		switch text := squeeze(m.text); {
		case osuTest(text) != "":
			test, heading, titled = osuTest(text), "", true
			senders = last(osuSenders, nearby(d.before(m))+d.after(m))
			if strings.HasPrefix(test, "osu_") && osuFirstRows().MatchString(d.after(m)) { // the heading is missing, or lost its #
				d.readOSUTable(m, test, text, senders)
			}
			continue
		case strings.Contains(text, "Datatype"):
			// Each datatype has a table, and this line comes before or after the heading.
			if i+1 < len(marks) && strings.Contains(marks[i+1].text, "Size") && strings.TrimSpace(d.after(m)) == "" {
				titled = titled || continued && read && !osuCommand().MatchString(d.before(m))
				continue
			}
			if heading == "" || !continued {
				continue
			}
		default:
			if !titled || !continued {
				test, senders = last(osuCommand, nearby(d.before(m))), ""
			}
			heading, titled, read = text, false, false
			if i+1 < len(marks) && strings.Contains(marks[i+1].text, "Datatype") && strings.TrimSpace(d.after(m)) == "" {
				continue
			}
		}
		read = true
		d.readOSUTable(m, test, heading, senders)
	}
}

func (d *document) readOSUTable(m mark, test, heading, senders string) {
	if strings.Contains(m.previous, "Size") && strings.Contains(m.text, "Size") && strings.Trim(d.before(m), " \t|") == "" {
		d.omit(m.start, "tables stand side by side: put one under the other")
		return
	}
	above := d.text[max(0, m.start-300):m.start] // with the title, and the command before that
	run := Run{Test: test, OnGPU: containsAny(above, "DEVICE (D)", "MANAGED (M)"), SameEnds: sameInCommand(above, "mpirun")}
	isTime := strings.Contains(heading, "Latency")
	switch known := !containsAny(heading, "Min Latency", "Messages/s", "Transmit"); {
	case known && isTime && strings.HasPrefix(test, "osu_latency"), known && isTime && test == "osu_multi_lat":
		run.Tool, run.Convention, run.Basis = OSULatency, HalfRTT, osuBasis
		if senders != "" && senders != "1" {
			run.Caveat, run.Unlike = "several senders were in flight at once", "it has several senders at once"
		}
	case known && isTime && test == "":
		run.Tool, run.Test, run.Convention, run.Basis = Table, "table", Unsaid, "OSU's title line is missing"
	case known && !isTime && test == "osu_bw":
		run.Tool, run.Convention, run.Basis = OSUBw, Stream, "MB is 10^6 bytes"
	case test == "osu_mbw_mr" && strings.Contains(heading, "MB/s Messages/s"):
		run.Tool, run.Convention, run.Basis = OSUMbwMr, Stream, "MB is 10^6 bytes"
		if senders != "1" {
			run.Caveat = "it sums its pairs of processes, which may have used several links"
		}
	case known && !isTime && test == "osu_bibw":
		run.Tool, run.Convention, run.Summed, run.Basis = OSUBibw, Stream, 2, "the sum of both directions"
	case known && !isTime && test == "":
		run.Tool, run.Test, run.Convention, run.Summed = Table, "table", Stream, 2
		run.Basis = "OSU's title line is missing, so it may be the sum of both directions"
	default:
		d.omit(m.start, osuOther, cmp.Or(test, "this OSU test"))
		return
	}
	columns := shape{wholeCell, decimalCell}
	for range osuColumn().FindAllString(heading, -1) {
		columns = append(columns, otherCell)
	}
	for _, r := range d.rows(m, columns) {
		if isTime {
			run.Points = append(run.Points, r.timed(1, microsecond))
		} else {
			run.Points = append(run.Points, r.rated(1, 8e6))
		}
	}
	d.add(m, run)
}
