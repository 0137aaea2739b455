package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat/record"
)

// setUp is one side of an experiment: a name, and the command that puts the prober into that state.
type setUp struct{ name, command string }

const maxSetUps = 16

func (f *runFlags) parseSetUps(cmd *cobra.Command) (all []setUp, err error) {
	if len(f.setUps) == 0 {
		return nil, nil
	}
	// A name becomes that of a folder. The pattern takes 2 MiB, which as a global every command would pay.
	setUpName := regexp.MustCompile(`^[\pL\pN][\pL\pN._+-]{0,63}$`)
	for _, text := range f.setUps {
		name, command, found := strings.Cut(text, "=")
		switch {
		case !found || !setUpName.MatchString(name):
			return nil, fmt.Errorf("--setup %.80q needs a name of letters, digits and ._+- first, as in --setup 'poll=sysctl net.core.busy_read=50'", text)
		case slices.ContainsFunc(all, func(s setUp) bool { return s.name == name }):
			return nil, fmt.Errorf("--setup names %s twice", name)
		}
		all = append(all, setUp{name, command})
	}
	switch {
	case len(all) > maxSetUps:
		return nil, fmt.Errorf("--setup may be given at most %d times", maxSetUps)
	case !cmd.Flags().Changed("repeat") || f.output.path == "":
		return nil, errors.New("--setup needs --repeat N and -o DIR, since a verdict takes several runs of each set-up")
	case f.pcap != "":
		return nil, errors.New("--pcap captures one set-up: leave out --setup")
	}
	return all, nil
}

// errRaised keeps capabilities from being lent to a command of the caller's.
var errRaised = errors.New("a copy of rawlat with capabilities starts no other program: use an ordinary copy for --setup")

// apply runs the command with its output on stderr, which leaves stdout to the results.
func (s setUp) apply(ctx context.Context, cmd *cobra.Command) error {
	shell := exec.CommandContext(ctx, "sh", "-c", s.command)
	shell.Stdin, shell.Stdout, shell.Stderr = cmd.InOrStdin(), cmd.ErrOrStderr(), cmd.ErrOrStderr()
	shell.Cancel, shell.WaitDelay = func() error { return shell.Process.Signal(syscall.SIGTERM) }, time.Second
	if err := shell.Run(); err != nil {
		return fmt.Errorf("the command of the set-up %s failed (%w), so no run was made after it", s.name, err)
	}
	return nil
}

// experiment lets the set-ups take turns, and then compares each with the first.
func (f *runFlags) experiment(ctx context.Context, cmd *cobra.Command, m measurement, setUps []setUp) (err error) {
	if privilege.Raised() {
		return errRaised
	}
	if err := f.checkOutputs(cmd); err != nil {
		return err
	}
	paths, written := make([][]string, len(setUps)), make([][]string, len(setUps))
	for i, s := range setUps {
		if paths[i], err = f.repeatPaths(filepath.Join(f.output.path, s.name)); err != nil {
			return err
		}
	}
	for turn := 0; turn < f.repeat*len(setUps) && err == nil; turn++ {
		i, repeat := turn%len(setUps), turn/len(setUps)
		if err = setUps[i].apply(ctx, cmd); err != nil {
			break
		}
		m.annotate = func(h *record.Header) {
			h.Hosts[0].Facts = append(h.Hosts[0].Facts, record.Fact{Name: "set-up", Value: setUps[i].name})
		}
		var rounds int
		title := fmt.Sprintf("%s, run %d of %d", setUps[i].name, repeat+1, f.repeat)
		if rounds, err = f.measureOnce(ctx, cmd, m, paths[i][repeat], title); rounds > 0 {
			written[i] = append(written[i], paths[i][repeat])
		}
	}
	if err != nil && written[0] != nil {
		return fmt.Errorf("%w\nThe runs that were made are kept in %s", err, f.output.path)
	} else if err != nil {
		return err
	}
	if len(setUps) == 1 {
		return f.report.printSaved(cmd, f.output.path, written[0]...)
	}
	err = f.compareSetUps(cmd, setUps, written)
	f.report.sayWhere(cmd, f.output.path)
	return err
}

func (f *runFlags) compareSetUps(cmd *cobra.Command, setUps []setUp, files [][]string) error {
	runs := make([][]*analysis.Summary, len(setUps))
	for i := range setUps {
		for _, file := range files[i] {
			run, err := readResult(file, analysis.Summarize)
			if err != nil {
				return err
			}
			runs[i] = append(runs[i], run)
		}
	}
	var reports []report
	for i, s := range setUps[1:] {
		comparison, err := analysis.Compare(runs[0], runs[i+1])
		if err != nil {
			return fmt.Errorf("%s and %s: %w", setUps[0].name, s.name, err)
		}
		reports = append(reports, report{result: comparison, document: compose.Comparison(comparison, setUps[0].name, s.name)})
		if len(setUps) > 2 {
			reports[i].name = s.name
		}
	}
	return f.report.show(cmd, reports...)
}
