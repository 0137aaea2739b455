package figure

import (
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/plot/vg"

	"github.com/rawlat/rawlat/internal/units"
)

// Waterfall lays consecutive steps out in time, one a row. Its journeys take
// the same steps, and stand side by side, each on its own scale: a tail can be
// a hundred times as long as a typical exchange.
type Waterfall struct {
	Title    string
	Unit     string
	Keys     []Key
	Steps    []Step
	Journeys []Journey
}

// Step is one row of a Waterfall.
type Step struct {
	Key
	Place  string // neighbours in one place share a band
	Strong bool
}

// Journey is the time that each Step takes.
type Journey struct {
	Title string
	Times []float64
}

const (
	stepRow   vg.Length = 14
	stepsTop            = legendHeight + 16
	valueRoom vg.Length = 38 // right of a journey's last bar
)

// Height implements Chart.
func (w Waterfall) Height() vg.Length { return stepsTop + vg.Length(len(w.Steps))*stepRow + axisHeight }

// Draw implements Chart.
func (w Waterfall) Draw(c Canvas) {
	labels := margin + 4 + widest(Small, w.Steps, 80, func(step Step) string { return step.Place }) + 10
	left := labels + widest(Strong, w.Steps, maxLabel, func(step Step) string { return step.Label }) + 10
	title := Strong.Fit(w.Title, maxLabel)
	c.Text(Strong, margin+4, legendHeight/2-1, title)
	c.Legend(max(left, margin+20+Strong.Width(title)), legendHeight/2-1, w.Keys)
	w.drawLabels(c, labels)

	width := (Width - margin - left) / vg.Length(len(w.Journeys))
	for _, journey := range w.Journeys {
		total := floats.Sum(journey.Times)
		c.Text(Strong, left, stepsTop-9, journey.Title+": "+units.Digits(total)+" "+w.Unit)
		w.drawJourney(c, journey,
			Axis{Title: "time spent so far (" + w.Unit + ")"}.over([]float64{total}, left, left+width-valueRoom))
		left += width
	}
}

func (w Waterfall) drawLabels(c Canvas, x vg.Length) {
	shaded := false
	for first := 0; first < len(w.Steps); {
		end := first + 1
		for end < len(w.Steps) && w.Steps[end].Place == w.Steps[first].Place {
			end++
		}
		top := stepsTop + vg.Length(first)*stepRow
		shaded = !shaded
		if shaded {
			c.Box(margin, top, Width-margin, stepsTop+vg.Length(end)*stepRow, band)
		}
		c.Text(Small, margin+4, top+stepRow/2, Small.Fit(w.Steps[first].Place, 80))
		first = end
	}
	for i, step := range w.Steps {
		style := Plain
		if step.Strong {
			style = Strong
		}
		c.Text(style, x, stepsTop+(vg.Length(i)+0.5)*stepRow, Strong.Fit(step.Label, maxLabel))
	}
}

func (w Waterfall) drawJourney(c Canvas, journey Journey, s scale) {
	c.xAxis(s, stepsTop, w.Height()-axisHeight)
	sum := 0.0
	for i, time := range journey.Times {
		y, from := stepsTop+(vg.Length(i)+0.5)*stepRow, s.place(sum)
		sum += time
		to := max(s.place(sum), from+0.6)
		c.Box(from, y-4.5, to, y+4.5, w.Steps[i].Colour)
		c.Text(Style{Size: Small.Size, Colour: ink}, to+3, y, units.Digits(time))
	}
}
