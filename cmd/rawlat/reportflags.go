package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/store"
)

// reportFlags is the output flags of every command that ends by printing results.
// A command calls check before it does any work. The zero value prints to the terminal.
type reportFlags struct {
	report.Printer
	// shown, if set, is given each report, for a command whose exit status depends on it.
	shown func(report.Report)
}

func (f *reportFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Detail, "detail", false, "show every table, note, segment and host fact")
	f.registerMedia(cmd)
}

func (f *reportFlags) registerMedia(cmd *cobra.Command) {
	f.Files.Formats = []figure.Format{figure.SVG}
	flags := cmd.Flags()
	flags.BoolVar(&f.JSON, "json", false, "print one JSON document instead of tables")
	flags.Var(flagOf(&f.Format, "NAME", oneOf(report.Text, report.Markdown, report.LaTeX)), "format",
		"print the tables as text, markdown or latex (default text)")
	flags.Var(flagOf(&f.Files.Page, "FILE", parsePath), "html", "also write the report as one self-contained page")
	flags.Var(flagOf(&f.Files.Folder, "DIR", parsePath), "figures", "also write the page's figures into this folder")
	flags.Var(flagOf(&f.Files.Formats, "LIST", listOf(oneOf(figure.SVG, figure.PDF, figure.PNG))), "figure-format",
		"svg, pdf or png, or several (default svg)")
	flags.Var(flagOf(&f.Files.Width, "WIDTH", figure.ParseWidth), "figure-width",
		"lay the figures out to be printed this wide: column, or as 8.5cm or 3.5in (default 7.5in)")
	cmd.MarkFlagsMutuallyExclusive("json", "format")
}

// parsePath refuses an empty name, as from a variable that is not set.
func parsePath(path string) (string, error) {
	if path == "" {
		return "", errors.New("it needs a name to write to")
	}
	return path, nil
}

func (f *reportFlags) check(cmd *cobra.Command) error {
	for _, name := range []string{"figure-format", "figure-width"} {
		if cmd.Flags().Changed(name) && f.Files.Folder == "" {
			return usageError{errors.New("--" + name + " needs --figures DIR")}
		}
	}
	return f.Files.Prepare()
}

// show prints reports, and writes their page and figures.
func (f *reportFlags) show(cmd *cobra.Command, reports ...report.Report) error {
	for _, r := range reports {
		if f.shown != nil {
			f.shown(r)
		}
	}
	return f.Print(cmd.OutOrStdout(), cmd.ErrOrStderr(), reports...)
}

// showFiles reports on result files and folders of them.
func (f *reportFlags) showFiles(cmd *cobra.Command, paths ...string) error {
	reports, err := process.UntilInterrupted(cmd.Context(), func() ([]report.Report, error) {
		return report.Open(paths...)
	})
	if err != nil {
		return err
	}
	return f.show(cmd, reports...)
}

// showSaved reports on a measurement that has just ended, if it measured anything, and says where it is.
func (f *reportFlags) showSaved(cmd *cobra.Command, saved store.Saved) error {
	if saved.Source == "" {
		return nil
	}
	defer f.sayWhere(cmd, saved.Name)
	return f.showFiles(cmd, saved.Source)
}

func (f *reportFlags) sayWhere(cmd *cobra.Command, name string) {
	out := cmd.OutOrStdout()
	if !f.ForPeople() {
		out = cmd.ErrOrStderr()
	}
	if name != "" {
		text.Printf(out, "\nSaved to %s\n", text.Clean(name))
	}
}
