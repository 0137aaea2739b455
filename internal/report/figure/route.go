package figure

import (
	"image/color"

	"gonum.org/v1/plot/vg"

	"github.com/rawlat/rawlat/internal/units"
)

// Route draws a path from the top down: a row for each host and box on a line, and one for each link
// between them. Beside each row are its times, as bars on one scale.
type Route struct {
	Title string
	Unit  string
	Keys  []Key
	Stops []RouteStop
}

// RouteStop is one row of a Route. A link has no Label.
type RouteStop struct {
	Label, Detail string
	Colour        color.RGBA // of its mark on the line
	Parts         []Part
}

const (
	stopRow vg.Length = 26
	linkRow vg.Length = 16
)

func (s RouteStop) height() vg.Length {
	if s.Label == "" {
		return linkRow
	}
	return stopRow
}

// Height implements Chart.
func (r Route) Height(width vg.Length) vg.Length {
	height := headHeight(r.Keys, width) + axisHeight
	for _, stop := range r.Stops {
		height += stop.height()
	}
	return height
}

// Draw implements Chart.
func (r Route) Draw(c Canvas) {
	if len(r.Stops) == 0 {
		return
	}
	const line, labels, numbers = margin + 12, margin + 26, 64
	widestLabel, head := labelRoom(c.Width), headHeight(r.Keys, c.Width)
	left := labels + 12 + max(widest(Strong, r.Stops, widestLabel, func(s RouteStop) string { return s.Label }),
		widest(Small, r.Stops, widestLabel, func(s RouteStop) string { return s.Detail }))
	c.head(r.Title, r.Keys)

	totals, middles := make([]float64, len(r.Stops)), make([]vg.Length, len(r.Stops))
	top := head
	for i, stop := range r.Stops {
		for _, part := range stop.Parts {
			totals[i] += part.Value
		}
		if stop.Label != "" {
			c.Box(margin, top, c.Width-margin, top+stopRow, band)
		}
		middles[i], top = top+stop.height()/2, top+stop.height()
	}
	s := Axis{Title: "time in a round trip (" + r.Unit + ")"}.over(totals, left, c.Width-margin-numbers)
	c.xAxis(s, head, top)
	c.Box(line-0.75, middles[0], line+0.75, middles[len(middles)-1], muted)
	for i, stop := range r.Stops {
		y := middles[i]
		if stop.Label == "" {
			c.Text(Small, labels, y, Small.Fit(stop.Detail, widestLabel))
		} else {
			c.Box(line-6, y-6, line+6, y+6, stop.Colour)
			c.Text(Strong, labels, y-5, Strong.Fit(stop.Label, widestLabel))
			c.Text(Small, labels, y+6, Small.Fit(stop.Detail, widestLabel))
		}
		sum, values := 0.0, ""
		for k, part := range stop.Parts {
			from := s.place(sum)
			sum += part.Value
			c.fill(from, y-4.5, max(s.place(sum), from+0.6), y+4.5, part.Key)
			if k > 0 {
				values += " + "
			}
			values += units.Digits(part.Value)
		}
		c.Text(Style{Size: Small.Size, Colour: ink}, s.place(sum)+4, y, values)
	}
}
