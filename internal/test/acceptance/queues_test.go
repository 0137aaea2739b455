package acceptance

import (
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

const few = "--wait block --rounds 2 --count 60 --timeout 1s"

// spaced goes with FillQueue. When a stall of the machine lets the queue run dry, a loop without pauses
// makes most of its exchanges in that gap.
const spaced = "--pause 10ms"

// isBound reports whether the stamps only bound a series' network.
func isBound(s *analysis.Series) bool { return s.AtMost[analysis.Network] != nil }

// checkClaim runs "rawlat check" on a run's file.
func checkClaim(t *testing.T, run *rig.Process, claim string) *rig.Process {
	t.Helper()
	cmd := rig.Rawlat(t, "check", run.File())
	cmd.Args = append(cmd.Args, "--claim", claim)
	return rig.Start(t, nil, cmd)
}

// wantIn checks that a segment holds a delay of at least some length, and that the links have none of it.
func wantIn(t *testing.T, s *analysis.Series, segment string, atLeast time.Duration) {
	t.Helper()
	// On a busy machine a tracepoint may miss some milliseconds of packets, which are then unstamped.
	if s.StampedShare < 0.7 || s.OutOfOrder > 2 || s.Components.Network == nil {
		t.Errorf("%s: share %v, %d out of order, components %+v", s.ID, s.StampedShare, s.OutOfOrder, s.Components)
	}
	links := p50(s.Components.Network)
	if s.Switch != nil {
		links = p50(s.Segments.Named("links prober-switch")) + p50(s.Segments.Named("links switch-reflector"))
	}
	if held := p50(s.Segments.Named(segment)); held < atLeast || links > held/4 || isBound(s) {
		t.Errorf("%s: %q took %v and the links %v, in %v", s.ID, segment, held, links, s.Segments)
	}
}

func TestAQueueThatOthersFillIsItsHosts(t *testing.T) {
	testenv.Slow(t)
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		t.Run(string(role), func(t *testing.T) {
			n, _ := rig.Serving(t)
			n.FillQueue(map[record.Role]*netlab.Host{record.Prober: n.Prober, record.Reflector: n.Reflector}[role], "lab0")
			summary := n.Measure(few, spaced, layers)
			for _, s := range summary.Series {
				wantIn(t, s, string(role)+" queue", time.Millisecond)
			}
			if queue := summary.Header.Host(role).Path.Queue; queue != "tbf" {
				t.Errorf("the queue is called %q", queue)
			}
		})
	}
}

func TestAQueueInABoxIsTheSwitchs(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Serve(n.Middle)
	n.FillQueue(n.Middle, netlab.ReflectorPort)
	run := n.Run(spaced, "--wait block --rounds 8 --count 200 --timeout 1s --layers udp --via", n.MiddleAddress.String()).Expect(0)
	wantIn(t, run.Summary().Series[0], "switch request queue", time.Millisecond)
	checkClaim(t, run, "switch <= 10us").Expect(3, "refuted")
}

func TestKernelAQueueUnderAnotherDeviceIsTheHosts(t *testing.T) {
	stacks := map[string][]string{
		"bridge":  {"ip link add top0 up type bridge", "ip link set lab0 master top0"},
		"macvlan": {"ip link add link lab0 name top0 up type macvlan"},
	}
	if testenv.InGuest() { // only the guests are sure to have these drivers
		stacks = map[string][]string{"vlan on bond": {
			"ip link add bond0 type bond mode active-backup", "ip link set lab0 down", "ip link set lab0 master bond0",
			"ip link set bond0 up", "ip link add link bond0 name top0 up type vlan id 7",
		}}
	}
	for name, commands := range stacks {
		t.Run(name, func(t *testing.T) {
			n, _ := rig.Serving(t)
			for _, host := range []*netlab.Host{n.Prober, n.Reflector} {
				n.Shell(host, append(commands, "ip address flush lab0")...)
				rig.Must(t, host.Sysctl("ipv4/conf/lab0/rp_filter", "1")) // or it would answer ARP for top0
			}
			n.Over("top0")
			n.FillQueue(n.Prober, "lab0")
			for _, s := range n.Measure(few, spaced, "--layers udp,tcp").Series {
				wantIn(t, s, "prober queue", time.Millisecond)
			}
		})
	}
}

func TestAQueueThatCannotBeStampedLeavesABound(t *testing.T) {
	n, _ := rig.Serving(t)
	n.FillQueue(n.Prober, "lab0")
	// Tracepoints take CAP_PERFMON, and tc does not.
	run := rig.Start(t, n.Prober, rig.Command(t, "setpriv --bounding-set -perfmon,-sys_admin", testenv.Binary(t), "run",
		n.ReflectorAddress.String(), spaced, "--wait block --rounds 8 --count 200 --timeout 1s --layers udp --stamps ebpf"))
	run.Expect(0, "A range or ≤ is a bound")
	if s := run.Summary().Series[0]; !isBound(s) {
		t.Errorf("the segments are %v", s.Segments)
	}
	checkClaim(t, run, "network rtt <= 100us").Expect(4, "inconclusive", "prober's queue")
	checkClaim(t, run, "rtt <= 100us").Expect(3, "refuted")
}

func TestKernelWorkBeforeDevInIsItsHosts(t *testing.T) {
	for segment, in := range map[string]func(*rig.Net) (*netlab.Host, string){
		"reflector receive driver": func(n *rig.Net) (*netlab.Host, string) { return n.Reflector, "lab0" },
		"switch reply driver":      func(n *rig.Net) (*netlab.Host, string) { return n.Middle, netlab.ReflectorPort },
	} {
		if testenv.InGuest() && strings.HasPrefix(segment, "switch") {
			continue
		}
		t.Run(segment, func(t *testing.T) {
			n, _ := rig.Serving(t)
			n.Serve(n.Middle)
			host, iface := in(n)
			n.SlowXDP(host, iface, 30_000)
			for _, s := range n.Measure(few, "--layers eth,udp --via", n.MiddleAddress.String()).Series {
				wantIn(t, s, segment, 200*time.Microsecond)
			}
		})
	}
}

// A poll that another one causes starts when that has ended, and not at the interrupt that began both.
func TestAPollTakesNothingFromTheOneBeforeIt(t *testing.T) {
	n, _ := rig.Serving(t)
	n.SlowXDP(n.Middle, netlab.ProberPort, 30_000)
	n.SlowXDP(n.Reflector, "lab0", 1)
	s := n.Measure(few, "--layers udp").Series[0]
	driver, network := s.Segments.Named("reflector receive driver"), p50(s.Components.Network)
	if driver == nil || network < 200*time.Microsecond || p50(driver) > network/4 {
		t.Errorf("the reflector's driver took %v, and the network %v", p50(driver), network)
	}
}

func TestDeferredInterruptsAreNamed(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	n.SlowXDP(n.Reflector, "lab0", 1)
	n.Serve(n.Reflector)
	before := n.Run(few, "--layers udp").Expect(0)
	n.InSysfs(n.Reflector, "lab0", "echo 2 >napi_defer_hard_irqs; echo 2000000 >gro_flush_timeout")
	after := n.Run(few, "--layers udp").Expect(0)
	compared := rig.Start(t, nil, rig.Rawlat(t, "compare --format markdown", before.File(), after.File()))
	compared.Expect(0, "reflector deferred interrupts", `napi\_defer\_hard\_irqs 2, gro\_flush\_timeout 2000000`)
}
