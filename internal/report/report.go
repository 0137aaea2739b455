// Package report opens result files of every kind, and prints the reports on them in every medium.
// The packages below it compose a report, draw it and write each medium.
package report

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/store"
	"github.com/rawlat/rawlat/internal/trace/turns"
	"github.com/rawlat/rawlat/internal/watch/findings"
	"github.com/rawlat/rawlat/internal/watch/watchreport"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Report is one result, analysed and ready to print.
type Report struct {
	Result   any // what --json prints
	Document document.Document
	Name     string // of the file, where there are several
	// Private keeps its page and figures from other users, as a trace itself is kept.
	Private bool
}

// Result is what an analysis gives that can compose its own document.
type Result interface{ Document() document.Document }

// Of returns the report on a result, which was drawn from the given runs, if from any.
func Of(result Result, from ...[]*analysis.Summary) Report {
	_, isTrace := result.(*turns.Result)
	return Report{Result: result, Document: result.Document(), Private: isTrace || anyTrace(from...)}
}

func ofJob(job *findings.Job) Report { return Report{Result: job, Document: watchreport.Document(job)} }

// OfComparison returns the report on how the runs b differ from the runs a.
func OfComparison(comparison *compare.Comparison, a, b Side) Report {
	d := compose.Comparison(comparison, a.Name, b.Name)
	compose.AddSetUps(&d, slices.Concat(a.setUps(), b.setUps()))
	return Report{Result: comparison, Document: d, Private: anyTrace(a.Runs, b.Runs)}
}

// OfCheck returns the report on a check: its verdict, and for every medium but a terminal what that rests on.
func OfCheck(verdict Result, command []string, sides ...Side) Report {
	r := Of(verdict, list.Map(sides, func(s Side) []*analysis.Summary { return s.Runs })...)
	compose.AddEvidence(&r.Document, command, time.Now(),
		list.Map(sides, func(s Side) compose.Evidence { return compose.Evidence(s) })...)
	return r
}

// OfSwitch returns the report on the switch that the runs b crossed and the runs a did not.
func OfSwitch(latency *compare.SwitchLatency, a, b Side) Report {
	return Report{Result: latency, Document: compose.Switch(latency, a.Name, b.Name), Private: anyTrace(a.Runs, b.Runs)}
}

// Side is the runs of one set-up.
type Side struct {
	Name string
	Runs []*analysis.Summary
}

// setUps returns the side's runs pooled or, if they are not repeats, each alone.
func (s Side) setUps() (all []compose.SetUp) {
	if len(s.Runs) == 1 {
		return []compose.SetUp{{Name: s.Name, Summary: s.Runs[0]}}
	}
	if pooled := compare.Pool(s.Runs); pooled != nil {
		return []compose.SetUp{{Name: s.Name, Summary: pooled}}
	}
	for i, run := range s.Runs {
		all = append(all, compose.SetUp{Name: fmt.Sprint(s.Name, " #", i+1), Summary: run})
	}
	return all
}

// setUp is the reports on repeats, or any other report alone.
type setUp struct {
	Report           // which stands for them all
	repeats []Report // if it is pooled
	title   string   // in a figure beside others
}

// setUpsOf pools the repeats among some reports. Unless all are repeats, those of a set-up must share a folder.
// A set-up's title is its label, or else its folder or its files.
func setUpsOf(reports []Report) (all []setUp) {
	if pooled := pool(reports); pooled != nil {
		return []setUp{{Report: *pooled, repeats: reports}}
	}
	kin := func(r Report) [2]string { return [2]string{filepath.Dir(r.Name), labelOf(r)} }
	for _, group := range list.Groups(reports, kin) {
		folder, label := filepath.Dir(group[0].Name), labelOf(group[0])
		parts := repeatsAmong(group)
		for _, part := range parts {
			names := list.Map(part, func(r Report) string { return r.Name })
			s := setUp{Report: part[0], title: strings.TrimSuffix(names[0], store.Extension)}
			if pooled := pool(part); pooled != nil {
				s.Report, s.repeats = *pooled, part
				s.Name, s.title = list.Names(names), fmt.Sprintf("%s and %d more", s.title, len(part)-1)
				inFolder := list.Where(reports, func(r Report) bool { return filepath.Dir(r.Name) == folder })
				if folder != "." && len(part) == len(inFolder) {
					s.Name, s.title = folder, filepath.Base(folder)
				}
			}
			s.title = cmp.Or(text.When(len(parts) == 1, label), s.title)
			all = append(all, s)
		}
	}
	titled := map[string]int{}
	for _, s := range all {
		titled[s.title]++
	}
	for i, s := range all {
		if titled[s.title] > 1 { // as with before/runs and after/runs
			all[i].title = s.Name
		}
	}
	place := func(s setUp) int {
		first := append(slices.Clip(s.repeats), s.Report)[0]
		return slices.IndexFunc(reports, func(r Report) bool { return r.Name == first.Name })
	}
	slices.SortStableFunc(all, func(a, b setUp) int { return place(a) - place(b) })
	return all
}

// repeatsAmong sorts reports into parts that can each be pooled, or hold one report.
func repeatsAmong(reports []Report) (parts [][]Report) {
	if pool(reports) != nil {
		return [][]Report{reports}
	}
	for _, r := range reports {
		if i := slices.IndexFunc(parts, func(part []Report) bool { return pool([]Report{part[0], r}) != nil }); i >= 0 {
			parts[i] = append(parts[i], r)
		} else {
			parts = append(parts, []Report{r})
		}
	}
	return parts
}

func labelOf(r Report) string {
	if run, ok := r.Result.(*analysis.Summary); ok {
		return run.Header.Label
	}
	return ""
}

func anyTrace(sides ...[]*analysis.Summary) bool {
	return slices.ContainsFunc(slices.Concat(sides...), func(run *analysis.Summary) bool {
		return run.Header.Kind == record.KindTrace
	})
}

// warn adds warnings about the files to a finished report.
func (r *Report) warn(notices record.Notices) {
	r.Document.Warnings = slices.Concat(r.Document.Warnings, notices.Warnings)
	if result, ok := r.Result.(warner); ok {
		passOn(notices, result)
	}
}

type warner interface{ Warn(record.Code, string) }

// passOn is not Notices.Merge, since a run's own Warn also keeps the warning for when runs are pooled.
func passOn(notices record.Notices, to warner) {
	for _, warning := range notices.Warnings {
		to.Warn(notices.Codes[warning], warning)
	}
}

// pool returns the one report on repeats of one set-up, or nil if the reports are not that.
func pool(reports []Report) *Report {
	var runs []*analysis.Summary
	var names []string
	for _, r := range reports {
		run, ok := r.Result.(*analysis.Summary)
		if !ok {
			return nil
		}
		runs, names = append(runs, run), append(names, r.Name)
	}
	if len(runs) < 2 {
		return nil
	}
	pooled := compare.Pool(runs)
	if pooled == nil {
		return nil
	}
	return &Report{Result: pooled, Document: compose.Pooled(pooled, runs, names)}
}
