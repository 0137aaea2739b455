package acceptance

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func wantSkipped(t *testing.T, header record.Header, layer record.Layer, reason string) {
	t.Helper()
	for _, skip := range header.Skipped {
		if skip.Layer == layer && strings.Contains(skip.Reason, reason) {
			return
		}
	}
	t.Errorf("%s is not skipped for %q: %v", layer, reason, header.Skipped)
}

func TestKernelLinkWithoutEthernetHeader(t *testing.T) {
	n, _ := rig.Serving(t)
	if testenv.InGuest() {
		n.Shell(nil, "modprobe tun")
	}
	n.OverTun()
	summary := n.Measure(brief)
	wantSkipped(t, summary.Header, record.Eth, "tun0 carries no Ethernet frames")
	for _, layer := range socketLayers[1:] {
		s := rig.Series(t, summary, layer)
		if wantBound(t, s, "tun device"); s.StampedShare < 0.98 {
			t.Errorf("%s: the share that is split is %v", s.ID, s.StampedShare)
		}
	}
}

func TestKernelJumboFramesAndOffloads(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Shell(n.Middle, "ip link set port0 mtu 9000", "ip link set port1 mtu 9000", "ethtool -K port0 tso off", "ethtool -K port1 tso off")
	for _, host := range []*netlab.Host{n.Prober, n.Reflector} {
		n.Shell(host, "ip link set lab0 mtu 9000", "ethtool -K lab0 gro on tso on")
	}
	for _, s := range n.Measure(brief, "--layers eth,udp,tcp --sizes 8900,32K").Series {
		switch {
		case s.Lost > 0:
			t.Errorf("%s lost %d", s.ID, s.Lost)
		case s.Size == 8900:
			wantSplit(t, s)
		case s.Layer == record.Eth || s.Components.Network != nil || s.Bandwidth == 0:
			t.Errorf("%s is several packets, yet has network %v and bandwidth %v", s.ID, s.Components.Network, s.Bandwidth)
		}
	}
}

// Only the guests are sure to have these drivers, and only there may the clock be stepped.
func TestKernelGuestOnly(t *testing.T) {
	if !testenv.InGuest() {
		t.Log("runs under TestOnDebianKernels")
		return
	}
	for name, commands := range map[string][]string{
		"vlan": {"ip link add link lab0 name top0 up type vlan id 7"},
		"bond": {"ip link add top0 type bond mode active-backup", "ip address flush lab0", "ip link set lab0 down",
			"ip link set lab0 master top0", "ip link set top0 up"},
	} {
		t.Run(name, func(t *testing.T) {
			n, _ := rig.Serving(t)
			n.Shell(n.Prober, commands...)
			n.Shell(n.Reflector, commands...)
			n.Over("top0")
			summary := n.Measure(brief, layers)
			if path := summary.Header.Host(record.Reflector).Path; path.Interface != "top0" {
				t.Errorf("the path is %+v", path)
			}
			for _, s := range summary.Series {
				wantSplit(t, s)
			}
		})
	}
	t.Run("stepped clock", func(t *testing.T) {
		n, _ := rig.Serving(t)
		run := n.Run("--layers udp --stamps socket --wait block --rounds 6 --count 600 --pause 5ms --detail").AwaitRounds(2)
		// Steps that follow each other closely cannot all miss the next instrumented batch.
		for _, rounds := run.Rounds(); len(rounds) < 3; _, rounds = run.Rounds() {
			ahead := unix.NsecToTimeval(time.Now().Add(time.Second).UnixNano())
			rig.Must(t, unix.Settimeofday(&ahead))
			time.Sleep(100 * time.Millisecond)
		}
		s := run.Expect(0, "clock was stepped").Summary().Series[0]
		if s.StampedShare > 0.7 || s.OutOfOrder > 0 || s.Components.Network.Max.Duration() > 900*time.Millisecond {
			t.Errorf("share %v, %d out of order, network up to %v", s.StampedShare, s.OutOfOrder, s.Components.Network.Max)
		}
	})
}

func TestEthIsSkippedAcrossARouterUnlessNamed(t *testing.T) {
	testenv.Root(t)
	for _, family := range []string{"", "--ipv6"} {
		summary := rig.Lab(t, brief, "--topology routed", family).Expect(0).Summary()
		wantSkipped(t, summary.Header, record.Eth, "cannot cross the router")
		for _, layer := range socketLayers[1:] {
			s := rig.Series(t, summary, layer)
			if wantSplit(t, s); s.Switch == nil {
				t.Errorf("%s has no time in the router", s.ID)
			}
		}
	}
	if run := rig.Lab(t, "--topology routed --layers eth,udp").Expect(1, "eth cannot run", "router"); run.File() != "" {
		t.Error("a run that measured nothing left a file")
	}
}

