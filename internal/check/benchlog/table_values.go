package benchlog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

var (
	// A number, grouped in any way, and perhaps its unit.
	quantity = verbatim(`^\+?((?:\d(?:[\d.,']| \d{3}){0,24}|\.\d{1,15})(?:[eE][-+]?\d{1,2})?) ?([A-Za-z/]{0,12})$`)
	// Digits that read as well with a thousands separator as with a decimal mark.
	eitherWay = verbatim(`^[1-9]\d{0,2}[.,]\d{3}$`)
	grouped   = verbatim(`^[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+)$`)
	pointed   = verbatim(`^(?:\d*|\d{1,3}(?:,\d{3})+)(?:\.\d*)?(?:[eE].*)?$`)
	sizeCell  = verbatim(`(?i)^(?:([kmg])i?)?(?:b|bytes?)?$`)

	withoutSpaces = strings.NewReplacer(" ", "", "'", "")
	swapMarks     = strings.NewReplacer(",", ".", ".", ",")
)

const maxSeries = 64

// addTable makes a run of each column of times.
func (d *document) addTable(m mark, columns []column, rows []tableRow) {
	sizes, times := pickColumns(columns)
	if sizes < 0 || len(times) == 0 || len(rows) == 0 {
		d.omit(m.start, "the table has no row with a size and a time under headings that name them")
		return
	}
	if len(times) > maxSeries {
		d.omit(m.start, "the table has %d columns of times, over the limit of %d", len(times), maxSeries)
		return
	}
	if test := osuTest(m.previous); test != "" && test != "osu_latency" && len(d.before(m)) < 200 {
		d.omit(m.start, osuOther, test)
		return
	}
	for _, index := range times {
		if err := d.addColumn(m, columns, rows, sizes, index); err != nil {
			d.omit(m.start, "%v", err)
		}
	}
}

func (d *document) addColumn(m mark, columns []column, rows []tableRow, sizes, index int) error {
	c, semicolons := columns[index], delimiterOf(m.text) == ';'
	for _, used := range []column{columns[sizes], c} {
		if why := used.unreadable(); why != "" {
			return fmt.Errorf("the column %.40q %s", used.name, why)
		}
	}
	times, err := numbersAt(index, rows, semicolons)
	if err != nil {
		return err
	}
	run := Run{Tool: Table, Test: fmt.Sprintf("table column %.40q", c.name), Convention: c.convention(), Basis: "its heading says so",
		Caveat: c.caveat(columns[sizes])}
	if c.timeRank == 4 {
		run.Statistic = Median
	}
	var kept []tableRow
	for _, r := range rows {
		point, isSized := tableSize(r.cells[sizes], columns[sizes].sizePrefix)
		time, unit, isTimed := times.read(r)
		resumes, n := r.afterProse && len(kept) > 0, len(kept)
		switch {
		case resumes && (!isSized || !isTimed):
			continue
		case !isSized || !isTimed || unit != "" && timeUnit(unit) == 0:
			d.omit(r.offset, "%.20q and %.20q are not a size and a time", r.cells[sizes], r.cells[index])
			continue
		case resumes && decimals(r.cells[index]) == 0 && decimals(kept[n-1].cells[index]) > 0:
			d.omit(r.offset, "these numbers come after other text, and are not written like the table's")
			continue
		}
		if resumes && *point.Size <= *run.Points[n-1].Size {
			d.omit(r.offset, startsAgain)
			break
		}
		nanoseconds := cmp.Or(timeUnit(unit), c.timeUnit, float64(d.Unit))
		if nanoseconds == 0 {
			return fmt.Errorf("the column %.40q has no unit: add --unit ns, us, ms or s", c.name)
		}
		if time.Value*nanoseconds > maxFigure {
			d.omit(r.offset, "%.20q is too long to be a latency", r.cells[index])
			continue
		}
		if time.Slack == 0.5 { // a whole number comes of integer division, which truncates
			time.Slack = 1
		}
		point.Line, point.Time = d.line(r.offset), time.times(nanoseconds)
		run.Points, kept = append(run.Points, point), append(kept, r)
	}
	if n := len(kept); n > 1 && index == len(columns)-1 && cutShort(run.Points, kept, index) {
		d.omit(kept[n-1].offset, "the last row looks cut short")
		run.Points, kept = run.Points[:n-1], kept[:n-1]
	}
	if osuTest(m.previous) == "osu_latency" && len(d.before(m)) < 200 {
		run.Tool, run.Test, run.Convention, run.Basis = OSULatency, "osu_latency", HalfRTT, osuBasis
	}
	if run.Convention == Unsaid {
		run.Basis = "the table does not say"
		if d.Convention == "" {
			conventionFromRate(&run, columns, kept, semicolons)
		}
	}
	if run.Convention == Unsaid && d.Convention == "" && c.timeRank == 2 && slices.ContainsFunc(columns, isCount) {
		return fmt.Errorf("the column %.40q may time one exchange or all the repetitions: if one, add --convention half-rtt or rtt", c.name)
	}
	d.add(m, run)
	return nil
}

