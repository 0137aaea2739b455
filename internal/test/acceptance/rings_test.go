package acceptance

import (
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestOnRealDriversTheReceiveDriverAndTheQueueAreStack(t *testing.T) {
	n := rig.OnDriver(t, rig.Virtio)
	n.Serve(n.Reflector)
	for _, s := range n.Measure(few, "--layers udp,handshake").Series {
		for _, name := range []string{"prober queue", "reflector receive driver", "reflector queue", "prober receive driver"} {
			if stats := s.Segments.Named(name); stats == nil || least(stats) <= 0 {
				t.Errorf("%s has no %q among %v", s.ID, name, s.Segments)
			}
		}
		t.Logf("%s: of %v, the receive drivers take %v and %v, and the network %v; %d are out of order", s.ID, p50(s.RTT),
			p50(s.Segments.Named("reflector receive driver")), p50(s.Segments.Named("prober receive driver")),
			p50(s.Components.Network), s.OutOfOrder)
		if placement := s.Placement[record.Reflector]; len(s.Doubts) > 0 || len(placement.CPUs) == 0 || placement.NoRing {
			t.Errorf("%s: the doubts are %v, and the placement %+v", s.ID, s.Doubts, placement)
		}
	}
	s := n.Measure(few, "--layers udp --stamps socket").Series[0]
	if !hasDoubt(s, notice.UnseenDriver) || len(s.Doubts) != 1 {
		t.Errorf("with socket stamps the doubts are %v", s.Doubts)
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
	adaptive := func(f record.Fact) bool { return f.Name == points.Coalescing && f.Value == "adaptive" }
	if !slices.ContainsFunc(facts, adaptive) || !hasDoubt(summary.Series[0], notice.RingWait) {
		t.Errorf("the facts are %v, and the doubts %v", facts, summary.Series[0].Doubts)
	}
}

// Two macvlans on one adapter reach each other without it.
func TestKernelProbesThatPassNoAdapterNeverLeft(t *testing.T) {
	// A host that has only the macvlan cannot see what lies under it, so a veth serves as the adapter.
	n := rig.New(t, netlab.Direct, false).Siblings()
	n.Serve(n.Reflector)
	for _, layer := range []string{"udp", "handshake"} {
		if s := n.Measure(few, "--stamps socket --layers", layer).Series[0]; !hasDoubt(s, notice.NeverLeft) {
			t.Errorf("%s: the doubts are %v", s.ID, s.Doubts)
		}
	}
}
