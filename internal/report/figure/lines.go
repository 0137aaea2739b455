package figure

import (
	"image/color"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// Point is a place on a line, with an interval for Y whose bounds may be NaN.
type Point struct{ X, Y, Low, High float64 }

// Line is points in rising order of X.
type Line struct {
	Label  string
	Points []Point
}

// Panel is at most MaxLines lines on one pair of axes.
type Panel struct {
	Title string
	X, Y  Axis
	Lines []Line
	// Dodge shifts the lines a little against each other, so that intervals at one X do not overlap.
	Dodge bool
	// Limit, if it has a label, is a dashed line across the panel.
	Limit Tick
}

// Panels is one panel across the figure, or several in two columns. Those whose
// y axes have the same title share its range.
type Panels []Panel

// pens keeps clear of the components' colours, and tells lines apart by shape too.
var pens = [...]struct {
	colour color.RGBA
	shape  draw.GlyphDrawer
}{
	{ink, draw.CircleGlyph{}},
	{RGB(0xcc3311), draw.BoxGlyph{}},
	{RGB(0x5e4fc2), draw.PyramidGlyph{}},
	{RGB(0xcc79a7), draw.RingGlyph{}},
	{RGB(0x8c8c26), draw.SquareGlyph{}},
	{RGB(0x7d8590), draw.TriangleGlyph{}},
}

// MaxLines is the most lines that a reader can tell apart in a Panel.
const MaxLines = len(pens)

const (
	plotHeight vg.Length = 150
	keyWidth   vg.Length = 19 // before a key's label
	titleRoom  vg.Length = 44 // for the y axis' title and labels
)

// narrow reports whether a width has no room for two plots side by side.
func narrow(width vg.Length) bool { return width < 420 }

func (p Panels) columns(width vg.Length) int {
	if narrow(width) {
		return 1
	}
	return min(2, len(p))
}

// head is the room above every plot, for the title and the keys.
func (p Panels) head(width vg.Length) (height vg.Length) {
	for _, panel := range p {
		places := panel.keyPlaces(width / vg.Length(p.columns(width)))
		height = max(height, places[len(places)-1].Y+lineHeight)
	}
	return height
}

func (p Panels) rowHeight(width vg.Length) vg.Length {
	plot := plotHeight
	if narrow(width) {
		plot -= 20
	} else if len(p) == 1 {
		plot += 40
	}
	return p.head(width) + plot + axisHeight + 6
}

// Height implements Chart.
func (p Panels) Height(width vg.Length) vg.Length {
	columns := p.columns(width)
	return vg.Length((len(p)+columns-1)/columns) * p.rowHeight(width)
}

// keyPlaces flows the keys into rows, after the title.
func (p Panel) keyPlaces(width vg.Length) []vg.Point {
	at := vg.Point{X: titleRoom, Y: margin + lineHeight/2}
	places := []vg.Point{at}
	if p.Title != "" {
		at.Y += lineHeight
	}
	for _, line := range p.Lines {
		needs := keyWidth + Small.Width(Small.Fit(line.Label, maxLabel))
		if at.X > titleRoom && at.X+needs > width-margin {
			at = vg.Point{X: titleRoom, Y: at.Y + lineHeight}
		}
		places = append(places, at)
		at.X += needs + 9
	}
	return places
}

// Draw implements Chart.
func (p Panels) Draw(c Canvas) {
	ys := map[string][]float64{}
	for _, panel := range p {
		if panel.Limit.Label != "" { // with room for its label
			ys[panel.Y.Title] = append(ys[panel.Y.Title], panel.Limit.Value, 1.15*panel.Limit.Value)
		}
		for _, line := range panel.Lines {
			for _, point := range line.Points {
				// A wide interval runs off the scale rather than flattening every line.
				ys[panel.Y.Title] = append(ys[panel.Y.Title], point.Y, max(point.Low, point.Y/2),
					min(point.High, point.Y*2))
			}
		}
	}
	head, height, columns := p.head(c.Width), p.rowHeight(c.Width), p.columns(c.Width)
	width := c.Width / vg.Length(columns)
	for i, panel := range p {
		left, top := vg.Length(i%columns)*width, vg.Length(i/columns)*height
		var xs []float64
		for _, line := range panel.Lines {
			for _, point := range line.Points {
				xs = append(xs, point.X)
			}
		}
		y := panel.Y.over(ys[panel.Y.Title], top+height-axisHeight-6, top+head).rounded()
		tickRoom := widest(Small, y.ticks(), maxLabel, func(tick Tick) string { return tick.Label })
		edge := left + max(titleRoom, 22+tickRoom)
		right, inset := left+width-12, vg.Length(6)
		if panel.Dodge {
			inset = 14
		}
		x := panel.X.over(xs, edge+4+inset, right-inset)
		c.yAxis(y, edge, right)
		c.xAxis(x, y.to, y.from)
		c.Rule(edge, y.from, right, y.from, muted)
		c.Upwards(Plain.Centred(), left+margin+5, (y.from+y.to)/2, panel.Y.Title)
		c.limit(panel.Limit, y, edge, right)

		places := panel.keyPlaces(width)
		c.Text(Strong, left+places[0].X, top+places[0].Y, Strong.Fit(panel.Title, width-titleRoom-margin))
		for j, line := range panel.Lines {
			keyX, keyY := left+places[j+1].X, top+places[j+1].Y
			c.stroke(j, []vg.Point{c.at(keyX, keyY), c.at(keyX+keyWidth-4, keyY)})
			c.mark(j, c.at(keyX+keyWidth/2-2, keyY))
			c.Text(Style{Size: Small.Size, Colour: ink}, keyX+keyWidth, keyY, Small.Fit(line.Label, maxLabel))
			shifted := x
			if panel.Dodge {
				shift := 3 * (vg.Length(j) - vg.Length(len(panel.Lines)-1)/2)
				shifted.from, shifted.to = x.from+shift, x.to+shift
			}
			c.line(j, line, shifted, y)
		}
	}
}

func (c Canvas) limit(limit Tick, y scale, left, right vg.Length) {
	if limit.Label == "" {
		return
	}
	at, dashed := y.place(limit.Value), draw.LineStyle{Color: ink, Width: 0.9, Dashes: []vg.Length{4, 3}}
	c.target.StrokeLines(dashed, []vg.Point{c.at(left, at), c.at(right, at)})
	c.Text(Strong.Right(), right, at-7, Strong.Fit(limit.Label, right-left))
}

func (c Canvas) line(pen int, line Line, x, y scale) {
	var path []vg.Point
	for _, point := range line.Points {
		if !x.shows(point.X) || !y.shows(point.Y) {
			continue
		}
		at := x.place(point.X)
		path = append(path, c.at(at, y.place(point.Y)))
		if known(point.Low) && known(point.High) {
			c.Rule(at, y.place(point.Low), at, y.place(point.High), pens[pen].colour)
		}
	}
	c.stroke(pen, path)
	// A dense line gets only enough marks to be recognised by.
	const mostMarks = 24
	every := 1
	if len(path) > mostMarks {
		every = len(path) / 7
	}
	for i := pen * every / MaxLines; i < len(path); i += every {
		c.mark(pen, path[i])
	}
}

func (c Canvas) stroke(pen int, path []vg.Point) {
	c.target.StrokeLines(draw.LineStyle{Color: pens[pen].colour, Width: 1.1}, path)
}

func (c Canvas) mark(pen int, at vg.Point) {
	c.target.DrawGlyphNoClip(draw.GlyphStyle{Color: pens[pen].colour, Radius: 2.3, Shape: pens[pen].shape}, at)
}
