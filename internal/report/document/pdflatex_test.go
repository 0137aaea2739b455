//go:build tex

package document

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// It needs Debian's texlive-latex-recommended, which is too large for every run of the checks:
//
//	go test -tags tex -run Pdflatex ./internal/report/document
func TestPdflatex(t *testing.T) {
	paper := "\\documentclass{article}\n\\usepackage{booktabs}\n\\begin{document}\n" +
		LaTeX(hardForTeX(), true) + "\\end{document}\n"
	cmd := exec.Command("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex")
	cmd.Dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(cmd.Dir, "paper.tex"), []byte(paper), 0o600); err != nil {
		t.Fatal(err)
	}
	if log, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log[max(0, len(log)-1500):])
	}
}
