package main

import (
	"errors"

	"github.com/spf13/cobra"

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
		Use:   "export FILE",
		Short: "Print every exchange of a result file, with its segments",
		Long: `Print one row for each exchange of a result file, with its round trip, components
and segments in nanoseconds. What was not measured is left empty. Of a mesh, print a
row for each pair, or a matrix.`,
		Example: `  rawlat export run.rawlat --format csv > run.csv
  rawlat export mesh.rawlat --matrix bandwidth --format gnuplot > bandwidth.dat`,
		Args: orSay(cobra.ExactArgs(1), "name one result file, as in: rawlat export run.rawlat"),
		RunE: func(cmd *cobra.Command, args []string) error {
			mesh.Gnuplot = format == "gnuplot"
			return exportFile(cmd, args[0], mesh)
		},
	}
	flags := cmd.Flags()
	flags.Var(flagOf(&format, "NAME", oneOf("csv", "gnuplot")), "format",
		"csv, or gnuplot for a mesh's matrix (default csv)")
	flags.Var(flagOf(&mesh.Matrix, "WHAT", oneOf(export.Latency, export.Bandwidth)), "matrix",
		"print a mesh as a matrix of latency or bandwidth, not a row a pair")
	flags.StringVar(&mesh.Series, "series", "",
		"the `NAME` of a mesh's series, such as 'tcp 1M' (default: the smallest size; for bandwidth the largest)")
	return cmd
}

func exportFile(cmd *cobra.Command, path string, mesh report.MeshOptions) (err error) {
	var warnings []string
	switch kind := store.KindOf(path); {
	case kind == record.KindMesh:
		warnings, err = report.ExportMesh(cmd.OutOrStdout(), path, mesh)
	case kind != "" && mesh != (report.MeshOptions{}):
		return usageError{errors.New("--matrix, --series and --format gnuplot are for the result of a mesh")}
	default:
		warnings, err = report.ExportExchanges(cmd.OutOrStdout(), path)
	}
	return errors.Join(err, text.Warn(cmd.ErrOrStderr(), warnings))
}
