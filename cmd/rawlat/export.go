package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newExport) }

func newExport() *cobra.Command {
	var mesh report.MeshOptions
	var format string
	cmd := &cobra.Command{
		Use:   "export FILE|FOLDER",
		Short: "Print every exchange of a result file, with its segments",
		Long: `Print one row for each exchange of a result file, with its round trip, components
and segments in nanoseconds. What was not measured is left empty. A folder gives all
its runs, with a column that names each. Of a mesh, print a row for each pair, or a
matrix. Of a run with --stages, --format folded or pprof prints its call chains.`,
		Example: `  rawlat export run.rawlat --format csv > run.csv
  rawlat export runs/ > runs.csv
  rawlat export mesh.rawlat --matrix bandwidth --format gnuplot > bandwidth.dat`,
		Args: orSay(cobra.ExactArgs(1), "name one result file or folder, as in: rawlat export run.rawlat"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format == "folded" || format == "pprof" {
				return exportStacks(cmd, args[0], format, mesh)
			}
			mesh.Gnuplot = format == "gnuplot"
			return exportFile(cmd, args[0], mesh)
		},
	}
	flags := cmd.Flags()
	flags.Var(flagOf(&format, "NAME", oneOf("csv", "gnuplot", "folded", "pprof")), "format",
		"csv, gnuplot for a mesh's matrix, or folded or pprof for call chains (default csv)")
	flags.Var(flagOf(&mesh.Matrix, "WHAT", oneOf(export.Latency, export.Bandwidth)), "matrix",
		"print a mesh as a matrix of latency or bandwidth, not a row a pair")
	flags.StringVar(&mesh.Series, "series", "",
		"the `NAME` of a series, such as 'tcp 1M' (default: of call chains, all; of a mesh, the smallest size, "+
			"or for bandwidth the largest)")
	return cmd
}

func exportStacks(cmd *cobra.Command, path, format string, options report.MeshOptions) error {
	out, write := cmd.OutOrStdout(), export.Folded
	if options.Matrix != "" {
		return usageError{errors.New("--matrix is for the result of a mesh")}
	}
	if format == "pprof" {
		if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			return usageError{errors.New("a profile is not text: send it to a file, as with > run.pb.gz")}
		}
		write = export.Pprof
	}
	warnings, err := report.ExportStacks(path, options.Series, func(all []*analysis.Series) error {
		return write(out, all)
	})
	return errors.Join(err, text.Warn(cmd.ErrOrStderr(), warnings))
}

func exportFile(cmd *cobra.Command, path string, mesh report.MeshOptions) (err error) {
	var warnings []string
	switch kind := store.KindOf(path); {
	case kind == record.KindMesh:
		warnings, err = report.ExportMesh(cmd.OutOrStdout(), path, mesh)
	case (kind != "" || isFolder(path)) && mesh != (report.MeshOptions{}):
		return usageError{errors.New("--matrix, --series and --format gnuplot are for the result of a mesh")}
	default:
		warnings, err = report.ExportExchanges(cmd.OutOrStdout(), path)
	}
	return errors.Join(err, text.Warn(cmd.ErrOrStderr(), warnings))
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
