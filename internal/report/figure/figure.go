// Package figure draws each chart once, for SVG, PDF and PNG alike.
//
// It uses gonum/plot's canvases but not its root package, which parses twelve
// fonts when a program starts. The two fonts here are parsed on first use.
package figure

import (
	"bytes"
	"encoding/binary"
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

// Width is that of every figure. Scaled to a paper's 6.5 inches, text is about 8 points.
const Width vg.Length = 540

const maxFootnotes = 8

// Chart is something that can be drawn across Width.
type Chart interface {
	Height() vg.Length
	// Draw has its origin at the top left, and y grows downwards.
	Draw(Canvas)
}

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

// Start is what every figure in a format begins with. With Marks, it tells rawlat's figures from a user's own.
func (f Format) Start() string {
	switch f {
	case PDF:
		return "%PDF-"
	case PNG: // up to the width in pixels
		header := []byte("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR")
		return string(binary.BigEndian.AppendUint32(header, uint32(Width.Dots(pngDPI))))
	}
	return svgStart
}

// Marks is what every figure in a format holds after its Start.
func (f Format) Marks() []string {
	if f == PDF {
		return []string{fmt.Sprintf("/MediaBox [0 0 %.2f ", Width), "/Producer (\xfe\xff\x00F\x00P\x00D\x00F"}
	}
	return nil
}

// Encode returns the figure as an image file.
func (f Figure) Encode(format Format) (image []byte, err error) {
	// vgpdf panics when it cannot prepare a font in the temporary folder.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cannot draw the figure %s: %v", f.Name, cause)
		}
	}()
	var footnotes []string
	for _, footnote := range f.Footnotes[:min(len(f.Footnotes), maxFootnotes)] {
		footnotes = append(footnotes, Small.wrap(footnote, Width-2*margin)...)
	}
	height := f.Chart.Height() + vg.Length(len(footnotes))*lineHeight + margin
	var target vg.CanvasWriterTo
	switch format {
	case PDF:
		target = pdfCanvas{vgpdf.New(Width, height)}
	case PNG:
		target = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(Width, height), vgimg.UseDPI(pngDPI))}
	default:
		target = &svgCanvas{Canvas: vgsvg.New(Width, height)}
	}
	c := Canvas{draw.New(target), height}
	c.Box(0, 0, Width, height, white)
	f.Chart.Draw(c)
	for i, line := range footnotes {
		c.Text(Small, margin, f.Chart.Height()+(vg.Length(i)+0.75)*lineHeight, line)
	}
	var file bytes.Buffer
	_, err = target.WriteTo(&file)
	if svg, ok := target.(*svgCanvas); ok {
		return svg.portable(file.String()), err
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
