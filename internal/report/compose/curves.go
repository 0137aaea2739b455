package compose

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const maxPanels = 6

// variety is what some series have in common.
type variety struct {
	layer      record.Layer
	size       record.Size
	conditions record.Conditions
}

// familyOf is equal for the series of one layer and operation.
func familyOf(s *analysis.Series) variety {
	return variety{
		layer: s.Layer, conditions: record.Conditions{Operation: s.Conditions.Operation, Rail: s.Conditions.Rail},
	}
}

// sweepOf is equal for series that differ only in size.
func sweepOf(s *analysis.Series) variety { return variety{layer: s.Layer, conditions: s.Conditions} }

// panelled sorts series into panels: all in one if they are few, and otherwise a panel for each layer.
func panelled(all []*analysis.Series) (panels [][]*analysis.Series, shown []*analysis.Series) {
	if panels = [][]*analysis.Series{all}; len(all) > figure.MaxLines {
		panels = spread(list.Groups(all, familyOf), maxPanels)
	}
	for i := range panels {
		panels[i] = balanced(panels[i], figure.MaxLines, sweepOf)
	}
	return panels, slices.Concat(panels...)
}

func plain(x, y float64) figure.Point {
	return figure.Point{X: x, Y: y, Low: math.NaN(), High: math.NaN()}
}

func pointOf(x float64, e analysis.Estimate) figure.Point {
	return figure.Point{X: x, Y: us(e.Value), Low: us(e.Low), High: us(e.High)}
}

// panelOf has a line for each series.
func panelOf(x, y figure.Axis, all []*analysis.Series, points func(*analysis.Series) []figure.Point) figure.Panel {
	panel := figure.Panel{X: x, Y: y}
	for _, s := range all {
		panel.Lines = append(panel.Lines, figure.Line{Label: nameOf(s), Points: points(s)})
	}
	return panel
}

// sweepPanel has a line for each sweep, a point for each of its series, and a logarithmic y axis.
func sweepPanel(x figure.Axis, y string, sweeps []seriesList, point func(*analysis.Series) figure.Point) figure.Panel {
	panel := figure.Panel{X: x, Y: figure.Axis{Title: y, Log: true}}
	for _, sweep := range sweeps {
		// A sweep is named by the words that the names of its two ends share.
		last := strings.Fields(sweep[len(sweep)-1].Name)
		common := where(strings.Fields(sweep[0].Name), func(word string) bool { return slices.Contains(last, word) })
		line := figure.Line{Label: withStar(strings.Join(common, " "), sweep[0].Caveat)}
		for _, s := range sweep {
			line.Points = append(line.Points, point(s))
		}
		panel.Lines = append(panel.Lines, line)
	}
	return panel
}

// sweepsOf returns the groups of two or more series that share a key, each in rising order of value.
func sweepsOf(all seriesList, key func(*analysis.Series) variety, value func(*analysis.Series) float64) []seriesList {
	sweeps := where(list.Groups(where(all, hasMedian), key), func(sweep seriesList) bool { return len(sweep) > 1 })
	for _, sweep := range sweeps {
		slices.SortStableFunc(sweep, func(a, b *analysis.Series) int { return cmp.Compare(value(a), value(b)) })
	}
	return sweeps
}

func addDistribution(d *document.Document, all []*analysis.Series) {
	drawable := where(all, func(s *analysis.Series) bool { return len(s.Distribution) > 1 })
	x := figure.Axis{
		Title: "percentile", Log: true, Ticks: []figure.Tick{
			{Value: 1, Label: "min"}, {Value: 2, Label: "p50"}, {Value: 10, Label: "p90"},
		},
	}
	for nines := 2; nines <= 9; nines++ {
		x.Ticks = append(x.Ticks, figure.Tick{
			Value: math.Pow10(nines), Label: strings.TrimSuffix("p99."+strings.Repeat("9", nines-2), "."),
		})
	}
	var chart figure.Panels
	panels, shown := panelled(drawable)
	for _, some := range panels {
		chart = append(chart, panelOf(x, figure.Axis{Title: rttAxis, Log: true}, some,
			func(s *analysis.Series) (points []figure.Point) {
				for _, q := range s.Distribution {
					points = append(points, plain(1/q.Beyond, us(q.RTT)))
				}
				return points
			}))
	}
	addFigure(d, "distribution", chart, shown, len(drawable), "The round trip at each percentile"+
		", on logarithmic scales. A curve ends where fewer than ten exchanges lie beyond it, or where the "+
		"lost ones begin.")
}

func addSizes(d *document.Document, run *analysis.Summary) {
	sized := where(run.Series, func(s *analysis.Series) bool { return s.Size > 0 })
	sweeps := sweepsOf(sized, sweepOf, func(s *analysis.Series) float64 { return float64(s.Size) })
	x := figure.Axis{Title: "payload (bytes; K is 1,024)", Log: true}
	swept := slices.Concat(sweeps...)
	for _, same := range list.Groups(slices.SortedFunc(slices.Values(swept), bySize), sizeOf) {
		x.Ticks = append(x.Ticks, figure.Tick{Value: float64(same[0].Size), Label: units.Size(same[0].Size)})
	}
	latency := func(s *analysis.Series) figure.Point { return pointOf(float64(s.Size), median(s)) }
	bandwidth := func(s *analysis.Series) figure.Point {
		time := latency(s)
		bits := float64(s.Bandwidth) / 1e9 * time.Y
		return figure.Point{X: time.X, Y: bits / time.Y, Low: bits / time.High, High: bits / time.Low}
	}
	var chart figure.Panels
	drawn := spread(sweeps, figure.MaxLines*maxPanels/2)
	for some := range slices.Chunk(drawn, figure.MaxLines) {
		chart = append(chart,
			sweepPanel(x, "median "+rttAxis, some, latency), sweepPanel(x, "bandwidth (Gbit/s)", some, bandwidth))
	}
	d.Section("Against size",
		"Bandwidth is what one message at a time achieves: its bits over the time it takes. A stream may achieve more.")
	addFigure(d, "size", chart, slices.Concat(drawn...), len(swept),
		"Median round trip and bandwidth against size, with "+interval(d)+".")
	const caption = "Median round trip as start-up + per byte x size"
	t := document.Table{Name: "fits", Caption: caption, Footnotes: caveats(swept...)}
	for _, fit := range run.Fits {
		t.Add(words("series", fit.Name), estimate("start-up, µs", fit.Startup, micros),
			estimate("per byte, ns", fit.PerByte, perByte),
			only(fit.Bandwidth > 0, number("bandwidth", units.BitRate(fit.Bandwidth))),
			number("misfit", units.Percent(fit.Misfit)))
	}
	d.Add(document.Always, t)
}
