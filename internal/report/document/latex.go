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

// LaTeX returns the tables as floats for booktabs, and the other text as comments.
func LaTeX(documents []Document, detail bool) string {
	var out strings.Builder
	comment := func(label string, lines ...string) {
		for _, line := range lines {
			fmt.Fprintf(&out, "%% %s%s\n", label, escapeLaTeX(line))
		}
	}
	out.WriteString("% Needs \\usepackage{booktabs}\n")
	for i, d := range documents {
		out.WriteString("\n")
		comment("", slices.Concat([]string{d.Title, d.Subtitle}, d.Findings)...)
		comment("Warning: ", d.Warnings...)
		v := view{detail: detail}
		for _, e := range d.shown(v) {
			switch block := e.Block.(type) {
			case List:
				comment("", block.sentences()...)
			case Verbatim:
				comment("", strings.Split(block.Text, "\n")...)
			case Table:
				floats(&out, block, v, prefix(documents, i))
			}
		}
	}
	return out.String()
}

func floats(out *strings.Builder, table Table, v view, prefix string) {
	columns, rows := table.grid(v)
	caption := fmt.Sprintf("\\caption{%s}\n\\label{tab:%s}", escapeLaTeX(table.Caption), prefix+table.Name)
	for some := range slices.Chunk(rows[1:], rowsPerFloat) {
		fmt.Fprintf(out, "\n\\begin{table}\n\\centering\\footnotesize\\setlength{\\tabcolsep}{2.5pt}\n%s\n", caption)
		fmt.Fprintf(out, "\\begin{tabular}{%s}\n\\toprule\n%s\\midrule\n%s\\bottomrule\n\\end{tabular}\n",
			alignments(columns, some), latexRows(rows[:1]), latexRows(some))
		for _, footnote := range table.Footnotes {
			fmt.Fprintf(out, "\\par\\smallskip %s\n", escapeLaTeX(footnote))
		}
		out.WriteString("\\end{table}\n")
		caption = fmt.Sprintf("\\caption{%s (continued)}", escapeLaTeX(table.Caption))
	}
}

func alignments(columns []column, rows [][]string) (spec string) {
	for i, c := range columns {
		switch {
		case !c.left:
			spec += "r"
		case slices.ContainsFunc(rows, func(row []string) bool { return utf8.RuneCountInString(row[i]) > longestCell }):
			spec += "p{0.25\\linewidth}"
		default:
			spec += "l"
		}
	}
	return spec
}

func latexRows(rows [][]string) (lines string) {
	for _, row := range rows {
		for i := range row {
			lines += text.When(i > 0, " & ") + escapeLaTeX(row[i])
		}
		lines += " \\\\\n"
	}
	return lines
}

// A bracket or star at the start of a row would be an argument of the \\ before it.
var latexEscapes = strings.NewReplacer(
	`\`, `\textbackslash{}`, `{`, `\{`, `}`, `\}`, `$`, `\$`, `&`, `\&`, `#`, `\#`, `%`, `\%`, `_`, `\_`,
	`^`, `\textasciicircum{}`, `~`, `\textasciitilde{}`, `<`, `\textless{}`, `>`, `\textgreater{}`, `|`, `\textbar{}`,
	`[`, `{[}`, `]`, `{]}`, `*`, `{*}`, "`", `\textasciigrave{}`, `"`, `{''}`, `--`, `-{}-{}`,
	`µ`, `\textmu{}`, `±`, `$\pm$`, `×`, `$\times$`, `–`, `--`, "\uFFFD", `?`,
)

func escapeLaTeX(words string) string { return latexEscapes.Replace(text.Clean(words)) }
