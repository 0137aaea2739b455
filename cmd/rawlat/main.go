// Command rawlat measures network latency layer by layer and says where the time goes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/lab"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/internal/sys/version"
)

// commands is filled by each command's own file.
var commands []func() *cobra.Command

func main() {
	if err := privilege.Confine(); err != nil {
		fmt.Fprintln(os.Stderr, "rawlat:", err)
		os.Exit(int(statusFailed))
	}
	lab.KeepName()
	os.Exit(int(execute(context.Background(), newRoot(), os.Args[1:])))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "rawlat",
		Short: "Measure network latency layer by layer, and see where the time goes",
		Long: `Measure network latency layer by layer, and see where the time goes.

Start with 'rawlat lab', which needs no second host. Then 'run' measures a path,
'trace' your own program's round trips, and 'mesh' a whole cluster. 'watch' says
which network a job used, and 'check' whether a benchmark's figure can be true.

The manual is installed beside the program, in share/doc/rawlat.`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	for _, command := range commands {
		root.AddCommand(command())
	}
	groupHelp(root)
	return root
}

// execute runs one command line. Whatever fails before a command's RunE has
// begun is wrong usage.
func execute(ctx context.Context, root *cobra.Command, args []string) status {
	began := false
	for _, command := range root.Commands() {
		if run := command.RunE; run != nil {
			command.RunE = func(cmd *cobra.Command, args []string) error {
				if err := checkOutputNames(cmd); err != nil {
					return cmd.FlagErrorFunc()(cmd, err)
				}
				began = true
				return run(cmd, args)
			}
		}
	}
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return statusDone
	}
	if verdict, ok := errors.AsType[status](err); ok {
		return verdict
	}
	text.Printf(root.ErrOrStderr(), "rawlat: %v\n", err)
	if _, misused := errors.AsType[usageError](err); misused || !began {
		fmt.Fprintf(root.ErrOrStderr(), "See '%s --help'.\n", command.CommandPath())
		return statusUsage
	}
	return statusFailed
}
