package text

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestEscapedJSONIsPrintableAndDecodesAlike(t *testing.T) {
	const name, spelled = "µs 日本\u202e\u2066\u009b31m\x7f\U000e0041\\", `µs 日本\u202e\u2066\u009b31m\u007f\udb40\udc41\\`
	const copies = 500 // more than the writer's buffer holds
	document, err := json.Marshal(strings.Repeat(name, copies))
	if err != nil {
		t.Fatal(err)
	}
	for _, piece := range []int{1, 2, 7, 4096, len(document)} { // a write may end within a character
		var out bytes.Buffer
		w := EscapeJSON(&out)
		for part := range slices.Chunk(document, piece) {
			if _, err := w.Write(part); err != nil {
				t.Fatal(err)
			}
		}
		var decoded string
		if err := errors.Join(w.Close(), json.Unmarshal(out.Bytes(), &decoded)); err != nil {
			t.Fatal(err)
		}
		if out.String() != `"`+strings.Repeat(spelled, copies)+`"` || decoded != strings.Repeat(name, copies) {
			t.Errorf("in writes of %d bytes: %.120q", piece, out.String())
		}
	}
}
