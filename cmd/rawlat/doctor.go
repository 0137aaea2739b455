package main

import (
	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/host/doctor"
)

func init() { commands = append(commands, newDoctor) }

func newDoctor() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [IFACE...]",
		Short: "Say what this host can measure, and what will distort it",
		Long: `Try each layer and stamp source, and list the settings of this host and of its
interfaces that bear on latency. Nothing is sent and nothing is changed.`,
		Example: `  rawlat doctor
  rawlat doctor eth1 --json | jq '.. | objects | select(.concern)'`,
		RunE: func(cmd *cobra.Command, interfaces []string) error {
			report, err := doctor.Examine(new(pluginFlags).layers(), stamper, interfaces)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), report)
			}
			return report.Write(cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON document instead of text")
	return cmd
}
