package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/physics"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/report"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/units"
)

func init() { commands = append(commands, newCompare) }

type compareFlags struct {
	reportFlags
	isolate, failOnSlower bool
	cable, link           string
}

func newCompare() *cobra.Command {
	var flags compareFlags
	cmd := &cobra.Command{
		Use:   "compare A B",
		Short: "Show how two set-ups differ, or isolate a switch",
		Long: `Show how B differs from A, series by series and component by component.

Each side is a result file or a folder of repeated runs. Runs drift, so an
interval and a verdict need several runs a side.

With --switch, A was measured over a direct cable and B through a switch, and
the result is the latency of one crossing of that switch.`,
		Example: `  rawlat compare before/ after/ --html change.html
  rawlat compare direct/ switched/ --switch --cable 3m`,
		Args: orSay(cobra.ExactArgs(2), "name two result files or folders, as in: rawlat compare before/ after/"),
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, args[0], args[1]) },
	}
	flags.registerMedia(cmd)
	cmd.Flags().BoolVar(&flags.isolate, "switch", false, "give one crossing of the switch that B has and A lacks")
	cmd.Flags().StringVar(&flags.cable, "cable", "",
		"with --switch: the `LENGTH` of cable that B has more than A, such as 30m")
	cmd.Flags().StringVar(&flags.link, "link", "",
		"with --switch: the ports' `SPEED`, such as 100G (default: that of the hosts' interfaces)")
	cmd.Flags().BoolVar(&flags.failOnSlower, "fail-on-slower", false,
		"exit with status 3 if the verdict on any round trip, on loss or on retransmissions is slower")
	cmd.MarkFlagsMutuallyExclusive("switch", "fail-on-slower")
	return cmd
}

func (f *compareFlags) run(cmd *cobra.Command, pathA, pathB string) error {
	options, err := f.switchOptions()
	if err != nil {
		return usageError{err}
	}
	if err := f.check(cmd); err != nil {
		return err
	}
	a, err := report.Runs(pathA)
	if err != nil {
		return err
	}
	b, err := report.Runs(pathB)
	if err != nil {
		return err
	}
	sideA, sideB := report.Side{Name: pathA, Runs: a}, report.Side{Name: pathB, Runs: b}
	if f.isolate {
		latency, err := compare.IsolateSwitch(a, b, options)
		if err != nil {
			return err
		}
		return f.show(cmd, report.OfSwitch(latency, sideA, sideB))
	}
	comparison, err := compare.Runs(a, b)
	if err != nil {
		return err
	}
	if err := f.show(cmd, report.OfComparison(comparison, sideA, sideB)); err != nil || !f.failOnSlower {
		return err
	}
	has := func(verdict compare.Verdict) bool {
		return slices.ContainsFunc(comparison.Series, func(s compare.SeriesDifference) bool { return s.P50.Verdict == verdict })
	}
	if slices.ContainsFunc(comparison.Series, compare.SeriesDifference.IsSlower) {
		return statusAgainst
	}
	if name := silenced(a, comparison); name != "" {
		return fmt.Errorf("%s has a median in %s and none in %s, so --fail-on-slower cannot pass it: "+
			"see what 'rawlat report' says of B, and measure both with the same flags", name, pathA, pathB)
	}
	for _, run := range b {
		if i := slices.IndexFunc(run.Series, run.EndedInOutage); i >= 0 {
			return fmt.Errorf("%s ended in an outage in %s, so --fail-on-slower cannot pass it: see what 'rawlat report' says of B",
				run.Series[i].Name, pathB)
		}
		if i := slices.IndexFunc(run.Series, (*analysis.Series).Straggles); i >= 0 {
			return fmt.Errorf("in %s of %s, %s, so --fail-on-slower cannot pass it: see what 'rawlat report' says of B",
				run.Series[i].Name, pathB, run.Series[i].Stragglers[0])
		}
	}
	if has(compare.TooFewExchanges) {
		return errors.New("--fail-on-slower cannot pass a series that has too few exchanges for a median: " +
			"raise --count or --duration")
	}
	if has(compare.TooFewRuns) {
		return text.Warn(cmd.ErrOrStderr(),
			[]string{"--fail-on-slower cannot fail without a verdict, which takes several runs a side: use --repeat 5"})
	}
	return nil
}

// silenced names a series that A measured and B did not. A layer that has stopped working gets no verdict.
func silenced(a []*analysis.Summary, comparison *compare.Comparison) string {
	for _, run := range a {
		for _, s := range run.Series {
			compared := func(d compare.SeriesDifference) bool { return d.ID == s.ID && d.P50.B > 0 }
			if s.RTT.At(analysis.P50).Known() && !slices.ContainsFunc(comparison.Series, compared) {
				return s.Name
			}
		}
	}
	return ""
}

func (f *compareFlags) switchOptions() (options compare.SwitchOptions, err error) {
	if !f.isolate && (f.cable != "" || f.link != "") {
		return options, errors.New("--cable and --link describe the path through a switch: add --switch")
	}
	if f.cable != "" {
		if options.CableMetres, err = units.ParseLength(f.cable); err != nil {
			return options, err
		}
	}
	if f.link != "" {
		var link physics.Link
		link, err = physics.ParseLink(f.link)
		options.Link = link.Rate
	}
	return options, err
}
