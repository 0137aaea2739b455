package main

import (
	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/host/doctor"
	"github.com/rawlat/rawlat/internal/report"
)

func init() { commands = append(commands, newDoctor) }

func newDoctor() *cobra.Command {
	var flags reportFlags
	cmd := &cobra.Command{
		Use:   "doctor [IFACE...]",
		Short: "Say what this host can measure, and what will distort it",
		Long: `Try each layer and stamp source, and list the settings of this host and of its
interfaces that bear on latency. Nothing is sent and nothing is changed.`,
		Example: `  rawlat doctor
  rawlat doctor eth1 --json | jq '.. | objects | select(.concern)'`,
		RunE: func(cmd *cobra.Command, interfaces []string) error {
			found, err := doctor.Examine(new(pluginFlags).layers(), stamper, interfaces)
			if err != nil {
				return err
			}
			return flags.show(cmd, report.Of(found))
		},
	}
	cmd.Flags().BoolVar(&flags.JSON, "json", false, "print one JSON document instead of text")
	addVerify(cmd, &flags)
	return cmd
}
