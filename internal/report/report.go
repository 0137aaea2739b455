// Package report opens result files of every kind, and prints the reports on them in every medium.
// The packages below it compose a report, draw it and write each medium.
package report

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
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
	return Report{
		Result: comparison, Document: compose.Comparison(comparison, a.Name, b.Name), Private: anyTrace(a.Runs, b.Runs),
	}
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
