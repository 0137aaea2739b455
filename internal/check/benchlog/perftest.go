package benchlog

import (
	"math"
	"slices"
	"strings"
)

const perftestColumns = `t_[a-z]+ ?\[usec\]|99(?:\.9)?% percentile\[usec\]|tps average|` +
	`BW (?:peak|average|Port\d)\[\w+/sec\]|MsgRate(?: Port\d)?\[Mpps\]|CPU_Util\[%\]`

const perftestInCycles = "these are CPU cycles, which perftest -C also heads [usec]: run it without -C"

var perftest = format{
	hints: []string{"#iterations"},
	marks: pattern(`#bytes #iterations(?: (?:` + perftestColumns + `))+`),
	read:  readPerftest,
}

var (
	perftestColumn  = pattern(perftestColumns)
	perftestTitle   = pattern(`\b((?:Send|RDMA[_\s]Write|RDMA[_\s]Read|Atomic)\w*(?: (?:FETCH_AND_ADD|CMP_AND_SWAP|Bidirectional|Multicast|Post List))* (?:Latency|BW))\b`)
	perftestCommand = pattern(`\b(ibv?_(?:send|write|read|atomic)_(?:lat|bw)|raw_ethernet_(?:lat|bw))\b`)
	perftestPrompt  = pattern(`[$#%] (?:\S*/)?ibv?_(?:send|write|read|atomic)_(?:lat|bw)\b`)
	perftestCycles  = pattern(`_lat\b[^\n#]*\s(?:-C|--report-cycles)\s`)
	perftestDual    = pattern(`Dual[-_]port"? ?: ?"?ON`)
)

func readPerftest(d *document, marks []mark) {
	preamble, again := "", false
	for i, m := range marks {
		if !again {
			preamble = d.before(m)
			preamble = preamble[max(0, len(preamble)-8000):]
		}
		// The heading comes again after the samples of -H and -U, and when both ends print to one terminal.
		between := strings.Trim(d.after(m), "- \t\n")
		again = i+1 < len(marks) && (strings.HasPrefix(between, "#,") || between == "" && marks[i+1].start == m.to)
		if again {
			continue
		}
		run := Run{Tool: Perftest, Test: "perftest", Transport: RDMA, SameEnds: sameVerbsAddress(preamble)}
		title, command := last(perftestTitle, preamble), last(perftestCommand, preamble)
		// A title before the last command line is that of a run which failed.
		if title != "" && !perftestPrompt().MatchString(preamble[strings.LastIndex(preamble, title):]) {
			run.Test += " " + squeeze(title)
		} else if command != "" {
			run.Test = command
		}
		names, columns, isWhole := []string{"size", "iterations"}, shape{wholeCell, wholeCell}, false
		for _, name := range perftestColumn().FindAllString(m.text, -1) {
			names = append(names, strings.ReplaceAll(squeeze(name), " [", "["))
			// A row need not go on for more than a cell after its mean: narrow terminals cut it.
			if isWhole || strings.Contains(name, "peak") {
				columns = append(columns, otherCell)
			} else {
				columns = append(columns, decimalCell)
			}
			if isWhole {
				break
			}
			isWhole = containsAny(name, "t_avg", "average")
		}
		rows := d.rows(m, columns)
		if column := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "BW average") }); column >= 0 {
			perftestStream(&run, preamble, names[column])
			unit := 8.0 * mebi // also where it says MB
			if strings.Contains(names[column], "Gb") {
				unit = 1e9
			}
			for _, r := range rows {
				run.Points = append(run.Points, r.rated(column, unit))
			}
			d.add(m, run)
			continue
		}
		column := slices.Index(names, "t_avg[usec]")
		if column < 0 {
			column, run.Statistic = slices.Index(names, "t_typical[usec]"), Median
		}
		if column < 0 {
			d.omit(m.start, "perftest's heading is cut before t_typical or t_avg")
			continue
		}
		if perftestCycles().MatchString(preamble) || len(rows) > 0 && names[2] == "t_min[usec]" && inCycles(rows[0]) {
			d.omit(m.start, perftestInCycles)
			continue
		}
		for _, r := range rows {
			if names[2] == "t_min[usec]" && figure(r.cells[column]).Most() < figure(r.cells[2]).Least() {
				d.Omitted = append(d.Omitted, Omission{r.line, "this row's mean is below its minimum, so a cell is missing or cut"})
			} else {
				run.Points = append(run.Points, r.timed(column, microsecond))
			}
		}
		var perSecond Figure
		if rate := slices.Index(names, "tps average"); rate >= 0 && len(run.Points) > 0 {
			perSecond = figure(rows[0].cells[rate])
		}
		perftestConvention(&run, preamble, perSecond)
		d.add(m, run)
	}
}

