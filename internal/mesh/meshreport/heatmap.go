package meshreport

import (
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"math"
	"slices"
	"strconv"
	"time"

	"gonum.org/v1/plot/vg"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/figure"
	"github.com/rawlat/rawlat/internal/units"
)

const (
	maxMaps = 4
	// A map has at most maxCells cells a side, so that each is more than a pixel on
	// a screen. Past that a cell shows the worst of its pairs, and no fault is averaged away.
	maxCells  = 512
	mapPixels = 1024
	maxLabels = 32
	maxMarks  = 50 // rings round faulty pairs

	mapLeft, mapTop, mapSide vg.Length = 84, 70, 390
)

// The shades of a map. Later ones win within a cell.
const (
	unmeasured = iota
	local
	firstShade
	shades = 32
	failed = firstShade + shades
)

var (
	failedColour = figure.RGB(0x2b7bd6)
	markColour   = figure.RGB(0x00a65a)
	palette      = newPalette()
)

func newPalette() color.Palette {
	colours := color.Palette{figure.RGB(0xffffff), figure.RGB(0xd0d7de)}
	for i := range shades {
		colours = append(colours, figure.Shade(float64(i)/(shades-1)))
	}
	return append(colours, failedColour)
}

// addMaps draws the first series and the last, which usually have the smallest and the largest size.
func (r reporter) addMaps(d *document.Document) {
	d.Section("Every pair", "")
	for i, s := range r.Series {
		if len(s.Distribution) == 0 || i >= maxMaps-1 && i < len(r.Series)-1 {
			continue
		}
		h := newHeatMap(r.Names, s)
		caption := "Median round trip of each pair at " + s.Name() + "."
		if len(s.Groups) > 0 {
			caption += " Nodes are in the order of their groups."
		}
		if h.perCell > 1 {
			caption += fmt.Sprintf(" A cell shows the slowest of %d by %[1]d pairs.", h.perCell)
		}
		d.Add(document.Page, document.Figure{Name: "heat-map-" + strconv.Itoa(i+1), Caption: caption, Chart: h})
	}
}

type heatMap struct {
	figure.FullWidth
	*fabric.Series
	names     []string
	order     []int // the node at each place
	place     []int // of each node
	perCell   int
	low, high float64
}

func newHeatMap(names []string, s *fabric.Series) *heatMap {
	h := &heatMap{
		Series: s, names: names, place: slices.Repeat([]int{-1}, len(names)),
		perCell: (len(names) + maxCells - 1) / maxCells,
	}
	put := func(node int) {
		if h.place[node] < 0 {
			h.place[node], h.order = len(h.order), append(h.order, node)
		}
	}
	for _, group := range s.Groups {
		for _, node := range group.Nodes {
			put(node)
		}
	}
	for node := range names {
		put(node)
	}
	// The scale is wide enough that noise looks even, and stops short of where one fault would flatten the rest.
	h.low = float64(s.Quantile(0))
	h.high = max(min(float64(s.Quantile(1)), 2*float64(s.Quantile(0.9))), 2*h.low)
	return h
}

func (h *heatMap) shade(p *fabric.Pair) uint8 {
	switch {
	case p.Failure() != "":
		return failed
	case p.RTT.P50 == 0 && float64(p.RTT.Min) < h.high:
		return unmeasured
	case p.Loopback && !h.Measured[0].Loopback:
		return local
	}
	share := math.Log(float64(p.Median())/h.low) / math.Log(h.high/h.low)
	return uint8(firstShade + min(max(int(share*shades), 0), shades-1))
}

func (h *heatMap) cells() int { return (len(h.names) + h.perCell - 1) / h.perCell }

func (h *heatMap) picture() image.Image {
	cells := h.cells()
	worst := make([]uint8, cells*cells)
	for i := range h.Pairs {
		p := &h.Pairs[i]
		a, b := h.place[p.Client]/h.perCell, h.place[p.Server]/h.perCell
		worst[a*cells+b] = max(worst[a*cells+b], h.shade(p))
		worst[b*cells+a] = worst[a*cells+b]
	}
	pixels := mapPixels / cells
	picture := image.NewPaletted(image.Rect(0, 0, cells*pixels, cells*pixels), palette)
	for y := range cells * pixels {
		for x := range cells * pixels {
			picture.SetColorIndex(x, y, worst[y/pixels*cells+x/pixels])
		}
	}
	return picture
}

