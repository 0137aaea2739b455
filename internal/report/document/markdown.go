package document

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rawlat/rawlat/internal/report/text"
)

// Markdown returns the findings, warnings, tables and notes in GitHub's Markdown.
func Markdown(documents []Document, detail bool) string {
	var out strings.Builder
	paragraph := func(format string, texts ...string) {
		for _, words := range texts {
			if words != "" {
				fmt.Fprintf(&out, format+"\n\n", escapeMarkdown(words))
			}
		}
	}
	list := func(items []string) {
		for _, item := range items {
			fmt.Fprintf(&out, "- %s\n", escapeMarkdown(item))
		}
		if len(items) > 0 {
			out.WriteString("\n")
		}
	}
	for _, d := range documents {
		paragraph("## %s", d.Title)
		paragraph("%s", d.Subtitle)
		list(d.Findings)
		paragraph("> **Warning:** %s", d.Warnings...)
		v := view{detail: detail}
		for _, e := range d.shown(v) {
			switch block := e.Block.(type) {
			case List:
				paragraph("**%s**", block.Caption)
				list(block.sentences())
			case Verbatim:
				// Unlike a fence, an indented block cannot be closed from inside. It needs a
				// paragraph before it, or it would go on from a list.
				paragraph("**%s**", cmp.Or(block.Caption, "To paste"))
				out.WriteString(block.lines("    ") + "\n\n")
			case Table:
				paragraph("**%s**", block.Caption)
				out.WriteString(markdownTable(block.grid(v)) + "\n")
				paragraph("%s", block.Footnotes...)
			}
		}
	}
	return strings.TrimSuffix(out.String(), "\n")
}

func markdownTable(columns []column, rows [][]string) string {
	var out strings.Builder
	for i, row := range rows {
		for _, cell := range row {
			out.WriteString("| " + escapeMarkdown(cell) + " ")
		}
		out.WriteString("|\n")
		if i > 0 {
			continue
		}
		for _, c := range columns {
			out.WriteString(map[bool]string{true: "|:--", false: "|--:"}[c.left])
		}
		out.WriteString("|\n")
	}
	return out.String()
}

// escapeMarkdown defuses markup, the beginnings of lists, and what would become a link.
func escapeMarkdown(words string) string {
	words = strings.TrimSpace(text.Clean(words))
	afterNumber := len(words) - len(strings.TrimLeft(words, "0123456789"))
	var out strings.Builder
	for i, r := range words {
		rest := words[i:]
		endsWord := len(rest) == 1 || rest[1] == ' '
		switch {
		case strings.ContainsRune("\\`*_[]<>|~&#$@", r),
			i == 0 && (r == '+' || r == '-') && (endsWord || rest[1] == '-'),
			i > 0 && i == afterNumber && (r == '.' || r == ')') && endsWord,
			strings.HasPrefix(rest, "://"),
			r == '.' && strings.EqualFold(words[max(0, i-3):i], "www"):
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}
