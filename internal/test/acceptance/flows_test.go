package acceptance

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// takesSecondRoute asks the prober's kernel.
func takesSecondRoute(t *testing.T, n *rig.Net, s *analysis.Series, f analysis.Flow) (second bool) {
	t.Helper()
	flow := route.Flow{
		Protocol: unix.IPPROTO_TCP,
		Local:    netip.AddrPortFrom(n.ProberAddress, f.Port), Peer: netip.AddrPortFrom(n.ReflectorAddress, f.FarPort),
	}
	if s.Layer == record.UDP {
		flow.Protocol = unix.IPPROTO_UDP
	}
	rig.Must(t, n.Prober.Do(func() error {
		second = flow.Interface() == rig.SecondRoute
		return nil
	}))
	return second
}

// wantEvenTurns checks that the flows have ports of their own, and share a series' exchanges evenly.
func wantEvenTurns(t *testing.T, s *analysis.Series, flows int) {
	t.Helper()
	ports, sent, lost := map[uint16]bool{}, 0, 0
	for _, f := range s.Flows {
		ports[f.Port], sent, lost = true, sent+f.Sent, lost+f.Lost
		if f.Sent < s.Sent/flows-1 || f.Sent > s.Sent/flows+2 {
			t.Errorf("%s: port %d carried %d of %d exchanges", s.ID, f.Port, f.Sent, s.Sent)
		}
	}
	if len(ports) != flows || sent != s.Sent || lost != s.Lost {
		t.Errorf("%s: %d ports sent %d and lost %d, want %d, %d and %d", s.ID, len(ports), sent, lost, flows, s.Sent, s.Lost)
	}
}

func TestTheFlowsOfASlowRouteAreNamed(t *testing.T) {
	wantSlowRouteNamed(t, "--layers udp,tcp,handshake --rounds 4")
}

func TestTheFlowsOfASlowRouteAreNamedInEveryKindOfRun(t *testing.T) {
	testenv.Slow(t)
	wantSlowRouteNamed(t, "--layers udp,tcp --rounds 4 --stamps socket", "--layers udp,tcp --rate 300", "--layers udp --rate 300 --stamps socket")
}

func wantSlowRouteNamed(t *testing.T, all ...string) {
	n, slow := rig.TwoRoutes(t)
	rig.Must(t, slow.Set(inject.Delay{Fixed: 2 * unit()}))
	for _, flags := range all {
		run := n.Run("--wait block --flows 20 --count 800", flags).Expect(0, "slower route")
		for _, s := range run.Summary().Series {
			wantEvenTurns(t, s, 20)
			for _, f := range s.Flows {
				if f.Slow != takesSecondRoute(t, n, s, f) || f.Lossy {
					t.Errorf("%s %s: port %d takes %v and is called slow: %v, lossy: %v", s.ID, flags, f.Port, p50(f.RTT), f.Slow, f.Lossy)
				}
			}
			if s.StampedShare < 0.9 || s.StampSource == "ebpf" && s.Segments.Named("prober receive stack") == nil {
				t.Errorf("%s %s: %v of the exchanges are split, into %v", s.ID, flags, s.StampedShare, s.Segments)
			}
			if asked := s.Conditions.Rate; asked > 0 && (s.Rate < 0.9*asked || s.Rate > 1.1*asked) {
				t.Errorf("%s achieved %v a second", s.ID, s.Rate)
			}
		}
	}
}

func TestFlowsThatComeInByAnUnstampedInterfaceAreWarnedOf(t *testing.T) {
	t.Parallel()
	n, _ := rig.TwoRoutes(t)
	const flags = "--wait block --layers udp --stamps ebpf --flows 32 --rounds 2 --count 640"
	if hasCode(n.Measure(flags), notice.OtherInterface) {
		t.Error("both interfaces are stamped, and still there is a warning")
	}
	n.Shell(n.Reflector, "ip route replace 198.18.9.1 src 198.18.9.2 via 198.18.0.1")
	if summary := n.Measure(flags); !hasCode(summary, notice.OtherInterface) {
		t.Errorf("%v of the exchanges are split, and the warnings are %q", summary.Series[0].StampedShare, summary.Warnings)
	}
}

func TestTheFlowsOfADeadRouteAreNamed(t *testing.T) {
	t.Parallel()
	n, _ := rig.TwoRoutes(t)
	n.DropComingIn(n.Reflector, fmt.Sprintf("iifname %s meta l4proto udp", rig.SecondRoute))
	s := n.Run("--wait block --layers udp --flows 20 --rate 2k --count 1000").Expect(0, "faulty route").Summary().Series[0]
	wantEvenTurns(t, s, 20)
	for _, f := range s.Flows {
		if dead := takesSecondRoute(t, n, s, f); f.Lossy != dead || dead != (f.Lost == f.Sent) {
			t.Errorf("port %d lost %d of %d, is on the dead route: %v, and is called lossy: %v", f.Port, f.Lost, f.Sent, dead, f.Lossy)
		}
	}
}

func TestOneFlowOverSeveralNextHopsSaysSo(t *testing.T) {
	n, _ := rig.TwoRoutes(t)
	if !hasCode(n.Run(brief, "--layers udp --detail").Expect(0, "2 next hops", "--flows").Summary(), notice.NextHops) {
		t.Error("the warning has no code")
	}
	if hasCode(n.Measure(brief, "--layers udp --flows 2"), notice.NextHops) {
		t.Error("a run with flows is told to use flows")
	}
}

func TestFlowsWithinTheirLimits(t *testing.T) {
	n, _ := rig.Serving(t)
	summary := n.Measure("--wait block --rounds 2 --count 128 --flows 64 --sizes 64,256K")
	wantSkipped(t, summary.Header, record.Eth, "no source port")
	for _, s := range summary.Series {
		wantEvenTurns(t, s, 64)
	}
	n.Run("--flows 65").Expect(2, "from 1 to 64")
	n.Run("--flows 2 --pairs 2").Expect(2, "give one of them")
	n.Run(brief, "--flows 2 --layers handshake --rate 100").Expect(1, "one handshake at a time")
}
