package claim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Verdict says where a figure's interval lies.
type Verdict string

// The verdicts.
const (
	Confirmed    Verdict = "confirmed"    // wholly within the bound
	Inconclusive Verdict = "inconclusive" // across it, or there is none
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
	// where no series could be judged, or one that the claim covers was silent
	Needs string `json:"needs,omitempty"`

	claim Claim
	// bySize is the claim's figure at every size that was measured, also those that it does not cover.
	bySize []Finding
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
	// AtMost is set where the figure is known only to lie under it, and over Measured if that is known.
	AtMost *analysis.Estimate `json:"at_most_ns,omitempty"`
	// Lost means that the figure lies among the exchanges that got no reply.
	Lost      bool    `json:"lost,omitempty"`
	LostShare float64 `json:"lost_share"`
	// Doubts is always empty. It keeps the key for the programs that read it.
	Doubts [0]struct{} `json:"doubts"`

	least, most analysis.Estimate // that the figure can be
	sweep       string            // Name without the size
	gap         string            // what would close the gap between those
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
		for _, warning := range compare.Warnings(evidence.Runs) {
			if len(report.Warnings) < maxWarnings {
				report.Warn(warning.Code, warning.Sentence)
			}
		}
	}
	measured := gather(evidence.Runs, func(s *analysis.Series) bool { return s.Sent > 0 })
	for _, c := range claims {
		judgment := Judgment{Claim: c.Text, Verdict: Confirmed, Limit: c.Limit.Value, Series: []Finding{}, claim: c}
		for _, repeats := range list.Where(measured, c.namesAtAnySize) {
			judgment.bySize = append(judgment.bySize, c.find(repeats, crossings))
		}
		for _, repeats := range c.pick(measured, packetSize(evidence.Runs)) {
			finding := c.find(repeats, crossings)
			judgment.Series, judgment.Verdict = append(judgment.Series, finding),
				worse(judgment.Verdict, finding.Verdict)
			if slices.ContainsFunc(repeats, func(s *analysis.Series) bool { return s.Disturbed > 0 }) {
				report.Note(notice.Disturbed, "the times leave out what was sent while rawlat collected stamps on a loop's core")
			}
			if finding.Runs == 1 {
				report.Note(notice.OneRun,
					"runs drift, so one decides only a distant limit: for a close call, check several")
			}
		}
		if needs := cmp.Or(c.unanswered(evidence.Runs), c.unmeasured(evidence.Runs)); needs != "" {
			judgment.Verdict, judgment.Needs = worse(judgment.Verdict, Inconclusive), needs
		}
		if len(judgment.Series) == 0 {
			judgment.Verdict, judgment.Needs = Inconclusive,
				"a measurement of the series that it names; "+listSeries(Gather(evidence.Runs))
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

// packetSize is the most that one packet holds on the path of some runs, its headers included.
func packetSize(runs []*analysis.Summary) record.Size {
	var mtus []int
	for _, run := range runs {
		for _, host := range run.Header.Hosts {
			if host.Path.MTU > 0 {
				mtus = append(mtus, host.Path.MTU)
			}
		}
	}
	if mtus == nil {
		return 1500
	}
	return record.Size(slices.Min(mtus))
}

func (c Claim) namesAtAnySize(r Repeats) bool {
	s := r[0]
	return (c.Layer == "" || s.Layer == c.Layer) && (c.Operation == "" || s.Conditions.Operation == c.Operation) &&
		(c.Wait == "" || s.Conditions.Wait == c.Wait)
}

// pick returns the series that a claim names. Without a size, those are all that
// fit a packet, or else a layer's smallest.
func (c Claim) pick(measured []Repeats, packet record.Size) []Repeats {
	named := slices.DeleteFunc(slices.Clone(measured), func(r Repeats) bool {
		s := r[0]
		return !c.namesAtAnySize(r) ||
			c.Size != nil && s.Size != *c.Size && (*c.Size >= probe.HeaderSize || s.Size != probe.HeaderSize)
	})
	return list.Where(named, func(r Repeats) bool {
		s := r[0]
		return fitsPacket(s, s.Size, packet) || !slices.ContainsFunc(named, func(other Repeats) bool {
			return other[0].Layer == s.Layer && other[0].Conditions.Operation == s.Conditions.Operation &&
				other[0].Size < s.Size
		})
	})
}

// fitsPacket reports whether a message of some size would, at a series' layer.
func fitsPacket(s *analysis.Series, size, packet record.Size) bool {
	// An RDMA port has an MTU of its own, so its messages are split into packets elsewhere than a socket's.
	if mtu, err := units.ParseSize(rail.Setting(&s.Series, record.Prober, "MTU")); err == nil {
		return size <= mtu
	}
	return size+s.Headers <= packet
}

// distant is how far from the figure, as a share of it, a limit must lie for one run to decide. Runs differ from
// each other by more than any one of them can tell.
const distant = 0.25

func (c Claim) find(repeats Repeats, crossings *compare.SwitchLatency) Finding {
	s := repeats[0]
	f := Finding{Name: s.Name, Layer: s.Layer, Size: s.Size, Caveat: s.Caveat, Verdict: Inconclusive, sweep: s.Sweep}
	var lost, sent int
	for _, run := range repeats {
		lost, sent = lost+run.Lost, sent+run.Sent
	}
	f.LostShare = float64(lost) / float64(max(sent, 1))
	if c.Part == Switch && crossings != nil {
		c.measureCrossing(&f, s, crossings)
	} else {
		c.measure(&f, repeats)
	}
	if f.Needs != "" {
		return f
	}
	limit := analysis.Nanos(c.Limit.Value)
	under, over := f.most.High <= limit, f.least.Low > limit
	if c.AtLeast {
		under, over = f.most.High < limit, f.least.Low >= limit
	}
	near := limit <= (1+distant)*f.most.Value && limit >= (1-distant)*f.least.Value
	switch {
	case !c.AtLeast && !over && straggling(repeats) != "":
		f.Needs = straggling(repeats)
	case (under || over) && f.Runs == 1 && near:
		f.Needs = "several runs, as --repeat 5 makes: one decides only a limit that is over a quarter away " +
			"from the figure"
	case under && !c.AtLeast, over && c.AtLeast:
		f.Verdict = Confirmed
	case under, over:
		f.Verdict = Refuted
	case f.gap != "" && (f.Lost || f.least.Value <= limit && limit <= f.most.Value):
		f.Needs = f.gap
	case !f.least.Bounded() || !f.most.Bounded():
		f.Needs = "an interval, which takes more rounds with enough exchanges in each: raise --count, or give " +
			"several runs"
	case limit > f.most.Value:
		f.Needs = moreData(f.most, limit, f.Runs)
	default:
		f.Needs = moreData(f.least, limit, f.Runs)
	}
	return f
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
	case runs == 1:
		return "several runs, as --repeat 5 makes"
	case !(factor < 100):
		return "a limit further from the figure: the two are too close for any likely number of runs to part them"
	}
	return fmt.Sprintf("about %.0f runs, where there are %d", max(math.Ceil(factor*float64(runs)), float64(runs+1)),
		runs)
}
