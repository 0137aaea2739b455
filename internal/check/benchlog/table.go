package benchlog

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
)

var (
	// A heading and the numbers that follow it on one line.
	collapsedTable = verbatim(`(?i)\b((?:size|bytes)\S*(?: +[^\s\d]\S*){1,8})(?: +\d[\d.,;]*){2}`)
	// A home-made heading that only begins like OSU's.
	osuLookalike = verbatim(`^\s*# ?Size\s+Latency ?\(us\)\s+B\S*(?: ?\(\S+\))?\s*$`)
	plainCell    = regexp.MustCompile(`^\d{1,15}(?:[.,]\d{1,15})?$`)
	ruleLine     = verbatim(`^[\s#|+=:,;"_*-]*$`)
	rowStart     = verbatim(`^[\s|"'*,;]*\.?\d`)
	dataCell     = verbatim(`(?:^|[\s,;|"])\.?\d`)
	// A word over the columns of a histogram.
	countsSamples = verbatim(`(?i)histogram|frequency|bucket|percentile|samples|\b(?:count|bins?)\b`)
	wideGap       = verbatim(`\s{2,}`)
)

const (
	headingReach = 3  // how many lines after a heading its first row may come
	unitReach    = 32 // how many rows are searched for a column's unit
)

// findTables marks each line that no tool claims, names a size and a time, and has numbers under it.
func (d *document) findTables(claimed []mark, format int) []mark {
	var marks []mark
	for i, start := range d.starts {
		text := d.lineText(i)
		for len(claimed) > 0 && claimed[0].end <= start {
			claimed = claimed[1:]
		}
		if n := len(marks); !namesSizeAndTime(text) || n > 0 && marks[n-1].end+1 == start && unitsRow(text, delimiterOf(d.lineText(i-1))) != nil {
			continue
		}
		isClaimed := len(claimed) > 0 && claimed[0].start < start+len(text) && !osuLookalike().MatchString(text)
		if spans := collapsedTable().FindAllStringSubmatchIndex(text, -1); spans != nil && !isClaimed {
			for _, span := range spans {
				if heading := text[span[2]:span[3]]; hasTimeUnit(heading) {
					marks = append(marks, mark{start: start + span[2], end: start + span[3], format: format})
				}
			}
		} else if !isClaimed && len(text) < 1000 && d.headsRows(i, claimed) {
			marks = append(marks, mark{start: start, end: start + len(text), format: format})
		}
	}
	return marks
}

// namesSizeAndTime is a quick first test for a heading.
func namesSizeAndTime(text string) bool {
	text = strings.ToLower(text)
	return containsAny(text, "size", "byte", "len", "payload") &&
		containsAny(text, "lat", "time", "rtt", "delay", "trip", "way", "avg", "aver", "mean", "median", "p50", "sec", "ns", "us", "ms", "(s)", "[s]", "|")
}

func (d *document) lineText(index int) string {
	end := len(d.text)
	if index+1 < len(d.starts) {
		end = d.starts[index+1] - 1
	}
	return d.text[d.starts[index]:end]
}

// columns parses the heading on a line, and the units that may stand under it or in a row's cells.
func (d *document) columns(index int, delimiter rune, cells []string) []column {
	columns := parseHeading(d.lineText(index), delimiter, len(cells))
	if index+1 < len(d.starts) {
		columns = withUnits(columns, unitsRow(d.lineText(index+1), delimiter))
	}
	if len(cells) != len(columns) || slices.ContainsFunc(columns, func(c column) bool { return c.timeRank > 0 }) {
		return columns
	}
	for i, c := range columns {
		if cell := quantity().FindStringSubmatch(cells[i]); cell != nil && timeUnit(cell[2]) > 0 {
			columns[i].timeRank = parseColumn(c.name + " " + cell[2]).timeRank
		}
	}
	return columns
}

// headsRows tells a heading from prose: one of the next lines has a number under its size and its time.
func (d *document) headsRows(index int, claimed []mark) bool {
	delimiter := delimiterOf(d.lineText(index))
	for next, tries := index+1, 0; next < min(len(d.starts), index+20) && tries < headingReach; next++ {
		text := d.lineText(next)
		if slices.ContainsFunc(claimed[:min(len(claimed), 2)], func(m mark) bool {
			return m.end > d.starts[next] && m.start < d.starts[next]+len(text)
		}) {
			return false
		}
		if ruleLine().MatchString(text) || next == index+1 && unitsRow(text, delimiter) != nil {
			continue
		}
		tries++
		if !dataCell().MatchString(text) {
			if namesSizeAndTime(text) {
				return false
			}
			continue
		}
		cells := splitCells(text, delimiter)
		columns := d.columns(index, delimiter, cells)
		if sizes, times := pickColumns(columns); sizes >= 0 && len(times) > 0 && len(columns) <= len(cells)+2 {
			numbers := len(slices.DeleteFunc(slices.Clone(cells), isWord))
			if numbers >= 2 && (numbers == len(cells) || len(columns) == len(cells) && sizes < len(cells) && quantity().MatchString(cells[sizes])) {
				return true
			}
		}
	}
	return false
}

// tableRow is a row of a plain table, not yet read as numbers.
type tableRow struct {
	offset int
	cells  []string
	// afterProse means that other text came between this row and the one before.
	afterProse bool
}

