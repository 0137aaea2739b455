package acceptance

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
)

func TestSetUpsTakeTurnsAndAreCompared(t *testing.T) {
	n, _ := rig.Serving(t)
	dir := rig.OpenDir(t)
	log, out := filepath.Join(dir, "log"), filepath.Join(dir, "out")
	experiment := func(setUps ...string) *rig.Process {
		cmd := rig.Rawlat(t, "run", n.ReflectorAddress.String(), "--layers udp --sizes 1K --wait block --rounds 2 --count 60 --repeat 4 -o", out)
		for _, setUp := range setUps {
			cmd.Args = append(cmd.Args, "--setup", setUp)
		}
		return rig.Start(t, n.Prober, cmd)
	}
	// At 1 Mbit/s a probe waits 8 ms for the one before it, which is clear of a busy machine's medians.
	experiment("plain=echo plain >>"+log+"; tc qdisc replace dev lab0 root pfifo",
		"shaped=echo shaped >>"+log+"; tc qdisc replace dev lab0 root tbf rate 1mbit burst 1600 limit 100k").Expect(0, "slower", "set-up")
	if turns, _ := os.ReadFile(log); string(turns) != strings.Repeat("plain\nshaped\n", 4) {
		t.Errorf("the turns were %q", turns)
	}
	plain, shaped := filepath.Join(out, "plain"), filepath.Join(out, "shaped")
	rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", plain, shaped)).Expect(3, "slower")
	rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", shaped, plain)).Expect(0, "faster")
	rig.Start(t, nil, rig.Rawlat(t, "report", shaped)).Expect(0, "over 4 runs", "spread between the runs", "run-004.rawlat")
	var document struct {
		Runs   []struct{}
		Pooled struct{ Series []struct{ Sent int } }
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Start(t, nil, rig.Rawlat(t, "report --json", shaped)).Expect(0).Out()), &document))
	if len(document.Runs) != 4 || len(document.Pooled.Series) != 1 || document.Pooled.Series[0].Sent != 240 {
		t.Errorf("the document is %+v", document)
	}

	experiment("plain=true", "broken=exit 7").Expect(1, "set-up broken failed", "are kept in")
	experiment("../up=true").Expect(2, "needs a name")
	experiment("a=true", "a=false").Expect(2, "twice")
	n.Run("--setup a=true").Expect(2, "--repeat N and -o DIR")
}

func TestAClaimThatCoversABlockedLayerIsInconclusive(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Shell(n.Reflector, "nft add table inet t { chain c { type filter hook input priority 0 ; meta l4proto udp drop ; } ; }")
	file := n.Run("--wait block --count 600 --rounds 10 --detail").Expect(0, "Skipped udp").File()
	for claim, status := range map[string]int{"rtt <= 1s": 4, "tcp rtt <= 1s": 0, "rtt <= 1ns": 3} {
		check := rig.Rawlat(t, "check", file, "--claim")
		check.Args = append(check.Args, claim)
		if out := rig.Start(t, nil, check).Expect(status).Out(); status == 4 && !strings.Contains(out, "answers from udp, which") {
			t.Error(out)
		}
	}
}

func TestSlowStartAfterIdleIsNamedOnlyWhereItIsOn(t *testing.T) {
	n, _ := rig.Serving(t)
	for _, setting := range []string{"1", "0"} {
		rig.Must(t, n.Prober.Sysctl("ipv4/tcp_slow_start_after_idle", setting))
		run := n.Run("--layers tcp --sizes 30K --pause 250ms --count 1 --stamps none --wait block").Expect(0)
		if strings.Contains(run.Err(), "tcp_slow_start_after_idle") != (setting == "1") {
			t.Errorf("with %s: %s", setting, run.Err())
		}
	}
}
