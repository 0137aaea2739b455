package compat

import (
	"os"
	"path/filepath"
	"regexp"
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
		"trace --json-file out.json -o out.rawlat -- " + string(now) + " run 198.18.0.2 --layers tcp -o payload " +
			plan,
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

// These command lines need hosts, so they are not among the recorded ones. Each ended so with the newest release.
func TestStatusesOfMeasuringCommandsStay(t *testing.T) {
	testenv.Slow(t)
	n, now := rig.New(t, netlab.Switched, false), current(t)
	now.serve(t, n.Reflector)
	traffic := " -- " + string(now) + " run 198.18.0.2 --layers tcp --sizes 64K --stamps none " + plan
	for line, status := range map[string]int{
		"run " + n.MiddleAddress.String():                                           1, // nothing serves there
		"serve --listen " + n.ReflectorAddress.String():                             1,
		"mesh --hosts " + n.MiddleAddress.String() + "," + n.ProberAddress.String(): 1,

		"watch -- true":                 0,
		"watch -- false":                1,
		"watch -- no-such-program":      127,
		"watch --expect lab0" + traffic: 0,
		"watch --expect lo" + traffic:   3,
		"watch --expect lab0 -- true":   4,
		"trace" + traffic:               0,
		"trace -- false":                1,
	} {
		now.start(t, n.Prober, line).Expect(status)
	}
}

// Help only states the defaults. These are the ones that took effect in the newest release's run/default.rawlat.
func TestDefaultsStay(t *testing.T) {
	testenv.Slow(t)
	n, _ := rig.Serving(t)
	defaults := regexp.MustCompile(`^\.header\.(plan\.(rounds|stamps)|` +
		`series\[\]\.(id|layer|size_bytes|conditions\..*))$`)
	then := current(t).ask(t, newest, runJSON, "report", "run/default.rawlat", "--json").Stdout
	now := n.Run("--count 100 --oversubscribe --json").Expect(0).Out()
	fail(t, "run", parseJSON(t, then).changedIn(parseJSON(t, now), defaults))
}
