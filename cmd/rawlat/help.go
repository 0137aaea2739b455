package main

import (
	"cmp"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// flagGroup is the flags for one job. A flag is in the same group in every command that has it.
type flagGroup struct{ title, names string }

var flagGroups = []flagGroup{
	{"The simulated network", "topology inject ipv6 no-switch-stamps"},
	{"The other hosts", "ssh remote-path via peer mpi mpi-library expect hosts rendezvous interface rank size port"},
	{"What to measure", "verify layers sizes wait isolated sample"},
	{"For how long", "count duration deadline rounds repeat setup every"},
	{"Under what conditions", "rate poisson pause load pairs cpu oversubscribe dscp timeout"},
	{"Looking closer", "explain stages flows stamps pcap"},
	{"RDMA", "device device-port gid-index pkey rails operations rdma-mtu service-level traffic-class inline"},
	{"The claim", "claim size convention unit against"},
	{"The path that it is about", "link transport cable hops"},
	{"The result file", "output force label"},
	{"The report", "detail json json-file format html figures figure-format figure-width"},
	{otherFlags, "help"},
}

const (
	// otherFlags also takes any flag that no group names, so that help never leaves one out.
	otherFlags = "Other"
	// fewFlags is the most that are listed in one block.
	fewFlags = 12
)

// groupOf returns the title of a flag's group, or "". A name that means two things, as --size does, is in two
// groups. It then goes to the one of which the command has more flags.
func groupOf(flags *pflag.FlagSet, name string) (title string) {
	most := 0
	for _, group := range flagGroups {
		had := slices.DeleteFunc(strings.Fields(group.names), func(n string) bool { return flags.Lookup(n) == nil })
		if slices.Contains(had, name) && len(had) > most {
			title, most = group.title, len(had)
		}
	}
	return title
}

func visibleFlags(cmd *cobra.Command) (all []*pflag.Flag) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			all = append(all, flag)
		}
	})
	return all
}

// groupHelp makes the help of every command under root list its flags by job, if it has many.
// It uses no template: text/template's reflection would keep the linker from dropping unused methods.
func groupHelp(root *cobra.Command) {
	usual := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		if len(visibleFlags(cmd)) <= fewFlags {
			return usual(cmd)
		}
		usage := "Usage:\n  " + cmd.UseLine() + "\n"
		if cmd.HasExample() {
			usage += "\nExamples:\n" + cmd.Example + "\n"
		}
		_, err := io.WriteString(cmd.OutOrStderr(), usage+groupedFlags(cmd))
		return err
	})
}

func groupedFlags(cmd *cobra.Command) (help string) {
	columns, _, _ := term.GetSize(int(os.Stdout.Fd())) // 0, which wraps nothing, unless it is a terminal
	for _, group := range flagGroups {
		members := pflag.NewFlagSet("", pflag.ContinueOnError)
		members.SortFlags = false
		for _, flag := range visibleFlags(cmd) {
			if cmp.Or(groupOf(cmd.Flags(), flag.Name), otherFlags) == group.title {
				members.AddFlag(flag)
			}
		}
		if members.HasFlags() {
			help += "\n" + group.title + ":\n" + members.FlagUsagesWrapped(columns)
		}
	}
	return help
}
