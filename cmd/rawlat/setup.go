package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/store"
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
			return nil, fmt.Errorf("--setup %.80q needs a name of letters, digits and ._+- first, "+
				"as in --setup 'poll=sysctl net.core.busy_read=50'", text)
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

// experiment lets the set-ups take turns, and then compares each with the first.
func (f *runFlags) experiment(ctx context.Context, cmd *cobra.Command, m measurement, setUps []setUp) error {
	if err := process.MayStart("--setup"); err != nil {
		return err
	}
	whole, err := f.prepareRepeats(cmd)
	folders := make([]*store.Repeats, len(setUps))
	for i := 0; i < len(setUps) && err == nil; i++ {
		folders[i] = &store.Repeats{Path: filepath.Join(whole.Path, setUps[i].name), Flag: whole.Flag}
		err = store.MakeFolder(folders[i].Path, whole.Flag)
	}
	if err != nil {
		return err
	}
	for n := 0; n < f.repeat*len(setUps) && err == nil; n++ {
		s, folder := setUps[n%len(setUps)], folders[n%len(setUps)]
		m.annotate = func(h *record.Header) {
			h.Hosts[0].Facts = append(h.Hosts[0].Facts, record.Fact{Name: "set-up", Value: s.name})
		}
		// Its output goes to stderr, which leaves stdout to the results.
		if err = process.Shell(ctx, s.command, cmd.InOrStdin(), cmd.ErrOrStderr()); err != nil {
			err = fmt.Errorf("the command of the set-up %s failed (%w), so no run was made after it", s.name, err)
			break
		}
		title := fmt.Sprintf("%s, run %d of %d", s.name, n/len(setUps)+1, f.repeat)
		err = folder.Record(ctx, f.shown(cmd, m, title))
	}
	switch made, _ := folders[0].Files(); {
	case err != nil && len(made) > 0:
		return fmt.Errorf("%w\nThe runs that were made are kept in %s", err, whole.Path)
	case err != nil:
		return err
	case len(setUps) == 1:
		return f.showRepeats(cmd, folders[0], whole.Path)
	}
	defer f.report.sayWhere(cmd, whole.Path)
	return f.compareSetUps(cmd, setUps, folders)
}

func (f *runFlags) compareSetUps(cmd *cobra.Command, setUps []setUp, folders []*store.Repeats) (removed error) {
	sides := make([]report.Side, len(setUps))
	for i, s := range setUps {
		files, err := folders[i].Files()
		sides[i].Name, removed = s.name, errors.Join(removed, err)
		if len(files) == 0 {
			return removed
		}
		if sides[i].Runs, err = report.Runs(files...); err != nil {
			return err
		}
	}
	var reports []report.Report
	for _, side := range sides[1:] {
		comparison, err := compare.Runs(sides[0].Runs, side.Runs)
		if err != nil {
			return fmt.Errorf("%s and %s: %w", sides[0].Name, side.Name, err)
		}
		r := report.OfComparison(comparison, sides[0], side)
		if len(sides) > 2 {
			r.Name = side.Name
		}
		reports = append(reports, r)
	}
	return errors.Join(f.report.show(cmd, reports...), removed)
}
