package reporttest

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Whatever a real run records that changes by itself, such as a port, would be blamed for a difference.
func TestRepeatsOfOneLabDifferInNoSetting(t *testing.T) {
	var sides []string
	for range 2 {
		sides = append(sides, filepath.Join(rawlat(t, "lab --wait block --stamps none --count 40 --rounds 2 --repeat 2 -o runs").Dir, "runs"))
	}
	compared := rawlat(t, "compare --json", sides[0], sides[1])
	var got compare.Sides
	rig.Must(t, json.Unmarshal([]byte(compared.Out()), &got))
	if got.RunsA != 2 || len(got.Settings) > 0 || strings.Contains(strings.Join(got.Warnings, ""), "one set-up") {
		t.Errorf("%+v", got)
	}
}

func TestARegressionTestFailsWhereALayerHasStoppedWorking(t *testing.T) {
	udp, tcp, dir := synth.Layer(record.UDP, 64), synth.Layer(record.TCP, 64), t.TempDir()
	both := synth.Run{Seed: 1, PerRound: 30, Series: []synth.Series{udp, tcp}}.File(t, dir, "both.rawlat")
	one := synth.Run{Seed: 2, PerRound: 30, Series: []synth.Series{udp}}.File(t, dir, "one.rawlat")
	rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", both, one)).Expect(1, "tcp 64 has a median in")
	rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", one, both)).Expect(0)
}
