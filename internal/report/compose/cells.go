package compose

import (
	"math"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
)

// Short names for what nearly every row needs.
var number, words, when = document.Number, document.Words, text.When

// withheld stands for a figure that has too few exchanges behind it.
const withheld = "-"

// us is a time in the unit of every table and figure.
func us(n analysis.Nanos) float64 { return float64(n) / 1e3 }

// micros writes a time in microseconds.
func micros(n analysis.Nanos) string {
	if n == stats.Endless {
		return string(stats.Lost)
	}
	if !n.Known() {
		return withheld
	}
	return strings.Replace(units.Digits(us(n)), "-0.00", "0.00", 1)
}

// fine is micros to the nanosecond, for a switch that takes a few hundred of them.
func fine(n analysis.Nanos) string {
	if math.Abs(float64(n)) < 1000 {
		return strconv.FormatFloat(float64(n.Duration())/1e3, 'f', 3, 64)
	}
	return micros(n)
}

// perByte writes nanoseconds for each byte.
func perByte(n analysis.Nanos) string { return fine(1e3 * n) }

// signed is micros for a difference.
func signed(n analysis.Nanos) string { return when(micros(n)[0] != '-', "+") + micros(n) }

// estimate returns a figure with its interval. The margin is the interval's longer arm, and never reads as zero.
func estimate(head string, e analysis.Estimate, write func(analysis.Nanos) string) document.Cell {
	cell := number(head, write(e.Value))
	if !e.Bounded() {
		return cell
	}
	cell.Interval = write(e.Low) + "–" + write(e.High)
	if strings.ContainsAny(write(e.Low), "+-") {
		cell.Interval = write(e.Low) + " to " + write(e.High)
	}
	cell.Margin = "±" + strings.TrimPrefix(write(max(e.High-e.Value, e.Value-e.Low)), "+")
	if cell.Margin == "±0.00" {
		cell.Margin = "±0.01"
	}
	return cell
}

// percentile returns one statistic of some Stats, which may be nil, or else why it is withheld.
func percentile(of *analysis.Stats, statistic analysis.Statistic) document.Cell {
	if reason := of.Withheld(statistic); reason == stats.Lost || reason == stats.Unsplit {
		return number(labelOf(statistic), string(reason))
	}
	return estimate(labelOf(statistic), of.At(statistic), micros)
}

// lostCell is the share of a series that got no reply. A table has the column only if some series lost an exchange.
func lostCell(s *analysis.Series) document.Cell {
	return only(s.Lost > 0, number("lost", units.Percent(s.LostShare())))
}

// lostNote is lostCell for a figure.
func lostNote(s *analysis.Series) string {
	return when(s.Lost > 0, units.Percent(s.LostShare())+" lost")
}

func labelOf(statistic analysis.Statistic) string {
	return strings.Replace(string(statistic), "999", "99.9", 1)
}

// noMargin keeps a cell's interval off the terminal, which has no room for it.
func noMargin(cell document.Cell) document.Cell {
	cell.Margin = ""
	return cell
}

// only empties a cell that does not apply to its row.
func only(applies bool, cell document.Cell) document.Cell {
	if !applies {
		cell.Text, cell.Interval, cell.Margin = "", "", ""
	}
	return cell
}

// seriesTable returns a table with a row for each series: its name, and then the given cells.
func seriesTable(name, caption string, all []*analysis.Series, cells func(*analysis.Series) row) document.Table {
	t := document.Table{Name: name, Caption: caption, Footnotes: caveats(all...)}
	for _, s := range all {
		t.Add(append(row{words("series", nameOf(s))}, cells(s)...)...)
	}
	return t
}

type (
	row        = []document.Cell
	seriesList = []*analysis.Series
)

// addFigure adds a chart of the shown series, if there are any. Its caption says if they are not all of total.
func addFigure(d *document.Document, name string, chart figure.Chart, shown seriesList, total int, caption string) {
	if len(shown) > 0 {
		lossy := list.Map(where(shown, func(s *analysis.Series) bool { return s.Lost > 0 }),
			func(s *analysis.Series) string {
				return s.Name + " (" + lostNote(s) + ")"
			})
		caption += when(len(lossy) > 0, " Only answered exchanges are drawn of "+list.Names(lossy)+".")
		caption += selection(len(shown), total)
		d.Add(document.Page, document.Figure{Name: name, Chart: chart, Caption: caption, Footnotes: caveats(shown...)})
	}
}

func dotOf(label string, e analysis.Estimate, note string) figure.Dot {
	return figure.Dot{Label: label, Value: us(e.Value), Low: us(e.Low), High: us(e.High), Note: note}
}
