package figure

import (
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/plot/vg"

	"github.com/rawlat/rawlat/internal/units"
)

// Waterfall lays consecutive steps out in time, one a row. Its journeys take the same steps, and stand side by side,
// each on its own scale: a tail can be a hundred times as long as a typical exchange.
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
	valueRoom vg.Length = 28 // right of a journey's last bar
)

// top is where the first step's row begins.
func (w Waterfall) top(width vg.Length) vg.Length { return headHeight(w.Keys, width) + 16 }

// Height implements Chart.
func (w Waterfall) Height(width vg.Length) vg.Length {
	return w.top(width) + vg.Length(len(w.Steps))*stepRow + axisHeight
}

// Draw implements Chart.
func (w Waterfall) Draw(c Canvas) {
	labels := margin + 2 + widest(Small, w.Steps, 80, func(step Step) string { return step.Place }) + 6
	left := labels + widest(Strong, w.Steps, labelRoom(c.Width), func(step Step) string { return step.Label }) + 6
	c.head(w.Title, w.Keys)
	w.drawLabels(c, labels)

	width, axis := (c.Width-margin-left)/vg.Length(len(w.Journeys)), "time so far ("+w.Unit+")"
	for _, journey := range w.Journeys {
		total := floats.Sum(journey.Times)
		title := journey.Title + ": " + units.Digits(total)
		if narrow(c.Width) {
			axis = w.Unit
		} else {
			title += " " + w.Unit
		}
		c.Text(Strong, left, w.top(c.Width)-9, Strong.Fit(title, width-3))
		w.drawJourney(c, journey, Axis{Title: axis}.over([]float64{total}, left, left+width-valueRoom))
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
		top := w.top(c.Width) + vg.Length(first)*stepRow
		shaded = !shaded
		if shaded {
			c.Box(margin, top, c.Width-margin, w.top(c.Width)+vg.Length(end)*stepRow, band)
		}
		c.Text(Small, margin+2, top+stepRow/2, Small.Fit(w.Steps[first].Place, 80))
		first = end
	}
	for i, step := range w.Steps {
		style := Plain
		if step.Strong {
			style = Strong
		}
		c.Text(style, x, w.top(c.Width)+(vg.Length(i)+0.5)*stepRow, Strong.Fit(step.Label, labelRoom(c.Width)))
	}
}

func (w Waterfall) drawJourney(c Canvas, journey Journey, s scale) {
	c.xAxis(s, w.top(c.Width), w.Height(c.Width)-axisHeight)
	sum := 0.0
	for i, time := range journey.Times {
		y, from := w.top(c.Width)+(vg.Length(i)+0.5)*stepRow, s.place(sum)
		sum += time
		to := max(s.place(sum), from+0.6)
		c.fill(from, y-4.5, to, y+4.5, w.Steps[i].Key)
		c.Text(Style{Size: Small.Size, Colour: ink}, to+3, y, units.Digits(time))
	}
}
