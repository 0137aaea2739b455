package acceptance

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// judged has the rounds that an interval, and so a verdict, needs.
const judged = "--wait block --rounds 8 --count 400 --layers udp"

// wantHops checks that a series is split by some boxes in their order, and that they add up to its switch.
func wantHops(t *testing.T, s *analysis.Series, addresses ...string) {
	t.Helper()
	var got []string
	var sum analysis.Nanos
	for _, hop := range s.Hops {
		got, sum = append(got, hop.Address), sum+hop.Request.Mean.Value+hop.Reply.Mean.Value
	}
	if !slices.Equal(got, addresses) {
		t.Fatalf("%s crosses %q, want %q", s.ID, got, addresses)
	}
	if len(got) == 0 {
		return
	}
	if s.StampedShare < 0.95 || math.Abs(float64(sum-s.Switch.Mean.Value)) > 1 {
		t.Errorf("%s: the share %v is split; the hops add up to %v, and the switch is %v", s.ID, s.StampedShare, sum, s.Switch.Mean.Value)
	}
}

// delayIn holds up what comes in on one interface.
func delayIn(t *testing.T, host *netlab.Host, iface string) {
	t.Helper()
	i, err := inject.New()
	rig.Must(t, err)
	t.Cleanup(func() { _ = i.Close() })
	rig.Must(t, i.Attach(host, iface))
	rig.Must(t, i.Set(inject.Delay{Fixed: unit()}))
}

// wantDelayOnlyIn checks that one crossing of one box has a planted delay, and no other crossing or link.
func wantDelayOnlyIn(t *testing.T, s *analysis.Series, planted *analysis.Stats) {
	t.Helper()
	for _, hop := range s.Hops {
		for name, stats := range map[string]*analysis.Stats{"request": hop.Request, "reply": hop.Reply, "link": hop.Before} {
			var want time.Duration
			if stats == planted {
				want = unit()
			}
			near(t, fmt.Sprintf("%s: the %s at %s", s.ID, name, hop.Address), least(stats), want, unit()/3)
		}
	}
}

func notCrossed(summary *analysis.Summary, phrase string) (found []string) {
	for _, warning := range summary.Warnings {
		if summary.Codes[warning] == notice.NotCrossed && strings.Contains(warning, phrase) {
			found = append(found, warning)
		}
	}
	return found
}

func TestBoxesAreOrderedAndEachHasItsOwnTime(t *testing.T) {
	t.Parallel()
	c := rig.NewChain(t, 3).ServeAll()
	delayIn(t, c.Boxes[1], netlab.ReflectorPort)
	for _, flags := range []string{layers + c.Via(2, 0, 1), "--layers udp,tcp --rate 400 --pairs 2" + c.Via(1, 2, 0)} {
		run := c.Run(brief, flags, "--json").Expect(0)
		for _, s := range run.Summary().Series {
			wantHops(t, s, c.Addresses...)
			wantDelayOnlyIn(t, s, s.Hops[1].Reply)
		}
		var printed struct {
			Series []struct{ Hops []map[string]json.RawMessage }
		}
		rig.Must(t, json.Unmarshal([]byte(run.Out()), &printed))
		for _, key := range []string{"name", "address", "request_ns", "reply_ns"} {
			if len(printed.Series[0].Hops[2][key]) < 3 {
				t.Errorf("a hop has no %s: %s", key, printed.Series[0].Hops[2])
			}
		}
	}
	run := c.Run(judged, c.Via(0, 1, 2)).Expect(0)
	checkClaim(t, run, "switch <= 100us").Expect(3, "refuted", "3 boxes together")
	c.Run(c.Via(0, 1, 0)).Expect(1, "names "+c.Addresses[0]+" twice")
	c.Run(c.Via(0, 1, 2, 0, 1, 2, 0, 1, 2)).Expect(2, "at most 8")
}

