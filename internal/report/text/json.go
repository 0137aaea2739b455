package text

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// EscapeJSON returns a writer of JSON that spells as \uXXXX whatever Clean would replace, so that
// the document is as harmless on a terminal and still decodes to the same texts. Package json
// escapes only the controls below a space. Close writes what is left, and leaves out open.
func EscapeJSON(out io.Writer) io.WriteCloser { return transform.NewWriter(out, jsonEscaper{}) }

// jsonEscaper needs no parser, because all of JSON outside its strings is printable ASCII or white space.
type jsonEscaper struct{ transform.NopResetter }

func (jsonEscaper) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	const del = 0x7f
	for read < len(src) {
		size := 0
		for read+size < len(src) && src[read+size] < del && written+size < len(dst) {
			size++
		}
		spelled := src[read : read+size]
		if size == 0 {
			if !atEOF && !utf8.FullRune(src[read:]) {
				return written, read, transform.ErrShortSrc
			}
			var r rune
			r, size = utf8.DecodeRune(src[read:])
			spelled = src[read : read+size]
			if r >= del && !unicode.IsGraphic(r) {
				spelled = nil
				for _, unit := range utf16.AppendRune(nil, r) {
					spelled = fmt.Appendf(spelled, `\u%04x`, unit)
				}
			}
		}
		if written+len(spelled) > len(dst) {
			return written, read, transform.ErrShortDst
		}
		written, read = written+copy(dst[written:], spelled), read+size
	}
	return written, read, nil
}
