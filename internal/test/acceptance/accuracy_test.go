package acceptance

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Labs with a planted delay take turns with plain ones, and each figure is the median over those pairs. The plain labs
// pause for as long as the delay takes, because a kernel that is called less often is really slower.
func TestAPlantedDelayIsFoundWithinATenth(t *testing.T) {
	testenv.Slow(t) // it needs both cores to itself
	testenv.Root(t)
	const planted, tolerance, pairs = 20 * time.Microsecond, 2 * time.Microsecond, 5
	measure := func(flag string) map[part]float64 {
		summary := rig.Lab(t, "--layers eth,udp,tcp --rounds 4 --count 1200", flag).Expect(0).Summary()
		crossings := map[part]float64{}
		for _, layer := range []record.Layer{record.Eth, record.UDP, record.TCP} {
			s := rig.Series(t, summary, layer)
			for component, stats := range map[analysis.Component]*analysis.Stats{
				analysis.Network: s.Components.Network, analysis.Stack: s.Components.Stack,
				analysis.Userspace: s.Components.Userspace, inSwitch: s.Switch,
			} {
				if stats == nil {
					t.Fatalf("%s has no %s with %s", layer, component, flag)
				}
				crossings[part{layer, component}] = float64(stats.P50.Value) / 2
			}
		}
		return crossings
	}
	places := map[string]map[analysis.Component]time.Duration{
		"switch":    {analysis.Network: planted, inSwitch: planted},
		"stack":     {analysis.Stack: planted},
		"userspace": {analysis.Userspace: planted},
	}
	var plain []map[part]float64
	delayed := map[string][]map[part]float64{}
	for range pairs {
		plain = append(plain, measure(fmt.Sprint("--pause ", 2*planted)))
		for place := range places {
			delayed[place] = append(delayed[place], measure(fmt.Sprintf("--inject %s=%v", place, planted)))
		}
	}
	for place, own := range places {
		worst := 0.0
		for p := range plain[0] {
			var growths []float64
			for i := range pairs {
				growths = append(growths, delayed[place][i][p]-plain[i][p])
			}
			miss := math.Abs(target.Median(growths) - float64(own[p.component]))
			worst = max(worst, miss)
			if miss > float64(tolerance) {
				t.Errorf("with %v in each crossing of the %s, %s's %s grew by %.0f ns a crossing, want %v within %v",
					planted, place, p.layer, p.component, growths, own[p.component], tolerance)
			}
		}
		t.Logf("%s: the worst error is %.0f ns", place, worst)
	}
}
