package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
)

// Format is the medium of the standard output.
type Format string

// The formats.
const (
	Text     Format = "text"
	Markdown Format = "markdown"
	LaTeX    Format = "latex"
)

// Printer says in which media reports are wanted. The zero value prints to a terminal.
type Printer struct {
	JSON, Detail bool
	Format       Format
	Files        document.Files
}

// ForPeople reports whether the standard output is free for remarks.
func (p *Printer) ForPeople() bool { return !p.JSON && cmp.Or(p.Format, Text) == Text }

// Print prints reports and their warnings, and writes their page and figures. Repeats of
// one set-up are pooled into one report, which stands for them all unless Detail is set.
func (p *Printer) Print(stdout, stderr io.Writer, reports ...Report) error {
	setUps := setUpsOf(reports)
	var shown []Report
	var sideBySide []compose.SetUp
	for _, s := range setUps {
		shown = append(shown, s.Report)
		if p.Detail {
			shown = append(shown, s.repeats...)
		}
		if run, ok := s.Result.(*analysis.Summary); ok {
			sideBySide = append(sideBySide, compose.SetUp{Name: s.title, Summary: run})
		}
	}
	var documents []document.Document
	for _, r := range shown {
		r.Document.Title = text.When(r.Name != "", r.Name+": ") + r.Document.Title
		documents = append(documents, r.Document)
	}
	if len(sideBySide) > 1 {
		documents = slices.Insert(documents, 0, compose.SetUps(sideBySide))
	}
	// The files come first, as a reader such as head may end this process.
	p.Files.Private = slices.ContainsFunc(reports, func(r Report) bool { return r.Private })
	written, unwritten := p.Files.Write(documents)

	var err error
	for i, r := range shown {
		if p.ForPeople() && err == nil {
			if r.Name != "" {
				text.Printf(stdout, "%s== %s\n", text.When(i > 0, "\n"), text.Clean(r.Name))
			}
			if r.Document.Screen > 0 {
				r.Document.Screen -= len(written) // each takes a line below
			}
			err = document.Terminal(stdout, r.Document, p.Detail)
		}
	}
	// A pooled report has the warnings of all its runs.
	err = cmp.Or(err, text.Warn(stderr, warningsOf(list.Map(setUps, func(s setUp) Report { return s.Report }))))
	switch {
	case p.JSON:
		err = cmp.Or(WriteJSON(stdout, jsonOf(reports, setUps)), err)
	case p.Format == Markdown:
		_, err = io.WriteString(stdout, document.Markdown(documents, p.Detail))
	case p.Format == LaTeX:
		_, err = io.WriteString(stdout, document.LaTeX(documents, p.Detail))
	}
	for _, what := range written {
		fmt.Fprintln(stderr, "Wrote", text.Clean(what))
	}
	if errors.Is(err, syscall.EPIPE) { // the reader has all that it wants
		err = nil
	}
	return errors.Join(err, unwritten)
}

// warningsOf returns each warning of some reports once, with the files that raise it unless all do.
func warningsOf(reports []Report) []string {
	if len(reports) == 1 {
		return reports[0].Document.Warnings
	}
	runs := list.Map(reports, func(r Report) *analysis.Summary {
		warned := &analysis.Summary{}
		if run, ok := r.Result.(*analysis.Summary); ok {
			warned.Codes, warned.Concerns = run.Codes, run.Concerns
		}
		warned.Warnings = r.Document.Warnings
		return warned
	})
	return list.Map(compare.Warnings(runs), func(w compare.Warning) string {
		names := list.Map(w.Runs, func(i int) string { return reports[i].Name })
		return text.When(len(names) < len(reports), list.Names(names)+": ") + w.Sentence
	})
}

// jsonOf returns the one document that --json prints.
func jsonOf(reports []Report, setUps []setUp) any {
	if len(reports) == 1 {
		return reports[0].Result
	}
	type repeats struct {
		Files  []string `json:"files"`
		Pooled any      `json:"pooled,omitempty"`
	}
	var several struct {
		repeats
		SetUps []repeats `json:"set_ups,omitempty"`
		Runs   []any     `json:"runs"`
	}
	for _, r := range reports {
		several.Files, several.Runs = append(several.Files, r.Name), append(several.Runs, r.Result)
	}
	for _, s := range setUps {
		switch {
		case s.repeats == nil:
		case len(setUps) == 1:
			several.Pooled = s.Result
		default:
			files := list.Map(s.repeats, func(r Report) string { return r.Name })
			several.SetUps = append(several.SetUps, repeats{files, s.Result})
		}
	}
	return several
}

// WriteJSON writes a result as indented JSON that is harmless on a terminal.
func WriteJSON(out io.Writer, result any) error {
	escaped := text.EscapeJSON(out)
	if large, ok := result.(interface{ WriteJSON(io.Writer) error }); ok {
		return cmp.Or(large.WriteJSON(escaped), escaped.Close())
	}
	encoder := json.NewEncoder(escaped)
	encoder.SetIndent("", "  ")
	return cmp.Or(encoder.Encode(result), escaped.Close())
}