func (d *document) readTables(marks []mark) {
	for _, m := range marks {
		rest, _, _ := strings.Cut(d.after(m), "\n")
		if strings.TrimSpace(rest) != "" {
			d.readCollapsed(m)
			continue
		}
		delimiter := delimiterOf(m.text)
		var rows []tableRow
		var columns []column
		afterProse, tries, heading := false, 0, d.lineIndex(m.start)
		for i := heading + 1; i < len(d.starts) && d.starts[i]+len(d.lineText(i)) <= m.to; i++ {
			text := d.lineText(i)
			if ruleLine().MatchString(text) || i == heading+1 && unitsRow(text, delimiter) != nil {
				continue
			}
			cells := splitCells(text, delimiter)
			tries++
			if len(rows) == 0 && tries <= headingReach {
				columns = d.columns(heading, delimiter, cells)
			}
			for len(cells) > len(columns) && cells[len(cells)-1] == "" {
				cells = cells[:len(cells)-1]
			}
			sizes, _ := pickColumns(columns)
			if len(cells) == len(columns) && sizes >= 0 && quantity().MatchString(cells[sizes]) {
				rows, afterProse = append(rows, tableRow{d.starts[i], cells, afterProse}), false
				continue
			}
			switch {
			case !afterProse && rowStart().MatchString(text) && len(cells) != len(columns):
				d.omit(d.starts[i], "this row has %d cells under %d headings: separate both alike, and quote a decimal comma", len(cells), len(columns))
			case !afterProse && len(cells) == len(columns) && dataCell().MatchString(text):
				d.omit(d.starts[i], "this row has no size")
			default:
				afterProse = true
			}
		}
		// Where only the cells have units, a column whose first cell is no time shows itself further down.
		for _, r := range rows[:min(len(rows), unitReach)] {
			if later := d.columns(heading, delimiter, r.cells); len(later) == len(columns) {
				for i := range columns {
					columns[i].timeRank = cmp.Or(columns[i].timeRank, later[i].timeRank)
				}
			}
		}
		d.addTable(m, columns, rows)
	}
}

func (d *document) readCollapsed(m mark) {
	if delimiter := delimiterOf(m.text); delimiter != ' ' {
		d.omit(m.start, "the table's rows have run together: put each on a line of its own")
		return
	}
	columns := parseHeading(squeeze(m.text), ' ', 0)
	cells := shape{wholeCell}
	for range columns[1:] {
		cells = append(cells, plainCell)
	}
	d.addTable(m, columns, list.Map(d.rows(m, cells), func(r row) tableRow { return tableRow{offset: m.start, cells: r.cells} }))
}

func isWord(cell string) bool { return !quantity().MatchString(cell) }

// readHeadless reads a text whose only numbers are bare columns.
func (d *document) readHeadless() {
	var rows []tableRow
	above := "" // the last line of words before the first row
	for i, start := range d.starts {
		text := strings.TrimSpace(d.lineText(i))
		if !rowStart().MatchString(text) {
			if len(rows) == 0 && !ruleLine().MatchString(text) {
				above = text[:min(len(text), 200)]
			}
			continue
		}
		delimiter := ' '
		if strings.Contains(text, ";") {
			delimiter = ';'
		} else if !strings.ContainsAny(strings.ReplaceAll(text, ", ", ","), " \t") {
			delimiter = ','
		}
		cells := splitCells(text, delimiter)
		if len(cells) > 0 && wholeCell.MatchString(cells[0]) && !slices.ContainsFunc(cells, isWord) {
			rows = append(rows, tableRow{offset: start, cells: cells})
		}
	}
	if len(rows) == 0 || len(rows[0].cells) < 2 {
		if heading := d.lineText(0); len(heading) < 200 && containsAny(strings.ToLower(heading), "size", "byte", "lat", "rtt") && delimiterOf(heading) != ' ' {
			d.omit(0, "no row under this heading has a size and a time: name those columns as in \"size,latency (us)\", and fill them")
		}
		return
	}
	m, width := mark{start: rows[0].offset}, len(rows[0].cells)
	switch {
	case d.readNetpipeFile(rows):
	case countsSamples().MatchString(above), len(parseHeading(above, delimiterOf(above), width)) == width:
		d.omit(m.start, `%.60q does not head a size and a time, as "size,latency (us)" does`, squeeze(above))
	case width == 2 && countsSomething(rows):
		d.omit(m.start, `these look like a histogram or numbered samples: if not, head them "size,latency (us)"`)
	case width == 2:
		for _, r := range list.Where(rows, func(r tableRow) bool { return len(r.cells) != 2 }) {
			d.omit(r.offset, "this row does not have two cells")
		}
		whole := list.Where(rows, func(r tableRow) bool { return len(r.cells) == 2 })
		d.addTable(m, []column{parseColumn("size"), parseColumn("time")}, whole)
	default:
		d.omit(m.start, "these columns have no heading: add one, such as \"size latency(us) bandwidth(MB/s)\"")
	}
}

// countsSomething is true of rows that are numbered one by one, and of whole numbers that fall far from their peak.
func countsSomething(rows []tableRow) bool {
	numbered, whole, peak, latest := len(rows) > 3, len(rows) > 2, 0.0, 0.0
	for i, r := range rows {
		latest = figure(r.cells[len(r.cells)-1]).Value
		numbered = numbered && figure(r.cells[0]).Value == figure(rows[0].cells[0]).Value+float64(i)
		whole, peak = whole && wholeCell.MatchString(r.cells[len(r.cells)-1]), max(peak, latest)
	}
	return numbered || whole && latest < peak/4
}
