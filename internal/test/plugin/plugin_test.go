// Package plugin_test builds testdata/outside, a module that knows only rawlat's exported names.
package plugin_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAnotherModulesLayerAndStamperReachReportAndCheck(t *testing.T) {
	dir := t.TempDir()
	outside := filepath.Join(testenv.Module(), "internal/test/plugin/testdata/outside")
	workspace, result := filepath.Join(dir, "go.work"), filepath.Join(dir, "sealed.rawlat")
	run := func(args ...string) []byte {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "GOWORK="+workspace), t.Output()
		out, err := cmd.Output()
		rig.Must(t, err)
		return out
	}
	run("work", "init", testenv.Module(), outside)
	rig.Must(t, os.WriteFile(result, run("run", outside), 0o600))

	summary := rig.Summarize(t, result)
	series := rig.Series(t, summary, "sealed")
	if series.StampedShare != 1 || series.Title != "sealed UDP" || series.Headers != 28 {
		t.Errorf("the series is %+v, with the warnings %q", series, summary.Warnings)
	}
	// The layer spins for 50 us after its own point, and the tap for 200 us before its own.
	// What the stamps cost has been taken out of that.
	less := series.Instrument.Value.Duration()
	for _, host := range []string{"prober", "reflector"} {
		for name, least := range map[string]time.Duration{"opening": 50 * time.Microsecond,
			"send stack": 200 * time.Microsecond} {
			if stats := series.Segments.Named(host + " " + name); stats == nil || stats.Min.Duration() < least-less {
				t.Errorf("%s %s is %+v, of %+v", host, name, stats, series.Segments)
			}
		}
	}
	if stack := series.Components.Stack; stack == nil || stack.Min.Duration() < 400*time.Microsecond-less {
		t.Errorf("the stack is %+v", stack)
	}

	rig.Start(t, nil, rig.Rawlat(t, "report --detail", result)).Expect(0, "sealed 64", "reflector opening",
		"past the tap")
	for claim, status := range map[string]int{"sealed p50 rtt <= 1s": 0, "sealed stack p50 rtt <= 100us": 3} {
		check := rig.Rawlat(t, "check", result, "--claim")
		check.Args = append(check.Args, claim)
		rig.Start(t, nil, check).Expect(status, "sealed 64")
	}
	check := rig.Rawlat(t, "check", result, "--claim")
	check.Args = append(check.Args, "unsealed rtt <= 1s")
	rig.Start(t, nil, check).Expect(2, `unknown word "unsealed"`)
}
