package claim

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Verdict says where a figure's 95% interval lies.
type Verdict string

// The verdicts.
const (
	Confirmed    Verdict = "confirmed"    // wholly within the bound
	Inconclusive Verdict = "inconclusive" // across it, there is no interval, or the figure is in doubt
	Refuted      Verdict = "refuted"      // wholly beyond it
)

func worse(a, b Verdict) Verdict {
	if a == Refuted || b == Confirmed {
		return a
	}
	return b
}

// Evidence is what claims are judged by.
type Evidence struct {
	Runs []*analysis.Summary
	// Direct holds runs without the switch that Runs went through, if there are any.
	Direct []*analysis.Summary
	Switch compare.SwitchOptions
}

// maxWarnings bounds what a report passes on from a folder of many runs.
const maxWarnings = 20

// Report is the judgement of some claims. Its verdict is the worst of theirs.
type Report struct {
	Verdict Verdict    `json:"verdict"`
	Claims  []Judgment `json:"claims"`
	record.Notices
}

// Judgment is one claim's. It must hold of every series that it names.
type Judgment struct {
	Claim   string    `json:"claim"`
	Verdict Verdict   `json:"verdict"`
	Limit   float64   `json:"limit_ns"`
	Series  []Finding `json:"series"`
	Needs   string    `json:"needs,omitempty"` // where no series could be judged, or one that the claim covers was silent
}

// Finding is a claim set against one series. Its times follow the claim's convention.
type Finding struct {
	Name     string            `json:"name"`
	Layer    record.Layer      `json:"layer"`
	Size     record.Size       `json:"size_bytes"`
	Figure   string            `json:"figure"`
	Measured analysis.Estimate `json:"measured_ns"`
	Runs     int               `json:"runs"`
	Verdict  Verdict           `json:"verdict"`
	Needs    string            `json:"needs,omitempty"` // to decide
	Caveat   string            `json:"caveat,omitempty"`
	Doubts   []record.Doubt    `json:"doubts,omitempty"` // about this figure

	withinLimit bool // the whole that the figure is part of is under the limit
}

// Judge judges claims by their intervals.
func Judge(claims []Claim, evidence Evidence) (*Report, error) {
	report := &Report{Verdict: Confirmed, Notices: record.NoNotices()}
	var crossings *compare.SwitchLatency
	if evidence.Direct != nil {
		var err error
		if crossings, err = compare.IsolateSwitch(evidence.Direct, evidence.Runs, evidence.Switch); err != nil {
			return nil, err
		}
		report.Merge(record.Notices{Warnings: crossings.Warnings, Codes: crossings.Codes})
	} else {
		if mixed := Mixture(evidence.Runs); mixed != "" {
			report.Warn(notice.MixedRuns, mixed)
		}
		for _, run := range evidence.Runs {
			for _, warning := range run.Warnings {
				if len(report.Warnings) < maxWarnings {
					report.Warn(run.Codes[warning], warning)
				}
			}
		}
	}
	measured := Gather(evidence.Runs)
	for _, c := range claims {
		judgment := Judgment{Claim: c.Text, Verdict: Confirmed, Limit: c.Limit.Value, Series: []Finding{}}
		for _, repeats := range c.pick(measured) {
			finding := c.find(repeats, crossings)
			judgment.Series, judgment.Verdict = append(judgment.Series, finding), worse(judgment.Verdict, finding.Verdict)
			if finding.Runs == 1 && finding.Verdict != Inconclusive {
				report.Note(notice.OneRun,
					"one run's interval cannot see that runs drift: for a close call, check a folder of several runs")
			}
		}
		if silent := c.unanswered(evidence.Runs); silent != nil && len(judgment.Series) > 0 {
			judgment.Verdict = worse(judgment.Verdict, Inconclusive)
			judgment.Needs = "answers from " + strings.Join(silent, ", ") + ", which the claim covers and which got none: " +
				"let the probes through, or name a layer in the claim"
		}
		if len(judgment.Series) == 0 {
			judgment.Verdict, judgment.Needs = Inconclusive, "a measurement of the series that it names; "+listSeries(measured)
		}
		report.Claims, report.Verdict = append(report.Claims, judgment), worse(report.Verdict, judgment.Verdict)
	}
	return report, nil
}

