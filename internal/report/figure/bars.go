package figure

import (
	"image/color"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/rawlat/rawlat/internal/units"
)

const maxLabel vg.Length = 170

// Part is a stretch of a bar.
type Part struct {
	Key
	Value float64
}

// Bar is parts that add up.
type Bar struct {
	Label string
	Parts []Part
	// Low and High are an interval around the bar's end, or NaN.
	Low, High float64
	Note      string // follows the total
	// Intervals are those of single parts, each as two places on the axis. They are drawn under the bar.
	Intervals [][2]float64
}

func total(parts []Part) (sum float64) {
	for _, part := range parts {
		sum += part.Value
	}
	return sum
}

// Bars is stacked bars on one linear scale.
type Bars struct {
	Title string // of the axis, with the unit
	Keys  []Key
	Bars  []Bar
}

// Longest returns the total of the longest bar.
func (b Bars) Longest() (longest float64) {
	for _, bar := range b.Bars {
		longest = max(longest, total(bar.Parts))
	}
	return longest
}

// rowHeight is tighter where there are many rows.
func rowHeight(rows int) vg.Length {
	if rows > 12 {
		return 17
	}
	return 25
}

// Height implements Chart.
func (b Bars) Height(width vg.Length) vg.Length {
	return keysHeight(b.Keys, width) + 2 + vg.Length(len(b.Bars))*rowHeight(len(b.Bars)) + axisHeight
}

// Draw implements Chart.
func (b Bars) Draw(c Canvas) {
	left := margin + widest(Plain, b.Bars, labelRoom(c.Width), func(bar Bar) string { return bar.Label }) + 8
	noteRoom := 0.7 * labelRoom(c.Width)
	notes := widest(Small, b.Bars, noteRoom, func(bar Bar) string { return bar.Note })
	totals := c.Width - margin
	if notes > 0 {
		totals -= notes + 8
	}
	totalOf := func(bar Bar) string { return units.Digits(total(bar.Parts)) }
	right := totals - widest(Strong, b.Bars, labelRoom(c.Width), totalOf) - 10
	longest := b.Longest()
	reaches := []float64{longest}
	for _, bar := range b.Bars {
		// A wide interval runs off the scale rather than squeezing every bar.
		reaches = append(reaches, min(bar.High, 1.25*longest))
	}
	s, row := Axis{Title: b.Title}.over(reaches, left, right), rowHeight(len(b.Bars))
	top := keysHeight(b.Keys, c.Width) + 2
	drawKeys(c, 2, b.Keys)
	c.xAxis(s, top, b.Height(c.Width)-axisHeight)
	for i, bar := range b.Bars {
		y, half, sum := top+(vg.Length(i)+0.5)*row-1, 0.32*row, 0.0
		c.Text(Plain.Right(), left-8, y, Plain.Fit(bar.Label, labelRoom(c.Width)))
		for _, part := range bar.Parts {
			from, to := s.place(sum), s.place(sum+part.Value)
			sum += part.Value
			c.fill(from, y-half, max(to-0.6, (from+to)/2), y+half, part.Key)
			if label := units.Digits(part.Value); Small.Width(label)+3 < to-from {
				if reach := Small.Width(label)/2 + 1; part.Hatched { // a plain ground for the label
					c.stripe((from+to)/2-reach, (from+to)/2+reach, y, Small.Size, part.Colour)
				}
				c.Text(Style{Size: Small.Size, Colour: legibleOn(part.Colour)}.Centred(), (from+to)/2, y, label)
			}
		}
		for k, interval := range bar.Intervals { // on two levels by turns, since wide ones overlap
			c.whisker(s, interval[0], interval[1], y+half+1.9+vg.Length(k%2)*row/8, ink)
		}
		// The whole bar's runs along its upper edge, clear of the parts' labels and intervals.
		if known(bar.Low) && known(bar.High) {
			c.stripe(s.place(bar.Low)-0.8, s.place(bar.High), y-half+0.8, 2.2, white)
		}
		c.whisker(s, bar.Low, bar.High, y-half+0.8, ink)
		c.Text(Strong.Right(), totals, y, units.Digits(sum))
		c.Text(Small, totals+8, y, Small.Fit(bar.Note, noteRoom))
	}
}

// stripe draws a level line of some thickness.
func (c Canvas) stripe(left, right, y, thickness vg.Length, colour color.Color) {
	c.target.StrokeLines(draw.LineStyle{Color: colour, Width: thickness}, []vg.Point{c.at(left, y), c.at(right, y)})
}

// whisker draws an interval. An end that lies off the scale is an arrow.
func (c Canvas) whisker(s scale, low, high float64, y vg.Length, colour color.Color) {
	if !known(low) || !known(high) {
		return
	}
	c.Rule(s.place(low), y, s.place(high), y, colour)
	for _, end := range []float64{low, high} {
		tip, wings := s.place(end), s.place(end)
		if end > s.high {
			wings -= 3
		} else if end < s.low {
			wings += 3
		}
		c.Rule(wings, y-1.6, tip, y, colour)
		c.Rule(wings, y+1.6, tip, y, colour)
	}
}

func legibleOn(background color.RGBA) color.RGBA {
	if color.GrayModel.Convert(background).(color.Gray).Y < 125 {
		return white
	}
	return ink
}
