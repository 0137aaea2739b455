package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/control/keyfile"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newRun) }

type runFlags struct {
	measureFlags
	ssh        bool
	remotePath string
	setUps     []string
	via        []string
	peer       string
	mpi        mpiFlags
}

func newRun() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run HOST[:PORT]",
		Short: "Measure the path to another host",
		Long: `Measure the path to another host, layer by layer, and split each round trip into
network, kernel stack and userspace. The far host runs 'rawlat serve', or --ssh starts it.
With --mpi, the two ends are the ranks of an MPI job, and MPI is measured too.`,
		Example: `  rawlat run node2
  rawlat run --ssh node2 --layers udp,tcp --sizes 16..4M
  rawlat run node2 --via router1 --load=0,1
  rawlat run pod2 --via nodeA --via nodeB
  rawlat run node2 --flows 16
  rawlat run --peer tcp db1:5432
  rawlat run --peer stamp router1
  mpirun -np 2 -H node1,node2 rawlat run --mpi --expect eth1`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := strayLoad(cmd, args, 1); err != nil {
				return err
			}
			if err := f.checkMPI(cmd, args); err != nil || f.mpi.on {
				return err
			}
			if len(args) != 1 || args[0] == "" {
				return errors.New("name one host to measure against, or try 'rawlat lab', which needs none")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.mpi.on {
				return f.runAsRank(cmd)
			}
			return f.run(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.ssh, "ssh", false, "start the far side, and those for --via, through ssh")
	flags.StringVar(&f.remotePath, "remote-path", "", "the `PROGRAM` that --ssh starts (default: this one's path, or rawlat)")
	flags.StringSliceVar(&f.via, "via", nil,
		"have the serve on this bridge, router or node, `HOST[:PORT]`, stamp the packets too; repeat it for up to 8")
	flags.Var(flagOf(&f.peer, "KIND", oneOf("tcp", "icmp", "stamp")), "peer",
		"measure a host that runs no rawlat: tcp (handshakes), icmp (echoes) or stamp (STAMP or TWAMP Light)")
	flags.StringArrayVar(&f.setUps, "setup", nil, "with --repeat and -o: alternate between set-ups, each `NAME=COMMAND`, and compare them (repeatable)")
	f.mpi.register(cmd)
	f.laterLayers = []record.Layer{record.MPI}
	f.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("peer", "ssh")
	cmd.MarkFlagsMutuallyExclusive("peer", "load")
	cmd.MarkFlagsMutuallyExclusive("peer", "pairs")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, address string) error {
	m := measurement{target: rawlat.Target{Address: address, Via: f.via, Foreign: f.peer != ""}}
	switch {
	case slices.Contains(f.via, ""):
		return usageError{errors.New("--via has an empty name: write HOST or HOST:PORT for each box")}
	case len(f.via) > maxVia:
		return usageError{fmt.Errorf("--via names %d boxes, and a run can observe at most %d", len(f.via), maxVia)}
	case len(f.via) > 0 && f.Stamps == record.SourceNone:
		return usageError{errors.New("--via splits the network by stamps: leave out --stamps none")}
	case f.remotePath != "" && !f.ssh:
		return usageError{errors.New("--remote-path is for --ssh")}
	}
	setUps, err := f.parseSetUps(cmd)
	if err != nil {
		return usageError{err}
	}
	if m.target.Foreign {
		m.plan, err = f.planPeer(cmd, address)
	} else {
		m.plan, err = f.plan()
	}
	if err != nil {
		return err
	}
	ctx, stop := process.Interruptible(cmd.Context())
	defer stop()
	cmd.SetContext(ctx)
	switch {
	case f.ssh:
		stopServers, err := f.startServers(ctx, &m)
		defer stopServers()
		if err != nil {
			return err
		}
	case !m.target.Foreign || len(f.via) > 0:
		if m.target.Key, _, err = keyfile.Load(); err != nil {
			return err
		}
	}
	if setUps != nil {
		return f.experiment(ctx, cmd, m, setUps)
	}
	return f.measure(ctx, cmd, m)
}
