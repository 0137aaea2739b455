//go:build manual

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/rawlat/rawlat/internal/sys/version"
)

// Only the packaging builds this command, so the product does not carry a man page generator.
func init() {
	commands = append(commands, func() *cobra.Command {
		return &cobra.Command{
			Use:    "manual DIR",
			Hidden: true,
			Args:   cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				root := cmd.Root()
				root.DisableAutoGenTag, root.CompletionOptions.HiddenDefaultCmd = true, true
				return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "rawlat " + version.String(), Manual: "rawlat"}, args[0])
			},
		}
	})
}
