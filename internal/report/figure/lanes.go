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
func (l Lanes) Height() vg.Length { return l.top() + vg.Length(len(l.Rows))*laneRow + axisHeight }

func (l Lanes) top() vg.Length { return lineHeight + 4 + keysHeight(l.Keys) }

// Draw implements Chart.
func (l Lanes) Draw(c Canvas) {
	c.Text(Strong, margin, lineHeight/2+2, Strong.Fit(l.Title, Width-2*margin))
	drawKeys(c, lineHeight+4, l.Keys)
	left := margin + widest(Plain, l.Rows, maxLabel, func(row Lane) string { return row.Label }) + 8
	s := l.X.over([]float64{l.End}, left, Width-4*margin)
	c.xAxis(s, l.top(), l.Height()-axisHeight)
	for i, row := range l.Rows {
		y := l.top() + (vg.Length(i)+0.5)*laneRow
		c.Text(Plain, margin, y, Plain.Fit(row.Label, maxLabel))
		for _, stretch := range row.Stretches {
			from, to := s.place(min(max(stretch.From, 0), l.End)), s.place(min(max(stretch.To, 0), l.End))
			c.Box(from, y-6, max(to, from+0.8), y+6, stretch.Colour)
			if style := (Style{Size: Small.Size, Colour: white}); style.Width(stretch.Label) < to-from-4 {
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
func (s Scatter) Height() vg.Length {
	return lineHeight + 8 + keysHeight(s.Keys) + plotHeight + axisHeight
}

// Draw implements Chart.
func (s Scatter) Draw(c Canvas) {
	c.Text(Strong, margin, lineHeight/2+2, Strong.Fit(s.Title, Width-2*margin))
	drawKeys(c, lineHeight+4, s.Keys)
	var xs, ys []float64
	for _, p := range s.Points {
		xs, ys = append(xs, p.X), append(ys, p.Y)
	}
	bottom := s.Height() - axisHeight
	x, y := s.X.over(xs, titleRoom, Width-4*margin).rounded(), s.Y.over(ys, bottom, bottom-plotHeight).rounded()
	c.xAxis(x, bottom-plotHeight, bottom)
	c.yAxis(y, titleRoom, Width-4*margin)
	c.Upwards(Plain.Centred(), margin+4, bottom-plotHeight/2, s.Y.Title)
	for _, p := range s.Points {
		if s.X.shows(p.X) && s.Y.shows(p.Y) {
			glyph := draw.GlyphStyle{Color: s.Keys[p.Key].Colour, Radius: 1.8, Shape: draw.CircleGlyph{}}
			c.target.DrawGlyphNoClip(glyph, c.at(x.place(p.X), y.place(p.Y)))
		}
	}
}

// keyRows breaks keys into rows that fit the figure.
func keyRows(keys []Key) (rows [][]Key) {
	used := Width
	for _, key := range keys {
		key.Label = Plain.Fit(key.Label, maxLabel)
		width := 23 + Plain.Width(key.Label)
		used += width
		if used > Width {
			rows, used = append(rows, nil), margin+width
		}
		rows[len(rows)-1] = append(rows[len(rows)-1], key)
	}
	return rows
}

func keysHeight(keys []Key) vg.Length { return vg.Length(len(keyRows(keys)))*lineHeight + 4 }

func drawKeys(c Canvas, top vg.Length, keys []Key) {
	for i, row := range keyRows(keys) {
		c.Legend(margin, top+(vg.Length(i)+0.5)*lineHeight, row)
	}
}
