// Package text writes results for a terminal of 80 columns.
package text

import (
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
	"golang.org/x/term"
)

const width = 80

// Clean makes text from a file harmless: whatever could move the cursor,
// change colours or reorder a line becomes a replacement character.
func Clean(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// Warn writes warnings, wrapped and cleaned.
func Warn(out io.Writer, warnings []string) error {
	p := newPage(out)
	for _, warning := range warnings {
		p.wrap("warning: ", warning)
	}
	return p.flush()
}

// style is the parameters of an ANSI escape sequence.
type style string

const (
	plain style = ""
	bold  style = "1"
	faint style = "2"
)

// page collects output, so that a failed write needs checking only once.
type page struct {
	strings.Builder
	out    io.Writer
	colour bool
}

func newPage(out io.Writer) *page {
	file, ok := out.(*os.File)
	colour := ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return &page{out: out, colour: colour}
}

func (p *page) flush() error {
	_, err := io.WriteString(p.out, p.String())
	return err
}

func (p *page) paint(s style, text string) string {
	if !p.colour || s == plain || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// line writes text that is already clean.
func (p *page) line(text string) { p.WriteString(strings.TrimRight(text, " ") + "\n") }

// heading starts a section.
func (p *page) heading(title string) {
	p.blank()
	for _, line := range fold(Clean(title), width) {
		p.line(p.paint(bold, line))
	}
}

func (p *page) blank() {
	if p.Len() > 0 && !strings.HasSuffix(p.String(), "\n\n") {
		p.line("")
	}
}

// wrap writes a paragraph that hangs from a label.
func (p *page) wrap(label, text string) {
	indent := columns(label)
	for _, line := range fold(Clean(text), width-indent) {
		p.line(label + line)
		label = spaces(indent)
	}
}

// fold breaks text at spaces, and within a word that is longer than a line.
func fold(text string, limit int) []string {
	var lines []string
	line, used := "", 0
	for word := range strings.FieldsSeq(text) {
		if used > 0 && used+1+columns(word) > limit {
			lines, line, used = append(lines, line), "", 0
		} else if used > 0 {
			line, used = line+" ", used+1
		}
		for letters := uniseg.NewGraphemes(word); letters.Next(); {
			if used+letters.Width() > limit {
				lines, line, used = append(lines, line), "", 0
			}
			line, used = line+letters.Str(), used+letters.Width()
		}
	}
	return append(lines, line)
}

func columns(text string) int { return uniseg.StringWidth(text) }

func spaces(n int) string { return strings.Repeat(" ", max(0, n)) }
