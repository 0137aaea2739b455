// Package verify checks rawlat itself on a real path: that its parts add up, that it
// finds a known delay and takes out its own hooks, and that its sources of stamps and perftest agree with it.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Outcome is what a check found.
type Outcome string

// The outcomes. A check is skipped if the hosts lack what it needs.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Check is one comparison of rawlat's figures with what they must be.
type Check struct {
	Name    string  `json:"check"` // sum, delay, hooks, stamps or perftest
	Subject string  `json:"subject"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail"`
}

// Report holds the checks and all that they rest on. Nothing in it is derived from the key.
type Report struct {
	Version  string              `json:"version"`
	Checks   []Check             `json:"checks"`
	Runs     []*analysis.Summary `json:"runs"`
	Perftest []string            `json:"perftest_output,omitempty"`
}

// Count returns how many checks had an outcome.
func (r *Report) Count(outcome Outcome) int {
	return len(slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.Outcome != outcome }))
}

// Path is the two hosts on which rawlat is checked.
type Path struct {
	// Plan has the layers, the stamper, the CPUs and the way of waiting.
	Plan rawlat.Plan
	// Run is rawlat.Run against the far host.
	Run      func(context.Context, rawlat.Plan, func(record.Entry) error) error
	Perftest Perftest
	// Slower returns the plan's stamper with each hook slower by some time. It may be nil.
	Slower func(time.Duration) probe.Stamper
}

const (
	// tries is how often a check is made before it counts as failed. Most compare two runs, and one may be disturbed.
	tries = 3
	// A figure may be off by this share.
	tolerance = 0.25
	// Of the answered exchanges, this share must have stamps that add up.
	leastSplit = 0.9
)

type verifier struct {
	Path
	*Report
	count int // of a series' exchanges
}

// Run makes every check. It returns what it has found so far even with an error, which means that it could not measure.
func Run(ctx context.Context, path Path) (*Report, error) {
	v := &verifier{Path: path, Report: &Report{Version: version.String(), Checks: []Check{}}, count: 100}
	first, err := v.measure(ctx, v.Plan)
	if err != nil {
		return v.Report, err
	}
	slowest := time.Microsecond
	for _, s := range first.Series {
		if s.RTT != nil {
			slowest = max(slowest, s.RTT.Min.Duration())
		}
	}
	v.count = min(max(int(100*time.Millisecond/slowest), 50), 2000)
	// A layer that could not run would cost its timeout again in every run.
	v.Plan.Layers = slices.DeleteFunc(slices.Clone(v.Plan.Layers), func(layer probe.Layer) bool {
		return !slices.ContainsFunc(first.Series, func(s *analysis.Series) bool { return s.Layer == layer.Name() })
	})
	// The first try of each check shares the first run.
	base := func(try int) (*analysis.Summary, error) {
		if try == 0 {
			return first, nil
		}
		return v.measure(ctx, v.Plan)
	}
	for _, check := range []func(try int) ([]Check, error){
		func(try int) ([]Check, error) {
			run, err := base(try)
			if err != nil {
				return nil, err
			}
			return sums(run), nil
		},
		func(try int) ([]Check, error) {
			return v.delays(ctx, min(max(4*slowest, shortestDelay), longestDelay), try, base)
		},
		func(int) ([]Check, error) { return v.correction(ctx, slowest) },
		func(int) ([]Check, error) { return v.stamps(ctx), nil },
		func(int) ([]Check, error) { return v.perftest(ctx, first), nil },
	} {
		if err := errors.Join(v.repeat(ctx, check), context.Cause(ctx)); err != nil {
			return v.Report, err
		}
	}
	return v.Report, nil
}

// repeat adds a check's results. Each that failed is replaced by that of a further try, unless that was skipped.
func (v *verifier) repeat(ctx context.Context, check func(try int) ([]Check, error)) error {
	found, err := check(0)
	failed := func(c Check) bool { return c.Outcome == Failed }
	for try := 1; try < tries && err == nil && ctx.Err() == nil && slices.ContainsFunc(found, failed); try++ {
		var again []Check
		again, err = check(try)
		for _, c := range again {
			i := slices.IndexFunc(found, func(old Check) bool { return old.Subject == c.Subject })
			if i >= 0 && failed(found[i]) && c.Outcome != Skipped {
				c.Detail += fmt.Sprintf(" (try %d)", try+1)
				found[i] = c
			}
		}
	}
	if ctx.Err() == nil {
		v.Checks = append(v.Checks, found...)
	}
	return err
}

func (v *verifier) measure(ctx context.Context, plan rawlat.Plan) (*analysis.Summary, error) {
	plan.Count, plan.Rounds, plan.NoBareRounds = v.count, 2, true
	return v.summarize(ctx, plan)
}

func (v *verifier) summarize(ctx context.Context, plan rawlat.Plan) (*analysis.Summary, error) {
	run, err := analysis.SummarizeRun(func(handle func(record.Entry) error) error { return v.Run(ctx, plan, handle) })
	if err == nil {
		v.Runs = append(v.Runs, run)
	}
	return run, err
}

// only returns the plan with one of its layers, which must run. It has none if that could not run at first.
func (v *verifier) only(name record.Layer) rawlat.Plan {
	plan := v.Plan
	plan.Layers = slices.DeleteFunc(slices.Clone(plan.Layers), func(layer probe.Layer) bool { return layer.Name() != name })
	plan.Required = true
	return plan
}

func (c Check) judge(holds bool, format string, args ...any) Check {
	if c.Outcome, c.Detail = Failed, fmt.Sprintf(format, args...); holds {
		c.Outcome = Passed
	}
	return c
}

func (c Check) skip(format string, args ...any) Check {
	c.Outcome, c.Detail = Skipped, fmt.Sprintf(format, args...)
	return c
}

func show(n analysis.Nanos) string {
	if n < 0 {
		return "-" + show(-n)
	}
	return units.Time(n.Duration())
}
