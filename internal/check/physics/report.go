// Package physics judges other tools' figures by what a link can carry and by
// the best figures published, and shows its arithmetic.
package physics

import (
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Verdict says whether figures can be true of a path.
type Verdict string

// The verdicts.
const (
	Unjudged   Verdict = "unjudged" // no link was given
	Plausible  Verdict = "plausible"
	Doubtful   Verdict = "doubtful"
	Impossible Verdict = "impossible"
)

func (v Verdict) severity() int {
	return slices.Index([]Verdict{Unjudged, Plausible, Doubtful, Impossible}, v)
}

func worse(a, b Verdict) Verdict {
	if b.severity() > a.severity() {
		return b
	}
	return a
}

// Adverse reports whether the verdict goes against the figures.
func (v Verdict) Adverse() bool { return v == Doubtful || v == Impossible }

// Path is what the figures are said to have been measured over.
type Path struct {
	Link        *Link              `json:"link"`
	Transport   benchlog.Transport `json:"transport,omitempty"`
	CableMetres float64            `json:"cable_metres,omitempty"` // from one host to the other
	Hops        int                `json:"hops,omitempty"`         // switches
}

// Report is the judgement of a log. Its verdict is the worst of its runs'.
type Report struct {
	Verdict Verdict `json:"verdict"`
	Path
	Runs []*Run   `json:"runs"`
	Next []string `json:"next_steps"`
	record.Notices
}

// Run is the judgement of one run.
type Run struct {
	Tool       benchlog.Tool       `json:"tool"`
	Test       string              `json:"test"`
	Line       int                 `json:"line,omitempty"`
	Convention benchlog.Convention `json:"convention"`
	Basis      string              `json:"convention_basis"`
	// Verdict is the milder of two Readings.
	Verdict  Verdict   `json:"verdict"`
	Readings []Reading `json:"readings"`
	Points   []Point   `json:"points"`
	Lost     float64   `json:"lost_share,omitempty"`
	// FirstReply was set apart, and is not in the point's mean.
	FirstReply float64 `json:"first_reply_ns,omitempty"`
	// Beside sets the run beside a measurement of the same path.
	Beside []Beside `json:"against,omitempty"`

	Source benchlog.Run `json:"-"`
}

// Reading is the judgement of a run under one convention.
type Reading struct {
	Convention benchlog.Convention `json:"convention"`
	Verdict    Verdict             `json:"verdict"`
	Reasons    []string            `json:"reasons"`
	// FirstBreak is the first row that the link cannot carry.
	FirstBreak *Point `json:"first_break"`
	// Needs is the slowest link that carries every row, and Fits the standard one.
	Needs record.BitRate `json:"needs_bits_per_second,omitempty"`
	Fits  string         `json:"slowest_link,omitempty"`

	beatsAdapters bool
}

// Point is a row, with what is unknown left nil.
type Point struct {
	Size *record.Size `json:"size_bytes"`
	RTT  *float64     `json:"rtt_ns"`
	Rate *float64     `json:"bits_per_second"`
	// Printed is the time as printed, where its convention is unsaid.
	Printed *float64 `json:"printed_ns,omitempty"`
	Line    int      `json:"line,omitempty"`
}

func pointOf(p benchlog.Point, convention benchlog.Convention) Point {
	// A printed zero only means too small to show.
	known := func(f benchlog.Figure) *float64 {
		if f.Value == 0 {
			return nil
		}
		return new(math.Round(f.Value*1000) / 1000)
	}
	point := Point{Size: p.Size, Line: p.Line}
	switch convention {
	case benchlog.Stream:
		point.Rate = known(p.Rate)
	case benchlog.Unsaid:
		point.Printed = known(p.Time)
	default:
		point.RTT = known(p.RTT(convention))
	}
	return point
}

const maxWarnings = 20

// Judge judges every run of a log. Without a link it only converts and describes them.
func Judge(log benchlog.Log, path Path) *Report {
	report := &Report{Verdict: Unjudged, Path: path, Next: []string{}, Notices: record.NoNotices()}
	report.noteSignatures(log.Runs)
	for _, source := range log.Runs {
		said, shown := path.Transport, source.Transport
		if said != "" && said != benchlog.Bypass && shown != "" && shown != said && len(report.Notes) < maxNotes {
			report.Notef(notice.OtherTransport, "run %d shows that it used %s, and is judged so, not as %s",
				len(report.Runs)+1, shown, said)
		}
		run := &Run{Tool: source.Tool, Test: source.Test, Line: source.Line, Convention: source.Convention,
			Basis: source.Basis, Verdict: Impossible, Lost: source.Lost, Source: source}
		if source.SetApart != nil {
			run.FirstReply = source.SetApart.First
		}
		for _, p := range source.Points {
			run.Points = append(run.Points, pointOf(p, source.Convention))
		}
		for _, convention := range source.Readings() {
			reading := path.judge(source, convention, &report.Codes)
			run.Readings = append(run.Readings, reading)
			if reading.Verdict.severity() < run.Verdict.severity() {
				run.Verdict = reading.Verdict
			}
		}
		report.Runs, report.Verdict = append(report.Runs, run), worse(report.Verdict, run.Verdict)
	}
	for _, omission := range log.Omitted[:min(len(log.Omitted), maxWarnings)] {
		report.Warn(notice.NotRead, "not read: "+omission.String())
	}
	if more := len(log.Omitted) - maxWarnings; more > 0 {
		report.Warn(notice.NotRead, plural(more, "more place")+" not read")
	}
	report.advise()
	return report
}
