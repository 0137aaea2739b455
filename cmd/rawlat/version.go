package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/sys/version"
)

func init() { commands = append(commands, newVersion) }

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the release and the commit that this program was built from",
		Example: "  rawlat version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "rawlat", version.String())
			return err
		},
	}
}
