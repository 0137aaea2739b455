package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/mpi"
	"github.com/rawlat/rawlat/internal/mpi/worker"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newMPIWorker) }

func newMPIWorker() *cobra.Command {
	return &cobra.Command{
		Use: worker.Command, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if mayBeRaised() {
				return errRaisedLoadsNoMPI
			}
			return worker.Serve(args[0])
		},
	}
}

var errRaisedLoadsNoMPI = errors.New("a copy of rawlat with capabilities from setcap loads no MPI library: " +
	"use a plain copy, which needs none")

// mpiFlags is those that make run a rank of an MPI job.
type mpiFlags struct {
	on bool
	mpi.Options
}

func (f *mpiFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.on, "mpi", false,
		"as one of two ranks of an MPI job, with no HOST: measure MPI beside the layers under it")
	flags.StringSliceVar(&f.Expect, "expect", nil,
		"with --mpi: the `IFACE` or RDMA device that should carry its messages")
	flags.StringVar(&f.Library, "mpi-library", "",
		"with --mpi: the `PATH` of libmpi.so (default: the launcher's own)")
}

// notWithMPI lists the flags that --mpi refuses, with the reason.
var notWithMPI = []struct {
	flags  []string
	reason string
}{
	{[]string{"ssh", "remote-path", "peer", "via", "setup"}, "the launcher starts two ends, and there are no others"},
	{[]string{"rate", "poisson", "pairs", "flows"}, "MPI is measured as by osu_latency, with one message at a time"},
	{[]string{"wait", "dscp", "rails"}, "the library would take no notice, so no layer would be like it"},
	{[]string{"pcap", "explain"}, "it follows rawlat's own packets and threads, and not the library's"},
}

// checkMPI refuses what makes no sense with --mpi, or without it.
func (f *runFlags) checkMPI(cmd *cobra.Command, args []string) error {
	flags := cmd.Flags()
	switch {
	case !f.mpi.on && (flags.Changed("expect") || flags.Changed("mpi-library")):
		return errors.New("--expect and --mpi-library are for --mpi")
	case !f.mpi.on && slices.Contains(f.layers, record.MPI):
		return errors.New("the layer mpi needs --mpi, and a launcher to start two ranks")
	case !f.mpi.on:
		return nil
	case len(args) > 0:
		return errors.New("with --mpi the launcher names the hosts, as by mpirun -H A,B: leave out the host")
	}
	for _, refused := range notWithMPI {
		if i := slices.IndexFunc(refused.flags, flags.Changed); i >= 0 {
			return fmt.Errorf("--mpi does not go with --%s: %s", refused.flags[i], refused.reason)
		}
	}
	return nil
}

// runAsRank is run with --mpi. Both ranks come here, and only rank 0 measures, writes and prints.
func (f *runFlags) runAsRank(cmd *cobra.Command) error {
	if mayBeRaised() {
		return errRaisedLoadsNoMPI
	}
	if err := mpi.CheckLaunch(f.mpi.Options); errors.Is(err, mpi.ErrLeftToProber) {
		return nil
	} else if err != nil {
		return usageError{err}
	}
	plan, err := f.plan()
	if err = cmp.Or(err, checkExpected(f.mpi.Expect)); err != nil {
		return err
	}
	options := f.mpi.Options
	options.Warn = func(warning string) { _ = text.Warn(cmd.ErrOrStderr(), []string{warning}) }
	options.Size, options.Oversubscribe = 64, plan.Oversubscribe
	if plan.Sizes != nil {
		options.Size = slices.Min(plan.Sizes)
	}
	ctx, stop := process.Interruptible(cmd.Context())
	defer stop()
	rank, err := mpi.Join(ctx, options)
	if errors.Is(err, mpi.ErrLeftToProber) {
		return nil
	} else if rank == nil {
		return err
	}
	defer rank.Leave()
	f.plugins.rdma.config.Device = cmp.Or(f.plugins.rdma.config.Device, rank.Device)
	switch {
	case err != nil:
	case rank.Probes():
		err = f.probeAsRank(ctx, cmd, rank)
	default:
		err = f.reflectAsRank(ctx, rank)
	}
	if rank.Broken() == nil {
		return err
	}
	// Leaving a broken job may have the launcher kill this rank, so the cause is printed first.
	if _, isStatus := errors.AsType[status](err); err != nil && !isStatus {
		text.Printf(cmd.ErrOrStderr(), "rawlat: %v\n", err)
	}
	return statusFailed
}

func (f *runFlags) reflectAsRank(ctx context.Context, rank *mpi.Rank) error {
	server := rawlat.Server{Key: rank.Key, Layers: append(f.plugins.layers(), rank.Layer()), Stamper: stamper}
	return rank.Reflect(ctx, func(ctx context.Context) error { return server.Serve(ctx, rank.Listener) })
}

func (f *runFlags) probeAsRank(ctx context.Context, cmd *cobra.Command, rank *mpi.Rank) error {
	plan, err := f.plan() // anew, for the RDMA device that MPI takes
	if err != nil {
		return err
	}
	plan.Layers, plan.Wait = append(plan.Layers, rank.Layer()), record.Spin
	// mpirun gives a rank a terminal even when its own output goes to a file, so this hides it and keeps colours out.
	cmd.SetOut(struct{ io.Writer }{cmd.OutOrStdout()})
	verdict := statusDone
	f.report.shown = func(r report.Report) {
		if run, ok := r.Result.(*analysis.Summary); ok && run.MPI != nil && verdict != statusAgainst {
			verdict = cmp.Or(verdictStatus[run.MPI.Verdict], verdict)
		}
	}
	ctx, stop := rank.Bind(ctx)
	defer stop()
	err = f.measure(ctx, cmd, measurement{
		target: rawlat.Target{Address: rank.Server.String(), Key: rank.Key}, plan: plan, died: rank.AwaitBroken,
		annotate: func(h *record.Header) { h.MPI = rank.Ranks },
	})
	if err = cmp.Or(err, rank.Broken()); err != nil || verdict == statusDone {
		return err
	}
	return verdict
}