func isCount(c column) bool {
	return c.has("iterations", "iters", "iter", "repetitions", "reps", "loops", "count", "trials")
}

// tableSize takes K and M as powers of two, but counts on no more than powers of ten having crossed the link.
func tableSize(text, prefix string) (Point, bool) {
	cell := quantity().FindStringSubmatch(text)
	if cell == nil || !sizeCell().MatchString(cell[2]) {
		return Point{}, false
	}
	if cell[2] != "" {
		prefix = sizeCell().FindStringSubmatch(cell[2])[1]
	}
	digits := withoutSpaces.Replace(cell[1])
	if grouped().MatchString(digits) && prefix == "" {
		digits = strings.NewReplacer(",", "", ".", "").Replace(digits)
	}
	count := figure(digits).Value
	point := Point{Size: sized(count * prefixed(prefix, true))}
	if prefix != "" && !strings.Contains(cell[2], "i") {
		point.Carried = 2 * *sized(count * prefixed(prefix, false))
	}
	return point, strings.Count(digits, ".")+strings.Count(digits, ",") < 2 && (prefix != "" || count == float64(record.Size(count)))
}

// cutShort reports whether the last time lost digits: it is whole, shorter than
// the one before, and less than half of it at a larger size.
func cutShort(points []Point, rows []tableRow, index int) bool {
	n := len(points)
	lastCell, previousCell := rows[n-1].cells[index], rows[n-2].cells[index]
	return *points[n-1].Size > *points[n-2].Size && points[n-1].Time.Value < points[n-2].Time.Value/2 &&
		decimals(lastCell) == 0 && len(lastCell) < len(previousCell)
}

// conventionFromRate reads a bandwidth of size over time as one direction's
// time, and twice that as a round trip's. Megabytes may be of either kind.
func conventionFromRate(run *Run, columns []column, rows []tableRow, semicolons bool) {
	index := slices.IndexFunc(columns, func(c column) bool { return c.rateUnit > 0 })
	if index < 0 {
		return
	}
	rates, err := numbersAt(index, rows, semicolons)
	if err != nil {
		return
	}
	holds := func(factor float64) bool {
		for i, point := range run.Points {
			rate, _, ok := rates.read(rows[i])
			if ok && point.Time.Value > 0 && !agree(per(factor*8*second*float64(*point.Size), point.Time), rate.times(columns[index].rateUnit), 0.1) {
				return false
			}
		}
		return true
	}
	// "MBPS" and "mb/s" may be bits or bytes, and a factor of 8 cannot be taken for one of 2.
	once, twice := holds(1) || holds(8) || holds(1.0/8), holds(2) || holds(16) || holds(1.0/4)
	if once && !twice {
		run.Convention, run.Basis = HalfRTT, "its bandwidth column is size over time"
	} else if twice && !once {
		run.Convention, run.Basis = FullRTT, "its bandwidth column is twice the size over time"
	}
}
