package text

import (
	"slices"
	"strings"
)

const gutter = 2

// table is a column of names, then columns of figures. A column whose rows are
// all empty is left out.
type table struct {
	head  []string
	rows  [][]string
	words bool // the last column holds words, which align left
}

func newTable(head ...string) *table { return &table{head: head} }

func (t *table) add(cells ...string) {
	for i := range cells {
		cells[i] = Clean(cells[i])
	}
	t.rows = append(t.rows, cells)
}

// layOut returns the text of the head and of each row, at most limit columns
// wide if the figures allow, and that width. A name that does not fit beside
// its figures goes above them.
func (t *table) layOut(limit int) (texts []string, used int) {
	widths := make([]int, len(t.head))
	for i := range widths {
		for _, row := range t.rows {
			widths[i] = max(widths[i], columns(row[i]))
		}
		if widths[i] > 0 {
			widths[i] = max(widths[i], columns(t.head[i]))
		}
		if widths[i] > 0 && i > 0 {
			used += gutter + widths[i]
		}
	}
	widths[0] = max(0, min(widths[0], limit-used))
	for _, row := range slices.Concat([][]string{t.head}, t.rows) {
		text := row[0] + spaces(widths[0]-columns(row[0]))
		if columns(row[0]) > widths[0] {
			text = strings.Join(fold(row[0], width), "\n") + "\n" + spaces(widths[0])
		}
		for i := 1; i < len(row); i++ {
			if widths[i] > 0 && t.words && i == len(row)-1 {
				text += spaces(gutter) + row[i]
			} else if widths[i] > 0 {
				text += spaces(gutter+widths[i]-columns(row[i])) + row[i]
			}
		}
		texts = append(texts, text)
	}
	return texts, used + widths[0]
}

// part returns the names with some of the other columns.
func (t *table) part(from, to int) *table {
	cut := func(row []string) []string { return slices.Concat(row[:1], row[from:to]) }
	part := &table{head: cut(t.head), words: t.words && to == len(t.head)}
	for _, row := range t.rows {
		part.rows = append(part.rows, cut(row))
	}
	return part
}

// table writes a table under a title, or nothing if it has no rows. Figures
// too wide for the page are spread over two tables.
func (p *page) table(title string, t *table) {
	if len(t.rows) == 0 {
		return
	}
	if title != "" {
		p.heading(title)
	}
	texts, used := t.layOut(width)
	if n := len(t.head); used > width && n > 2 {
		p.table("", t.part(1, (n+1)/2))
		p.table("", t.part((n+1)/2, n))
		return
	}
	p.line(p.paint(faint, texts[0]))
	for _, text := range texts[1:] {
		p.line(text)
	}
}
