package figure

import (
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Lanes is stretches of time in rows, on one axis that starts at 0.
type Lanes struct {
	Title string
	X     Axis
	End   float64
	Keys  []Key
	Rows  []Lane
}

// Lane is one row. Later stretches are drawn over earlier ones, and get their labels where those fit.
type Lane struct {
	Label     string
	Stretches []Stretch
}

// Stretch is a part of a Lane.
type Stretch struct {
	Key
	From, To float64
}

const laneRow vg.Length = 17

// Height implements Chart.
func (l Lanes) Height(width vg.Length) vg.Length {
	return l.top(width) + vg.Length(len(l.Rows))*laneRow + axisHeight
}

func (l Lanes) top(width vg.Length) vg.Length { return headHeight(l.Keys, width) }

// Draw implements Chart.
func (l Lanes) Draw(c Canvas) {
	c.head(l.Title, l.Keys)
	left := margin + widest(Plain, l.Rows, labelRoom(c.Width), func(row Lane) string { return row.Label }) + 8
	s := l.X.over([]float64{l.End}, left, c.Width-4*margin)
	c.xAxis(s, l.top(c.Width), l.Height(c.Width)-axisHeight)
	for i, row := range l.Rows {
		y := l.top(c.Width) + (vg.Length(i)+0.5)*laneRow
		c.Text(Plain, margin, y, Plain.Fit(row.Label, labelRoom(c.Width)))
		for _, stretch := range row.Stretches {
			from, to := s.place(min(max(stretch.From, 0), l.End)), s.place(min(max(stretch.To, 0), l.End))
			c.fill(from, y-6, max(to, from+0.8), y+6, stretch.Key)
			if style := (Style{Size: Small.Size, Colour: legibleOn(stretch.Colour)}); style.Width(stretch.Label) < to-from-4 {
				c.Text(style.Centred(), (from+to)/2, y, stretch.Label)
			}
		}
	}
}

// Scatter is points in the colours of their keys.
type Scatter struct {
	Title  string
	X, Y   Axis
	Keys   []Key
	Points []Mark
}

// Mark is a point of a Scatter, with the index of its key.
type Mark struct {
	X, Y float64
	Key  int
}

// Height implements Chart.
func (s Scatter) Height(width vg.Length) vg.Length {
	return lineHeight + 8 + keysHeight(s.Keys, width) + plotHeight + axisHeight
}

// Draw implements Chart.
func (s Scatter) Draw(c Canvas) {
	c.Text(Strong, margin, lineHeight/2+2, Strong.Fit(s.Title, c.Width-2*margin))
	key := 0
	for i, row := range keyRows(s.Keys, c.Width) {
		x, y := margin, lineHeight+4+(vg.Length(i)+0.5)*lineHeight
		for _, k := range row {
			c.target.DrawGlyphNoClip(s.glyph(key, 3), c.at(x+4, y))
			c.Text(Plain, x+11, y, k.Label)
			x, key = x+23+Plain.Width(k.Label), key+1
		}
	}
	var xs, ys []float64
	for _, p := range s.Points {
		xs, ys = append(xs, p.X), append(ys, p.Y)
	}
	bottom := s.Height(c.Width) - axisHeight
	x, y := s.X.over(xs, titleRoom, c.Width-4*margin).rounded(), s.Y.over(ys, bottom, bottom-plotHeight).rounded()
	c.xAxis(x, bottom-plotHeight, bottom)
	c.yAxis(y, titleRoom, c.Width-4*margin)
	c.Upwards(Plain.Centred(), margin+4, bottom-plotHeight/2, s.Y.Title)
	for _, p := range s.Points {
		if s.X.shows(p.X) && s.Y.shows(p.Y) {
			c.target.DrawGlyphNoClip(s.glyph(p.Key, 1.9), c.at(x.place(p.X), y.place(p.Y)))
		}
	}
}

// glyph gives each key a shape too, so that the figure reads in grey.
func (s Scatter) glyph(key int, radius vg.Length) draw.GlyphStyle {
	return draw.GlyphStyle{Color: s.Keys[key].Colour, Radius: radius, Shape: pens[key%MaxLines].shape}
}