func (h *heatMap) Height(vg.Length) vg.Length { return mapTop + mapSide + 24 }

// offset is the distance from the map's corner of a place, or of a part of one.
func (h *heatMap) offset(place float64) vg.Length {
	return mapSide * vg.Length(place/float64(h.cells()*h.perCell))
}

func (h *heatMap) Draw(c figure.Canvas) {
	const right, bottom = mapLeft + mapSide, mapTop + mapSide
	c.Image(mapLeft, mapTop, right, bottom, h.picture())
	outline(c, mapLeft, mapTop, right, bottom, palette[local])
	h.label(c)
	marks := 0
	for _, p := range h.Outliers {
		if p.Verdict == fabric.Fault && marks < maxMarks {
			marks++
			a, b := h.offset(float64(h.place[p.Client])+0.5), h.offset(float64(h.place[p.Server])+0.5)
			reach := max(h.offset(0.5), 4)
			outline(c, mapLeft+a-reach, mapTop+b-reach, mapLeft+a+reach, mapTop+b+reach, markColour)
			outline(c, mapLeft+b-reach, mapTop+a-reach, mapLeft+b+reach, mapTop+a+reach, markColour)
		}
	}
	h.scale(c, right+8)
	keys := []figure.Key{
		{Label: "failed", Colour: failedColour}, {Label: "within one host", Colour: palette[local].(color.RGBA)},
	}
	if marks > 0 {
		keys = append(keys, figure.Key{Label: "frame: faulty pair", Colour: markColour})
	}
	c.Legend(mapLeft, bottom+14, keys)
	c.Text(figure.Small.Right(), right, bottom+14, "white: not measured")
}

func outline(c figure.Canvas, left, top, right, bottom vg.Length, colour color.Color) {
	c.Rule(left, top, right, top, colour)
	c.Rule(right, top, right, bottom, colour)
	c.Rule(right, bottom, left, bottom, colour)
	c.Rule(left, bottom, left, top, colour)
}

// label names the slow nodes first, and then as many others as there is room for.
func (h *heatMap) label(c figure.Canvas) {
	const room = 9
	var taken []vg.Length
	write := func(node int, style figure.Style) {
		at := h.offset(float64(h.place[node]) + 0.5)
		if slices.ContainsFunc(taken, func(other vg.Length) bool { return math.Abs(float64(other-at)) < room }) {
			return
		}
		taken = append(taken, at)
		c.Text(style.Right(), mapLeft-5, mapTop+at, style.Fit(h.names[node], mapLeft-9))
		c.Upwards(style, mapLeft+at, mapTop-5, style.Fit(h.names[node], mapTop-9))
		c.Rule(mapLeft-3, mapTop+at, mapLeft, mapTop+at, style.Colour)
		c.Rule(mapLeft+at, mapTop-3, mapLeft+at, mapTop, style.Colour)
	}
	for _, n := range h.SlowNodes {
		if n.Verdict == fabric.Fault || n.Verdict == fabric.Unchecked {
			write(n.Node, figure.Strong)
		}
	}
	for place := 0; place < len(h.order); place += (len(h.order) + maxLabels - 1) / maxLabels {
		write(h.order[place], figure.Small)
	}
}

func (h *heatMap) scale(c figure.Canvas, left vg.Length) {
	const ticks, height, pixels = 4, mapSide / 2, 8
	bar := image.NewRGBA(image.Rect(0, 0, 1, shades*pixels))
	for i := range shades {
		draw.Draw(bar, image.Rect(0, i*pixels, 1, (i+1)*pixels), image.NewUniform(palette[firstShade+shades-1-i]),
			image.Point{}, draw.Src)
	}
	c.Image(left, mapTop, left+9, mapTop+height, bar)
	for i := range ticks + 1 {
		label := units.Time(time.Duration(h.high * math.Pow(h.low/h.high, float64(i)/ticks)))
		if i == 0 && float64(h.Quantile(1)) > h.high {
			label += " +"
		}
		c.Text(figure.Small, left+12, mapTop+height*vg.Length(i)/ticks, label)
	}
}
