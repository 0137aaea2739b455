package physics

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/benchlog"
	"github.com/rawlat/rawlat/internal/check/claim"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Up to this size the payload makes next to no difference to a round trip.
	smallMessage = 128
	// A figure fits a layer when neither is more than this many times the other.
	fitRatio = 1.25
)

// Beside is one row of a log beside the layers measured at its size.
type Beside struct {
	Size       *record.Size        `json:"size_bytes"`
	Convention benchlog.Convention `json:"convention"`
	RTT        float64             `json:"rtt_ns"`
	Statistic  benchlog.Statistic  `json:"statistic"`
	Layers     []Layer             `json:"layers"`
	Fits       string              `json:"fits,omitempty"` // the name of a series
	// Over is the series that the row is built on. Adds is what the row takes beyond it, by the row's own
	// statistic, and Difference the same with its interval. Both need the very same size.
	Over       string             `json:"over,omitempty"`
	Adds       float64            `json:"adds_ns,omitempty"`
	Difference *analysis.Estimate `json:"difference_ns,omitempty"`
	BelowFloor bool               `json:"below_floor"`
	Finding    string             `json:"finding"`

	subject string // what the finding calls the log's program
}

// Layer is one measured series.
type Layer struct {
	Name  string            `json:"name"`
	Layer record.Layer      `json:"layer"`
	Size  record.Size       `json:"size_bytes"`
	RTT   analysis.Estimate `json:"rtt_ns"` // the median
	Mean  analysis.Estimate `json:"mean_ns"`
	Floor analysis.Nanos    `json:"floor_ns"` // the fastest single exchange
	Runs  int               `json:"runs"`

	like      analysis.Estimate // RTT or Mean, whichever the log gives
	transport record.Transport
}

// SetBeside compares each run with rawlat's own runs over the same path. A
// figure below the floor of its transport is doubtful.
func (r *Report) SetBeside(measured []*analysis.Summary) {
	bySize := map[record.Size][]claim.Repeats{}
	for _, repeats := range claim.Gather(measured) {
		s := repeats[0]
		if c := s.Conditions; c.Load == 0 && c.Pairs <= 1 && c.Rate == 0 &&
			(s.Layer == record.ICMP || c.Pause == 0 && s.Answerer != record.ByKernel && s.Answerer != record.ByPeer) {
			bySize[s.Size] = append(bySize[s.Size], repeats)
		}
	}
	if mixed := claim.Mixture(measured); mixed != "" {
		r.Warn(notice.MixedRuns, mixed)
	}
	sizes := slices.Sorted(maps.Keys(bySize))
	for i, run := range r.Runs {
		if run.Convention == benchlog.Stream {
			continue
		}
		if run.Source.Void != "" {
			continue
		}
		if run.Source.Unlike != "" {
			if len(r.Notes) < 2*maxNotes {
				r.Notef(notice.NoLikeSeries, "run %d is not set beside the measurement, because %s", i+1,
					run.Source.Unlike)
			}
			continue
		}
		floorless := 0 // readings with no row below a floor
		for _, convention := range run.Source.Readings() {
			below := false
			for _, size := range sizes {
				if p := rowAt(run.Source, size, size == sizes[0]); p != nil {
					if beside, ok := r.beside(run.Source, convention, *p, bySize[size]); ok {
						run.Beside, below = append(run.Beside, beside), below || beside.BelowFloor
					}
				}
			}
			if !below {
				floorless++
			}
		}
		switch {
		case run.Beside == nil:
			if len(r.Notes) < 2*maxNotes {
				r.Notef(notice.NoLikeSeries, "run %d has no row like an idle series of the measurement: "+
					"measure again with its --sizes", i+1)
			}
		case floorless == 0:
			run.Verdict = worse(run.Verdict, Doubtful)
		case slices.ContainsFunc(run.Beside, func(b Beside) bool { return b.Over != "" || b.Fits != "" }):
			run.Verdict = worse(run.Verdict, Plausible)
		}
		r.Verdict = worse(r.Verdict, run.Verdict)
	}
	if !slices.ContainsFunc(r.Runs, func(run *Run) bool { return run.Convention != benchlog.Stream }) {
		r.Notef(notice.NoLikeSeries, "a stream has no round trip to set beside the measurement")
	}
	r.advise()
}