func TestEightBoxes(t *testing.T) {
	testenv.Slow(t)
	c := rig.NewChain(t, 8).ServeAll()
	// With queues and rings a box has the most points, which here are more than 64 columns.
	for _, box := range c.Boxes {
		for _, port := range []string{netlab.ProberPort, netlab.ReflectorPort} {
			c.Shell(box, "tc qdisc add dev "+port+" root pfifo", "ethtool -K "+port+" gro on tso off")
		}
	}
	run := c.Run(brief, "--layers udp", c.Via(5, 2, 7, 0, 3, 6, 1, 4)).Expect(0, "switch8")
	wantHops(t, run.Summary().Series[0], c.Addresses...)
	if _, rounds := run.Rounds(); len(rounds[0].Batches[0].Columns) <= 64 {
		t.Errorf("a batch has only %d columns", len(rounds[0].Batches[0].Columns))
	}
}

// overlay returns the lab's overlay with a server on each host but the prober, and the flags that name its nodes.
func overlay(t *testing.T, ipv6 bool) (n *rig.Net, nodes []string, via string) {
	n = rig.New(t, netlab.Overlay, ipv6)
	for _, host := range []*netlab.Host{n.Reflector, n.Middle, n.FarNode} {
		n.Serve(host)
	}
	nodes = []string{n.MiddleAddress.String(), n.FarNodeAddress.String()}
	return n, nodes, "--via " + nodes[1] + " --via " + nodes[0]
}

// The delay is on the far node's uplink, where a probe is still in the tunnel. A box
// that stamped at its tunnel device, as its routes suggest, would give it to the link.
func TestNodesAreSeenThroughVXLAN(t *testing.T) {
	t.Parallel()
	for _, ipv6 := range []bool{false, true} {
		n, nodes, via := overlay(t, ipv6)
		delayIn(t, n.FarNode, netlab.ProberPort)
		for _, s := range n.Measure(brief, layers, via).Series {
			wantHops(t, s, nodes...)
			wantDelayOnlyIn(t, s, s.Hops[1].Request)
		}
	}
	lab := rig.Lab(t, "--topology overlay --layers udp", brief).Expect(0, "The path, box by box", "switch2")
	if hops := lab.Summary().Series[0].Hops; len(hops) != 2 {
		t.Errorf("the lab's hops are %+v", hops)
	}
}

func TestKernelNodesAreSeenThroughGeneve(t *testing.T) {
	testenv.OnlyInGuest(t) // Debian's kernels are sure to have Geneve
	n, nodes, via := overlay(t, false)
	for node, remote := range map[*netlab.Host]string{n.Middle: "198.18.1.2", n.FarNode: "198.18.1.1"} {
		n.Shell(node, "ip link del vxlan0", "ip link add gnv0 mtu 1500 type geneve id 7 remote "+remote, "ip link set gnv0 master br0 up")
	}
	summary := n.Measure("--wait block --rounds 2 --count 40 --layers udp", via)
	wantHops(t, summary.Series[0], nodes...)
	if far := summary.Header.Hosts[3].Path.Interface; far != "port0,port1" {
		t.Errorf("the far node was stamped on %s", far)
	}
}

// A router of the underlay has no route to either pod, and sees only the tunnel's packets.
func TestBoxUnderATunnel(t *testing.T) {
	t.Parallel()
	c := rig.NewChain(t, 2)
	for i, end := range []*netlab.Host{c.Prober, c.Reflector} {
		c.Shell(end, fmt.Sprintf("ip link add vx type vxlan id 9 remote 198.18.0.%d dev lab0", 2-i),
			fmt.Sprintf("ip addr add 198.19.0.%d/24 dev vx", 1+i), "ip link set vx up")
	}
	c.ReflectorAddress = netip.MustParseAddr("198.19.0.2")
	for _, s := range c.ServeAll().Measure(brief, layers, c.Via(1, 0)).Series {
		wantHops(t, s, c.Addresses...)
	}
}

