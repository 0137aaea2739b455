package document

import (
	"fmt"
	"strings"

	"github.com/rawlat/rawlat/internal/report/text"
)

// Markdown returns the findings, warnings and tables in GitHub's Markdown.
func Markdown(documents []Document, detail bool) string {
	var out strings.Builder
	paragraph := func(format, words string) {
		if words != "" {
			fmt.Fprintf(&out, format+"\n\n", escapeMarkdown(words))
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
		for _, warning := range d.Warnings {
			paragraph("> **Warning:** %s", warning)
		}
		for table := range d.tables(detail) {
			paragraph("**%s**", table.Caption)
			out.WriteString(markdownTable(table.cells()) + "\n")
			for _, footnote := range table.Footnotes {
				paragraph("%s", footnote)
			}
		}
		for _, section := range d.Sections {
			list(section.Notes)
			if section.Verbatim != "" {
				paragraph("**%s**", section.Title)
				// Unlike a fence, an indented block cannot be closed from inside.
				out.WriteString("    " + strings.ReplaceAll(cleanLines(section.Verbatim), "\n", "\n    ") + "\n\n")
			}
		}
	}
	return strings.TrimSuffix(out.String(), "\n")
}

func markdownTable(rows [][]cell) string {
	var out strings.Builder
	for i, row := range rows {
		for _, c := range row {
			out.WriteString("| " + escapeMarkdown(c.Text) + " ")
		}
		out.WriteString("|\n")
		if i > 0 {
			continue
		}
		for _, c := range row {
			out.WriteString(map[bool]string{true: "|:--", false: "|--:"}[c.Left])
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
