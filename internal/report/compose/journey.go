package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
)

const maxJourneys = 6

func addJourneys(d *document.Document, run *analysis.Summary) {
	split := where(run.Series, hasTypical)
	d.Section("The journey of an exchange", "Read each from the top down. The hosts' clocks are never compared, "+
		"so a segment between two hosts is known only for both directions together.")
	// Each layer comes first in its plainest form; then come its other conditions.
	var plainest, others []*analysis.Series
	for _, family := range list.Groups(split, familyOf) {
		plainest = append(plainest, family[0])
		if last := family[len(family)-1]; last.Conditions != family[0].Conditions {
			others = append(others, last)
		}
	}
	shown := slices.Concat(plainest, others)
	for _, s := range shown[:min(len(shown), maxJourneys)] {
		addFigure(d, fmt.Sprint("journey-", slices.Index(run.Series, s)+1), waterfallOf(s), seriesList{s}, 1,
			s.Name+ofStamped(s)+", segment by segment in the order of time, in µs: the mean of the exchanges near p50"+when(s.Tail != nil,
				" and of those near p99, each on its own scale. In bold is the segment that grows most, of the "+
					"component that does")+". "+
				"A segment marked ½ was measured for both directions together, and is drawn half each way.")
	}
}

// inOrderOfTime returns the indexes of segments as an exchange passes them. One that holds both directions
// comes twice: on the way out, and again once all that lies beyond it has been passed.
func inOrderOfTime(segments []analysis.Segment) (order []int) {
	var toReturnBy []int
	returnTo := func(depth int) {
		for last := len(toReturnBy) - 1; last >= 0 && segments[toReturnBy[last]].Depth >= depth; last-- {
			order, toReturnBy = append(order, toReturnBy[last]), toReturnBy[:last]
		}
	}
	for i, segment := range segments {
		returnTo(segment.Depth)
		order = append(order, i)
		if segment.BothWays {
			toReturnBy = append(toReturnBy, i)
		}
	}
	returnTo(0)
	return order
}

func waterfallOf(s *analysis.Series) figure.Waterfall {
	w := figure.Waterfall{Title: nameOf(s), Unit: "µs", Keys: keysOf(s)}
	most, tailed := tailSource(s)
	order := inOrderOfTime(s.Segments)
	for _, i := range order {
		segment := s.Segments[i]
		place, key := cmp.Or(when(!segment.InSwitch(), string(segment.Host)), "between"), partOf(segment).key()
		key.Label = strings.TrimPrefix(segment.Name, place+" ") + when(segment.BothWays, " ½")
		w.Steps = append(w.Steps, figure.Step{Key: key, Place: place, Strong: tailed && i == most.step})
	}
	add := func(title string, j *analysis.Journey) {
		w.Journeys = append(w.Journeys, figure.Journey{Title: title, Times: list.Map(order, func(i int) float64 {
			if s.Segments[i].BothWays {
				return us(j.Steps[i].Mean) / 2
			}
			return us(j.Steps[i].Mean)
		})})
	}
	add("typical", s.Typical)
	if s.Tail != nil {
		add("near p99", s.Tail)
	}
	return w
}
