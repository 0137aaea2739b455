package compare

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stats"
)

// HopDifference is how both crossings of the box at one place of the path differ.
type HopDifference struct {
	// AddressA and AddressB name the box on each side, which need not be the same one.
	AddressA string `json:"address_a"`
	AddressB string `json:"address_b"`
	Difference
}

// boxCounts returns the distinct numbers of boxes that the runs observed, leaving out none at all.
func (p pair) boxCounts() (counts []int) {
	for _, series := range slices.Concat(p.a, p.b) {
		if n := len(series.Hops); n > 0 && !slices.Contains(counts, n) {
			counts = append(counts, n)
		}
	}
	return counts
}

// compareBoxes compares the time in the boxes, where every run that observed any observed as many.
// Otherwise a box that only one side observed would pass for a change.
func (p pair) compareBoxes(d *SeriesDifference, detail func(figure) *Difference) {
	counts := p.boxCounts()
	if len(counts) != 1 {
		return
	}
	d.Switch = detail(func(s *analysis.Series) stats.Estimate { return s.Switch.At(stats.P50) })
	if d.Switch == nil || counts[0] == 1 {
		return
	}
	observed := func(s *analysis.Series) bool { return len(s.Hops) > 0 }
	a, b := p.a[slices.IndexFunc(p.a, observed)], p.b[slices.IndexFunc(p.b, observed)]
	for i := range counts[0] {
		change := detail(func(s *analysis.Series) stats.Estimate {
			if !observed(s) {
				return (*stats.Stats)(nil).At(stats.P50)
			}
			return s.Hops[i].Both.At(stats.P50)
		})
		if change != nil {
			d.Hops = append(d.Hops, HopDifference{a.Hops[i].Address, b.Hops[i].Address, *change})
		}
	}
}

func (c *Comparison) warnOfUnlikeBoxes(pairs []pair) {
	var names []string
	for _, p := range pairs {
		if len(p.boxCounts()) > 1 {
			names = append(names, p.b[0].Name)
		}
	}
	if names != nil {
		c.Warnf(notice.UnlikeBoxes, "%s: the runs observed different numbers of boxes, so switch is not compared, "+
			"and network includes the cost of each one's hooks; give every run the same --via", list.Names(names))
	}
}
