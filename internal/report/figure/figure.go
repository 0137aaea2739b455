// Package figure draws each chart once, for SVG, PDF and PNG alike.
//
// It uses gonum/plot's canvases but not its root package, which parses twelve
// fonts when a program starts. The two fonts here are parsed on first use.
package figure

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/charmap"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgpdf"
	"gonum.org/v1/plot/vg/vgsvg"
)

// A chart is laid out in points, with text of 8 and 9, and then scaled to the width that is asked for.
const (
	// Width is that of a figure unless another is asked for. Scaled to a paper's 6.5 inches, text is about 8 points.
	Width vg.Length = 540
	// narrowest is the least width that a chart is laid out for.
	narrowest vg.Length = 300
	// printScale makes text 6.4 and 7.2 points, which is as small as journals allow.
	printScale = 0.8
)

// The widths that may be asked for.
const (
	Column   = 3.33 * vg.Inch // of a paper in two columns
	minWidth = 7 * vg.Centimeter
	maxWidth = 50 * vg.Centimeter
)

// ParseWidth reads "column", or a length in cm, mm, in or pt.
func ParseWidth(words string) (vg.Length, error) {
	if words == "column" {
		return Column, nil
	}
	width, err := vg.ParseLength(words)
	if err != nil || !(width >= minWidth && width <= maxWidth) {
		return 0, errors.New("write column, or a width from 7cm to 50cm, such as 8.5cm, 3.5in or 252pt")
	}
	return width, nil
}

const maxFootnotes = 8

// Chart is something that can be drawn across any width from 300 to Width.
type Chart interface {
	Height(width vg.Length) vg.Length
	// Draw has its origin at the top left, and y grows downwards.
	Draw(Canvas)
}

// FullWidth is embedded in a chart that is always laid out for Width. It then only shrinks to a column.
type FullWidth struct{}

func (FullWidth) fullWidth() {}

// Figure is a chart with the words that belong to it.
type Figure struct {
	Name    string // of its file, and its anchor in a page
	Caption string
	Chart   Chart
	// Footnotes are drawn under the chart, so that they go wherever it goes.
	Footnotes []string
}

// Format is a kind of image file, and its extension.
type Format string

// The formats.
const (
	SVG Format = "svg"
	PDF Format = "pdf"
	PNG Format = "png"
)

const (
	pngDPI   = 216
	svgStart = `<svg font-family="Liberation Sans,Arial,Helvetica,sans-serif"`
)

// A PDF names its producer in UTF-16. The two names are equally long, so that no offset in the file moves.
const (
	libraryProducer = "/Producer (\xfe\xff\x00F\x00P\x00D\x00F\x00 \x001\x00.\x007)"
	ownProducer     = "/Producer (\xfe\xff\x00r\x00a\x00w\x00l\x00a\x00t\x00 \x00 )"
)

// IsOwn tells a figure that rawlat wrote in this format from a user's own file.
func (f Format) IsOwn(file string) bool {
	switch f {
	case PDF: // the figures of 0.1.0 are known by their width
		old := strings.Contains(file, libraryProducer) &&
			strings.Contains(file, fmt.Sprintf("/MediaBox [0 0 %.2f ", Width))
		return strings.HasPrefix(file, "%PDF-") && (old || strings.Contains(file, ownProducer))
	case PNG: // up to the width in pixels, which is the same for every layout
		header := []byte("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR")
		return strings.HasPrefix(file, string(binary.BigEndian.AppendUint32(header, uint32(Width.Dots(pngDPI)))))
	}
	return strings.HasPrefix(file, svgStart)
}

// layoutFor returns the width that the chart is laid out for, to be printed at some width,
// and the resolution at which that is as many pixels as any other.
func (f Figure) layoutFor(printed vg.Length) (width vg.Length, dpi int) {
	if _, full := f.Chart.(interface{ fullWidth() }); full {
		return Width, pngDPI
	}
	dpi = int(pngDPI * Width / min(max(printed/printScale, narrowest), Width))
	return pngDPI * Width / vg.Length(dpi), dpi
}

