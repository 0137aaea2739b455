// Package document is a report apart from its medium. It writes one as an HTML
// page, as Markdown or LaTeX tables, and as a folder of figures.
//
// Every string of a Document is plain text, and may come from a result file.
package document

import (
	"fmt"
	"iter"
	"slices"

	"github.com/rawlat/rawlat/internal/report/figure"
)

// Document is the report on one result.
type Document struct {
	Title    string
	Subtitle string
	Findings []string // sentences, the most important first
	Warnings []string
	Sections []Section
}

// Section is one topic. One that has only a Title and a Lead is left out.
type Section struct {
	Title   string
	Lead    string
	Figures []figure.Figure
	Tables  []Table
	Notes   []string
	// Verbatim is shown in a fixed-width font, as a command is.
	Verbatim string
}

// Empty reports whether there is nothing to show.
func (s Section) Empty() bool {
	return len(s.Figures)+len(s.Notes)+len(s.Verbatim) == 0 && !slices.ContainsFunc(s.Tables, func(t Table) bool { return len(t.Rows) > 0 })
}

// Table has a name in its first column. A table without rows is left out, and
// so is a column whose cells are all empty.
type Table struct {
	Name    string // its anchor in a page, and its label in LaTeX
	Caption string
	Head    []string
	Rows    [][]string
	// Words lists the columns after the first that hold words, which align left.
	Words     []int
	Footnotes []string
	// Detail folds the table away on a page, and keeps it out of Markdown and LaTeX without --detail.
	Detail bool
}

// Interval heads a column that holds the intervals of the column before it.
const Interval = "95% CI"

// Add appends a row, with one cell for each of Head.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// cell is a table's text with its alignment.
type cell struct {
	Text        string
	Left, Faint bool
}

// cells returns the head and then the rows, without the empty columns.
func (t Table) cells() [][]cell {
	rows := slices.Concat([][]string{t.Head}, t.Rows)
	cells := make([][]cell, len(rows))
	for column := range t.Head {
		if column > 0 && !slices.ContainsFunc(t.Rows, func(row []string) bool { return row[column] != "" }) {
			continue
		}
		interval := t.Head[column] == Interval
		for i, row := range rows {
			cells[i] = append(cells[i], cell{row[column], column == 0 || interval || slices.Contains(t.Words, column), interval})
		}
	}
	return cells
}

// tables yields the tables that have rows.
func (d Document) tables(detail bool) iter.Seq[Table] {
	return func(yield func(Table) bool) {
		for _, section := range d.Sections {
			for _, table := range section.Tables {
				if len(table.Rows) > 0 && (detail || !table.Detail) && !yield(table) {
					return
				}
			}
		}
	}
}

// prefix keeps apart the anchors and files of several documents.
func prefix(documents []Document, i int) string {
	if len(documents) == 1 {
		return ""
	}
	return fmt.Sprintf("%d-", i+1)
}

// Figures yields every figure, under a name that is unique among the documents.
func Figures(documents []Document) iter.Seq[figure.Figure] {
	return func(yield func(figure.Figure) bool) {
		for i, d := range documents {
			for _, section := range d.Sections {
				for _, f := range section.Figures {
					if f.Name = prefix(documents, i) + f.Name; !yield(f) {
						return
					}
				}
			}
		}
	}
}
