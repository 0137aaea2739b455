package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/control/keyfile"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/mesh"
	"github.com/rawlat/rawlat/internal/mesh/hostlist"
	"github.com/rawlat/rawlat/internal/mesh/rendezvous"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report/live"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newMesh) }

type meshFlags struct {
	planFlags
	config mesh.Config
	output outputFlags
	report reportFlags
	place  rankFlags

	hosts, rendezvous, remotePath string
	ssh                           bool
}

func newMesh() *cobra.Command {
	var f meshFlags
	cmd := &cobra.Command{
		Use:   "mesh",
		Short: "Measure every pair of a cluster",
		Long: `Measure every pair of a cluster, many pairs at once, and name slow nodes, slow pairs
and groups of nodes that are near each other. Start it on every node with srun, mpirun
or mpiexec, or on one host with --hosts. What stands out is measured again alone.`,
		Example: `  srun --mpi=pmi2 --nodes 64 --ntasks-per-node 1 rawlat mesh --html mesh.html
  mpirun --map-by node rawlat mesh --interface ib0 --sizes 64,1M
  rawlat mesh --hosts 'node[01-16]' --ssh --layers udp,verbs
  rawlat mesh --hosts hosts.txt --sample 32`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.hosts, "hosts", "", "a `LIST` such as a,b or node[01-16], or a host file, of hosts that run 'rawlat serve'")
	flags.BoolVar(&f.ssh, "ssh", false, "start rawlat on the hosts through ssh")
	flags.StringVar(&f.remotePath, "remote-path", "", "the `PROGRAM` that --ssh starts (default: this one's path, or rawlat)")
	flags.StringVar(&f.rendezvous, "rendezvous", "", "a `DIR` that all nodes share, for a launcher without PMI (default: in the home folder)")
	flags.StringVar(&f.config.Network, "interface", "", "measure the network on this interface or subnet, `NAME` such as ib0 or 10.1.0.0/16")
	flags.BoolVar(&f.config.Isolated, "isolated", false, "measure one pair at a time")
	flags.Var(flagOf(&f.config.Sample, "N", parseCount), "sample", "have each node meet only N peers, drawn at random")
	flags.DurationVar(&f.config.Deadline, "deadline", 10*time.Second, "give up on a node that is silent for this `TIME`")
	f.place.register(flags)
	f.inMesh = true
	f.register(cmd)
	f.output.register(cmd)
	f.report.register(cmd)
	for name, usage := range map[string]string{
		"layers":   "layers to measure, as for run (default tcp)",
		"count":    "exchanges for each pair, layer and size (default 2000; fewer of large messages)",
		"duration": "measure each pair, layer and size for this `TIME`; with --count, whichever ends first",
		"wait":     "spin or block (default: spin if every node has a core to itself)",
		"cpu":      "CPUs on which the nodes measure, one for each rank of a host",
	} {
		flags.Lookup(name).Usage = usage
	}
	cmd.MarkFlagsMutuallyExclusive("hosts", "rendezvous")
	cmd.MarkFlagsMutuallyExclusive("hosts", "size")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return leftToRankZero(err) })
	return cmd
}

// leftToRankZero silences a mistake that every rank has found. Were another rank
// to fail first, the launcher might end rank 0 before it has said why.
func leftToRankZero(err error) error {
	if self, launched := launcher.Self(); launched && self.Rank > 0 {
		return statusDone
	}
	return err
}

func (f *meshFlags) run(cmd *cobra.Command) (err error) {
	if f.layers == nil {
		f.layers = []record.Layer{record.TCP}
	}
	if f.config.Plan, err = f.plan(); err != nil {
		return leftToRankZero(err)
	}
	if f.config.Settings, err = f.plugins.sharedSettings(); err != nil {
		return err
	}
	ctx, stop := process.Interruptible(cmd.Context())
	defer stop()
	cmd.SetContext(ctx)
	self, unplaced := launcher.Given(f.place.rank, f.place.size)
	switch {
	case f.hosts != "" && self.Rank <= 0:
		return f.overHosts(ctx, cmd)
	case f.hosts != "":
		return nil // rank 0 measures them
	case f.ssh || f.remotePath != "":
		err = errors.New("--ssh needs --hosts")
	case unplaced != nil:
		return usageError{unplaced}
	default:
		if err = f.config.Check(self.Size); err == nil {
			return f.asRank(ctx, cmd, self)
		}
	}
	return leftToRankZero(usageError{err})
}

