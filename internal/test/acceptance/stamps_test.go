package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAFirewallIsNotSilentlyNetwork(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	n.Serve(n.Reflector)
	rules := []byte("table inet t { chain c { type filter hook input priority 0;\n")
	for i := range 10_000 {
		rules = fmt.Appendf(rules, "meta mark %d drop\n", i+1)
	}
	file := filepath.Join(t.TempDir(), "rules")
	rig.Must(t, os.WriteFile(file, append(rules, "}\n}\n"...), 0o600))
	const flags = brief + " --layers udp,tcp --stamps socket"
	open := n.Measure(flags)
	n.Shell(n.Reflector, "nft -f "+file)
	run := n.Run(flags).Expect(0)
	for i, s := range run.Summary().Series {
		added := least(s.Components.Network) + least(s.Components.Unattributed) -
			least(open.Series[i].Components.Network) - least(open.Series[i].Components.Unattributed)
		var inNetwork time.Duration
		if !isBound(s) {
			inNetwork = least(s.Components.Network) - least(open.Series[i].Components.Network)
		}
		t.Logf("%s: the firewall added %v, of which %v to the network", s.ID, added, inNetwork)
		// Only TCP's stamp comes after the firewall, so UDP must do without a bound.
		if isBound(s) != (s.Layer == record.TCP) || inNetwork > 20*time.Microsecond {
			t.Errorf("%s: the network grew by %v, in %+v", s.ID, inNetwork, s.Segments)
		}
	}
	if said := strings.Join(strings.Fields(run.Out()), " "); !strings.Contains(said, "firewall") {
		t.Errorf("the table does not say what TCP's network may hold:\n%s", run.Out())
	}
}

// On a veth the last ACK crosses the bridge inside connect(), so the bridge's time could pass for the prober's.
func TestTheBridgeDoesNotMoveTheHandshakesStack(t *testing.T) {
	testenv.Root(t)
	const crossing = 7 * time.Microsecond
	type floor struct{ stack, network time.Duration }
	lower := func(f *floor, delay time.Duration) {
		s := rig.Lab(t, "--layers handshake --wait block --rounds 2 --count 2000 --inject switch="+
			fmt.Sprint(delay.Nanoseconds(), "ns")).Expect(0).Summary().Series[0]
		f.stack, f.network = min(f.stack, least(s.Components.Stack)), min(f.network, least(s.Components.Network))
	}
	// Further labs bring a floor down to the truth, never past it. An idle injector is in both.
	idle, delayed := floor{time.Hour, time.Hour}, floor{time.Hour, time.Hour}
	for tries := 10; ; tries-- {
		lower(&idle, time.Nanosecond)
		lower(&delayed, crossing)
		stack, network := delayed.stack-idle.stack, delayed.network-idle.network
		t.Logf("the stack grew by %v and the network by %v", stack, network)
		if stack.Abs() < crossing/4 && (network-2*crossing).Abs() < crossing/4 {
			return
		}
		if tries == 0 {
			t.Fatalf("want no more stack, and two crossings of %v more network", crossing)
		}
	}
}
