package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
)

// report is one result, analysed and ready to print.
type report struct {
	document any // what --json prints
	warnings []string
	text     func(out io.Writer, detail bool) error
	// page gives the findings, tables and figures for --html, --figures and
	// --format. Without it they show the text.
	page func() document.Document
	name string // of the file, where there are several
}

func (r report) composed() (page document.Document, err error) {
	if r.page != nil {
		page = r.page()
	} else {
		var tables strings.Builder
		err = r.text(&tables, true)
		page = document.Document{Title: "rawlat report", Warnings: r.warnings, Sections: []document.Section{{Verbatim: tables.String()}}}
	}
	if r.name != "" {
		page.Title = r.name + ": " + page.Title
	}
	return page, err
}

// tableFormat is the value of --format.
type tableFormat string

const (
	formatText     tableFormat = "text"
	formatMarkdown tableFormat = "markdown"
	formatLaTeX    tableFormat = "latex"
)

// reportFlags is the output flags of every command that ends by printing results.
// A command calls check before it does any work.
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
// several is {"files": [...], "runs": [...]}.
func (f *reportFlags) show(cmd *cobra.Command, reports ...report) error {
	var pages []document.Document
	if f.files.Wanted() || f.format != formatText {
		for _, r := range reports {
			page, err := r.composed()
			if err != nil {
				return err
			}
			pages = append(pages, page)
		}
	}
	printed := f.printAll(cmd, reports, pages)
	figures, err := f.files.Write(pages)
	if err == nil && f.files.Page != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s\n", f.files.Page)
	}
	if err == nil && f.files.Folder != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote the figures (%d) to %s\n", figures, f.files.Folder)
	}
	return errors.Join(printed, err)
}

// forPeople reports whether stdout is free for remarks.
func (f *reportFlags) forPeople() bool { return !f.json && f.format == formatText }

func (f *reportFlags) printAll(cmd *cobra.Command, reports []report, pages []document.Document) (err error) {
	out := cmd.OutOrStdout()
	var names []string
	var documents []any
	for i, r := range reports {
		if names, documents = append(names, r.name), append(documents, r.document); f.forPeople() {
			if r.name != "" {
				fmt.Fprintf(out, "%s== %s\n", strings.Repeat("\n", min(i, 1)), text.Clean(r.name))
			}
			if err := r.text(out, f.detail); err != nil {
				return err
			}
		}
		if err := text.Warn(cmd.ErrOrStderr(), r.warnings); err != nil {
			return err
		}
	}
	switch {
	case f.json && len(reports) == 1:
		err = printJSON(out, documents[0])
	case f.json:
		err = printJSON(out, map[string]any{"files": names, "runs": documents})
	case f.format == formatMarkdown:
		_, err = io.WriteString(out, document.Markdown(pages, f.detail))
	case f.format == formatLaTeX:
		_, err = io.WriteString(out, document.LaTeX(pages, f.detail))
	}
	return err
}
