package units

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/rawlat/record"
)

func TestParseSizes(t *testing.T) {
	for text, want := range map[string][]record.Size{
		"64,1K": {64, 1024}, "1kb, 64B,64": {64, 1024}, "4MiB": {4 << 20}, "16..128": {16, 32, 64, 128}, "100..1000": {100, 128, 256, 512, 1000},
		"": nil, "1.5K": nil, "-1": nil, "64..": nil, "9999999999G": nil, "8..4": nil,
	} {
		if got, err := ParseSizes(text); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestSizesReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := record.Size(rapid.IntRange(0, 4096).Draw(t, "n") << rapid.IntRange(0, 20).Draw(t, "shift"))
		if got, err := ParseSize(Size(size)); got != size || err != nil {
			t.Fatalf("%d is written %q and read as %d, %v", size, Size(size), got, err)
		}
	})
}
