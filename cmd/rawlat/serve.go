package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/control/keyfile"
	"github.com/rawlat/rawlat/internal/control/spawn"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/mesh"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newServe) }

type serveFlags struct {
	server  rawlat.Server
	plugins pluginFlags
	listen  string
	child   bool
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Be the far end of measurements, or a box in the middle",
		Long: `Answer 'rawlat run' from hosts that hold the same key, one at a time. The key is
RAWLAT_KEY, or else ~/.config/rawlat/key, which is made on first use.`,
		Example: `  rawlat serve
  rawlat serve --listen 10.1.0.2:18700 --cpu 3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.listen, "listen", "", "listen on `ADDR[:PORT]` (default: every address, port 18700)")
	flags.Var(flagOf(&f.server.Ports, "FIRST-LAST", parsePorts), "ports",
		"UDP and TCP ports for probes (default 18701-18799)")
	flags.Var(flagOf(&f.server.CPUs, "N", parseCPUs), "cpu",
		"pin the reflector to this CPU, or to a list for several pairs")
	flags.BoolVar(&f.server.NoTaskNames, "no-task-names", false,
		"keep the names of this host's tasks from clients that use --explain")
	f.plugins.register(flags, record.Reflector)
	flags.BoolVar(&f.child, spawn.Flag, false, "serve the rawlat that started this one")
	flags.Lookup(spawn.Flag).Hidden = true
	return cmd
}

func (f *serveFlags) serve(cmd *cobra.Command) error {
	ctx, stop := process.Interruptible(cmd.Context())
	defer stop()
	server := f.server
	// An isolated CPU is outside the inherited affinity, so only trying tells.
	for _, n := range server.CPUs {
		if err := cpu.On(n, func() error { return nil }); err != nil {
			return err
		}
	}
	server.Layers, server.Stamper = f.plugins.withXDP(), stamper
	var keySource string
	var err error
	if f.child {
		ctx, server.Key, err = spawn.Inherit(ctx, cmd.InOrStdin())
	} else {
		server.Key, keySource, err = keyfile.LoadOrCreate()
	}
	if err != nil {
		return err
	}
	listener, err := f.openListener()
	if err != nil {
		return err
	}
	if f.child {
		if err := spawn.Announce(cmd.OutOrStdout(), listener.Addr().(*net.TCPAddr).AddrPort().Port()); err != nil {
			return err
		}
	} else {
		server.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		text.Printf(cmd.ErrOrStderr(),
			"Listening on %s, with the key in %s.\nOn a host with the same key: rawlat run THIS_HOST\n",
			listener.Addr(), keySource)
	}
	return privilege.Use(func() error { return mesh.Serve(ctx, server, listener, f.plugins.adjusted) })
}

func (f *serveFlags) openListener() (net.Listener, error) {
	host, port := control.SplitAddress(f.listen, strconv.Itoa(rawlat.DefaultPort))
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && f.child && f.listen == "":
		return net.Listen("tcp", ":0") // the parent learns whichever it gets
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %s is in use, perhaps by another rawlat serve: choose another with --listen :PORT",
			port)
	case err != nil:
		return nil, fmt.Errorf("%w: --listen takes one of this host's addresses, with or without a port", err)
	}
	return listener, nil
}