// perftestJSON is the file of --out_json, whose keys early releases leave unquoted.
var perftestJSON = format{[]string{"MsgSize"}, pattern(`\bMsgSize"?: ?\d+,`), readPerftestJSON}

var (
	perftestKey       = pattern(`(\w+)"?: ?(\d{1,15}(?:\.\d{1,15})?)[,\s}]`)
	perftestJSONEnd   = pattern(`\},? ?\}`)
	perftestJSONTitle = pattern(`\b((?:Send|RDMA|Atomic)\w*_(?:Latency|BW))_`)
)

func readPerftestJSON(d *document, marks []mark) {
	for _, m := range marks {
		values, preamble := map[string]string{}, nearby(d.before(m))
		if ends := perftestJSONEnd().FindAllStringIndex(preamble, -1); ends != nil {
			preamble = preamble[ends[len(ends)-1][1]:] // with sorted keys, the title before is that of another document
		}
		results, _, _ := strings.Cut(d.text[m.start:m.to], "}")
		for _, pair := range perftestKey().FindAllStringSubmatch(d.text[m.start:min(m.start+len(results)+1, m.to)], -1) {
			values[pair[1]] = pair[2]
		}
		title := strings.ReplaceAll(last(perftestJSONTitle, preamble), "_", " ")
		run := Run{Tool: Perftest, Test: strings.TrimSpace("perftest " + title), Transport: RDMA}
		r := row{size: *size(values["MsgSize"]), cells: []string{values["t_avg"], values["BW_average"], values["t_min"], values["t_max"], values["t_typical"]}}
		// The file does not name the bandwidth's unit, but the message rate shows it.
		isIn := func(unit float64) bool {
			return values["MsgRate"] != "" && r.cells[1] != "" && agree(r.rated(1, unit).Rate, figure(values["MsgRate"]).times(8e6*float64(r.size)), 0.02)
		}
		switch inGigabits := isIn(1e9); {
		case inCycles(r):
			d.omit(m.start, perftestInCycles)
			continue
		case r.cells[0] != "":
			run.Points = []Point{r.timed(0, microsecond)}
			perftestConvention(&run, preamble, figure(values["tps_average"]))
		case inGigabits == isIn(8*mebi):
			d.omit(m.start, "perftest's JSON has no t_avg, nor a BW_average whose unit its MsgRate shows: give its text output")
			continue
		case inGigabits:
			run.Points = []Point{r.rated(1, 1e9)}
			perftestStream(&run, preamble, "Gb")
		default:
			run.Points = []Point{r.rated(1, 8*mebi)}
			perftestStream(&run, preamble, "MB")
		}
		d.add(m, run)
	}
}

func perftestConvention(run *Run, preamble string, perSecond Figure) {
	name := strings.ToLower(run.Test)
	isHalf, isFull := containsAny(name, "send", "write", "raw_eth"), containsAny(name, "read", "atomic")
	if !isHalf && !isFull {
		isFull = containsAny(preamble, "Outstand reads", " OUT 0x")
		isHalf = !isFull && containsAny(preamble, "Max inline data", "Inline data is used")
	}
	if !isHalf && !isFull && perSecond.Value > 0 {
		rtt, printed := per(second, perSecond), run.Points[0].Time
		isHalf, isFull = agree(rtt, printed.times(2), 0.05), agree(rtt, printed, 0.05)
	}
	run.Fetch = !isHalf
	switch {
	case isHalf == isFull:
		run.Convention, run.Basis = Unsaid, "perftest halves SEND and WRITE but not READ, and the title is missing"
	case isHalf:
		run.Convention, run.Basis = HalfRTT, "perftest halves SEND and WRITE"
	default:
		run.Convention, run.Basis = FullRTT, "perftest does not halve READ and atomics"
	}
}

func perftestStream(run *Run, preamble, column string) {
	run.Convention, run.Summed, run.Basis = Stream, 1, "perftest's MB is 2^20 bytes"
	if strings.Contains(column, "Gb") {
		run.Basis = "Gb is 10^9 bits"
	}
	if strings.Contains(run.Test, "Bidirectional") {
		run.Summed, run.Basis = 2, "the sum of both directions"
	} else if !strings.HasSuffix(run.Test, " BW") {
		run.Summed, run.Basis = 2, "the title is missing, so it may be the sum of both directions"
	}
	if perftestDual().MatchString(preamble) {
		run.Summed, run.Basis = 2*run.Summed, run.Basis+"; two ports"
	}
}

// inCycles reports whether the least, greatest and median times are all whole
// counts, halved. Microseconds look so in one row of 60,000.
func inCycles(r row) bool {
	multiple := func(column int, of float64) bool {
		return column < len(r.cells) && math.Mod(figure(r.cells[column]).Value, of) == 0
	}
	return figure(r.cells[2]).Value > 500 && multiple(2, 0.5) && multiple(3, 0.5) && multiple(4, 0.25)
}
