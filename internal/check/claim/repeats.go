package claim

import (
	"errors"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Repeats is one series in each run that measured it.
type Repeats []*analysis.Series

// Gather groups the series of repeated runs, leaving out those with no answer.
// A copy of a file counts once: it would pass for a run that agrees perfectly.
func Gather(runs []*analysis.Summary) []Repeats {
	return gather(runs, func(s *analysis.Series) bool { return s.RTT != nil })
}

func gather(runs []*analysis.Summary, counts func(*analysis.Series) bool) []Repeats {
	type key struct {
		record.Layer
		record.Size
		record.Conditions
	}
	var groups []Repeats
	index := map[key]int{}
	for i, run := range runs {
		if slices.ContainsFunc(runs[:i], func(other *analysis.Summary) bool {
			return !run.Header.Started.IsZero() && run.Header.Started.Equal(other.Header.Started) &&
				run.Header.Plan == other.Header.Plan
		}) {
			continue
		}
		for _, series := range run.Series {
			if !counts(series) {
				continue
			}
			k := key{series.Layer, series.Size, series.Conditions}
			if _, seen := index[k]; !seen {
				index[k], groups = len(groups), append(groups, nil)
			}
			groups[index[k]] = append(groups[index[k]], series)
		}
	}
	return groups
}

// Across combines one figure of every run.
func (r Repeats) Across(figure func(*analysis.Series) analysis.Estimate) analysis.Estimate {
	estimates := make([]analysis.Estimate, len(r))
	for i, series := range r {
		estimates[i] = figure(series)
	}
	across := stats.Across(estimates)
	if across.Value >= 0 {
		across.Low = max(across.Low, 0) // a wide spread does not make a time negative
	}
	return across
}

// Mixture warns of runs that are taken for repeats and were made in several set-ups, or returns "".
func Mixture(runs []*analysis.Summary) string {
	const mostNames = 5
	if len(runs) < 2 {
		return ""
	}
	// If any two runs differ, the first differs from the rest. Runs with no series in common are never averaged.
	comparison, err := compare.Runs(runs[:1], runs[1:])
	if err != nil || len(comparison.Settings) == 0 {
		return ""
	}
	var names []string
	for _, setting := range comparison.Settings[:min(len(comparison.Settings), mostNames)] {
		names = append(names, setting.Name)
	}
	return "the runs are averaged as repeats, but are not of one set-up, as they differ in " +
		strings.Join(names, ", ") +
		": check each set-up alone"
}

// boxCounts returns the distinct numbers of boxes in the runs that observed any.
func (r Repeats) boxCounts() (counts []int) {
	for _, series := range r {
		if n := len(series.Hops); n > 0 && !slices.Contains(counts, n) {
			counts = append(counts, n)
		}
	}
	return counts
}

// Arrange sorts the runs of each file or folder named. They are repeats of one
// another, unless a claim is about a switch that not all of them observed: then
// they are the direct and the switched side.
func Arrange(claims []Claim, named [][]*analysis.Summary) (Evidence, error) {
	aboutSwitch := slices.ContainsFunc(claims, func(c Claim) bool { return c.Part == Switch })
	observed := func(runs []*analysis.Summary) bool {
		return slices.ContainsFunc(runs[0].Series, func(s *analysis.Series) bool { return s.Switch != nil })
	}
	switch {
	case !aboutSwitch || len(named) == 1 || !slices.ContainsFunc(named, func(runs []*analysis.Summary) bool {
		return !observed(runs)
	}):
		return Evidence{Runs: slices.Concat(named...)}, nil
	case len(named) == 2:
		return Evidence{Direct: named[0], Runs: named[1]}, nil
	}
	return Evidence{}, errors.New("a claim about the switch takes the direct runs and then the switched ones: put " +
		"each side's files in a folder")
}
