package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/internal/trace"
	"github.com/rawlat/rawlat/internal/watch"
	"github.com/rawlat/rawlat/internal/watch/child"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newTrace) }

type traceFlags struct {
	output                    outputFlags
	report                    reportFlags
	port                      uint16
	duration                  time.Duration
	ssh, remotePath, jsonFile string
	explain                   bool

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
	set.Uint16Var(&flags.port, "port", 0, "follow the connections that have port `N` at either end; with a command, only its own")
	set.DurationVar(&flags.duration, "duration", 0, "stop tracing after this `TIME` (default: when the command ends, or at Ctrl-C)")
	set.StringVar(&flags.ssh, "ssh", "", "trace the far end too, as root on `[USER@]HOST`")
	set.StringVar(&flags.remotePath, "remote-path", "", "with --ssh: the `PATH` of rawlat on the far host")
	set.StringVar(&flags.jsonFile, "json-file", "", "write the report as JSON to `OUT`; rank 3 turns out.json into out.rank3.json")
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
	case changed("ssh") && f.ssh == "", f.remotePath != "" && f.ssh == "":
		problem = "name the far host with --ssh HOST"
	case len(command) > 0 && !f.report.forPeople():
		problem = "the standard output is the command's: use --json-file, or 'rawlat report' afterwards"
	default:
		return cmp.Or(trace.Allowed(), f.report.check(cmd))
	}
	return usageError{errors.New(problem)}
}

func (f *traceFlags) run(cmd *cobra.Command, command []string) error {
	if err := f.check(cmd, command); err != nil {
		return err
	}
	if f.farEnd {
		return trace.ServeFar(trace.Filter{Port: f.port, Peers: f.peers, Explain: f.explain}, cmd.InOrStdin(), cmd.OutOrStdout())
	}
	subject := f.subject(command)
	file, err := f.claim(subject.Rank)
	if err != nil {
		return err
	}
	defer file.Close()
	var jsonFile *os.File
	if f.jsonFile != "" {
		if jsonFile, err = watch.CreateJSON(f.jsonFile, subject.Rank); err != nil {
			return err
		}
		defer jsonFile.Close()
	}
	if f.port != 0 && len(command) == 0 {
		keepPrivate(file.File)
		keepPrivate(jsonFile)
	}
	header := record.Header{
		Kind: record.KindTrace, Version: version.String(), Label: f.output.label, Trace: subject,
		Hosts: []record.Host{host.Identify()}, Plan: record.Plan{Stamps: record.SourceEBPF, Explain: f.explain},
	}
	options := trace.Options{Command: command, Duration: f.duration, SSH: f.ssh, RemotePath: f.remotePath}
	if len(command) > 0 {
		cmd.SetOut(cmd.ErrOrStderr())
	} else {
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		options.Interrupted = ctx.Done()
		options.Began = func() {
			fmt.Fprintf(cmd.ErrOrStderr(), "Tracing port %d%s; Ctrl-C ends it.\n", f.port, text.When(f.duration > 0, " for "+f.duration.String()))
		}
	}
	outcome, err := trace.Record(file, header, options)
	if failure, ok := errors.AsType[child.StartError](err); ok {
		if file.created {
			_ = os.Remove(file.Name())
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "rawlat:", failure)
		return status(failure.Status)
	} else if err != nil {
		return err
	}
	if err = errors.Join(outcome.Failure, f.show(cmd, file.Name(), jsonFile)); err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "rawlat:", err)
	}
	if outcome.Exit.Repeat(); err != nil {
		return cmp.Or(status(outcome.Exit.Status()), statusFailed)
	}
	return status(outcome.Exit.Status())
}

// keepPrivate leaves a file that tells of other people's connections to whoever asked for it, through sudo too.
// A file system without owners refuses, which is no reason not to measure.
func keepPrivate(file *os.File) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || filepath.Dir(file.Name()) == "/dev" {
		return
	}
	_ = file.Chmod(0o600)
	if user, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil {
		_ = file.Chown(user, -1)
	}
}

func (f *traceFlags) subject(command []string) *record.Trace {
	subject := &record.Trace{Port: f.port}
	if len(command) == 0 {
		return subject
	}
	subject.Program = filepath.Base(command[0])
	subject.Launcher = launcher.IsProgram(subject.Program)
	if rank, ok := launcher.Self(); ok && !subject.Launcher {
		subject.Rank = &record.Rank{Launcher: string(rank.Launcher), Rank: rank.Rank, Size: rank.Size, Local: rank.Local, Job: rank.Job}
	}
	return subject
}

// claim opens the result file. The ranks of a job may all have been given one name: they
// number their files in a folder, and where another rank holds a file they add their rank to its name.
func (f *traceFlags) claim(rank *record.Rank) (*resultFile, error) {
	path := f.output.path
	if rank == nil || rank.Size == 1 {
		return f.output.create(f.output.name("rawlat-trace", ".rawlat"))
	}
	if extension := filepath.Ext(path); extension != "" {
		file, err := f.output.create(path)
		if err == nil && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != unix.EWOULDBLOCK {
			return file, nil
		} else if err == nil {
			_ = file.File.Close()
		}
		return f.output.create(fmt.Sprintf("%s.rank%d%s", strings.TrimSuffix(path, extension), rank.Rank, extension))
	}
	folder := cmp.Or(path, strings.TrimSuffix("rawlat-trace-"+rank.Job, "-"))
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	return f.output.create(filepath.Join(folder, fmt.Sprintf("rank-%d.rawlat", rank.Rank)))
}

func (f *traceFlags) show(cmd *cobra.Command, path string, jsonFile *os.File) error {
	result, err := readTrace(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	r := reportOfTrace(result)
	if jsonFile != nil {
		err = printJSON(jsonFile, r.result)
	}
	err = errors.Join(err, f.report.show(cmd, r))
	fmt.Fprintf(cmd.ErrOrStderr(), "Saved to %s\n", text.Clean(path))
	return err
}
