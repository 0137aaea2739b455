package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/launcher"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/internal/watch"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/internal/watch/watchreport"
	"github.com/rawlat/rawlat/rawlat/record"
)

func init() { commands = append(commands, newWatch) }

type watchFlags struct {
	expect   []string
	output   outputFlags
	jsonFile jsonFile
	noEBPF   bool
}

func newWatch() *cobra.Command {
	var flags watchFlags
	cmd := &cobra.Command{
		Use:   "watch [flags] -- COMMAND...",
		Short: "Run a command, then say which network its bytes really took",
		Long: `Run a command unchanged, then say on stderr where its bytes went and where its
threads ran. It needs no root; with root, eBPF counts UDP too.

Started by mpirun or srun, each rank also writes a file into one folder, which
"rawlat report" merges.

The exit status is the command's. If that is 0, --expect makes it 3 when the
payload went elsewhere, and 4 when the evidence cannot tell.`,
		Example: `  rawlat watch -- mpirun -np 2 ./app
  rawlat watch --expect mlx5_0 -- ib_send_lat node2
  mpirun -np 64 rawlat watch -o paths -- ./app && rawlat report paths`,
		Args: func(_ *cobra.Command, command []string) error {
			if len(command) == 0 {
				return errors.New("name the command to watch, as in: rawlat watch -- ./app")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, command []string) error { return flags.run(cmd.ErrOrStderr(), command) },
	}
	set := cmd.Flags()
	set.SetInterspersed(false)
	set.StringSliceVar(&flags.expect, "expect", nil,
		"the `IFACE` or RDMA device that should carry the payload; a list allows any of them")
	flags.jsonFile.register(cmd)
	set.StringVarP(&flags.output.path, "output", "o", "",
		"write a result file into `DIR` (under a launcher, by default rawlat-watch-JOB)")
	set.BoolVar(&flags.output.force, "force", false, forceUsage)
	set.BoolVar(&flags.noEBPF, "no-ebpf", false,
		"as root, watch as an ordinary user would, and leave the command in its cgroup")
	_ = cmd.RegisterFlagCompletionFunc("expect", completeLinks)
	return cmd
}

func completeLinks(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return watch.Names(), cobra.ShellCompDirectiveNoFileComp
}

func (f *watchFlags) check() error {
	if mayBeRaised() {
		return errors.New("a copy of rawlat with capabilities from setcap runs no commands: watch with a plain copy, " +
			"which needs none")
	}
	return checkExpected(f.expect)
}

// mayBeRaised reports whether this copy must run none of its caller's code, since it may have more privilege.
func mayBeRaised() bool {
	// Go finds no auxiliary vector when the loader has scrubbed a raised program's environment.
	vector, _ := unix.Auxv()
	return privilege.Raised() || len(vector) == 0
}

// checkExpected trims and checks the names of --expect.
func checkExpected(names []string) error {
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
	}
	if err := watch.CheckExpected(names); err != nil {
		return usageError{err}
	}
	return nil
}

// verdictStatus gives the exit status for each verdict on --expect that has one.
var verdictStatus = map[findings.Verdict]status{
	findings.Unexpected: statusAgainst, findings.Inconclusive: statusDoubtful,
}

func (f *watchFlags) run(stderr io.Writer, command []string) error {
	if err := f.check(); err != nil {
		return err
	}
	runtime.GOMAXPROCS(1)  // the other CPUs are the job's
	debug.SetGCPercent(40) // and so is the memory, with one watch a rank
	part := &findings.Part{
		Host: host.Identify(), Command: store.PublicCommand(record.KindWatch, command),
		Watch: record.Watch{Expect: f.expect, Rank: rankOf(command)},
	}
	if err := f.jsonFile.prepare(watch.JSONKind, part.Rank); err != nil {
		return err
	}
	file, err := f.create(stderr, part)
	if err != nil {
		return err
	}
	exit, err := watch.Run(command, !f.noEBPF, &part.Watch)
	if failure, ok := errors.AsType[process.StartError](err); ok {
		file.Discard()
		text.Printf(stderr, "rawlat: %v\n", failure)
		return status(failure.Status)
	}
	part.Finished = true
	job := findings.Of(*part)
	if file != nil {
		err = file.Finish(&part.Watch)
	}
	err = errors.Join(err, f.jsonFile.write(report.Report{Result: job}))
	var out strings.Builder // one write, so that the lines of two ranks do not mix
	_ = document.Terminal(&out, watchreport.Document(job), false)
	_ = text.Warn(&out, job.Warnings)
	if file != nil && part.Rank != nil && part.Rank.Rank == 0 {
		fmt.Fprintf(&out, "rawlat watch: for all ranks together, run: rawlat report %s\n", text.Clean(f.output.path))
	}
	if err != nil {
		text.Printf(&out, "rawlat: %v\n", err)
	}
	fmt.Fprint(stderr, out.String())

	exit.Repeat()
	if err != nil {
		return cmp.Or(status(exit.Status()), verdictStatus[job.Verdict], statusFailed)
	}
	return cmp.Or(status(exit.Status()), verdictStatus[job.Verdict])
}

// rankOf returns this process's place in a job, or nil. A launcher is no
// rank, though the shell of "srun --pty" that starts it may be.
func rankOf(command []string) *record.Rank {
	rank, ok := launcher.Self()
	if !ok || launcher.IsProgram(filepath.Base(command[0])) {
		return nil
	}
	return &record.Rank{
		Launcher: string(rank.Launcher), Rank: rank.Rank, Size: rank.Size, Local: rank.Local, Job: rank.Job,
	}
}

// create returns nil if no file is wanted. A folder that the user did not ask for must not stop the job.
func (f *watchFlags) create(stderr io.Writer, part *findings.Part) (*watch.File, error) {
	if f.output.path != "" {
		return watch.Create(f.output.target(), part)
	}
	if part.Rank == nil || part.Rank.Size == 1 {
		return nil, nil
	}
	f.output.path = watch.Folder(part.Rank)
	file, err := watch.Create(f.output.target(), part)
	if err != nil {
		_ = text.Warn(stderr, []string{fmt.Sprintf("rank %d writes no result file: %v", part.Rank.Rank, err)})
	}
	return file, nil
}
