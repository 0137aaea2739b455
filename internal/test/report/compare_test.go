package reporttest

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/rig"
)

// Whatever a real run records that changes by itself, such as a port, would be blamed for a difference.
func TestRepeatsOfOneLabDifferInNoSetting(t *testing.T) {
	var sides []string
	for range 2 {
		sides = append(sides, filepath.Join(rawlat(t, "lab --wait block --stamps none --count 40 --rounds 2 --repeat 2 -o runs").Dir, "runs"))
	}
	compare := rawlat(t, "compare --json", sides[0], sides[1])
	var got analysis.Sides
	rig.Must(t, json.Unmarshal([]byte(compare.Out()), &got))
	if got.RunsA != 2 || len(got.Settings) > 0 || strings.Contains(strings.Join(got.Warnings, ""), "one set-up") {
		t.Errorf("%+v", got)
	}
}