func TestLinkLocalAddress(t *testing.T) {
	n, _ := rig.Serving(t)
	rig.Must(t, n.Prober.Address("lab0", netip.MustParsePrefix("fe80::1/64")))
	rig.Must(t, n.Reflector.Address("lab0", netip.MustParsePrefix("fe80::2/64")))
	n.ReflectorAddress = netip.MustParseAddr("fe80::2%lab0")
	for _, s := range n.Measure(brief, layers).Series {
		wantSplit(t, s)
	}
}

func TestOwnAddressIsCalledLoopback(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	n.Serve(n.Prober)
	n.ReflectorAddress = n.ProberAddress
	for _, s := range n.Run(brief, layers, "--detail").Expect(0, "never left this host", "loopback carried it").Summary().Series {
		wantSplit(t, s)
	}
}

func TestSmallerMTUOnThePathEndsTheSweep(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Shell(n.Middle, "ip link set port1 mtu 1300")
	summary := n.Run(brief, "--layers eth --sizes 64,1400 --stamps none").Expect(0, "gets no reply at 1400", "MTU is 1300").Summary()
	if len(summary.Series) != 1 || summary.Series[0].Size != 64 {
		t.Errorf("the series are %v", summary.Header.Series)
	}
	n.Run(brief, "--layers udp --sizes 1400").Expect(1, "1276 bytes pass", "MTU is 1300")
}

func TestMessagesThatARouterMakesTwoPacketsAreNotSplit(t *testing.T) {
	for _, ipv6 := range []bool{false, true} {
		n := rig.New(t, netlab.Routed, ipv6)
		n.Serve(n.Reflector)
		n.Shell(n.Prober, "ip link set lab0 mtu 9000")
		n.Shell(n.Reflector, "ip link set lab0 mtu 9000")
		// Above the control channel's messages, which would otherwise find it first.
		n.Shell(n.Middle, "ip link set port0 mtu 9000", "ip link set port1 mtu 9000", "ip route add "+n.ReflectorAddress.String()+" dev port1 mtu lock 4000")
		for _, s := range n.Measure(brief, "--layers udp,tcp --sizes 64,5000").Series {
			if s.Size == 64 {
				wantSplit(t, s)
			} else if s.Lost > 0 || s.Components.Network != nil || s.StampSource != "user" {
				t.Errorf("%s: lost %d, source %q, components %+v", s.ID, s.Lost, s.StampSource, s.Components)
			}
		}
	}
}

func TestRepliesThatTakeAnotherLinkAreNoticed(t *testing.T) {
	n := rig.New(t, netlab.Direct, true)
	rig.Must(t, netlab.Cable(n.Prober, "lab1", n.Reflector, "lab1"))
	rig.Must(t, n.Prober.Address("lab1", netip.MustParsePrefix("fe80::1/64")))
	n.Serve(n.Reflector)
	const flags = brief + " --layers udp,tcp"
	if said := n.Run(flags).Expect(0).Err(); strings.Contains(said, "another") {
		t.Errorf("with one link in use: %s", said)
	}
	rig.Must(t, n.Reflector.Address("lab1", netip.MustParsePrefix("fe80::2/64")))
	n.Shell(n.Reflector, "ip route add "+n.ProberAddress.String()+" via fe80::1 dev lab1")
	run := n.Run(flags).Expect(0, "prober's socket without being seen on lab0", "reflector's socket without being seen on lab1")
	for _, s := range run.Summary().Series {
		if s.Lost > 0 || s.Components.Network != nil {
			t.Errorf("%s: lost %d, network %v", s.ID, s.Lost, s.Components.Network)
		}
	}
}

func TestViaThatIsNotOnThePath(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Run("--via", n.ReflectorAddress.String()).Expect(1, "is the far end itself")
	bystander, err := netlab.NewHost()
	rig.Must(t, err)
	defer bystander.Close()
	rig.Must(t, netlab.Cable(n.Middle, "port2", bystander, "lab0"))
	n.Shell(n.Middle, "ip link set port2 master br0")
	rig.Must(t, bystander.Address("lab0", netip.MustParsePrefix("198.18.0.3/24")))
	for host, via := range map[*netlab.Host]string{bystander: "198.18.0.3", n.Middle: n.MiddleAddress.String()} {
		n.Serve(host)
		summary := n.Measure(brief, "--layers udp --via", via)
		warned := strings.Contains(strings.Join(summary.Warnings, " "), via+" stamped no exchange")
		if warned != (host == bystander) || warned != (summary.Series[0].Switch == nil) {
			t.Errorf("via %s the switch is %v, with the warnings %q", via, summary.Series[0].Switch, summary.Warnings)
		}
	}
}
