package figure

import (
	"gonum.org/v1/plot/vg"

	"github.com/rawlat/rawlat/internal/units"
)

// Stacks is stacked bars with many kinds of part. Each part bears its own name where
// that fits, so that the figure can be read without colour.
type Stacks Bars

const (
	stackRow, stackGap vg.Length = 32, 5
	stackLabel         vg.Length = 130
)

// Height implements Chart.
func (s Stacks) Height(width vg.Length) vg.Length {
	return keysHeight(s.Keys, width) + vg.Length(len(s.Bars))*(stackRow+stackGap) + axisHeight
}

// Draw implements Chart.
func (s Stacks) Draw(c Canvas) {
	room := min(stackLabel, labelRoom(c.Width))
	left := margin + widest(Plain, s.Bars, room, func(bar Bar) string { return bar.Label }) + 8
	totals := widest(Strong, s.Bars, maxLabel, func(bar Bar) string { return units.Digits(total(bar.Parts)) })
	axis := Axis{Title: s.Title}.over([]float64{Bars(s).Longest()}, left, c.Width-margin-totals-6)
	top := keysHeight(s.Keys, c.Width)
	drawKeys(c, 2, s.Keys)
	c.xAxis(axis, top, s.Height(c.Width)-axisHeight)
	for i, bar := range s.Bars {
		y, sum := top+(vg.Length(i)+0.5)*(stackRow+stackGap), 0.0
		c.Text(Plain.Right(), left-8, y, Plain.Fit(bar.Label, room))
		for _, part := range bar.Parts {
			from, to := axis.place(sum), axis.place(sum+part.Value)
			sum += part.Value
			c.Box(from, y-stackRow/2, max(to-0.6, (from+to)/2), y+stackRow/2, part.Colour)
			c.labelPart(part, (from+to)/2, y, to-from-2)
		}
		c.Text(Strong, axis.place(sum)+4, y, units.Digits(sum))
	}
}

// labelPart writes as much as fits of a part's name and value.
func (c Canvas) labelPart(part Part, x, y, room vg.Length) {
	style, value := Style{Size: 7, Colour: legibleOn(part.Colour)}.Centred(), units.Digits(part.Value)
	small := style
	small.Size = 6
	switch {
	case max(style.Width(part.Label), style.Width(value)) < room:
		c.Text(style, x, y-4.5, part.Label)
		c.Text(style, x, y+4.5, value)
	case room > 4.5 && small.Width(part.Label) < stackRow:
		c.Upwards(small, x, y, part.Label)
	}
}
