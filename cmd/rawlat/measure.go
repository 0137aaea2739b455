package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

// measureFlags is what run and lab have in common: both measure into result
// files and then report on those.
type measureFlags struct {
	planFlags
	output outputFlags
	report reportFlags
	repeat int
	pcap   string
}

func (f *measureFlags) register(cmd *cobra.Command) {
	f.planFlags.register(cmd)
	f.registerConditions(cmd)
	cmd.Flags().BoolVar(&f.Explain, "explain", false, "say why the slow exchanges were slow, and which host dropped probes")
	f.repeat = 1
	cmd.Flags().Var(flagOf(&f.repeat, "N", parseCount), "repeat", "make N runs into the folder -o, for compare and check")
	f.output.register(cmd)
	f.report.register(cmd)
	cmd.Flags().Var(flagOf(&f.pcap, "FILE", parsePath), "pcap", "afterwards, capture a few exchanges of every layer as pcapng")
}

// measurement is a plan and where to run it.
type measurement struct {
	target rawlat.Target
	plan   rawlat.Plan
	// annotate, if set, adds to the header what only the command knows.
	annotate func(*record.Header)
}

// measure reports on whatever was measured, even if the run then failed.
func (f *measureFlags) measure(ctx context.Context, cmd *cobra.Command, m measurement) error {
	if err := f.checkOutputs(cmd); err != nil {
		return err
	}
	destination, paths, err := f.resultPaths(cmd)
	if err != nil {
		return err
	}
	var written []string
	for i := 0; i < len(paths) && err == nil; i++ {
		title := "measuring"
		if len(paths) > 1 {
			title = fmt.Sprintf("run %d of %d", i+1, len(paths))
		}
		var rounds int
		if rounds, err = f.measureOnce(ctx, cmd, m, paths[i], title); rounds > 0 {
			written = append(written, paths[i])
		}
	}
	if len(written) == 0 {
		return err
	}
	if err != nil {
		err = fmt.Errorf("%w\nThe rounds that were finished are kept in %s", err, destination)
	} else if f.pcap != "" {
		err = f.capture(ctx, cmd, m)
	}
	return errors.Join(f.report.printSaved(cmd, destination, written...), err)
}

// measureOnce makes one run into a file, and returns its number of rounds.
func (f *measureFlags) measureOnce(ctx context.Context, cmd *cobra.Command, m measurement, path, title string) (int, error) {
	m.plan.Forewarn = func(warning string, wait time.Duration) {
		_ = text.Warn(cmd.ErrOrStderr(), []string{fmt.Sprintf("%s. Ctrl-C within %v changes nothing", warning, wait)})
	}
	bar, run := f.follow(cmd, title, m.run)
	return f.output.save(ctx, path, bar, run)
}

// resultPaths returns one file, or a folder and the files in it.
func (f *measureFlags) resultPaths(cmd *cobra.Command) (destination string, paths []string, err error) {
	if !cmd.Flags().Changed("repeat") {
		path := f.output.name(cmd.Name(), ".rawlat")
		return path, []string{path}, nil
	}
	folder := f.output.name(cmd.Name(), "")
	paths, err = f.repeatPaths(folder)
	return folder, paths, err
}

// repeatPaths makes a folder, and names a new file in it for each repeat.
func (f *measureFlags) repeatPaths(folder string) (paths []string, err error) {
	const maxRepeat = 1000
	if f.repeat > maxRepeat {
		return nil, usageError{fmt.Errorf("--repeat may be at most %d", maxRepeat)}
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, fmt.Errorf("cannot make the folder for the runs (%w): choose another with -o", err)
	}
	// Runs are added to those already there, so that two set-ups can take turns.
	for n := 1; len(paths) < f.repeat; n++ {
		path := filepath.Join(folder, fmt.Sprintf("run-%03d.rawlat", n))
		if _, err := os.Lstat(path); err != nil {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// run measures, and annotates the header on its way to handle.
func (m measurement) run(ctx context.Context, handle func(record.Entry) error) error {
	return privilege.Use(func() error {
		return rawlat.Run(ctx, m.target, m.plan, func(entry record.Entry) error {
			if entry.Header != nil && m.annotate != nil {
				m.annotate(entry.Header)
			}
			return handle(entry)
		})
	})
}
