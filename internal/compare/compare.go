// Package compare works on several runs: it pools repeats, sets two set-ups against each other,
// and isolates a switch. docs/compare.md has the rules.
package compare

import (
	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stats"
)

// Verdict says whether B differs from A.
type Verdict string

// The verdicts.
const (
	Slower       Verdict = "slower"
	Faster       Verdict = "faster"
	NoDifference Verdict = "no detectable difference"
	TooFewRuns   Verdict = "too few runs"
)

// The chances of a false verdict that a whole comparison spends on its median
// round trips and on all else. Together they are 1 - confidence.
const headlineRisk, detailRisk = 0.03, 0.02

// Comparison is how B differs from A.
type Comparison struct {
	Series []SeriesDifference `json:"series"`
	Sides
}

// SeriesDifference is how one series differs.
type SeriesDifference struct {
	Compared
	// P50 and P99 are of the undisturbed round trips. P99 is nil where it is withheld.
	P50 Difference  `json:"p50"`
	P99 *Difference `json:"p99"`
	// Components compares the medians of the components that both sides have.
	Components map[breakdown.Component]Difference `json:"components"`
	Switch     *Difference                        `json:"switch"` // where both sides observed as many boxes
	// Hops has each box's part of Switch, where there are several.
	Hops []HopDifference `json:"hops,omitempty"`
}

// Difference is one figure on both sides, each the mean of that side's runs.
type Difference struct {
	A stats.Nanos `json:"a_ns"`
	B stats.Nanos `json:"b_ns"`
	// Change is B - A. The intervals of a Comparison hold all together, 95% of
	// the time, so that it may be searched for any that leaves out zero.
	Change  stats.Estimate `json:"difference_ns"`
	Verdict Verdict        `json:"verdict"`
}

// Runs sets the runs of one set-up against those of another. It fails if
// they have no series in common.
func Runs(a, b []*analysis.Summary) (*Comparison, error) {
	sides, pairs, err := pairUp(a, b)
	if err != nil {
		return nil, err
	}
	details := 0
	for _, p := range pairs {
		details += p.difference(stats.Confidence, stats.Confidence).details()
	}
	comparison := &Comparison{Sides: sides}
	for _, p := range pairs {
		// Bonferroni's correction: each figure gets an equal part of the risk.
		comparison.Series = append(comparison.Series,
			p.difference(1-headlineRisk/float64(len(pairs)), 1-detailRisk/float64(max(1, details))))
	}
	comparison.warnOfBlindness()
	comparison.warnOfUnlikeBoxes(pairs)
	return comparison, nil
}

// warnOfBlindness keeps "no detectable difference" from passing for "no difference".
func (c *Comparison) warnOfBlindness() {
	const hidden = 0.5 // of a round trip
	var names []string
	for _, series := range c.Series {
		if d := series.P50; d.Verdict == NoDifference && max(d.Change.High, -d.Change.Low) > hidden*d.A {
			names = append(names, series.Name)
		}
	}
	if names != nil {
		c.Warnf(notice.TooFewRuns, "%s: these runs could not detect a change of half the round trip; make "+
			"more runs a side", list.Names(names))
	}
}

func (d SeriesDifference) details() int {
	count := len(d.Components) + len(d.Hops)
	for _, detail := range []*Difference{d.P99, d.Switch} {
		if detail != nil {
			count++
		}
	}
	return count
}

func (p pair) difference(headlineLevel, detailLevel float64) SeriesDifference {
	detail := func(f figure) *Difference {
		if d := p.compare(f, detailLevel); d.Change.Known() {
			return &d
		}
		return nil
	}
	d := SeriesDifference{
		Compared: p.compared(), Components: map[breakdown.Component]Difference{},
		P50: p.compare(roundTripAt(stats.P50), headlineLevel), P99: detail(roundTripAt(stats.P99)),
	}
	if !p.alike {
		return d
	}
	for _, component := range breakdown.AllComponents {
		if change := detail(medianOf(component)); change != nil {
			d.Components[component] = *change
		}
	}
	p.compareBoxes(&d, detail)
	return d
}

func (p pair) compare(f figure, level float64) Difference {
	a, b := f.of(p.a), f.of(p.b)
	d := Difference{
		A: stats.Across(a).Value, B: stats.Across(b).Value,
		Change: stats.Difference(stats.Values(a), stats.Values(b), level),
	}
	switch {
	case !d.Change.Bounded():
		d.Verdict = TooFewRuns
	case d.Change.Low > 0:
		d.Verdict = Slower
	case d.Change.High < 0:
		d.Verdict = Faster
	default:
		d.Verdict = NoDifference
	}
	return d
}
