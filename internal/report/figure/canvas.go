package figure

import (
	"image"
	"image/color"
	"strings"
	"sync"

	"codeberg.org/go-fonts/liberation/liberationsansbold"
	"codeberg.org/go-fonts/liberation/liberationsansregular"
	xfont "golang.org/x/image/font"
	"golang.org/x/image/font/opentype"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/rawlat/rawlat/internal/report/text"
)

const (
	margin     vg.Length = 4
	lineHeight vg.Length = 12
)

// RGB returns the colour 0xRRGGBB.
func RGB(hex uint32) color.RGBA {
	return color.RGBA{uint8(hex >> 16), uint8(hex >> 8), uint8(hex), 255}
}

var (
	white = RGB(0xffffff)
	ink   = RGB(0x1c2128)
	muted = RGB(0x57606a)
	grid  = RGB(0xe1e4e8)
	band  = RGB(0xf3f5f7)
)

// Style is how a text is written.
type Style struct {
	Size   vg.Length
	Bold   bool
	Colour color.RGBA
	Anchor vg.Length // the share of the text that lies left of its place
}

// The styles.
var (
	Plain  = Style{Size: 9, Colour: ink}
	Strong = Style{Size: 9, Colour: ink, Bold: true}
	Small  = Style{Size: 8, Colour: muted}
)

// Centred returns the style for a text whose middle is at its place.
func (s Style) Centred() Style { s.Anchor = 0.5; return s }

// Right returns the style for a text that ends at its place.
func (s Style) Right() Style { s.Anchor = 1; return s }

func parsedOnce(ttf []byte) func() *opentype.Font {
	return sync.OnceValue(func() *opentype.Font {
		parsed, err := opentype.Parse(ttf)
		if err != nil {
			panic(err) // the font is part of the program
		}
		return parsed
	})
}

var regular, bold = parsedOnce(liberationsansregular.TTF), parsedOnce(liberationsansbold.TTF)

func (s Style) face() font.Face {
	face := font.Face{Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: s.Size}, Face: regular()}
	if s.Bold {
		face.Font.Weight, face.Face = xfont.WeightBold, bold()
	}
	return face
}

// Width is how wide a text is in this style.
func (s Style) Width(words string) vg.Length {
	face := s.face()
	return face.Width(text.Clean(words))
}

// Fit shortens a text in its middle until it is at most the given width.
func (s Style) Fit(words string, width vg.Length) string {
	const most = 200
	letters := []rune(words)
	if len(letters) <= most && s.Width(words) <= width {
		return words
	}
	for kept := min(len(letters), most) / 2; ; kept -= 1 + kept/16 {
		short := string(letters[:kept]) + "…" + string(letters[len(letters)-kept:])
		if kept == 0 || s.Width(short) <= width {
			return short
		}
	}
}

// wrap breaks a text into at most four lines.
func (s Style) wrap(words string, width vg.Length) []string {
	const most = 4
	rest := strings.Fields(words)
	var lines []string
	for len(rest) > 0 {
		n := 1
		for n < len(rest) && (len(lines) == most-1 || s.Width(strings.Join(rest[:n+1], " ")) <= width) {
			n++
		}
		lines, rest = append(lines, s.Fit(strings.Join(rest[:n], " "), width)), rest[n:]
	}
	return lines
}

// Canvas is a figure being drawn. Its origin is the top left corner.
type Canvas struct {
	target draw.Canvas
	Width  vg.Length
	height vg.Length
}

func (c Canvas) at(x, y vg.Length) vg.Point { return vg.Point{X: x, Y: c.height - y} }

// Text writes one line whose capitals are centred on y. The text may come from a file.
func (c Canvas) Text(s Style, x, y vg.Length, words string) {
	if words == "" {
		return
	}
	c.target.SetColor(s.Colour)
	c.target.FillString(s.face(), c.at(x-s.Anchor*s.Width(words), y+0.35*s.Size), text.Clean(words))
}

// Upwards writes one line that is read from the bottom up.
func (c Canvas) Upwards(s Style, x, y vg.Length, words string) {
	const quarterTurn = 1.5707963267948966
	c.target.Push()
	defer c.target.Pop()
	c.target.Translate(c.at(x, y))
	c.target.Rotate(quarterTurn)
	c.Text(s, 0, c.height, words)
}

// Box fills the rectangle between two corners.
func (c Canvas) Box(left, top, right, bottom vg.Length, colour color.Color) {
	c.target.FillPolygon(colour, []vg.Point{c.at(left, top), c.at(right, top), c.at(right, bottom), c.at(left, bottom)})
}

// fill is Box in a key's colour and pattern.
func (c Canvas) fill(left, top, right, bottom vg.Length, key Key) {
	c.Box(left, top, right, bottom, key.Colour)
	if !key.Hatched {
		return
	}
	const pitch = 4
	style, rise := draw.LineStyle{Color: white, Width: 0.7}, bottom-top
	for foot := left - rise + pitch/2; foot < right; foot += pitch {
		from, to := max(foot, left), min(foot+rise, right)
		c.target.StrokeLines(style, []vg.Point{c.at(from, bottom-(from-foot)), c.at(to, bottom-(to-foot))})
	}
}

// labelRoom is the most that a name beside a chart may take.
func labelRoom(width vg.Length) vg.Length { return min(maxLabel, 0.36*width) }

// caption writes a centred text, which moves or shortens to stay within the figure.
func (c Canvas) caption(s Style, x, y vg.Length, words string) {
	words = s.Fit(words, c.Width-2*margin)
	half := s.Width(words)/2 + margin
	c.Text(s.Centred(), min(max(x, half), c.Width-half), y, words)
}

// Image stretches a picture between two corners. Viewers smooth it, so give a cell several pixels.
func (c Canvas) Image(left, top, right, bottom vg.Length, picture image.Image) {
	c.target.DrawImage(vg.Rectangle{Min: c.at(left, bottom), Max: c.at(right, top)}, picture)
}

// Rule draws a thin straight line.
func (c Canvas) Rule(x0, y0, x1, y1 vg.Length, colour color.Color) {
	c.target.StrokeLines(draw.LineStyle{Color: colour, Width: 0.6}, []vg.Point{c.at(x0, y0), c.at(x1, y1)})
}

// Key is a colour and what it stands for.
type Key struct {
	Label  string
	Colour color.RGBA
	// Hatched tells the key, in grey, from another that is about as dark.
	Hatched bool
	// A terminal draws a bar with Glyph, which tells the keys apart without colour, in this one of its 256 colours.
	Glyph string
	ANSI  uint8
}

// Legend writes keys in one row from x on.
func (c Canvas) Legend(x, y vg.Length, keys []Key) {
	for _, key := range keys {
		c.fill(x, y-4, x+8, y+4, key)
		c.Text(Plain, x+11, y, key.Label)
		x += 23 + Plain.Width(key.Label)
	}
}

// widest returns the width of the widest text that some items have, up to a limit.
func widest[T any](s Style, items []T, limit vg.Length, words func(T) string) (width vg.Length) {
	for _, item := range items {
		width = max(width, s.Width(s.Fit(words(item), limit)))
	}
	return width
}
