package main

import (
	"github.com/spf13/cobra"
)

func init() { commands = append(commands, newReport) }

func newReport() *cobra.Command {
	var flags reportFlags
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Print the results in result files, or in folders of them",
		Long: `Print the results that run, lab, mesh, trace or watch saved, as text, Markdown,
LaTeX, JSON, a page or figures. Repeats of one set-up are pooled.`,
		Example: `  rawlat report run.rawlat
  rawlat report run.rawlat --detail
  rawlat report run.rawlat --html run.html
  rawlat report run.rawlat --format latex --figures fig --figure-format pdf > tables.tex
  rawlat report run.rawlat --json | jq '.series[].rtt_ns.p50'`,
		Args: orSay(cobra.MinimumNArgs(1), "name a result file or a folder of them, as in: rawlat report run.rawlat"),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := flags.check(cmd); err != nil {
				return err
			}
			return flags.showFiles(cmd, paths...)
		},
	}
	flags.register(cmd)
	return cmd
}
