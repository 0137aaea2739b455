// Package text makes text from a file or a peer safe to show, and wraps it for a terminal.
package text

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
)

// Width is the number of columns that rawlat uses of a terminal.
const Width = 80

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

// Printf is fmt.Fprintf for a message that may quote a name or a file. It is cleaned, but keeps its lines and tabs.
func Printf(out io.Writer, format string, args ...any) {
	_, _ = io.WriteString(out, strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf(format, args...)))
}

// Warn writes warnings, wrapped and cleaned.
func Warn(out io.Writer, warnings []string) error {
	const label = "warning: "
	for _, warning := range warnings {
		if _, err := io.WriteString(out, Wrap(label, Clean(warning), len(label))+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// Wrap appends clean text to the start of a line, and indents the lines that follow.
// It breaks at spaces, and within a word that is longer than a line.
func Wrap(start, text string, indent int) string {
	var out strings.Builder
	out.WriteString(start)
	used, gap := Columns(start), 0
	newLine := func() {
		out.WriteString("\n" + Spaces(indent))
		used, gap = indent, 0
	}
	for word := range strings.FieldsSeq(text) {
		if gap > 0 && used+gap+Columns(word) > Width {
			newLine()
		}
		out.WriteString(Spaces(gap))
		used += gap
		for letters := uniseg.NewGraphemes(word); letters.Next(); {
			if used+letters.Width() > Width {
				newLine()
			}
			out.WriteString(letters.Str())
			used += letters.Width()
		}
		gap = 1
	}
	return out.String()
}

// Columns returns how wide a text is on a terminal.
func Columns(text string) int { return uniseg.StringWidth(text) }

// Spaces returns n spaces, or none if n is negative.
func Spaces(n int) string { return strings.Repeat(" ", max(0, n)) }

// When returns text or nothing, for what only some cells and sentences have.
func When(applies bool, text string) string {
	if applies {
		return text
	}
	return ""
}
