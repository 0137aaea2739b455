package compose

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
)

var outageKeys = map[analysis.OutageKind]figure.Key{
	analysis.OutageLost:    {Label: "all lost", Colour: figure.RGB(0xf4b6ad)},
	analysis.OutageRefused: {Label: "refused", Colour: figure.RGB(0xe3b5dc)},
	analysis.OutageUnsent:  {Label: "local error", Colour: figure.RGB(0xb9d4ee)},
	analysis.OutageStall:   {Label: "replies held up", Colour: figure.RGB(0xf9dc9c)},
	analysis.OutageGap:     {Label: "no probes", Colour: figure.RGB(0xcdd2d8)},
}

// moment is one figure of a series over some time. It may be unknown.
type moment struct {
	from, at, to time.Duration // at is where it is drawn
	value        float64
}

func addTimeline(d *document.Document, run *analysis.Summary) {
	drawable := where(run.Series, func(s *analysis.Series) bool { return len(s.Course) > 1 })
	if len(drawable) == 0 {
		return
	}
	panels, shown := panelled(drawable)
	chart := figure.Timeline{From: math.Inf(1)}
	include := func(from, to time.Duration) {
		chart.From, chart.To = min(chart.From, from.Seconds()), max(chart.To, to.Seconds())
	}
	for _, s := range shown {
		include(s.Course[0].From, s.Course[len(s.Course)-1].To)
	}
	for _, o := range run.Outages {
		if slices.ContainsFunc(shown, func(s *analysis.Series) bool { return silences(o, s) }) {
			include(o.Offset, o.Offset+o.Length)
			chart.Bands = append(chart.Bands, figure.Band{
				From: o.Offset.Seconds(), To: (o.Offset + o.Length).Seconds(), Key: outageKeys[o.Kind],
			})
		}
	}
	chart.X = clockAxis(run.Header.Started, chart.From, chart.To)
	add := func(some seriesList, y figure.Axis, breaks []analysis.Outage, moments func(*analysis.Series) []moment) {
		plot, drawn := figure.Plot{Y: y, Low: !y.Log}, false
		for _, s := range some {
			line := figure.BrokenLine{Label: nameOf(s), Pieces: pieces(s, moments(s), breaks)}
			plot.Lines, drawn = append(plot.Lines, line), drawn || len(line.Pieces) > 0
		}
		if drawn {
			chart.Plots = append(chart.Plots, plot)
		}
	}
	axis := func(figureName string) figure.Axis { return figure.Axis{Title: figureName + " (µs)", Log: true} }
	for _, some := range panels {
		add(some, axis("median"), run.Outages, func(s *analysis.Series) []moment {
			return percentileOverTime(s, analysis.P50)
		})
	}
	lossy := spread(where(shown, func(s *analysis.Series) bool { return s.Lost > 0 }), figure.MaxLines)
	if len(panels) == 1 {
		add(shown, axis("p99"), run.Outages, func(s *analysis.Series) []moment {
			return percentileOverTime(s, analysis.P99)
		})
		add(shown, axis("slowest"), run.Outages, overTime(func(s analysis.Stretch) float64 { return us(s.Max) }))
		if len(lossy) > 0 {
			lossy = shown // so that each keeps its pen
		}
	}
	gaps := where(run.Outages, func(o analysis.Outage) bool { return o.Kind == analysis.OutageGap })
	add(lossy, figure.Axis{Title: "lost (%)"}, gaps, overTime(func(s analysis.Stretch) float64 {
		return 100 * float64(s.Lost) / float64(s.Sent)
	}))
	if len(chart.Plots) == 0 {
		return
	}
	closed := where(shown, func(s *analysis.Series) bool { return !isOpen(s) })
	d.Section("Over time", "")
	addFigure(d, "timeline", chart, shown, len(drawable),
		"Round trips as the run went on. A point stands for the time up to the next, "+
			"and a line breaks where its series had no reply or rested"+
			when(slices.ContainsFunc(shown, skipsDisturbed), ", or rawlat's own work was set aside")+"."+
			when(slices.ContainsFunc(closed, func(s *analysis.Series) bool { return s.InstrumentedRTT != nil }),
				" A closed loop's percentiles are of the rounds without stamps."))
}

