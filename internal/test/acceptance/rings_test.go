package acceptance

import (
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestOnRealDriversTheReceiveDriverAndTheQueueAreStack(t *testing.T) {
	n := rig.OnDriver(t, rig.Virtio)
	n.Serve(n.Reflector)
	for _, s := range n.Measure(few, "--layers udp,handshake").Series {
		for _, name := range []string{"prober queue", "reflector receive driver", "reflector queue", "prober receive driver"} {
			if stats := s.Segments.Named(name); stats == nil || stats.Mean.Value <= 0 {
				t.Errorf("%s has no %q among %v", s.ID, name, s.Segments)
			}
		}
		t.Logf("%s: of %v, the receive drivers take %v and %v, and the network %v; %d are out of order", s.ID, p50(s.RTT),
			p50(s.Segments.Named("reflector receive driver")), p50(s.Segments.Named("prober receive driver")),
			p50(s.Components.Network), s.OutOfOrder)
		if placement := s.Placement[record.Reflector]; isBound(s) || len(placement.CPUs) == 0 || placement.NoRing {
			t.Errorf("%s: the segments are %v, and the placement %+v", s.ID, s.Segments, placement)
		}
	}
	s := n.Measure(few, "--layers udp --stamps socket").Series[0]
	if isBound(s) {
		t.Errorf("with socket stamps the segments are %v", s.Segments)
	}
	rig.Must(t, n.Prober.Do(func() error {
		if len(host.NearCPUs("lab0")) == 0 {
			t.Error("no CPU is known to be near the adapter")
		}
		return nil
	}))
}

func TestOnRealDriversAdaptiveCoalescingIsNamed(t *testing.T) {
	n := rig.OnDriver(t, rig.E1000e)
	n.Serve(n.Reflector)
	summary := n.Measure(few, "--layers udp")
	facts := summary.Header.Host(record.Reflector).Facts
	adaptive := func(f record.Fact) bool { return f.Name == "interrupt coalescing" && f.Value == "adaptive" }
	if !slices.ContainsFunc(facts, adaptive) || isBound(summary.Series[0]) {
		t.Errorf("the facts are %v, and the segments %v", facts, summary.Series[0].Segments)
	}
}

// Two macvlans on one adapter reach each other without it.
func TestKernelProbesThatPassNoAdapterNeverLeft(t *testing.T) {
	// A host that has only the macvlan cannot see what lies under it, so a veth serves as the adapter.
	n := rig.New(t, netlab.Direct, false).Siblings()
	n.Serve(n.Reflector)
	if run := n.Measure(few, "--stamps socket --layers udp"); !run.Has(notice.NeverLeft) {
		t.Errorf("the warnings are %q", run.Warnings)
	}
	n.Run(few, "--stamps socket --layers handshake").Expect(1, "never left this host")
}
