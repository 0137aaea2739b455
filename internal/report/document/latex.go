package document

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rawlat/rawlat/internal/report/text"
)

const (
	rowsPerFloat = 40 // a float cannot break across pages
	longestCell  = 36 // a column with a longer one is set as paragraphs
)

// LaTeX returns the tables as floats for booktabs, after the findings, warnings and verbatim text as comments.
func LaTeX(documents []Document, detail bool) string {
	var out strings.Builder
	out.WriteString("% Needs \\usepackage{booktabs}\n")
	for i, d := range documents {
		out.WriteString("\n")
		for _, line := range slices.Concat([]string{d.Title, d.Subtitle}, d.Findings) {
			fmt.Fprintf(&out, "%% %s\n", escapeLaTeX(line))
		}
		for _, warning := range d.Warnings {
			fmt.Fprintf(&out, "%% Warning: %s\n", escapeLaTeX(warning))
		}
		for _, section := range d.Sections {
			for line := range strings.Lines(section.Verbatim) {
				fmt.Fprintf(&out, "%% %s\n", escapeLaTeX(strings.TrimSuffix(line, "\n")))
			}
		}
		for table := range d.tables(detail) {
			cells := table.cells()
			caption := fmt.Sprintf("\\caption{%s}\n\\label{tab:%s}", escapeLaTeX(table.Caption), prefix(documents, i)+table.Name)
			for rows := range slices.Chunk(cells[1:], rowsPerFloat) {
				fmt.Fprintf(&out, "\n\\begin{table}\n\\centering\\footnotesize\\setlength{\\tabcolsep}{2.5pt}\n%s\n%s", caption, tabular(cells[0], rows))
				for _, footnote := range table.Footnotes {
					fmt.Fprintf(&out, "\\par\\smallskip %s\n", escapeLaTeX(footnote))
				}
				out.WriteString("\\end{table}\n")
				caption = fmt.Sprintf("\\caption{%s (continued)}", escapeLaTeX(table.Caption))
			}
		}
	}
	return out.String()
}

func tabular(head []cell, rows [][]cell) string {
	var out strings.Builder
	out.WriteString("\\begin{tabular}{")
	for column, c := range head {
		switch {
		case !c.Left:
			out.WriteString("r")
		case slices.ContainsFunc(rows, func(row []cell) bool { return utf8.RuneCountInString(row[column].Text) > longestCell }):
			out.WriteString("p{0.25\\linewidth}")
		default:
			out.WriteString("l")
		}
	}
	line := func(row []cell) {
		texts := make([]string, len(row))
		for i, c := range row {
			texts[i] = escapeLaTeX(c.Text)
		}
		out.WriteString(strings.Join(texts, " & ") + " \\\\\n")
	}
	out.WriteString("}\n\\toprule\n")
	line(head)
	out.WriteString("\\midrule\n")
	for _, row := range rows {
		line(row)
	}
	out.WriteString("\\bottomrule\n\\end{tabular}\n")
	return out.String()
}

// A bracket or star at the start of a row would be an argument of the \\ before it.
var latexEscapes = strings.NewReplacer(
	`\`, `\textbackslash{}`, `{`, `\{`, `}`, `\}`, `$`, `\$`, `&`, `\&`, `#`, `\#`, `%`, `\%`, `_`, `\_`,
	`^`, `\textasciicircum{}`, `~`, `\textasciitilde{}`, `<`, `\textless{}`, `>`, `\textgreater{}`, `|`, `\textbar{}`,
	`[`, `{[}`, `]`, `{]}`, `*`, `{*}`, "`", `\textasciigrave{}`, `"`, `{''}`, `--`, `-{}-{}`,
	`µ`, `\textmu{}`, `±`, `$\pm$`, `×`, `$\times$`, `–`, `--`, "\uFFFD", `?`,
)

func escapeLaTeX(words string) string { return latexEscapes.Replace(text.Clean(words)) }
