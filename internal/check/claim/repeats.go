package claim

import (
	"errors"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Repeats is one series in each run that measured it.
type Repeats []*analysis.Series

// Gather groups the series of repeated runs, leaving out those with no answer.
// A copy of a file counts once: it would pass for a run that agrees perfectly.
func Gather(runs []*analysis.Summary) []Repeats {
	return gather(runs, func(s *analysis.Series) bool { return s.RTT != nil })
}

// gather also puts the way of waiting into the names if the runs differ in it, which no one run can know.
func gather(runs []*analysis.Summary, counts func(*analysis.Series) bool) []Repeats {
	waits := map[record.Wait]bool{}
	for _, run := range runs {
		for _, s := range run.Series {
			waits[s.Conditions.Wait] = true
		}
	}
	delete(waits, "")
	groups := group(runs, counts)
	for _, repeats := range groups {
		if s := *repeats[0]; len(waits) > 1 && s.Conditions.Wait != "" {
			s.Name, s.Sweep = units.SeriesName(s.Layer, s.Size, s.Conditions), units.SeriesName(s.Layer, 0, s.Conditions)
			repeats[0] = &s
		}
	}
	return groups
}

func group(runs []*analysis.Summary, counts func(*analysis.Series) bool) []Repeats {
	type key struct {
		record.Layer
		record.Size
		record.Conditions
	}
	var groups []Repeats
	index := map[key]int{}
	for i, run := range runs {
		if slices.ContainsFunc(runs[:i], run.IsCopyOf) {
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

// Mixture warns of runs that are checked together and were made in several set-ups, or returns "".
func Mixture(runs []*analysis.Summary) string {
	runOf := map[*analysis.Series]*analysis.Summary{}
	for _, run := range runs {
		for _, s := range run.Series {
			runOf[s] = run
		}
	}
	// Only runs that share a series are averaged.
	var tried [][]*analysis.Summary
	for _, repeats := range group(runs, func(s *analysis.Series) bool { return s.Sent > 0 }) {
		sharing := list.Map(repeats, func(s *analysis.Series) *analysis.Summary { return runOf[s] })
		if slices.ContainsFunc(tried, func(other []*analysis.Summary) bool { return slices.Equal(other, sharing) }) {
			continue
		}
		tried = append(tried, sharing)
		if names := differences(sharing); names != "" {
			return "the runs are averaged as repeats, but are not of one set-up, as they differ in " + names +
				": check each set-up alone"
		}
	}
	if names := differences(runs); names != "" {
		return "the runs are not of one set-up, as they differ in " + names +
			": each series has the figure of its own runs"
	}
	return ""
}

// differences names the conditions and the settings in which runs differ, or returns "" if their settings are alike.
func differences(runs []*analysis.Summary) string {
	const mostNames = 5
	if len(runs) < 2 {
		return ""
	}
	// If any two runs differ, the first differs from the rest.
	comparison, err := compare.Runs(runs[:1], runs[1:])
	if err != nil || len(comparison.Settings) == 0 {
		return ""
	}
	var names []string
	for _, run := range runs[1:] {
		for _, s := range run.Series {
			likes := list.Where(runs[0].Series, func(like *analysis.Series) bool {
				return like.Layer == s.Layer && like.Size == s.Size
			})
			apart := list.Map(likes, func(like *analysis.Series) []string {
				return like.Conditions.Differences(s.Conditions)
			})
			if len(apart) > 0 {
				names = append(names, slices.MinFunc(apart, func(a, b []string) int { return len(a) - len(b) })...)
			}
		}
	}
	names = append(list.Distinct(names), list.Map(comparison.Settings, func(s compare.Setting) string { return s.Name })...)
	return strings.Join(names[:min(len(names), mostNames)], ", ") + text.When(len(names) > mostNames, " and more")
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
