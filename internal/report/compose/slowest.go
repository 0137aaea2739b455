package compose

import (
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
)

const maxHeatMaps = 4

// addSlowest shows in which segments the slowest exchanges lost their time.
func addSlowest(d *document.Document, run *analysis.Summary) {
	tailed := list.Where(run.Series, func(s *analysis.Series) bool {
		return s.Typical != nil && len(s.SlowestSplit) > 0 && len(s.Segments) <= maxRows
	})
	for _, s := range balanced(tailed, maxHeatMaps, familyOf) {
		slowest := s.SlowestSplit[:min(len(s.SlowestSplit), max(s.StampedRTT.Count/10, 1))]
		heat := figure.Heat{
			Title: "the slowest exchanges, by their round trips (µs)", Scale: "above a typical exchange (µs)",
		}
		for i, step := range s.Typical.Steps {
			row := figure.HeatRow{Label: step.Name}
			for _, exchange := range slowest {
				row.Values = append(row.Values, us(exchange.Segments[i]-step.Mean))
			}
			heat.Rows = append(heat.Rows, row)
		}
		for column := 0; column < len(slowest); column += max(len(slowest)/10, 1) {
			heat.Ticks = append(heat.Ticks, figure.Tick{Value: float64(column), Label: micros(slowest[column].RTT)})
		}
		addFigure(d, fmt.Sprint("slowest-", slices.Index(run.Series, s)+1), heat, seriesList{s}, 1, fmt.Sprintf(
			"%s: the %d slowest of its %s, one in each column. The darker a cell, the more time that exchange lost "+
				"in that segment.", s.Name, len(slowest), counted(s.StampedRTT.Count, "stamped exchange")))
	}
}
