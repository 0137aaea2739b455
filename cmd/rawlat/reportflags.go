package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
)

// report is one result, analysed and ready to print.
type report struct {
	result   any // what --json prints
	document document.Document
	name     string // of the file, where there are several
}

// tableFormat is the value of --format.
type tableFormat string

const (
	formatText     tableFormat = "text"
	formatMarkdown tableFormat = "markdown"
	formatLaTeX    tableFormat = "latex"
)

// reportFlags is the output flags of every command that ends by printing results.
// A command calls check before it does any work. The zero value prints to the terminal.
type reportFlags struct {
	json, detail bool
	format       tableFormat
	files        document.Files
}

func (f *reportFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.detail, "detail", false, "show every segment, interval and host fact")
	f.registerMedia(cmd)
}

func (f *reportFlags) registerMedia(cmd *cobra.Command) {
	f.format, f.files.Formats = formatText, []figure.Format{figure.SVG}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print one JSON document instead of tables")
	flags.Var(flagOf(&f.format, "NAME", oneOf(formatText, formatMarkdown, formatLaTeX)), "format", "print the tables as text, markdown or latex (default text)")
	flags.Var(flagOf(&f.files.Page, "FILE", parsePath), "html", "also write the report as one self-contained page")
	flags.Var(flagOf(&f.files.Folder, "DIR", parsePath), "figures", "also write the page's figures into this folder")
	flags.Var(flagOf(&f.files.Formats, "LIST", listOf(oneOf(figure.SVG, figure.PDF, figure.PNG))), "figure-format", "svg, pdf or png, or several (default svg)")
	cmd.MarkFlagsMutuallyExclusive("json", "format")
}

// parsePath refuses what is more likely a forgotten name than a file.
func parsePath(path string) (string, error) {
	if path == "" || path[0] == '-' {
		return "", errors.New("it needs a name to write to")
	}
	return path, nil
}

func (f *reportFlags) check(cmd *cobra.Command) error {
	if cmd.Flags().Changed("figure-format") && f.files.Folder == "" {
		return usageError{errors.New("--figure-format needs --figures DIR")}
	}
	return f.files.Check()
}

// show prints reports, and writes their page and figures. The JSON document of
// several is {"files": [...], "runs": [...]}. Repeats of one set-up also have
// "pooled", which in the other media stands for them all unless --detail is given.
func (f *reportFlags) show(cmd *cobra.Command, reports ...report) error {
	var names []string
	var results []any
	var documents []document.Document
	out, printed := cmd.OutOrStdout(), error(nil)
	several := map[string]any{}
	pooled := poolOf(reports)
	if pooled != nil {
		several["pooled"], documents = pooled.result, append(documents, pooled.document)
		if f.forPeople() {
			printed = document.Terminal(out, pooled.document, f.detail)
		}
		printed = cmp.Or(printed, text.Warn(cmd.ErrOrStderr(), pooled.document.Warnings))
	}
	for i, r := range reports {
		names, results = append(names, r.name), append(results, r.result)
		if pooled != nil && !f.detail {
			continue
		}
		if f.forPeople() && printed == nil {
			if r.name != "" {
				fmt.Fprintf(out, "%s== %s\n", text.When(i > 0 || pooled != nil, "\n"), text.Clean(r.name))
			}
			printed = document.Terminal(out, r.document, f.detail)
		}
		printed = cmp.Or(printed, text.Warn(cmd.ErrOrStderr(), r.document.Warnings))
		r.document.Title = text.When(r.name != "", r.name+": ") + r.document.Title
		documents = append(documents, r.document)
	}
	var err error
	switch {
	case f.json && len(reports) == 1:
		err = printJSON(out, results[0])
	case f.json:
		several["files"], several["runs"] = names, results
		err = printJSON(out, several)
	case f.format == formatMarkdown:
		_, err = io.WriteString(out, document.Markdown(documents, f.detail))
	case f.format == formatLaTeX:
		_, err = io.WriteString(out, document.LaTeX(documents, f.detail))
	}
	printed = cmp.Or(printed, err)
	figures, err := f.files.Write(documents)
	if err == nil && f.files.Page != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s\n", f.files.Page)
	}
	if err == nil && f.files.Folder != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote the figures (%d) to %s\n", figures, f.files.Folder)
	}
	return errors.Join(printed, err)
}

// poolOf returns the one report on repeats of one set-up, or nil if the reports are not that.
func poolOf(reports []report) *report {
	var runs []*analysis.Summary
	var names []string
	for _, r := range reports {
		run, ok := r.result.(*analysis.Summary)
		if !ok {
			return nil
		}
		runs, names = append(runs, run), append(names, r.name)
	}
	if len(runs) < 2 {
		return nil
	}
	pooled := analysis.Pool(runs)
	if pooled == nil {
		return nil
	}
	return &report{result: pooled, document: compose.Pooled(pooled, runs, names)}
}

// forPeople reports whether stdout is free for remarks.
func (f *reportFlags) forPeople() bool { return !f.json && cmp.Or(f.format, formatText) == formatText }
