// Package document is a report apart from its medium. A command composes one
// Document, and this package writes it to a terminal, as an HTML page, as
// Markdown or LaTeX, and as a folder of figures.
//
// Every string of a Document is plain text, and may come from a result file.
// Each medium escapes it.
package document

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
)

// Document is the report on one result: an opening, and then blocks in the order in which they were added.
type Document struct {
	Title    string
	Short    string // replaces Title on a terminal, if it is set
	Subtitle string
	// Conditions says what was measured where. It ends the caption of whatever may be taken into a paper.
	Conditions string
	Findings   []string // sentences, the most important first
	// Warnings are left out by Terminal, because a command writes them to stderr.
	Warnings []string
	// TitleLevel is the level of Title, and FindingsLevel that of Subtitle and Findings. Only Terminal heeds them.
	TitleLevel, FindingsLevel Level
	// Unwrapped keeps every line and row whole on a terminal, for output that ends up in logs and is searched there.
	Unwrapped bool
	// Repeated means that the intervals come from repeated runs. Only those are called confidence
	// intervals: one run's says nothing of the next. Set it before adding a table.
	Repeated bool
	// Overall marks a first document that sums up those after it. They alone are numbered.
	Overall bool
	// Screen, if set, is the most lines that a terminal should get without --detail. Spare blocks give way to it.
	Screen int

	entries []entry
}

// Level says where a block or a column is shown. It is how a terminal stays short.
type Level int

// The levels.
const (
	Always Level = iota
	Short        // only on a terminal without --detail: the abridged form of a Long block
	Long         // a terminal needs --detail for it
	Detail       // every medium needs --detail for it, except a page, which folds it away
	Page         // never on a terminal
	Spare        // as Short, while there is room on the Document's Screen
)

// view is what a medium asks of a document.
type view struct{ terminal, detail bool }

func (v view) shows(level Level) bool {
	switch level {
	case Short, Spare:
		return v.terminal && !v.detail
	case Long:
		return !v.terminal || v.detail
	case Detail:
		return v.detail
	case Page:
		return !v.terminal
	}
	return true
}

// Block is a Table, List, Verbatim or Figure. Each medium has a case for those that it can show.
type Block interface{ empty() bool }

type entry struct {
	Block
	level Level
}

// Add appends those of the blocks that hold anything.
func (d *Document) Add(level Level, blocks ...Block) {
	for _, block := range blocks {
		if t, ok := block.(Table); ok {
			t.repeated = d.Repeated
			block = t
		}
		if !block.empty() {
			d.entries = append(d.entries, entry{block, level})
		}
	}
}

// Prepend puts the blocks of another document before this one's.
func (d *Document) Prepend(other Document) { d.entries = slices.Concat(other.entries, d.entries) }

// Section starts a topic, with an optional sentence to introduce it. Only a page
// shows these, and only if a block follows; the other media go by captions.
func (d *Document) Section(title, lead string) { d.Add(Page, section{title, lead}) }

func (d Document) shown(v view) []entry {
	return slices.DeleteFunc(slices.Clone(d.entries), func(e entry) bool { return !v.shows(e.level) })
}

type section struct{ title, lead string }

// List is short paragraphs, such as notes or facts.
type List struct {
	Caption string
	// Indent is the column of a terminal at which the items' texts start, right of their labels.
	Indent int
	// Joined has it follow a list before it with no blank line, on a terminal.
	Joined bool
	Items  []Item
}

// Item is a paragraph of a List. Its Label is optional.
type Item struct{ Label, Text string }

// Add appends an item for each text that is not empty.
func (l *List) Add(label string, texts ...string) {
	for _, words := range texts {
		if words != "" {
			l.Items = append(l.Items, Item{label, words})
		}
	}
}

// sentences returns the items for a medium that has no column of labels.
func (l List) sentences() (all []string) {
	for _, item := range l.Items {
		label := strings.Trim(item.Label, " :")
		all = append(all, text.When(label != "", label+": ")+item.Text)
	}
	return all
}

// Verbatim is text to be pasted, such as a command. No medium breaks its lines.
type Verbatim struct{ Caption, Text string }

// lines returns the cleaned text, with a prefix before every line.
func (v Verbatim) lines(prefix string) string {
	lines := strings.Split(v.Text, "\n")
	for i := range lines {
		lines[i] = prefix + text.Clean(lines[i])
	}
	return strings.Join(lines, "\n")
}

// Figure is a chart. It is drawn on a page and into the folder of figures.
type Figure figure.Figure

func (section) empty() bool    { return false }
func (l List) empty() bool     { return len(l.Items) == 0 }
func (v Verbatim) empty() bool { return v.Text == "" }
func (f Figure) empty() bool   { return f.Chart == nil }

// prefix keeps apart the anchors and files of several documents.
func prefix(documents []Document, i int) string {
	number := i + 1
	if documents[0].Overall {
		number--
	}
	return text.When(len(documents) > 1 && number > 0, fmt.Sprintf("%d-", number))
}

// underConditions ends a caption with the document's conditions.
func (d Document) underConditions(caption string) string {
	if d.Conditions == "" {
		return caption
	}
	return strings.TrimSuffix(caption, ".") + ". " + d.Conditions
}
