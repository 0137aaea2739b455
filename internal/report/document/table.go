package document

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/internal/report/figure"
)

// Table is rows that all have the same columns. The first cell of a row names it.
// A table without rows is left out, and so is a column whose cells are all empty.
type Table struct {
	Name      string // its anchor in a page, and its label in LaTeX
	Caption   string
	Short     string // replaces Caption on a terminal, if it is set
	Rows      [][]Cell
	Footnotes []string // a terminal writes each only once, under the first table that has it
	// Bars has a bar for each row or none at all. A terminal, which shows no figures, draws them beside the rows.
	Bars figure.Bars
	// Whole keeps the table in one piece on a terminal, where it can: without its Spare columns, and then set tighter.
	Whole bool

	repeated bool // as its Document
}

// Cell is one value of a row. The first row's cells give each column its Head, Level and alignment.
type Cell struct {
	Head, Text string
	Short      string // replaces Text on a terminal, if it is set
	// Interval is the interval of Text, and Margin is what a terminal has
	// in its place. It gets a column of its own.
	Interval, Margin string
	Level            Level
	left             bool
}

// Number returns a cell that aligns right.
func Number(head, text string) Cell { return Cell{Head: head, Text: text} }

// Words returns a cell that aligns left.
func Words(head, text string) Cell { return Cell{Head: head, Text: text, left: true} }

// At returns the cell at another level.
func (c Cell) At(level Level) Cell {
	c.Level = level
	return c
}

// Add appends a row.
func (t *Table) Add(cells ...Cell) { t.Rows = append(t.Rows, cells) }

func (t Table) empty() bool { return len(t.Rows) == 0 }

func (t Table) withoutSpare() Table {
	rows := t.Rows
	t.Rows = nil
	for _, row := range rows {
		t.Add(slices.DeleteFunc(slices.Clone(row), func(c Cell) bool { return c.Level == Spare })...)
	}
	return t
}

// column is what a medium needs to know to lay out a column.
type column struct{ left, interval bool }

// grid returns the columns that a view shows, and their texts: first the heads, then each row.
func (t Table) grid(v view) (columns []column, rows [][]string) {
	rows = make([][]string, 1+len(t.Rows))
	margin, interval := "prec.", "precision"
	if t.repeated {
		margin, interval = "95%", "95% CI"
	}
	for i, first := range t.Rows[0] {
		add := func(c column, head string, textOf func(Cell) string) {
			filled := slices.ContainsFunc(t.Rows, func(row []Cell) bool { return textOf(row[i]) != "" })
			if !filled || !v.shows(first.Level) {
				return
			}
			columns, rows[0] = append(columns, c), append(rows[0], head)
			for j, row := range t.Rows {
				rows[j+1] = append(rows[j+1], textOf(row[i]))
			}
		}
		if v.terminal {
			add(column{left: first.left}, first.Head, func(c Cell) string { return cmp.Or(c.Short, c.Text) })
			add(column{interval: true}, margin, func(c Cell) string { return c.Margin })
		} else {
			add(column{left: first.left}, first.Head, func(c Cell) string { return c.Text })
			add(column{left: true, interval: true}, interval, func(c Cell) string { return c.Interval })
		}
	}
	return columns, rows
}