func skipsDisturbed(s *analysis.Series) bool {
	return slices.ContainsFunc(s.Course, func(stretch analysis.Stretch) bool { return stretch.Disturbed > 0 })
}

// silences reports whether an outage is one of a series.
func silences(o analysis.Outage, s *analysis.Series) bool { return o.Series == "" || o.Series == s.ID }

func overTime(pick func(analysis.Stretch) float64) func(*analysis.Series) []moment {
	return func(s *analysis.Series) (moments []moment) {
		for _, stretch := range s.Course {
			moments = append(moments, moment{
				stretch.From, max(stretch.From, stretch.Answered), stretch.To, pick(stretch),
			})
		}
		return moments
	}
}

// percentileOverTime goes by the clock for an open loop, and by the round for a closed one.
func percentileOverTime(s *analysis.Series, statistic analysis.Statistic) (moments []moment) {
	pick := func(p50, p99 analysis.Nanos) float64 {
		if statistic == analysis.P50 {
			return us(p50)
		}
		return us(p99)
	}
	if isOpen(s) {
		return overTime(func(stretch analysis.Stretch) float64 { return pick(stretch.P50, stretch.P99) })(s)
	}
	for _, m := range s.Timeline {
		moments = append(moments, moment{m.Offset, m.Offset, m.Offset, pick(m.P50, m.P99)})
	}
	return moments
}

// pieces cuts a series' line at its outages, where it has no figure, and where an open loop gave way to another.
func pieces(s *analysis.Series, moments []moment, outages []analysis.Outage) (all [][]figure.Point) {
	own := where(outages, func(o analysis.Outage) bool { return silences(o, s) })
	joined := func(a, b moment) bool {
		rested := isOpen(s) && (b.from-a.to).Seconds() > 0.2+20/s.Conditions.Rate
		return !math.IsNaN(a.value) && !rested && !slices.ContainsFunc(own, func(o analysis.Outage) bool {
			return a.at <= o.Offset+o.Length/2 && o.Offset+o.Length/2 < b.at
		})
	}
	for i, m := range moments {
		if math.IsNaN(m.value) {
			continue
		}
		if i == 0 || !joined(moments[i-1], m) {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], plain(m.at.Seconds(), m.value))
	}
	return all
}

// clockAxis labels seconds from a run's start with round times of day.
func clockAxis(started time.Time, from, to float64) figure.Axis {
	const mostTicks, day = 8, 24 * time.Hour
	steps := []time.Duration{
		time.Millisecond, 2 * time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 20 * time.Millisecond,
		50 * time.Millisecond,
		100 * time.Millisecond, 200 * time.Millisecond, 500 * time.Millisecond,
		time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
		time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
		time.Hour, 2 * time.Hour, 3 * time.Hour, 4 * time.Hour, 6 * time.Hour, 12 * time.Hour, day,
	}
	first, last := time.Duration(from*1e9), time.Duration(to*1e9)
	i, _ := slices.BinarySearchFunc(steps, (last-first)/mostTicks, cmp.Compare)
	step := ((last-first)/mostTicks/day + 1) * day
	if i < len(steps) {
		step = steps[i]
	}
	layout := "15:04"
	if step < time.Second {
		layout = "15:04:05.000"
	} else if step < time.Minute {
		layout = "15:04:05"
	}
	start := units.TimeOfDay(started, 0)
	sinceMidnight := start.Sub(time.Date(start.Year(), start.Month(), start.Day(), 0, 0, 0, 0, start.Location()))
	axis := figure.Axis{
		Title: "time of day, from " + start.Format("2 January 2006") + " (" + units.Zone(start) + ")",
		Ticks: []figure.Tick{},
	}
	for at := (sinceMidnight + first + step - 1) / step * step; at <= sinceMidnight+last; at += step {
		label := start.Add(at - sinceMidnight).Format(layout)
		if at%day == 0 && step >= time.Hour {
			label = start.Add(at - sinceMidnight).Format("2 Jan")
		}
		axis.Ticks = append(axis.Ticks, figure.Tick{Value: (at - sinceMidnight).Seconds(), Label: label})
	}
	return axis
}
