package text

import (
	"io"
	"slices"
)

// Sheet lays out a report that another package has worded. It cleans all that it is given.
type Sheet struct{ page *page }

// NewSheet returns an empty sheet, which is written by Flush.
func NewSheet(out io.Writer) Sheet { return Sheet{newPage(out)} }

// Heading starts a section.
func (s Sheet) Heading(title string) { s.page.heading(title) }

// Paragraph writes text that hangs from a label.
func (s Sheet) Paragraph(label, text string) { s.page.wrap(label, text) }

// Notes writes paragraphs after a blank line.
func (s Sheet) Notes(notes []string) {
	for i, note := range notes {
		if i == 0 {
			s.page.blank()
		}
		s.page.wrap("note: ", note)
	}
}

// Table writes a table that has rows. With words its last column aligns left.
func (s Sheet) Table(title string, head []string, rows [][]string, words bool) {
	t := &table{head: head, words: words}
	for _, row := range rows {
		t.add(slices.Clone(row)...)
	}
	s.page.table(title, t)
}

// Flush writes the sheet.
func (s Sheet) Flush() error { return s.page.flush() }