// rowAt returns the row of a measured size. For the smallest size a small row will do, or one of unknown size.
func rowAt(run benchlog.Run, size record.Size, isSmallest bool) (row *benchlog.Point) {
	distance := func(p benchlog.Point) record.Size { return max(*p.Size-size, size-*p.Size) }
	for _, p := range run.Points {
		switch {
		case p.Time.Value == 0:
		case p.Size != nil && *p.Size == size:
			return &p
		case !isSmallest || size > smallMessage:
		case p.Size == nil:
			return &p
		case *p.Size <= smallMessage && (row == nil || distance(p) < distance(*row)):
			row = &p
		}
	}
	return row
}

func (r *Report) beside(
	run benchlog.Run, convention benchlog.Convention, p benchlog.Point, measured []claim.Repeats,
) (Beside, bool) {
	rtt := p.RTT(convention)
	b := Beside{Size: p.Size, Convention: convention, RTT: rtt.Value, Statistic: run.Statistic, subject: "it"}
	if run.Tool == benchlog.OSULatency || run.Tool == benchlog.IMB { // NetPIPE also runs without it
		b.subject = "MPI"
	}
	for _, repeats := range measured {
		across := func(statistic analysis.Statistic) analysis.Estimate {
			return repeats.Across(func(s *analysis.Series) analysis.Estimate { return s.RTT.At(statistic) })
		}
		s := repeats[0]
		l := Layer{Name: s.Name, Layer: s.Layer, Size: s.Size, RTT: across(analysis.P50), Mean: across(analysis.Mean),
			Floor: s.RTT.Min, Runs: len(repeats), transport: s.Transport}
		for _, s := range repeats {
			l.Floor = min(l.Floor, s.RTT.Min)
		}
		if l.like = l.Mean; run.Statistic == benchlog.Median {
			l.like = l.RTT
		}
		if s.Layer == record.ICMP && run.Transport != benchlog.ICMP {
			continue // an echo, which no program answers, is a yardstick only for another
		}
		if l.RTT.Known() && s.OneWay == (run.Fetch && convention == benchlog.FullRTT) {
			b.Layers = append(b.Layers, l)
		}
	}
	// An emulation has no transport, and is no yardstick for anything but itself.
	candidates := slices.DeleteFunc(slices.Clone(b.Layers), func(l Layer) bool {
		return l.transport == "" && l.Layer != record.ICMP
	})
	if len(candidates) == 0 {
		return b, false
	}
	said := r.transportOf(run)
	if r.Transport == benchlog.Bypass || said != benchlog.TCP && said != benchlog.UDP && said != benchlog.RDMA {
		said = ""
	}
	b.explain(rtt, candidates, said, choosesItsOwnPath(run) && run.Tool != benchlog.Table)
	if run.BestTrial && b.Difference != nil {
		b.Finding += "; the log gives its best trial, which flatters it"
	}
	if run.Paced && b.Difference != nil {
		b.Finding += "; it rests between exchanges and the measurement does not, " +
			"which alone may add tens of microseconds"
	}
	return b, true
}

