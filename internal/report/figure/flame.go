package figure

import (
	"image/color"
	"slices"

	"gonum.org/v1/plot/vg"
)

// Flame is a flame graph that hangs downwards: each frame is as wide as its time, and its callees lie under it.
type Flame struct {
	Title string // of the axis, with the unit
	Keys  []Key
	Root  Frame // which is not drawn
}

// Frame is one box of a Flame.
type Frame struct {
	Label    string
	Colour   color.RGBA
	Value    float64 // with its children
	Children []*Frame
}

// Child returns the frame with a label under this one, and makes it if there is none.
func (f *Frame) Child(label string, colour color.RGBA) *Frame {
	i := slices.IndexFunc(f.Children, func(child *Frame) bool { return child.Label == label })
	if i < 0 {
		i, f.Children = len(f.Children), append(f.Children, &Frame{Label: label, Colour: colour})
	}
	return f.Children[i]
}

const (
	flameRow       vg.Length = 9
	narrowestFrame           = 1.0 / 500 // of a strip
	deepestFlame             = 28
)

// strip is some of the top frames, which are drawn side by side.
type strip struct {
	frames       []*Frame
	start, total float64
}

// strips breaks the graph in two, like a line of text, so that its frames have twice the room for their names.
func (f Flame) strips() []strip {
	all := []strip{{}}
	for _, frame := range f.Root.Children {
		if first := all[0]; len(all) == 1 && first.total > 0 && first.total+frame.Value/2 > f.Root.Value/2 {
			all = append(all, strip{start: first.total})
		}
		last := &all[len(all)-1]
		last.frames, last.total = append(last.frames, frame), last.total+frame.Value
	}
	return all
}

// visit goes through the frames that are wide enough to be drawn, each with the time before it.
func (s strip) visit(each func(frame *Frame, before float64, depth int)) {
	var descend func([]*Frame, float64, int)
	descend = func(frames []*Frame, before float64, depth int) {
		for _, frame := range frames {
			if frame.Value > narrowestFrame*s.total && depth < deepestFlame {
				each(frame, before, depth)
				descend(frame.Children, before, depth+1)
			}
			before += frame.Value
		}
	}
	descend(s.frames, s.start, 0)
}

func (s strip) height() vg.Length {
	rows := 0
	s.visit(func(_ *Frame, _ float64, depth int) { rows = max(rows, depth+1) })
	return vg.Length(rows) * flameRow
}

// Height implements Chart.
func (f Flame) Height(width vg.Length) vg.Length {
	height := keysHeight(f.Keys, width)
	for _, s := range f.strips() {
		height += s.height() + axisHeight + margin
	}
	return height
}

// Draw implements Chart.
func (f Flame) Draw(c Canvas) {
	const edge = 2 * margin
	drawKeys(c, 2, f.Keys)
	strips, top := f.strips(), keysHeight(f.Keys, c.Width)+margin
	longest := max(strips[0].total, strips[len(strips)-1].total)
	for _, s := range strips {
		axis := Axis{Title: f.Title}.over([]float64{longest}, edge, c.Width-edge)
		axis.low, axis.high = axis.low+s.start, axis.high+s.start
		c.xAxis(axis, top, top+s.height())
		s.visit(func(frame *Frame, before float64, depth int) {
			left, right, y := axis.place(before), axis.place(before+frame.Value), top+vg.Length(depth)*flameRow
			c.Box(left, y, right-0.4, y+flameRow-0.6, frame.Colour)
			style := Style{Size: 6, Colour: legibleOn(frame.Colour)}
			if label := style.cut(frame.Label, right-left-2.4); len(label) >= 3 {
				c.Text(style, left+1, y+flameRow/2-0.3, label)
			}
		})
		top += s.height() + axisHeight + margin
	}
}

// cut returns as much of the start of a text as fits.
func (s Style) cut(words string, width vg.Length) string {
	const most = 64
	letters := []rune(words)
	letters = letters[:min(len(letters), most, max(int(4*width/s.Size), 0))]
	for len(letters) > 0 && s.Width(string(letters)) > width {
		letters = letters[:len(letters)-1]
	}
	return string(letters)
}