func TestBoxesThatAreNotCrossedAreSaidToBe(t *testing.T) {
	t.Parallel()
	c := rig.NewChain(t, 2).ServeAll()
	c.Serve(c.Prober)
	c.Serve(c.Reflector, "--listen :19000")
	c.Serve(c.Boxes[0], "--listen :19000")
	again := c.Addresses[0] + ":19000"
	run := c.Run(brief, "--layers udp,tcp", c.Via(1, 0), "--via 127.0.0.1 --via 198.18.0.2:19000 --via", again).Expect(0)
	summary := run.Summary()
	wantHops(t, summary.Series[0], c.Addresses...)
	for box, why := range map[string]string{
		"127.0.0.1": "the probes start there", "198.18.0.2:19000": "the probes end there", again: "neither before nor after " + c.Addresses[0],
	} {
		if found := notCrossed(summary, why); len(found) != 1 || !strings.HasPrefix(found[0], box+" ") {
			t.Errorf("of %s the warnings should say %q: %q", box, why, summary.Warnings)
		}
	}

	// The replies take a cable of their own from the second box to the prober. ARP would not work over that.
	for address, mac := range map[string]string{
		c.ReflectorAddress.String(): macOf(t, c.Net, c.Reflector, "lab0"), c.Addresses[1]: macOf(t, c.Net, c.Boxes[1], "br0"),
	} {
		c.Shell(c.Prober, "ip neigh replace "+address+" lladdr "+mac+" dev lab0")
	}
	mac := macOf(t, c.Net, c.Prober, "lab0")
	c.Shell(c.Reflector, "ip neigh replace 198.18.0.1 lladdr "+mac+" dev lab0")
	c.Shell(c.Boxes[1], "ip neigh replace 198.18.0.1 lladdr "+mac+" dev br0",
		"ip link set br0 address "+macOf(t, c.Net, c.Boxes[1], "br0")) // or it might take that of its new port
	rig.Must(t, netlab.Cable(c.Boxes[1], "port2", c.Prober, "lab1"))
	c.Shell(c.Prober, "ip link set lab1 arp off", "ip link set lab1 address "+mac,
		"sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.lab1.rp_filter=0 net.ipv6.conf.lab1.disable_ipv6=1")
	c.Shell(c.Boxes[1], "ip link set port2 master br0", "bridge link set dev port2 flood off bcast_flood off mcast_flood off learning off",
		"bridge fdb replace "+mac+" dev port2 master static sticky")
	run = c.Run(judged, c.Via(0, 1)).Expect(0)
	summary = run.Summary()
	wantHops(t, summary.Series[0], c.Addresses[1])
	if found := notCrossed(summary, "one way only, by the requests"); len(found) != 1 || !strings.HasPrefix(found[0], c.Addresses[0]) {
		t.Errorf("the warnings are %q", summary.Warnings)
	}
	// The whole network is under this limit, so the missing box cannot change the verdict.
	checkClaim(t, run, "switch <= 10s").Expect(0, "to at most")
}

func macOf(t *testing.T, n *rig.Net, host *netlab.Host, iface string) string {
	t.Helper()
	return strings.Fields(n.Shell(host, "ip -br link show "+iface))[2]
}

func TestRunThroughNATThatRewritesPorts(t *testing.T) {
	t.Parallel()
	const flags = brief + " --layers udp,tcp,handshake --via "
	for family, ipv6 := range map[string]bool{"ip": false, "ip6": true} {
		n := rig.New(t, netlab.Routed, ipv6)
		n.Serve(n.Reflector)
		n.Serve(n.Middle)
		nft := func(command string) { n.Shell(n.Middle, "nft add "+strings.Replace(command, "TABLE", family+" t", 1)) }
		nft("table TABLE")
		nft("chain TABLE out { type nat hook postrouting priority 100 ; }")
		nft("rule TABLE out oifname port1 masquerade fully-random")
		box := n.MiddleAddress.String()
		check := func(summary *analysis.Summary, series int) {
			t.Helper()
			if len(summary.Series) != series {
				t.Fatalf("%s: %d series ran, and these were skipped: %v", family, len(summary.Series), summary.Header.Skipped)
			}
			for _, s := range summary.Series {
				wantSplit(t, s)
				if wantHops(t, s, box); s.Lost > 0 || s.Hops[0].After == nil {
					t.Errorf("%s: %s lost %d, and the link behind the box is %v", family, s.ID, s.Lost, s.Hops[0].After)
				}
			}
		}
		check(n.Measure(flags+box), 3)
		if ipv6 {
			continue
		}
		check(n.Measure(brief, "--layers udp,tcp --rate 500 --pairs 2 --via", box), 2)

		// As for a container's published ports, the reflector is known by another address too.
		nft("chain TABLE in { type nat hook prerouting priority 0 ; }")
		nft("rule TABLE in ip daddr 198.18.7.7 dnat to " + n.ReflectorAddress.String())
		n.ReflectorAddress = netip.MustParseAddr("198.18.7.7")
		check(n.Measure(flags+box), 3)
	}
}