func (b *Beside) explain(rtt benchlog.Figure, layers []Layer, said benchlog.Transport, isMPI bool) {
	only := func(keep func(Layer) bool) []Layer {
		return slices.DeleteFunc(slices.Clone(layers), func(l Layer) bool { return !keep(l) })
	}
	distance := func(l Layer) float64 { return math.Abs(math.Log(rtt.Value / float64(l.like.Value))) }
	nearest := func(layers []Layer) Layer {
		return slices.MinFunc(layers, func(a, b Layer) int { return cmp.Compare(distance(a), distance(b)) })
	}
	// MPI runs over TCP or verbs, whatever else was measured.
	own := only(func(l Layer) bool {
		if said != "" {
			return claim.TransportOf(l.transport) == said
		}
		return isMPI && (l.transport == record.OverTCP || l.transport == record.OverRDMA)
	})
	var findings []string
	if len(own) > 0 {
		lowest := slices.MinFunc(own, func(a, b Layer) int { return cmp.Compare(a.Floor, b.Floor) })
		if rtt.Most() < float64(lowest.Floor) {
			// With no transport named, a faster network that was not measured would explain it.
			b.BelowFloor = said != "" || lowest.transport == record.OverRDMA
			findings = append(findings, fmt.Sprintf("below the measured %s floor: "+
				"the fastest single exchange took %s, so it took another path or transport",
				strings.ToUpper(string(lowest.Layer)), units.Time(lowest.Floor.Duration())))
		}
	} else if said != "" {
		findings = append(findings, fmt.Sprintf("%s was not measured", said))
	}
	fit := nearest(layers)
	if len(own) > 0 && distance(nearest(own)) <= math.Log(fitRatio) {
		fit = nearest(own)
	} else if echoes := only(func(l Layer) bool { return l.Layer == record.ICMP }); len(echoes) > 0 {
		fit = nearest(echoes)
	}
	if distance(fit) <= math.Log(fitRatio) {
		b.Fits = fit.Name
		findings = append(findings, "fits "+fit.Name)
	} else {
		if len(own) > 0 {
			fit = nearest(own)
		}
		findings = append(findings, fmt.Sprintf("fits no layer (%s times %s)",
			units.Digits(rtt.Value/float64(fit.like.Value)), fit.Name))
	}
	// The row is built on a layer that may be as fast as it, or faster.
	under := slices.DeleteFunc(own, func(l Layer) bool {
		return rtt.Most() < float64(l.like.Value) && !(l.like.Bounded() && rtt.Most() >= float64(l.like.Low))
	})
	if len(under) > 0 {
		findings = append(findings, b.subtract(rtt, nearest(under)))
	}
	b.Finding = strings.Join(findings, "; ")
}

// subtract takes a layer from the row. The interval holds the measurement's uncertainty
// and the row's rounding: a log does not say how far its own figure would vary.
func (b *Beside) subtract(rtt benchlog.Figure, base Layer) string {
	b.Over = base.Name
	switch {
	case b.Size == nil:
		return "for what it adds to " + base.Name + ", give its size with --size"
	case *b.Size != base.Size:
		return fmt.Sprintf("for what it adds to %s, run both at one size, such as %s", base.Name,
			plural(int(base.Size), "byte"))
	}
	less := func(row float64, layer analysis.Nanos) analysis.Nanos {
		return analysis.Nanos(math.Round(row - float64(layer)))
	}
	d := analysis.Estimate{Value: less(rtt.Value, base.like.Value), Low: less(rtt.Least(), base.like.High),
		High: less(rtt.Most(), base.like.Low)}
	b.Adds, b.Difference = float64(d.Value), &d
	subject := b.subject
	if !d.Bounded() {
		return fmt.Sprintf("%s differs from %s by %s, but the measurement is too short for an interval: "+
			"raise --count", subject, base.Name, nanos(b.Adds))
	}
	interval := fmt.Sprintf("95%%: %s to %s, between runs", nanos(float64(d.Low)), nanos(float64(d.High)))
	if base.Runs == 1 {
		interval = fmt.Sprintf("one run's precision: %s to %s", nanos(float64(d.Low)), nanos(float64(d.High)))
	}
	if d.Low <= 0 {
		return fmt.Sprintf("%s cannot be told from %s (%s)", subject, base.Name, interval)
	}
	return fmt.Sprintf("%s adds %s a round trip on top of %s (%s)", subject, nanos(b.Adds), base.Name, interval)
}
