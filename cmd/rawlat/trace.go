package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/internal/trace"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newTrace) }

var traceJSON = store.JSON("the JSON of an earlier trace", "header", "series", "connections")

type traceFlags struct {
	output   outputFlags
	report   reportFlags
	jsonFile jsonFile
	port     uint16
	duration time.Duration
	far      process.Remote
	explain  bool

	farEnd bool
	peers  []netip.Addr
}

func newTrace() *cobra.Command {
	var flags traceFlags
	cmd := &cobra.Command{
		Use:   "trace [flags] [-- COMMAND...]",
		Short: "Split the round trips of your own program's TCP traffic",
		Long: `Follow the TCP connections of a command and its children, or those of a port,
and split each request and reply into network, stack, userspace and transfer.
The program is not changed, and no payload is read. It needs root.

The whole split takes both ends: add --ssh, or trace each and give both files to
"rawlat report", the client's first.

A command's input, output, signals and exit status pass through, and the report
goes to stderr.`,
		Example: `  rawlat trace --ssh root@node2 -- redis-benchmark -h node2 -c 1 -t get
  rawlat trace --port 443 --duration 30s -o server.rawlat
  rawlat report client.rawlat server.rawlat`,
		RunE: flags.run,
	}
	set := cmd.Flags()
	set.SetInterspersed(false)
	set.Uint16Var(&flags.port, "port", 0,
		"follow the connections that have port `N` at either end; with a command, only its own")
	set.DurationVar(&flags.duration, "duration", 0,
		"stop tracing after this `TIME` (default: when the command ends, or at Ctrl-C)")
	set.StringVar(&flags.far.Login, "ssh", "", "trace the far end too, as root on `[USER@]HOST`")
	set.StringVar(&flags.far.Program, "remote-path", "", "with --ssh: the `PATH` of rawlat on the far host")
	flags.jsonFile.register(cmd)
	set.BoolVar(&flags.explain, "explain", false, "say why the slow turns were slow")
	set.BoolVar(&flags.farEnd, trace.FarFlag, false, "")
	set.Var(flagOf(&flags.peers, "LIST", listOf(netip.ParseAddr)), trace.PeerFlag, "")
	_, _ = set.MarkHidden(trace.FarFlag), set.MarkHidden(trace.PeerFlag)
	flags.output.register(cmd)
	flags.report.register(cmd)
	return cmd
}

func (f *traceFlags) check(cmd *cobra.Command, command []string) error {
	var problem string
	switch changed := cmd.Flags().Changed; {
	case changed("port") && f.port == 0:
		problem = "--port must be from 1 to 65535"
	case len(command) == 0 && f.port == 0 && len(f.peers) == 0:
		problem = "name what to trace, as in: rawlat trace -- ./app, or: rawlat trace --port 6379 --duration 10s"
	case changed("duration") && f.duration <= 0:
		problem = "--duration must be above 0"
	case changed("ssh") && f.far.Login == "", f.far.Program != "" && f.far.Login == "":
		problem = "name the far host with --ssh HOST"
	case len(command) > 0 && !f.report.ForPeople():
		problem = "the standard output is the command's: use --json-file, or 'rawlat report' afterwards"
	default:
		return trace.Allowed()
	}
	return usageError{errors.New(problem)}
}

func (f *traceFlags) run(cmd *cobra.Command, command []string) error {
	if err := f.check(cmd, command); err != nil {
		return err
	}
	if f.farEnd {
		return trace.ServeFar(trace.Filter{Port: f.port, Peers: f.peers, Explain: f.explain}, cmd.InOrStdin(),
			cmd.OutOrStdout())
	}
	subject := f.subject(command)
	if err := cmp.Or(f.report.check(cmd), f.jsonFile.prepare(traceJSON, subject.Rank)); err != nil {
		return err
	}
	file, err := f.create(subject.Rank)
	if err != nil {
		return err
	}
	defer file.Discard()
	header := record.Header{
		Kind: record.KindTrace, Version: version.String(), Label: f.output.label, Trace: subject,
		Hosts: []record.Host{host.Identify()}, Plan: record.Plan{Stamps: record.SourceEBPF, Explain: f.explain},
	}
	options := trace.Options{Command: command, Duration: f.duration, Far: f.far}
	ctx := cmd.Context()
	if len(command) > 0 {
		cmd.SetOut(cmd.ErrOrStderr())
	} else {
		var stop func()
		ctx, stop = process.Interruptible(ctx)
		defer stop()
		options.Began = func() {
			fmt.Fprintf(cmd.ErrOrStderr(), "Tracing port %d%s; Ctrl-C ends it.\n", f.port,
				text.When(f.duration > 0, " for "+f.duration.String()))
		}
	}
	outcome, err := trace.Record(ctx, file, header, options)
	if failure, ok := errors.AsType[process.StartError](err); ok {
		text.Printf(cmd.ErrOrStderr(), "rawlat: %v\n", failure)
		return status(failure.Status)
	} else if err != nil {
		return err
	}
	end := file.Keep
	if outcome.Exit.Status() != 0 && !outcome.SawConnection { // such as a slip in the command's own arguments
		end = file.SetAside
	}
	saved, unsaved := end()
	if err = errors.Join(outcome.Failure, unsaved, f.show(cmd, saved)); err != nil {
		text.Printf(cmd.ErrOrStderr(), "rawlat: %v\n", err)
	}
	outcome.Exit.Repeat()
	if err != nil {
		return cmp.Or(status(outcome.Exit.Status()), statusFailed)
	}
	return status(outcome.Exit.Status())
}

func (f *traceFlags) subject(command []string) *record.Trace {
	subject := &record.Trace{Port: f.port}
	if len(command) == 0 {
		return subject
	}
	subject.Program = filepath.Base(command[0])
	subject.Launcher = launcher.IsProgram(subject.Program)
	subject.Rank = rankOf(command)
	return subject
}

// create starts the result file. The ranks of a job may all have been given one name: they
// number their files in a folder, and where another rank holds a file they add their rank to its name.
func (f *traceFlags) create(rank *record.Rank) (*store.File, error) {
	target := f.output.target()
	target.Private = true
	if rank == nil || rank.Size == 1 {
		return create(target, "rawlat-trace", store.Extension)
	}
	if filepath.Ext(target.Path) != "" {
		if file, err := store.Create(target); !errors.Is(err, store.ErrTaken) {
			return file, err
		}
		target.Path = store.OfRank(target.Path, rank.Rank)
		return store.Create(target)
	}
	folder := cmp.Or(target.Path, strings.TrimSuffix("rawlat-trace-"+rank.Job, "-"))
	if err := store.MakeFolder(folder, target.Flag); err != nil {
		return nil, err
	}
	target.Path = filepath.Join(folder, fmt.Sprint("rank-", rank.Rank, store.Extension))
	return store.Create(target)
}

func (f *traceFlags) show(cmd *cobra.Command, saved store.Saved) error {
	if saved.Source == "" {
		return nil
	}
	if saved.Name != "" {
		defer fmt.Fprintf(cmd.ErrOrStderr(), "Saved to %s\n", text.Clean(saved.Name))
	}
	result, err := report.Trace(saved.Source)
	if err != nil {
		return fmt.Errorf("%s: %w", saved.Source, err)
	}
	r := report.Of(result)
	return errors.Join(f.jsonFile.write(r), f.report.show(cmd, r))
}
