package document

import (
	"bytes"
	_ "embed" // the style sheet
	"fmt"
	"html"
	"regexp"

	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/sys/version"
)

const (
	// A page stays small enough to attach to a ticket. Figures and tables get
	// roomForData, and the rest is for the sentences of later documents.
	roomForData  = 2_400_000
	roomForWords = 2_800_000
	maxRows      = 500
	maxLetters   = 10_000 // of one text
)

//go:embed page.css
var styleSheet string

const head = `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>%s</title>
`

// page is an HTML page being written. It does without html/template, whose
// reflection keeps the linker from dropping unused methods: that would cost
// every command megabytes of memory.
type page struct {
	bytes.Buffer
	err     error
	leftOut int // figures, tables and texts
}

// HTML returns one self-contained page that needs no script and no network.
func HTML(documents ...Document) ([]byte, error) {
	p := &page{}
	p.put(head, documents[0].Title)
	p.WriteString("<style>\n" + styleSheet + "</style>\n</head>\n<body>\n")
	shown := 0
	for ; shown < len(documents) && p.Len() < roomForWords; shown++ {
		p.opening(documents[shown])
		p.blocks(documents[shown], prefix(documents, shown))
	}
	p.WriteString("<footer>\n")
	if p.leftOut > 0 || shown < len(documents) {
		fmt.Fprintf(p, "<p>To stay under 3 MB this page has only %d of %d reports, and leaves %d parts of those out. "+
			"Report on fewer files at a time, or use --figures and --format.</p>\n", shown, len(documents), p.leftOut)
	}
	p.put("<p>Written by rawlat %s.</p>\n</footer>\n</body>\n</html>\n", version.String())
	return p.Bytes(), p.err
}

// markup is a format written in this file. A string from elsewhere does not convert to it by itself.
type markup string

const (
	captionMarkup markup = `<p class="caption">%s</p>`
	noRoom        markup = `<p class="footnote">Not all of this section fits on the page.</p>` + "\n"
)

// put is the way in which text gets onto the page: escaped, in the place of each %s.
func (p *page) put(format markup, texts ...string) {
	escaped := make([]any, len(texts))
	for i, words := range texts {
		escaped[i] = escapeHTML(words)
	}
	fmt.Fprintf(p, string(format), escaped...)
}

func escapeHTML(words string) string {
	return html.EscapeString(text.Clean(shorten(words, maxLetters)))
}

func shorten(words string, letters int) string {
	short := fmt.Sprintf("%.*s", letters, words)
	return short + text.When(len(short) < len(words), "…")
}

// each puts every text that is not empty, while there is room.
func (p *page) each(format markup, texts ...string) {
	for _, words := range texts {
		if words != "" && p.Len() > roomForWords {
			p.leftOut++
		} else if words != "" {
			p.put(format, words)
		}
	}
}

func (p *page) list(opening, closing markup, items []string) {
	if len(items) > 0 {
		p.put(opening)
		p.each("<li>%s</li>\n", items...)
		p.put(closing)
	}
}

func (p *page) opening(d Document) {
	p.put("<header>\n<h1>%s</h1>\n", d.Title)
	p.each(`<p class="subtitle">%s</p>`+"\n", d.Subtitle)
	p.put(`<ul class="findings">` + "\n")
	start := p.Len()
	p.each("<li>%s</li>\n", d.Findings...)
	findings := markQuantities(string(p.Bytes()[start:]))
	p.Truncate(start)
	p.WriteString(findings + "</ul>\n")
	p.list(`<div class="warnings"><b>Warnings</b><ul>`, "</ul></div>\n", d.Warnings)
	p.put("</header>\n")
}

// markQuantities sets times, shares and speeds in bold, except those in brackets.
func markQuantities(escaped string) string {
	quantity := regexp.MustCompile(`\([^)\n]*\)|\b[0-9][0-9.,]*(%| [nµm]?s\b| [kMG]bit/s)`)
	return quantity.ReplaceAllStringFunc(escaped, func(found string) string {
		if found[0] == '(' {
			return found
		}
		return "<b>" + found + "</b>"
	})
}

func (p *page) blocks(d Document, prefix string) {
	var heading section // waits for the section's first block
	for _, e := range d.shown(view{detail: true}) {
		if next, ok := e.Block.(section); ok {
			heading = next
			continue
		}
		p.each("<h2>%s</h2>\n", heading.title)
		p.each(`<p class="lead">%s</p>`+"\n", heading.lead)
		heading = section{}
		switch block := e.Block.(type) {
		case List:
			p.each(captionMarkup, block.Caption)
			p.list(`<ul class="notes">`, "</ul>\n", block.sentences())
		case Verbatim:
			p.each(captionMarkup, block.Caption)
			p.ifRoom(func() { p.WriteString("<pre>" + html.EscapeString(block.lines("")) + "</pre>\n") })
		case Figure:
			block.Caption = d.underConditions(block.Caption)
			p.ifRoom(func() { p.figure(figure.Figure(block), prefix) })
		case Table:
			p.ifRoom(func() { p.table(block, prefix, e.level == Detail) })
		}
	}
}

// ifRoom keeps what write adds only if the page then has room to spare.
func (p *page) ifRoom(write func()) {
	before := p.Len()
	if before < roomForData {
		write()
	}
	if p.Len() >= roomForData {
		p.Truncate(before)
		p.leftOut++
		if !bytes.HasSuffix(p.Bytes(), []byte(noRoom)) {
			p.put(noRoom)
		}
	}
}

func (p *page) figure(f figure.Figure, prefix string) {
	svg, err := f.Encode(figure.SVG, figure.Width)
	if err != nil {
		p.err = err
	}
	p.put(`<figure id="figure-%s"><div class="scroll" role="img" aria-label="%s">`, prefix+f.Name, f.Caption)
	p.Write(svg)
	p.put("</div>\n<figcaption>%s</figcaption>\n</figure>\n", f.Caption)
}

func (p *page) table(t Table, prefix string, folded bool) {
	opening, closing := `<div class="table">`+captionMarkup, markup("</div>\n")
	if folded {
		opening, closing = "<details><summary>%s</summary>", "</details>\n"
	}
	more := max(0, len(t.Rows)-maxRows)
	t.Rows = t.Rows[:len(t.Rows)-more]
	columns, rows := t.grid(view{detail: true})
	p.put(opening+`<div class="scroll"><table id="table-%s">`+"\n<thead>", t.Caption, prefix+t.Name)
	p.row("th", columns, rows[0])
	p.put("</thead><tbody>\n")
	for _, row := range rows[1:] {
		p.row("td", columns, row)
	}
	p.put("</tbody></table></div>\n")
	if more > 0 {
		p.put(`<p class="footnote">%s more rows are left out here. --format markdown has them all.</p>`,
			fmt.Sprint(more))
	}
	p.each(`<p class="footnote">%s</p>`+"\n", t.Footnotes...)
	p.put(closing)
}

func (p *page) row(tag markup, columns []column, row []string) {
	p.put("<tr>")
	for i, c := range columns {
		class := markup("")
		if c.interval {
			class = ` class="i"`
		} else if c.left {
			class = ` class="l"`
		}
		p.put("<"+tag+class+">%s</"+tag+">", row[i])
	}
	p.put("</tr>\n")
}
