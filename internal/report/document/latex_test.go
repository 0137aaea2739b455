package document

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
)

// hardForTeX has every character that can be shown, very long texts, and more tables than LaTeX can hold back.
func hardForTeX() []Document {
	long := strings.Repeat("节点 W", 100_000)
	d := Document{Title: "узел-1 " + long, Warnings: []string{long}}
	letters := Table{Name: "letters", Caption: "From узел-1 to 节点 in Zu\u0308rich"}
	var cell []rune
	for r := range rune(0x1FFFF) {
		if unicode.IsGraphic(r) {
			cell = append(cell, r)
		}
		if len(cell) == 20 {
			letters.Add(Words("name", string(cell)))
			cell = nil
		}
	}
	wide := Table{Name: "wide", Caption: long, Footnotes: []string{long}}
	for range rowsPerFloat {
		wide.Add(Words(long, long), Number("number", long))
	}
	d.Add(Always, letters, wide)
	for i := range 100 {
		small := Table{Name: fmt.Sprint("small-", i), Caption: "Small"}
		small.Add(Number("µs", "1"))
		d.Add(Always, small)
	}
	return []Document{d}
}

// TestPdflatex, under the build tag tex, compiles the same text.
func TestLaTeXKeepsWithinWhatPdflatexCanSet(t *testing.T) {
	latex := LaTeX(hardForTeX(), true)
	if want := `\caption{From uzel-1 to Jie Dian  in Zürich}`; !strings.Contains(latex, want) || !strings.Contains(latex, "% узел-1") {
		t.Errorf("no %s, or no comment with the true name:\n%.300s", want, latex)
	}
	for line := range strings.Lines(latex) {
		beyondLatin := func(r rune) bool { return r > 'ž' && !strings.ContainsRune("—†“”…", r) }
		if len(line) > 100_000 || line[0] != '%' && strings.ContainsFunc(line, beyondLatin) {
			t.Fatalf("pdflatex cannot set this line of %d bytes: %.200s", len(line), line)
		}
	}
	for page := range strings.SplitSeq(latex, `\clearpage`) {
		if waiting := strings.Count(page, `\begin{table}`); waiting > 18 {
			t.Fatalf("%d floats may be waiting", waiting)
		}
	}
}