func (f *meshFlags) overHosts(ctx context.Context, cmd *cobra.Command) error {
	hosts, err := hostlist.Load(f.hosts)
	if err == nil {
		err = f.config.Check(len(hosts))
	} else {
		err = fmt.Errorf("--hosts: %w", err)
	}
	serveArgs := hostSettings(cmd)
	if err == nil && !f.ssh && len(serveArgs) > 0 {
		err = fmt.Errorf("%s belongs to each host: give it to 'rawlat serve' there, or use --ssh", serveArgs[0])
	}
	if err != nil {
		return usageError{err}
	}
	return f.measure(ctx, cmd, func(ctx context.Context, handle func(record.Entry) error) error {
		if !f.ssh {
			key, _, err := keyfile.Load()
			if err != nil {
				return err
			}
			return mesh.Run(ctx, f.config, key, mesh.Serving(hosts), handle)
		}
		key := rawlat.NewKey()
		members, stop := mesh.SSH{Program: f.remotePath, Args: serveArgs, Deadline: f.config.Deadline}.Start(ctx, hosts, key)
		defer stop()
		return mesh.Run(ctx, f.config, key, members, handle)
	})
}

func (f *meshFlags) asRank(ctx context.Context, cmd *cobra.Command, self launcher.Rank) error {
	listener, err := rendezvous.Listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	serve := func(ctx context.Context, key rawlat.Key) error {
		server := rawlat.Server{Key: key, Layers: f.plugins.layers(), Stamper: stamper, CPUs: f.CPUs}
		return privilege.Use(func() error { return mesh.Serve(ctx, server, listener, f.plugins.adjusted) })
	}
	job := rendezvous.Job{
		Self: self, Folder: f.rendezvous, Network: f.config.Network, Deadline: f.config.Deadline,
		Port: listener.Addr().(*net.TCPAddr).AddrPort().Port(),
	}
	if self.Rank > 0 {
		if err = job.Join(ctx, serve); errors.Is(err, rendezvous.ErrLeftOut) {
			fmt.Fprintf(cmd.ErrOrStderr(), "rawlat: rank %d: %v\n", self.Rank, err)
		} else if err != nil {
			return fmt.Errorf("rank %d: %w", self.Rank, err)
		}
		return nil
	}
	f.config.Launcher = string(self.Launcher)
	// The ranks are gathered before anything else can fail, so that no rank is left waiting.
	key, root := rawlat.NewKey(), &rendezvous.Root{Job: job}
	defer root.Close()
	members, err := root.Gather(ctx, key)
	if err != nil {
		return err
	}
	return f.measure(ctx, cmd, func(ctx context.Context, handle func(record.Entry) error) error {
		serving, stop := context.WithCancel(context.Background())
		var served sync.WaitGroup
		served.Go(func() { _ = serve(serving, key) }) // a failure shows as this node's gap
		defer func() { root.Close(); stop(); served.Wait() }()
		return mesh.Run(ctx, f.config, key, members, handle)
	})
}

// measure reports on whatever was measured, even if the mesh then failed.
func (f *meshFlags) measure(ctx context.Context, cmd *cobra.Command, produce store.Producer) error {
	if err := f.report.check(cmd); err != nil {
		return err
	}
	file, err := create(f.output.target(), cmd.Name(), store.Extension)
	if err != nil {
		return err
	}
	saved, err := file.Record(ctx, live.Bar(cmd.ErrOrStderr(), "measuring", f.output.labelled(produce)))
	return errors.Join(f.report.showSaved(cmd, saved), err)
}
