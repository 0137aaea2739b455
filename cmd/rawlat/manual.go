//go:build manual

package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/rawlat/rawlat/internal/sys/version"
)

// Only the packaging builds this command, so the product does not carry a man page generator.
func init() {
	commands = append(commands, func() *cobra.Command {
		return &cobra.Command{
			Use:    "manual DIR",
			Hidden: true,
			Args:   cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error {
				root := newRoot() // a fresh one lacks cobra's own commands, which need no pages
				root.DisableAutoGenTag = true
				for _, command := range append(root.Commands(), root) {
					describeFlags(command)
				}
				header := &doc.GenManHeader{Section: "1", Source: "rawlat " + version.String(), Manual: "rawlat"}
				return doc.GenManTree(root, header, args[0])
			},
		}
	})
}

// describeFlags moves a command's flags into its description, worded as --help has them. Cobra's own
// list shows a flag's zero value where its argument belongs, as in "--sizes=" and "--ssh[=false]".
func describeFlags(command *cobra.Command) {
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	if command.Long == "" {
		command.Long = command.Short + "."
	}
	command.Long += "\n\n# OPTIONS\n"
	command.Use = strings.TrimPrefix(command.UseLine(), "rawlat ")
	if !command.HasParent() {
		command.Use = "rawlat COMMAND [flags]"
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		alone := pflag.NewFlagSet("", pflag.ContinueOnError)
		alone.AddFlag(flag)
		name, usage, _ := strings.Cut(strings.TrimSpace(alone.FlagUsages()), "  ")
		command.Long += fmt.Sprintf("\n**%s**\n: %s\n", name, strings.TrimSpace(usage))
		flag.Hidden = true
	})
}
