package document

import (
	"bytes"
	_ "embed" // the page's templates
	"html/template"
	"regexp"
	"strings"

	"github.com/rawlat/rawlat/internal/render/figure"
	"github.com/rawlat/rawlat/internal/render/text"
	"github.com/rawlat/rawlat/internal/version"
)

const (
	// A page stays small enough to attach to a ticket. Figures and tables get
	// roomForData, and the rest is for the sentences of later documents.
	roomForData  = 2_400_000
	roomForWords = 2_800_000
	maxRows      = 500
)

//go:embed page.html
var pageSource string

// page is an HTML page being written.
type page struct {
	bytes.Buffer
	templates *template.Template
	err       error
	leftOut   int // figures and tables
}

// HTML returns one self-contained page that needs no script and no network.
func HTML(documents ...Document) ([]byte, error) {
	templates, err := template.New("").Funcs(template.FuncMap{
		"clean": text.Clean, "lines": cleanLines, "sentence": markQuantities,
	}).Parse(pageSource)
	if err != nil {
		return nil, err
	}
	p := &page{templates: templates}
	p.put("start", documents[0].Title, roomForWords)
	shown := 0
	for i, d := range documents {
		if !p.put("opening", d, roomForWords) {
			break
		}
		for _, section := range d.Sections {
			p.section(section, prefix(documents, i))
		}
		shown++
	}
	p.WriteString("\n")
	footer := struct {
		Version          string
		LeftOut, Reports int
	}{version.String(), p.leftOut, len(documents) - shown}
	p.put("end", footer, p.Len()+4096)
	return p.Bytes(), p.err
}

// put appends a template's output unless the page would then be over the limit.
func (p *page) put(name string, data any, limit int) bool {
	before := p.Len()
	if err := p.templates.ExecuteTemplate(p, name, data); err != nil {
		p.err = err
	}
	if p.Len() > limit {
		p.Truncate(before)
		return false
	}
	return true
}

func (p *page) section(s Section, prefix string) {
	if s.Empty() || !p.put("heading", s, roomForWords) {
		return
	}
	before := p.leftOut
	for _, f := range s.Figures {
		if p.Len() > roomForData || !p.figure(f, prefix) {
			p.leftOut++
		}
	}
	for _, t := range s.Tables {
		if len(t.Rows) > 0 && !p.table(t, prefix) {
			p.leftOut++
		}
	}
	if !p.put("notes", s, roomForWords) {
		p.leftOut++
	}
	if p.leftOut > before {
		p.put("gap", nil, roomForWords)
	}
}

func (p *page) figure(f figure.Figure, prefix string) bool {
	svg, err := f.Encode(figure.SVG)
	if err != nil {
		p.err = err
	}
	return p.put("figure", struct {
		Anchor, Caption string
		SVG             template.HTML
	}{prefix + f.Name, f.Caption, template.HTML(svg)}, roomForData)
}

func (p *page) table(t Table, prefix string) bool {
	more := max(0, len(t.Rows)-maxRows)
	t.Rows, t.Name = t.Rows[:len(t.Rows)-more], prefix+t.Name
	cells := t.cells()
	return p.put("table", struct {
		Table
		Top  []cell
		Body [][]cell
		More int
	}{t, cells[0], cells[1:], more}, roomForData)
}

func cleanLines(verbatim string) string {
	lines := strings.Split(verbatim, "\n")
	for i := range lines {
		lines[i] = text.Clean(lines[i])
	}
	return strings.Join(lines, "\n")
}

// markQuantities escapes a sentence and sets its times and shares in bold, except those in brackets.
func markQuantities(sentence string) template.HTML {
	quantity := regexp.MustCompile(`\([^)]*\)|\b[0-9][0-9.,]*(%| [nµm]?s\b| [kMG]bit/s)`)
	return template.HTML(quantity.ReplaceAllStringFunc(template.HTMLEscapeString(text.Clean(sentence)), func(found string) string {
		if found[0] == '(' {
			return found
		}
		return "<b>" + found + "</b>"
	}))
}
