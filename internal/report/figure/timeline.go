package figure

import (
	"math"
	"slices"

	"gonum.org/v1/plot/vg"
)

// Timeline is plots one above another, on one axis of time.
type Timeline struct {
	X        Axis // linear
	From, To float64
	Plots    []Plot
	Bands    []Band
}

// Plot is at most MaxLines lines of a Timeline.
type Plot struct {
	Y     Axis
	Lines []BrokenLine
	Low   bool // it gets half the height
}

// BrokenLine is a line that is drawn only within each of its pieces.
type BrokenLine struct {
	Label  string
	Pieces [][]Point
}

// Band shades a time in every plot.
type Band struct {
	From, To float64
	Key      Key
}

func (p Plot) height() vg.Length {
	if p.Low {
		return 52
	}
	return 104
}

func (p Plot) labels() (labels []string) {
	for _, line := range p.Lines {
		labels = append(labels, line.Label)
	}
	return labels
}

// keyPlaces is where the keys of the ith plot go. It has none if the plot above has the same.
func (t Timeline) keyPlaces(i int, width vg.Length) []vg.Point {
	labels := t.Plots[i].labels()
	if i > 0 && slices.Equal(labels, t.Plots[i-1].labels()) {
		return nil
	}
	var panel Panel
	for _, label := range labels {
		panel.Lines = append(panel.Lines, Line{Label: label})
	}
	return panel.keyPlaces(width - 14)[1:]
}

func (t Timeline) head(i int, width vg.Length) vg.Length {
	if places := t.keyPlaces(i, width); len(places) > 0 {
		return places[len(places)-1].Y + lineHeight
	}
	return lineHeight + 2
}

// Height implements Chart.
func (t Timeline) Height(width vg.Length) vg.Length {
	height := axisHeight + 2*margin
	for i, plot := range t.Plots {
		height += t.head(i, width) + plot.height()
	}
	return height + keysHeight(t.keys(), width)
}

// Draw implements Chart.
func (t Timeline) Draw(c Canvas) {
	left, right := titleRoom+14, c.Width-22
	x := scale{t.X, t.From, max(t.To, math.Nextafter(t.From, math.Inf(1))), left + 4, right - 4}
	var top vg.Length
	for i, plot := range t.Plots {
		for j, place := range t.keyPlaces(i, c.Width) {
			at := c.at(place.X+14, top+place.Y)
			c.stroke(j, []vg.Point{at, at.Add(vg.Point{X: keyWidth - 4})})
			c.mark(j, at.Add(vg.Point{X: keyWidth/2 - 2}))
			c.Text(Style{Size: Small.Size, Colour: ink}, place.X+14+keyWidth, top+place.Y,
				Small.Fit(plot.Lines[j].Label, maxLabel))
		}
		top += t.head(i, c.Width)
		bottom := top + plot.height()
		for _, band := range t.Bands {
			// A moment of a long run must not vanish.
			from, to := x.place(band.From), x.place(band.To)
			extra := max(0, 1.6-(to-from)) / 2
			c.Box(from-extra, top, to+extra, bottom, band.Key.Colour)
		}
		y := plot.Y.over(plot.values(), bottom, top).rounded()
		c.yAxis(y, left, right)
		if i == len(t.Plots)-1 {
			c.xAxis(x, top, bottom+margin) // clear of the lowest label of y
		} else {
			for _, tick := range x.legibleTicks() {
				c.Rule(x.place(tick.Value), top, x.place(tick.Value), bottom, grid)
			}
		}
		c.Rule(left, bottom, right, bottom, muted)
		c.Upwards(Plain.Centred(), margin+5, (top+bottom)/2, plot.Y.Title)
		for pen, line := range plot.Lines {
			c.brokenLine(pen, line, x, y)
		}
		top = bottom
	}
	drawKeys(c, top+axisHeight+2*margin, t.keys())
}

func (t Timeline) keys() (keys []Key) {
	for _, band := range t.Bands {
		if !slices.Contains(keys, band.Key) {
			keys = append(keys, band.Key)
		}
	}
	return keys
}

func (p Plot) values() (ys []float64) {
	for _, line := range p.Lines {
		for _, point := range slices.Concat(line.Pieces...) {
			ys = append(ys, point.Y)
		}
	}
	return ys
}

// brokenLine marks some points, as a line does, and every point that has no neighbour to be joined to.
func (c Canvas) brokenLine(pen int, line BrokenLine, x, y scale) {
	const mostMarks = 24
	every, drawn := 1, 0
	if points := len(slices.Concat(line.Pieces...)); points > mostMarks {
		every = points / 7
	}
	for _, piece := range line.Pieces {
		var path []vg.Point
		for _, point := range piece {
			if x.shows(point.X) && y.shows(point.Y) {
				path = append(path, c.at(x.place(point.X), y.place(point.Y)))
			}
		}
		c.stroke(pen, path)
		for _, at := range path {
			if drawn++; len(path) == 1 || drawn%every == pen*every/MaxLines {
				c.mark(pen, at)
			}
		}
	}
}