func listSeries(measured []Repeats) string {
	if len(measured) == 0 {
		return "no exchange was answered"
	}
	var names []string
	for _, repeats := range measured[:min(len(measured), 12)] {
		names = append(names, repeats[0].Name)
	}
	if len(measured) > len(names) {
		names = append(names, "more")
	}
	return "there are answers only for " + strings.Join(names, ", ")
}

// pick returns the series that a claim names: without a size, each layer's smallest.
func (c Claim) pick(measured []Repeats) []Repeats {
	named := slices.DeleteFunc(slices.Clone(measured), func(r Repeats) bool {
		s := r[0]
		return c.Layer != "" && s.Layer != c.Layer || c.Operation != "" && s.Conditions.Operation != c.Operation ||
			c.Wait != "" && s.Conditions.Wait != c.Wait ||
			c.Size != nil && s.Size != *c.Size && (*c.Size >= probe.HeaderSize || s.Size != probe.HeaderSize)
	})
	type kind struct {
		record.Layer
		record.Operation
	}
	smallest := map[kind]record.Size{}
	for _, r := range named {
		k := kind{r[0].Layer, r[0].Conditions.Operation}
		if size, seen := smallest[k]; !seen || r[0].Size < size {
			smallest[k] = r[0].Size
		}
	}
	return slices.DeleteFunc(named, func(r Repeats) bool { return r[0].Size != smallest[kind{r[0].Layer, r[0].Conditions.Operation}] })
}

func (c Claim) find(repeats Repeats, crossings *compare.SwitchLatency) Finding {
	s := repeats[0]
	f := Finding{Name: s.Name, Layer: s.Layer, Size: s.Size, Caveat: s.Caveat, Verdict: Inconclusive}
	if c.Part == Switch && crossings != nil {
		c.measureCrossing(&f, s, crossings)
	} else {
		c.measure(&f, repeats)
	}
	if f.Needs != "" {
		return f
	}
	limit, m := analysis.Nanos(c.Limit.Value), f.Measured
	under, over := m.High <= limit, m.Low > limit
	if c.AtLeast {
		under, over = m.High < limit, m.Low >= limit
	}
	doubt := c.overturning(f, under)
	switch lost := repeats.lostShare(); {
	case !m.Bounded():
		f.Needs = "an interval, which takes more rounds with enough exchanges in each: raise --count, or give several runs"
	case !under && !over:
		f.Needs = moreData(m, limit, f.Runs)
	case doubt != nil:
		f.Needs = "a run without the doubt " + string(doubt.Code) + ", which could change the verdict"
	case under == c.AtLeast:
		f.Verdict = Refuted
	case under && lost > lossAllowed(c.Statistic):
		f.Needs = fmt.Sprintf("a run with less loss: %s%% of the exchanges got no answer, and %s leaves them out", units.Digits(100*lost), c.Statistic)
	default:
		f.Verdict = Confirmed
	}
	return f
}

// lossAllowed is a tenth of the share that lies beyond a percentile.
func lossAllowed(statistic analysis.Statistic) float64 {
	return 1 / float64(max(statistic.Needs(), analysis.P50.Needs()))
}

// moreData says how much would bring the interval clear of the limit, if the figure stayed.
func moreData(m analysis.Estimate, limit analysis.Nanos, runs int) string {
	reach := m.High - m.Value
	if limit < m.Value {
		reach = m.Value - m.Low
	}
	factor := math.Pow(float64(reach/(limit-m.Value)), 2)
	switch {
	case runs > 1 && runs < 5: // so few that Student's t, more than the spread, sets the width
		return fmt.Sprintf("five runs or more, where there are %d", runs)
	case !(factor < 100):
		return "a limit further from the figure: the two are too close for any likely number of runs to part them"
	case runs > 1:
		return fmt.Sprintf("about %.0f runs, where there are %d", max(math.Ceil(factor*float64(runs)), float64(runs+1)), runs)
	}
	return fmt.Sprintf("about %.0f times the --count, or better several runs", max(math.Ceil(factor), 2))
}
