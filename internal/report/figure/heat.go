package figure

import (
	"image/color"
	"math"

	"gonum.org/v1/plot/vg"
)

// Heat is a heat map on a logarithmic scale. A value that is not positive is left blank.
type Heat struct {
	Title, Scale string // of the columns; of the values, with their unit
	Rows         []HeatRow
	// Ticks labels some columns, which count from 0.
	Ticks []Tick
}

// HeatRow is one row of a Heat. All have as many values.
type HeatRow struct {
	Label  string
	Values []float64
}

const (
	heatRow, heatTop vg.Length = 12, 30
	heatShades                 = 24
)

// Shade returns the colour of a share from 0 to 1. It runs from light to dark, so that it reads in grey
// and to every eye.
func Shade(share float64) color.RGBA {
	stops := [...]color.RGBA{RGB(0xfff3c4), RGB(0xfdbb57), RGB(0xe4572e), RGB(0x921a4d), RGB(0x1a0b2e)}
	at := min(max(share, 0), 0.9999) * float64(len(stops)-1)
	a, b := stops[int(at)], stops[int(at)+1]
	mix := func(a, b uint8) uint8 { return uint8(float64(a) + (at-math.Floor(at))*(float64(b)-float64(a))) }
	return color.RGBA{mix(a.R, b.R), mix(a.G, b.G), mix(a.B, b.B), 255}
}

// Height implements Chart.
func (h Heat) Height(vg.Length) vg.Length {
	return heatTop + vg.Length(len(h.Rows))*heatRow + axisHeight
}

// Draw implements Chart.
func (h Heat) Draw(c Canvas) {
	right := c.Width - 2*margin
	left := margin + widest(Plain, h.Rows, labelRoom(c.Width), func(row HeatRow) string { return row.Label }) + 6
	bottom, columns := h.Height(c.Width)-axisHeight, len(h.Rows[0].Values)
	shades := h.shades(right-0.3*c.Width-12, right-12) // its last label reaches past it
	h.drawScale(c, shades)
	across := scale{Axis{Title: h.Title, Ticks: h.Ticks}, -0.5, float64(columns) - 0.5, left, right}
	c.xAxis(across, bottom, bottom)
	c.Box(left, heatTop, right, bottom, band)
	for i, row := range h.Rows {
		y := heatTop + vg.Length(i)*heatRow
		c.Text(Plain.Right(), left-6, y+heatRow/2, Plain.Fit(row.Label, labelRoom(c.Width)))
		for column, value := range row.Values {
			if value >= shades.low {
				share := float64((shades.place(value) - shades.from) / (shades.to - shades.from))
				c.Box(across.place(float64(column)-0.5), y, across.place(float64(column)+0.5), y+heatRow, Shade(share))
			}
		}
		c.Rule(left, y, right, y, white)
	}
}

func (h Heat) shades(from, to vg.Length) scale {
	var values []float64
	for _, row := range h.Rows {
		values = append(values, row.Values...)
	}
	s := Axis{Log: true}.over(values, from, to)
	s.low = max(min(1, s.high/10), s.high/1e4) // from 1, if that leaves from one decade to four
	return s
}

func (h Heat) drawScale(c Canvas, s scale) {
	c.Text(Plain.Right(), s.from-8, 9, Plain.Fit(h.Scale, s.from-8-margin))
	step := (s.to - s.from) / heatShades
	for i := range heatShades {
		c.Box(s.from+vg.Length(i)*step, 5, s.from+vg.Length(i+1)*step, 13, Shade((float64(i)+0.5)/heatShades))
	}
	for _, tick := range s.legibleTicks() {
		c.Rule(s.place(tick.Value), 13, s.place(tick.Value), 15, muted)
		c.Text(Small.Centred(), s.place(tick.Value), 20, tick.Label)
	}
}
