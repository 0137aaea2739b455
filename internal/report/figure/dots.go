package figure

import (
	"cmp"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Dot is a figure with its interval, whose bounds may be NaN.
type Dot struct {
	Label            string
	Value, Low, High float64
	Colour           color.RGBA // ink by default
	Strong           bool
	Note             string
}

// Dots is one Dot a row, on a common scale.
type Dots struct {
	Axis Axis
	Dots []Dot
}

const dotRow vg.Length = 14

// Height implements Chart.
func (d Dots) Height(vg.Length) vg.Length { return margin + vg.Length(len(d.Dots))*dotRow + axisHeight }

// limit is how far from zero the scale follows an interval. A few very wide ones
// run off it, rather than squeezing every dot onto one line.
func (d Dots) limit() (limit float64) {
	ends := []float64{0}
	for _, dot := range d.Dots {
		if known(dot.Value) {
			limit = max(limit, 3*math.Abs(dot.Value))
		}
		if known(dot.Low) && known(dot.High) {
			ends = append(ends, max(-dot.Low, dot.High))
		}
	}
	slices.Sort(ends)
	return max(limit, ends[len(ends)/2])
}

// Draw implements Chart.
func (d Dots) Draw(c Canvas) {
	left := margin + widest(Strong, d.Dots, labelRoom(c.Width), func(dot Dot) string { return dot.Label }) + 12
	notes := c.Width - margin - widest(Small, d.Dots, labelRoom(c.Width), func(dot Dot) string { return dot.Note })
	var values []float64
	limit := d.limit()
	for _, dot := range d.Dots {
		values = append(values, dot.Value, max(dot.Low, -limit), min(dot.High, limit))
	}
	s, bottom := d.Axis.over(values, left, notes-14).rounded(), d.Height(c.Width)-axisHeight
	c.xAxis(s, margin, bottom)
	if !d.Axis.Log {
		c.Rule(s.place(0), margin, s.place(0), bottom, muted)
	}
	for i, dot := range d.Dots {
		y, colour, style := margin+(vg.Length(i)+0.5)*dotRow, cmp.Or(dot.Colour, ink), Plain
		if dot.Strong {
			style = Strong
		}
		c.Text(style.Right(), left-12, y, Strong.Fit(dot.Label, labelRoom(c.Width)))
		c.Text(Small, notes, y, Small.Fit(dot.Note, labelRoom(c.Width)))
		if d.Axis.shows(dot.Value) {
			c.whisker(s, dot.Low, dot.High, y, colour)
			c.target.DrawGlyphNoClip(draw.GlyphStyle{Color: colour, Radius: 2.8, Shape: draw.CircleGlyph{}},
				c.at(s.place(dot.Value), y))
		}
	}
}
