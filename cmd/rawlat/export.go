package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/internal/report/text"
)

func init() { commands = append(commands, newExport) }

func newExport() *cobra.Command {
	var mesh meshExportFlags
	cmd := &cobra.Command{
		Use:   "export FILE",
		Short: "Print every exchange of a result file, with its segments",
		Long: `Print one row for each exchange of a result file, with its round trip, components
and segments in nanoseconds. What was not measured is left empty. Of a mesh, print a
row for each pair, or a matrix.`,
		Example: "  rawlat export run.rawlat --format csv > run.csv\n  rawlat export mesh.rawlat --matrix bandwidth --format gnuplot > bandwidth.dat",
		Args:    orSay(cobra.ExactArgs(1), "name one result file, as in: rawlat export run.rawlat"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if done, err := mesh.print(cmd, args[0]); done {
				return err
			}
			if done, err := exportTrace(cmd, args[0]); done {
				return err
			}
			in, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer in.Close()
			warnings, err := export.CSV(cmd.OutOrStdout(), in)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			return text.Warn(cmd.ErrOrStderr(), warnings)
		},
	}
	mesh.register(cmd)
	return cmd
}
