package acceptance

import (
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func hasXDP(n *rig.Net, host *netlab.Host) bool {
	return strings.Contains(n.Shell(host, "ip link show lab0"), "xdp")
}

func awaitNoXDP(t *testing.T, n *rig.Net) {
	t.Helper()
	rig.Eventually(t, "no XDP program", func() bool { return !hasXDP(n, n.Prober) && !hasXDP(n, n.Reflector) })
}

// wantXDP checks that a series of afxdp is whole and split, and how both of its ends say that they ran.
func wantXDP(t *testing.T, s *analysis.Series, hook string) {
	t.Helper()
	if s.Sent != s.Count || s.Lost > 0 || s.StampedShare < 0.98 || s.Segments.Named("reflector wake-up") == nil ||
		len(s.CPU) != 2 {
		t.Errorf("%s: sent %d of %d, lost %d, split %v into %+v", s.ID, s.Sent, s.Count, s.Lost, s.StampedShare,
			s.Segments)
	}
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		if !slices.Contains(s.Settings[role], record.Fact{Name: record.XDPHook, Value: hook}) {
			t.Errorf("%s: the %s has %v", s.ID, role, s.Settings[role])
		}
	}
}

func TestAFXDPFindsAKnownDelay(t *testing.T) {
	testenv.Root(t)
	for _, pacing := range []string{"--wait spin,block,epoll --sizes 16,1500", "--wait block --rate 200"} {
		run := rig.Lab(t, "--layers afxdp --oversubscribe --rounds 2 --count 100 --timeout 1s --inject "+
			"switch="+unit().String(), pacing)
		for _, s := range run.Expect(0, "afxdp ran in copy mode on native XDP").Summary().Series {
			wantXDP(t, s, "native")
			near(t, string(s.ID)+"'s least time in the switch", least(s.Switch), 2*unit(), unit()/5)
		}
	}
}

func TestAFXDPStaysOutOfOtherLayers(t *testing.T) {
	n, _ := rig.Serving(t)
	if hasLayers(n.Measure(brief, "--stamps none"), record.AFXDP) {
		t.Error("afxdp ran unasked")
	}
	// Socket stamps would only bound the network beside an XDP program. The layers take turns in a random order.
	for _, flags := range []string{"--layers udp,afxdp --rate 1k,2k", "--layers eth,afxdp"} {
		for _, s := range n.Measure(brief, "--stamps socket --timeout 1s", flags).Series {
			if s.Lost > 0 || s.Sent != 200 || s.Layer != record.AFXDP && (isBound(s) || s.Components.Network == nil) {
				t.Errorf("%s lost %d of %d, and is split into %+v", s.ID, s.Lost, s.Sent, s.Segments)
			}
		}
	}
	awaitNoXDP(t, n)
}

func TestAFXDPLeavesNothingWhenKilled(t *testing.T) {
	n, server := rig.Serving(t)
	for _, killServer := range []bool{false, true} {
		run := n.Run("--layers afxdp", endless).AwaitRounds(1)
		if !hasXDP(n, n.Prober) || !hasXDP(n, n.Reflector) {
			t.Error("afxdp runs without its program")
		}
		if killServer {
			server.Kill()
		}
		run.Kill()
		awaitNoXDP(t, n)
	}
}

func TestAFXDPReplacesNoProgram(t *testing.T) {
	n, _ := rig.Serving(t)
	n.SlowXDP(n.Reflector, netlab.HostInterface, 1)
	before := n.Shell(n.Reflector, "ip link show lab0")
	n.Run("--layers afxdp", brief).Expect(1, "has an XDP program already")
	if after := n.Shell(n.Reflector, "ip link show lab0"); after != before || hasXDP(n, n.Prober) {
		t.Errorf("the interface was\n%sand is\n%s", before, after)
	}
	n.Run("--layers afxdp --pairs 2", brief).Expect(1)
}

// With jumbo frames a veth has no native XDP for a program that takes whole frames only.
func TestAFXDPFallsBackToGenericXDP(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	for _, host := range []*netlab.Host{n.Prober, n.Reflector} {
		n.Shell(host, "ip link set lab0 mtu 9000")
	}
	n.Serve(n.Reflector)
	for _, s := range n.Run(brief, "--layers afxdp --sizes 64,3000,8000").Expect(0,
		"afxdp carries at most 3826").Summary().Series {
		wantXDP(t, s, "generic")
	}
}

func TestAFXDPFollowsItsFramesToTheirQueue(t *testing.T) {
	n := rig.New(t, netlab.Switched, false)
	// A veth receives on the queue that its peer sent by.
	for host, devices := range map[*netlab.Host][]string{
		n.Prober: {"lab0"}, n.Reflector: {"lab0"}, n.Middle: {netlab.ProberPort, netlab.ReflectorPort},
	} {
		for _, device := range devices {
			n.Shell(host, "ethtool -L "+device+" rx 2 tx 2")
		}
	}
	for _, port := range []string{netlab.ProberPort, netlab.ReflectorPort} {
		n.ForwardByQueue(n.Middle, port, 1)
	}
	n.Serve(n.Reflector)
	wantXDP(t, n.Measure(brief, "--layers afxdp").Series[0], "native")
}

func TestOnRealDriversAFXDPAndEveryWay(t *testing.T) {
	n := rig.OnDriver(t, rig.Virtio)
	n.Serve(n.Reflector)
	run := n.Run("--layers udp,afxdp", everyWay, "--rounds 2 --count 100 --timeout 1s").Expect(0, "afxdp ran in")
	t.Log(run.Out())
	summary := run.Summary()
	for _, id := range []string{"udp/64", "udp/64/block", "udp/64/epoll", "udp/64/uring", "udp/64/busy-poll"} {
		wantShare(t, seriesOf(t, summary, id), record.SourceEBPF, 0.85)
	}
	for _, id := range []string{"afxdp/64", "afxdp/64/block", "afxdp/64/epoll"} {
		wantXDP(t, seriesOf(t, summary, id), "native")
	}
	awaitNoXDP(t, n)
}
