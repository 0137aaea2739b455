package document

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gosimple/unidecode"
	"golang.org/x/text/unicode/norm"

	"github.com/rawlat/rawlat/internal/report/text"
)

const (
	rowsPerFloat = 40 // a float cannot break across pages
	longestCell  = 36 // a column with a longer one is set as paragraphs
	// LaTeX holds floats back until a page ends, and fails once 18 are waiting (52 in newer releases).
	mostWaitingFloats = 12
	// TeX fails on a box of over 16,383 points, and on a line of over 200,000 bytes.
	maxCell, maxSentence = 200, 1000 // letters
)

// LaTeX returns the tables as floats for booktabs, and the other text as comments.
func LaTeX(documents []Document, detail bool) string {
	var out strings.Builder
	comment := func(label string, lines ...string) {
		for _, line := range lines {
			fmt.Fprintf(&out, "%% %s%s\n", label, latexEscapes.Replace(shorten(text.Clean(line), maxLetters)))
		}
	}
	out.WriteString("% Needs \\usepackage{booktabs}\n")
	waiting := 0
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
				block.Caption = d.underConditions(block.Caption)
				for _, float := range floats(block, v, prefix(documents, i)) {
					if waiting == mostWaitingFloats {
						out.WriteString("\n\\clearpage\n")
						waiting = 0
					}
					out.WriteString(float)
					waiting++
				}
			}
		}
	}
	return out.String()
}

// figureFloatsStart begins the file of the figures' captions.
const figureFloatsStart = "% Each figure of rawlat's in this folder, with its caption."

// figureFloats returns a float for each figure of some documents.
func figureFloats(documents []Document) []byte {
	out := []byte(figureFloatsStart + "\n% Needs \\usepackage{graphicx}, \\graphicspath{{THIS-FOLDER/}}, " +
		"and --figure-format pdf or png.\n")
	count := 0
	for i, d := range documents {
		for _, f := range d.figures() {
			if count++; count%mostWaitingFloats == 0 {
				out = append(out, "\n\\clearpage\n"...)
			}
			out = fmt.Appendf(out, "\n\\begin{figure}\n\\includegraphics[width=\\linewidth]{%[1]s}\n"+
				"\\caption{%[2]s}\n\\label{fig:%[1]s}\n\\end{figure}\n",
				prefix(documents, i)+f.Name, sentence(d.underConditions(f.Caption)))
		}
	}
	return out
}

func sentence(words string) string {
	return latexEscapes.Replace(shorten(latinize(words), maxSentence))
}

// floats returns a table as one float, or as several if it is long.
func floats(table Table, v view, prefix string) (all []string) {
	columns, rows := table.grid(v)
	for _, row := range rows {
		for i := range row {
			row[i] = shorten(latinize(row[i]), maxCell)
		}
	}
	caption := fmt.Sprintf("\\caption{%s}\n\\label{tab:%s}", sentence(table.Caption), prefix+table.Name)
	for some := range slices.Chunk(rows[1:], rowsPerFloat) {
		var out strings.Builder
		fmt.Fprintf(&out, "\n\\begin{table}\n\\centering\\footnotesize\\setlength{\\tabcolsep}{2.5pt}\n%s\n", caption)
		fmt.Fprintf(&out, "\\begin{tabular}{%s}\n\\toprule\n%s\\midrule\n%s\\bottomrule\n\\end{tabular}\n",
			alignments(columns, some), latexRows(rows[:1]), latexRows(some))
		for _, footnote := range table.Footnotes {
			fmt.Fprintf(&out, "\\par\\smallskip %s\n", sentence(footnote))
		}
		all = append(all, out.String()+"\\end{table}\n")
		caption = fmt.Sprintf("\\caption{%s (continued)}", sentence(table.Caption))
	}
	return all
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
			lines += text.When(i > 0, " & ") + latexEscapes.Replace(row[i])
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
	`≤`, `$\leq$`, `≥`, `$\geq$`, `→`, `$\to$`,
)

// latinize returns clean text that pdflatex can set with no package. It transliterates the rest: "узел" becomes "uzel".
func latinize(words string) string {
	const (
		symbols  = "µ±×–—≤≥→†“”…·°" // of these, pdflatex or latexEscapes knows each
		notInOT1 = "ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲųſ"
	)
	var out strings.Builder
	for _, r := range norm.NFC.String(strings.ReplaceAll(text.Clean(words), "\u03bc", "µ")) {
		isLatin := 'À' <= r && r <= 'ſ' && !strings.ContainsRune(notInOT1, r)
		if r < utf8.RuneSelf || isLatin || strings.ContainsRune(symbols, r) {
			out.WriteRune(r)
			continue
		}
		spelled := unidecode.Unidecode(string(r))
		if spelled == "" || strings.ContainsFunc(spelled, func(r rune) bool { return r < ' ' || r > '~' }) {
			spelled = "?"
		}
		out.WriteString(spelled)
	}
	return out.String()
}
