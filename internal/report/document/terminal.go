package document

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
)

// Widths, in columns.
const (
	gutter  = 2
	minName = 16 // that a table's names keep, however wide its other columns are
	minBar  = 16
	maxBar  = 40
)

// The parameters of ANSI escape sequences.
const bold, faint = "1", "2"

// terminal collects the output, so that it takes one write and two ranks' lines do not mix.
type terminal struct {
	strings.Builder
	view
	colour, unwrapped bool
	gutter            int             // of the table being written
	footnotes         map[string]bool // those already written
}

// Terminal writes a document for 80 columns, without its figures and warnings.
func Terminal(out io.Writer, d Document, detail bool) error {
	var warnings strings.Builder
	_ = text.Warn(&warnings, d.Warnings) // they share the screen
	for {
		t := &terminal{view: view{true, detail}, colour: wantsColour(out), unwrapped: d.Unwrapped}
		t.document(d)
		lines := strings.Count(t.String()+warnings.String(), "\n")
		if detail || d.Screen == 0 || lines <= d.Screen || !d.dropSpare() {
			_, err := io.WriteString(out, t.String())
			return err
		}
	}
}

// dropSpare leaves out a spare table, or else the first of several spare lists, or else the last item of the
// only one. It reports false if nothing is spare.
func (d *Document) dropSpare() bool {
	var tables, lists []int
	for i, e := range d.entries {
		if _, isList := e.Block.(List); isList && e.level == Spare {
			lists = append(lists, i)
		} else if e.level == Spare {
			tables = append(tables, i)
		}
	}
	spare := slices.Concat(tables, lists)
	if len(spare) == 0 {
		return false
	}
	d.entries = slices.Clone(d.entries)
	if l, isList := d.entries[spare[0]].Block.(List); isList && len(spare) == 1 && len(l.Items) > 1 {
		l.Items = l.Items[:min(len(l.Items)-1, d.Screen)]
		d.entries[spare[0]].Block = l
	} else {
		d.entries = slices.Delete(d.entries, spare[0], spare[0]+1)
	}
	return true
}

func (t *terminal) document(d Document) {
	t.footnotes = map[string]bool{}
	if t.shows(d.TitleLevel) {
		t.caption(cmp.Or(d.Short, d.Title))
	}
	if t.shows(d.FindingsLevel) {
		t.paragraph("", d.Subtitle, 0)
		t.caption(text.When(len(d.Findings) > 0, "Findings"))
		for _, finding := range d.Findings {
			t.paragraph("-", finding, 2)
		}
	}
	afterList := false
	for i, e := range d.shown(t.view) {
		switch block := e.Block.(type) {
		case List:
			goesOn := i == 0 && len(d.Findings) == 0 || block.Joined && afterList // from the title, or that list
			if !goesOn {
				t.blank()
			}
			t.caption(block.Caption)
			for _, item := range block.Items {
				t.paragraph(item.Label, item.Text, block.Indent)
			}
		case Verbatim:
			t.caption(block.Caption)
			t.line(block.lines("    "))
		case Table:
			t.table(block)
		}
		_, afterList = e.Block.(List)
	}
}

func wantsColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func (t *terminal) paint(style, words string) string {
	if !t.colour || words == "" {
		return words
	}
	return "\x1b[" + style + "m" + words + "\x1b[0m"
}

// plain cleans a text, and spells microseconds as the command line does.
func plain(words string) string { return strings.ReplaceAll(text.Clean(words), "µs", "us") }

// line writes text that is already clean.
func (t *terminal) line(clean string) { t.WriteString(strings.TrimRight(clean, " ") + "\n") }

func (t *terminal) blank() {
	if t.Len() > 0 && !strings.HasSuffix(t.String(), "\n\n") {
		t.line("")
	}
}

func (t *terminal) wrap(start, clean string, indent int) string {
	if t.unwrapped || text.Columns(start+clean) <= text.Width {
		return start + clean
	}
	return text.Wrap(start, clean, indent)
}

func (t *terminal) caption(words string) {
	if words != "" {
		t.blank()
		t.line(t.paint(bold, t.wrap("", plain(words), 0)))
	}
}

// paragraph writes a text that hangs from its label. A label too wide for the indent runs into the text.
func (t *terminal) paragraph(label, words string, indent int) {
	label, words = plain(label), plain(words)
	if pad := indent - text.Columns(label); label != "" && pad < 1 {
		t.line(t.wrap("", label+" "+words, indent))
	} else if label+words != "" {
		t.line(t.wrap(label+text.Spaces(pad), words, indent))
	}
}

