package acceptance

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestGuestWithNICs(t *testing.T) { testenv.RunWithNICs(t, "^TestOnRealDrivers") }

func TestOnRealDriversEveryLayerIsSplit(t *testing.T) {
	for _, driver := range []rig.Driver{rig.Virtio, rig.E1000e, rig.Stampnic} {
		t.Run(string(driver), func(t *testing.T) {
			n := rig.OnDriver(t, driver)
			n.Serve(n.Reflector)
			summary := n.Measure(layers, brief, "--sizes 16,1448 --timeout 1s")
			if path := summary.Header.Host(record.Prober).Path; path.Driver != string(driver) || path.Virtual {
				t.Errorf("the path is %+v", path)
			}
			for _, s := range summary.Series {
				if wantSplit(t, s); s.Lost > 0 {
					t.Errorf("%s lost %d", s.ID, s.Lost)
				}
			}
		})
	}
}

// The result is read on this machine, so the file also crosses architectures.
func TestLabOnArm64(t *testing.T) {
	const marker = "--result--"
	said := testenv.RunOnArm64(t, "set -e; uname -m; rawlat lab --wait block --rounds 2 --count 200 --timeout 1s "+
		"--inject switch=4ms -o result; echo "+marker+"; base64 result; echo "+marker)
	parts := strings.Split(said, marker)
	if len(parts) != 3 || !strings.Contains(parts[0], "aarch64") {
		t.Fatal(said)
	}
	t.Log(parts[0])
	result, err := base64.StdEncoding.DecodeString(parts[1])
	rig.Must(t, err)
	path := filepath.Join(t.TempDir(), "arm64.rawlat")
	rig.Must(t, os.WriteFile(path, result, 0o600))
	summary := rig.Summarize(t, path)
	for _, layer := range append(socketLayers, record.RoCEEmu) {
		s := rig.Series(t, summary, layer)
		if wantSplit(t, s); s.Switch == nil {
			t.Fatalf("%s has no time in the switch", s.ID)
		}
		near(t, string(layer)+"'s least time in the switch", least(s.Switch), 8*time.Millisecond, 2*time.Millisecond)
	}
}