// Encode returns the figure as an image file, to be printed at a width.
func (f Figure) Encode(format Format, printed vg.Length) (image []byte, err error) {
	// vgpdf panics when it cannot prepare a font in the temporary folder.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cannot draw the figure %s: %v", f.Name, cause)
		}
	}()
	width, dpi := f.layoutFor(printed)
	var footnotes []string
	for _, footnote := range f.Footnotes[:min(len(f.Footnotes), maxFootnotes)] {
		footnotes = append(footnotes, Small.wrap(footnote, width-2*margin)...)
	}
	chartHeight := f.Chart.Height(width)
	height, shrink := chartHeight+vg.Length(len(footnotes))*lineHeight+margin, printed/width
	var target vg.CanvasWriterTo
	switch format {
	case PDF:
		target = pdfCanvas{vgpdf.New(printed, height*shrink)}
	case PNG:
		target, shrink = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(width, height), vgimg.UseDPI(dpi))}, 1
	default:
		target = &svgCanvas{Canvas: vgsvg.New(printed, height*shrink)}
	}
	if shrink != 1 {
		target.Scale(float64(shrink), float64(shrink))
	}
	c := Canvas{draw.NewCanvas(target, width, height), width, height}
	c.Box(0, 0, width, height, white)
	f.Chart.Draw(c)
	for i, line := range footnotes {
		c.Text(Small, margin, chartHeight+(vg.Length(i)+0.75)*lineHeight, line)
	}
	var file bytes.Buffer
	_, err = target.WriteTo(&file)
	switch target := target.(type) {
	case *svgCanvas:
		return target.portable(file.String()), err
	case pdfCanvas:
		return bytes.Replace(file.Bytes(), []byte(libraryProducer), []byte(ownProducer), 1), err
	}
	return file.Bytes(), err
}

// pdfCanvas mends vgpdf's text. vgpdf does not encode it for its fonts, and can
// embed only one of those, so bold is struck twice.
type pdfCanvas struct{ *vgpdf.Canvas }

func (c pdfCanvas) FillString(face font.Face, at vg.Point, text string) {
	var encoded []byte
	for _, r := range text {
		b, ok := charmap.Windows1252.EncodeRune(r)
		if !ok {
			b = '?'
		}
		encoded = append(encoded, b)
	}
	plain := Style{Size: face.Font.Size}.face()
	c.Canvas.FillString(plain, at, string(encoded))
	if face.Font != plain.Font {
		c.Canvas.FillString(plain, at.Add(vg.Point{X: 0.35}), string(encoded))
	}
}

// svgCanvas notes the width of every text, so that a viewer without the font keeps the layout.
type svgCanvas struct {
	*vgsvg.Canvas
	widths []vg.Length
}

func (c *svgCanvas) FillString(face font.Face, at vg.Point, text string) {
	c.widths = append(c.widths, face.Width(text))
	c.Canvas.FillString(face, at, text)
}

// portable names the fonts once, with those of the same metrics as fallbacks.
// vgsvg escapes quotes and angle brackets, so no text can match what is replaced.
func (c *svgCanvas) portable(svg string) []byte {
	_, svg, _ = strings.Cut(svg, "<svg")
	svg = svgStart + svg
	svg = strings.NewReplacer(
		`style="font-family:Liberation Sans;font-variant:none;font-weight:normal;font-style:normal;`, `style="`,
		`style="font-family:Liberation Sans;font-variant:none;`, `style="`,
	).Replace(svg)
	pieces := strings.Split(svg, "<text ")
	out := []byte(pieces[0])
	for i, piece := range pieces[1:] {
		out = fmt.Appendf(out, `<text textLength="%.1f" lengthAdjust="spacingAndGlyphs" %s`, c.widths[i], piece)
	}
	return out
}
