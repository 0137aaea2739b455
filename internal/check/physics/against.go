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
	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/internal/report/units"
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
	// Over is the series that the row is built on, and Adds what the row takes beyond it.
	Over       string  `json:"over,omitempty"`
	Adds       float64 `json:"adds_ns,omitempty"`
	BelowFloor bool    `json:"below_floor"`
	Finding    string  `json:"finding"`
}

// Layer is one measured series. Its RTT is the median, since one stall can double a mean.
type Layer struct {
	Name  string            `json:"name"`
	Layer record.Layer      `json:"layer"`
	Size  record.Size       `json:"size_bytes"`
	RTT   analysis.Estimate `json:"rtt_ns"`
	Floor analysis.Nanos    `json:"floor_ns"` // the fastest single exchange

	transport record.Transport
}

// SetBeside compares each run with rawlat's own runs over the same path. A
// figure below the floor of its transport is doubtful.
func (r *Report) SetBeside(measured []*analysis.Summary) {
	bySize := map[record.Size][]claim.Repeats{}
	for _, repeats := range claim.Gather(measured) {
		s := repeats[0]
		if c := s.Conditions; c.Load == 0 && c.Pairs <= 1 && c.Rate == 0 && c.Pause == 0 && s.Answerer != record.ByKernel && s.Answerer != record.ByPeer {
			bySize[s.Size] = append(bySize[s.Size], repeats)
		}
	}
	sizes := slices.Sorted(maps.Keys(bySize))
	for i, run := range r.Runs {
		if run.Convention == benchlog.Stream {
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
				r.note(code.NoLikeSeries, "run %d has no row like an idle series of the measurement: measure again with its --sizes", i+1)
			}
		case floorless == 0:
			run.Verdict = worse(run.Verdict, Doubtful)
		case slices.ContainsFunc(run.Beside, func(b Beside) bool { return b.Over != "" || b.Fits != "" }):
			run.Verdict = worse(run.Verdict, Plausible)
		}
		r.Verdict = worse(r.Verdict, run.Verdict)
	}
	if !slices.ContainsFunc(r.Runs, func(run *Run) bool { return run.Convention != benchlog.Stream }) {
		r.note(code.NoLikeSeries, "a stream has no round trip to set beside the measurement")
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

func (r *Report) beside(run benchlog.Run, convention benchlog.Convention, p benchlog.Point, measured []claim.Repeats) (Beside, bool) {
	rtt := p.RTT(convention)
	b := Beside{Size: p.Size, Convention: convention, RTT: rtt.Value, Statistic: run.Statistic}
	for _, repeats := range measured {
		s, estimate := repeats[0], repeats.Across(func(s *analysis.Series) analysis.Estimate { return s.Undisturbed().At(analysis.P50) })
		if estimate.Known() && s.OneWay == (run.Fetch && convention == benchlog.FullRTT) {
			fastest := slices.MinFunc(repeats, func(a, b *analysis.Series) int { return cmp.Compare(a.Undisturbed().Min, b.Undisturbed().Min) })
			b.Layers = append(b.Layers, Layer{s.Name, s.Layer, s.Size, estimate, fastest.Undisturbed().Min, s.Transport})
		}
	}
	// An emulation has no transport, and is no yardstick for anything but itself.
	candidates := slices.DeleteFunc(slices.Clone(b.Layers), func(l Layer) bool { return l.transport == "" })
	if len(candidates) == 0 {
		return b, false
	}
	said := r.transportOf(run)
	if r.Transport == benchlog.Bypass || !slices.Contains([]benchlog.Transport{benchlog.TCP, benchlog.UDP, benchlog.RDMA}, said) {
		said = ""
	}
	b.explain(rtt, candidates, said, choosesItsOwnPath(run) && run.Tool != benchlog.Table)
	return b, true
}

func (b *Beside) explain(rtt benchlog.Figure, layers []Layer, said benchlog.Transport, isMPI bool) {
	only := func(keep func(Layer) bool) []Layer {
		return slices.DeleteFunc(slices.Clone(layers), func(l Layer) bool { return !keep(l) })
	}
	distance := func(l Layer) float64 { return math.Abs(math.Log(rtt.Value / float64(l.RTT.Value))) }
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
			findings = append(findings, fmt.Sprintf("below the measured %s floor: the fastest single exchange took %s, so it took another path or transport",
				strings.ToUpper(string(lowest.Layer)), units.Time(lowest.Floor.Duration())))
		}
	} else if said != "" {
		findings = append(findings, fmt.Sprintf("%s was not measured", said))
	}
	fit := nearest(layers)
	if len(own) > 0 && distance(nearest(own)) <= math.Log(fitRatio) {
		fit = nearest(own)
	}
	if distance(fit) <= math.Log(fitRatio) {
		b.Fits = fit.Name
		findings = append(findings, "fits "+fit.Name)
	} else {
		if len(own) > 0 {
			fit = nearest(own)
		}
		findings = append(findings, fmt.Sprintf("fits no layer (%s times %s)", units.Digits(rtt.Value/float64(fit.RTT.Value)), fit.Name))
	}
	if under := slices.DeleteFunc(own, func(l Layer) bool { return float64(l.RTT.Value) >= rtt.Value }); len(under) > 0 {
		base := nearest(under)
		b.Over, b.Adds = base.Name, math.Round(rtt.Value-float64(base.RTT.Value))
		subject := "it"
		if isMPI {
			subject = "MPI"
		}
		findings = append(findings, fmt.Sprintf("%s adds %s a round trip on top of %s%s", subject, nanos(b.Adds), base.Name,
			when(rtt.Value <= float64(base.RTT.High), ", which is within that series' interval")))
	}
	b.Finding = strings.Join(findings, "; ")
}
