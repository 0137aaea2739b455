package acceptance

import (
	"testing"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/test/rig"
)

func TestLossIsShownRanksLastAndFailsTheGate(t *testing.T) {
	n, _ := rig.Serving(t)
	const flags = "--layers udp --wait block --rate 4k --count 4000 --timeout 50ms"
	clean := n.Run(flags).Expect(0)
	n.Drop("meta l4proto udp numgen inc mod 20 0")
	lossy := n.Run(flags).Expect(0, "the loss reaches is lost")
	if s := lossy.Summary().Series[0]; s.RTT.P99.Known() || !s.RTT.P50.Known() || s.Tail != nil || s.Lost < s.Sent/25 {
		t.Errorf("%d of %d lost, and the round trips are %+v", s.Lost, s.Sent, s.RTT)
	}
	checkClaim(t, lossy, "p99 rtt >= 10ms").Expect(0, "among the lost")
	checkClaim(t, lossy, "p99 rtt <= 10s").Expect(3)
	rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", clean.File(), lossy.File())).Expect(3, "loss", "slower")
}

func TestARetransmissionIsCountedAndItsWaitIsNoNetwork(t *testing.T) {
	n, _ := rig.Serving(t)
	const flags = "--layers tcp --sizes 100 --wait block --rounds 2 --timeout 2s"
	clean := n.Run(flags, "--count 2000").Expect(0)
	// A probe of 100 bytes, and nothing of the control channel, has this length.
	n.Drop("ip length 152 numgen inc mod 60 59")
	run := n.Run(flags, "--count 480 --detail").Expect(0, "retransmitted")
	s := run.Summary().Series[0]
	wait := s.Segments.Named(breakdown.Retransmission.Name)
	if s.Retransmitted < 2 || s.Lost > 0 || wait == nil || s.Components.Network.Max > wait.Max/2 {
		t.Errorf("%d retransmitted; network is %+v, and the wait %+v", s.Retransmitted, s.Components.Network, wait)
	}
	rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", clean.File(), run.File())).Expect(3, "retransmitted")
}

func TestAPairThatIsLeftBehindFailsTheGates(t *testing.T) {
	n, _ := rig.Serving(t)
	const flags = "--layers udp --wait block --pairs 3 --duration 1s"
	clean := n.Run(flags).Expect(0)
	checkClaim(t, clean, "rtt <= 10ms").Expect(0)
	// Each loss costs that pair a timeout, so it makes too few exchanges to show in the share of loss.
	n.Drop("udp dport 18702 numgen inc mod 30 0")
	run := n.Run(flags).Expect(0, "pair 2 made")
	checkClaim(t, run, "rtt <= 10ms").Expect(4, "pair 2 made")
	gate := rig.Start(t, nil, rig.Rawlat(t, "compare --fail-on-slower", run.File(), n.Run(flags).Expect(0).File()))
	gate.Expect(1, "pair 2 made")
}
