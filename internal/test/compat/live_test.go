package compat

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// plan is a short run. Blocking and a long timeout keep a busy machine from losing any exchange.
const plan = "--count 80 --rounds 4 --wait block --timeout 5s"

// The commands that measure print what report prints for their file, whose keys TestJSONKeysStay holds.
func TestMeasuringCommandsPrintTheKeysOfReport(t *testing.T) {
	testenv.Slow(t)
	n, now := rig.New(t, netlab.Switched, false), current(t)
	now.serve(t, n.Prober)
	now.serve(t, n.Reflector)
	for _, line := range []string{
		"run 198.18.0.2 --layers udp --json " + plan,
		"lab --layers udp --json " + plan,
		"mesh --hosts 198.18.0.[1-2] --count 80 --wait block --json",
		"watch --json-file out.json -o . -- " + string(now) + " run 198.18.0.2 --layers tcp -o payload " + plan,
	} {
		p := now.start(t, n.Prober, line).Expect(0)
		printed := p.Out()
		if written, err := os.ReadFile(filepath.Join(p.Dir, "out.json")); err == nil {
			printed = string(written)
		}
		reported := now.start(t, nil, "report --json", p.File()).Expect(0).Out()
		fail(t, line, schemaOf(parseJSON(t, reported)).lostIn(schemaOf(parseJSON(t, printed))))
	}
}