// widthsOf makes the cells plain, and returns the width of each column.
func widthsOf(rows [][]string) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = plain(row[i])
			widths[i] = max(widths[i], text.Columns(row[i]))
		}
	}
	return widths
}

// span returns the width of a table.
func span(widths []int, gutter int) int {
	total := -gutter
	for _, width := range widths {
		total += gutter + width
	}
	return total
}

// table spreads columns that are too wide for the terminal over several tables, each with the names.
func (t *terminal) table(table Table) {
	columns, rows := table.grid(t.view)
	if len(columns) == 0 {
		return
	}
	widths := widthsOf(rows)
	if t.gutter = gutter; table.Whole && span(widths, gutter) > text.Width {
		columns, rows = table.withoutSpare().grid(t.view)
		widths = widthsOf(rows)
		if span(widths, gutter) > text.Width && span(widths, 1) <= text.Width {
			t.gutter = 1
		}
	}
	room := text.Width - min(widths[0], minName)
	t.blank()
	t.caption(cmp.Or(table.Short, table.Caption))
	from, used := 1, 0
	for i := 1; i < len(columns); i++ {
		needs := t.gutter + widths[i]
		if i+1 < len(columns) && columns[i+1].interval {
			needs += t.gutter + widths[i+1] // an interval stays beside its figure
		}
		if i > from && used+needs > room && !columns[i].interval && !t.unwrapped {
			t.rows(rows, columns, widths[:i], from, used, figure.Bars{})
			t.blank()
			from, used = i, 0
		}
		used += t.gutter + widths[i]
	}
	t.rows(rows, columns, widths, from, used, table.Bars)
	for _, footnote := range table.Footnotes {
		if !t.footnotes[footnote] {
			t.footnotes[footnote] = true
			t.line(t.wrap("", plain(footnote), 2))
		}
	}
}

// rows writes the names, and beside them the columns of widths[from:], which together are used wide.
// A name that does not fit goes on a line of its own, and a cell that does not fit is wrapped.
func (t *terminal) rows(rows [][]string, columns []column, widths []int, from, used int, bars figure.Bars) {
	names, room := widths[0], text.Width-used
	if bars.Bars != nil {
		room -= t.gutter + minBar
	}
	if !t.unwrapped {
		names = min(names, max(minName, room))
	}
	barWidth := max(1, min(maxBar, text.Width-names-used-t.gutter))
	for j, row := range rows {
		line := row[0] + text.Spaces(names-text.Columns(row[0]))
		if text.Columns(row[0]) > names {
			t.line(t.wrap("", row[0], 0))
			line = text.Spaces(names)
		}
		for i := from; i < len(widths); i++ {
			pad := text.Spaces(widths[i] - text.Columns(row[i]))
			line += text.Spaces(t.gutter)
			if columns[i].left {
				line = t.wrap(line, row[i], names+t.gutter) + pad
			} else {
				line += pad + row[i]
			}
		}
		if j == 0 {
			line = t.paint(faint, strings.TrimRight(line, " "))
		} else if bars.Bars != nil {
			line += text.Spaces(t.gutter) + t.bar(bars.Bars[j-1], float64(barWidth)/bars.Longest())
		}
		t.line(line)
	}
	t.legend(bars.Keys, names+used+t.gutter+barWidth)
}

// bar rounds the running total, so that the rounding errors of the parts do not add up.
func (t *terminal) bar(bar figure.Bar, scale float64) (glyphs string) {
	total, drawn := 0.0, 0
	for _, part := range bar.Parts {
		total += part.Value
		n := max(0, int(math.Round(total*scale))-drawn)
		glyphs, drawn = glyphs+t.shade(part.Key, n), drawn+n
	}
	return glyphs
}

func (t *terminal) shade(key figure.Key, n int) string {
	return t.paint(fmt.Sprint("38;5;", key.ANSI), strings.Repeat(key.Glyph, n))
}

func (t *terminal) legend(keys []figure.Key, rightEdge int) {
	legend := ""
	for _, key := range keys {
		legend += "  " + t.shade(key, 1) + " " + plain(key.Label)
		rightEdge -= text.Columns("  " + key.Glyph + " " + key.Label)
	}
	if legend != "" {
		t.line(text.Spaces(rightEdge) + legend)
	}
}
