package compose

import (
	"slices"
	"strconv"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// condition is one way in which a run presses on its path.
type condition struct {
	name, axis string
	log        bool
	value      func(record.Conditions) float64
	clear      func(*record.Conditions)
	phrase     func(value float64) string
}

var conditions = [...]condition{
	{
		"load", "bulk TCP streams", false,
		func(c record.Conditions) float64 { return float64(c.Load) }, func(c *record.Conditions) { c.Load = 0 },
		func(streams float64) string { return counted(int(streams), "bulk stream") },
	},
	{
		"pairs", "ping-pongs at once", true,
		func(c record.Conditions) float64 { return float64(max(1, c.Pairs)) }, func(c *record.Conditions) {
			c.Pairs = 0
		},
		func(pairs float64) string { return counted(int(pairs), "pair") },
	},
	{
		"rate", "exchanges a second asked of each pair", true,
		func(c record.Conditions) float64 { return c.Rate }, func(c *record.Conditions) { c.Rate = 0 },
		func(rate float64) string { return strconv.FormatFloat(rate, 'f', -1, 64) + " exchanges a second" },
	},
}

// sweeps returns the series that differ only in this condition, in rising order of it.
func (c condition) sweeps(all []*analysis.Series) [][]*analysis.Series {
	value := func(s *analysis.Series) float64 { return c.value(s.Conditions) }
	placed := where(all, func(s *analysis.Series) bool { return !c.log || value(s) > 0 })
	return sweepsOf(placed, func(s *analysis.Series) variety {
		others := variety{s.Layer, s.Size, s.Conditions}
		c.clear(&others.conditions)
		return others
	}, value)
}

func (c condition) addFigure(d *document.Document, sweeps [][]*analysis.Series) {
	drawn := balanced(sweeps, figure.MaxLines, func(sweep []*analysis.Series) variety { return familyOf(sweep[0]) })
	shown := slices.Concat(drawn...)
	x := figure.Axis{Title: c.axis, Log: c.log}
	for _, s := range drawn[0] {
		x.Ticks = append(x.Ticks, figure.Tick{
			Value: c.value(s.Conditions), Label: strconv.FormatFloat(c.value(s.Conditions), 'f', -1, 32),
		})
	}
	var chart figure.Panels
	for _, statistic := range []analysis.Statistic{analysis.P50, analysis.P99} {
		panel := sweepPanel(x, string(statistic)+" "+rttAxis, drawn, func(s *analysis.Series) figure.Point {
			return pointOf(c.value(s.Conditions), s.RTT.At(statistic))
		})
		panel.Dodge = true
		if slices.ContainsFunc(shown, func(s *analysis.Series) bool { return s.RTT.At(statistic).Known() }) {
			chart = append(chart, panel)
		}
	}
	addFigure(d, c.name, chart, shown, len(slices.Concat(sweeps...)),
		"Round trips against "+c.name+", with "+interval(d)+".")
}

// addConditions shows throughput and CPU wait, which are detail unless the run had a rate, a load or several pairs.
func addConditions(d *document.Document, run *analysis.Summary) {
	level := document.Detail
	if slices.ContainsFunc(run.Series, func(s *analysis.Series) bool { return setting(s) != "" }) {
		level = document.Always
	}
	d.Section("Throughput and load", "")
	for _, c := range conditions {
		if sweeps := c.sweeps(run.Series); len(sweeps) > 0 {
			c.addFigure(d, sweeps)
			if c.name == "pairs" {
				addTailAgainstThroughput(d, sweeps)
			}
		}
	}
	const caption = "Throughput, and each host's run-queue wait as a share of its time"
	d.Add(level, seriesTable("throughput", caption, run.Series, func(s *analysis.Series) row {
		waited := func(role record.Role) document.Cell {
			share, measured := s.RunQueue[role]
			return only(measured, number(string(role), strconv.FormatFloat(100*share, 'f', 1, 64)+"%"))
		}
		return row{
			number("exchanges/s", units.Count(int(s.Rate+0.5))),
			only(s.Load > 0 || s.Conditions.Load > 0, number("bulk load", units.BitRate(s.Load))),
			waited(record.Prober), waited(record.Reflector),
		}
	}))
}
