package meshtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestSixteenHostsOnTwoSwitches(t *testing.T) {
	testenv.Slow(t)
	const uplinkDelay, cableDelay, slow = 40 * time.Microsecond, 600 * time.Microsecond, 5
	// The numbering gives nothing away.
	second := []int{1, 2, 5, 7, 8, 11, 12, 14}
	c := newCluster(t, 16, func(host int) int {
		if slices.Contains(second, host) {
			return 1
		}
		return 0
	}).serve()
	for _, s := range c.switches {
		c.delay(s, uplink, uplinkDelay)
	}
	wantGroups := func(r result) {
		t.Helper()
		groups := r.Series[0].Groups
		if len(groups) != 2 || len(groups[0].Nodes) != 8 || !slices.Equal(groups[1].Nodes, second) {
			t.Errorf("the groups are %v, want the second to be %v", groups, second)
		}
	}
	faults := func(r result) []fabric.SlowNode {
		return slices.DeleteFunc(r.Series[0].SlowNodes, func(n fabric.SlowNode) bool { return n.Verdict != fabric.Fault })
	}

	p := c.mesh("--layers udp --count 300 --json").Expect(0)
	t.Log(report(t, p, "report").Expect(0, "fall into 2 groups", "198.18.0.[2-3,6,8-9,12-13,15]").Out())
	r := parse(t, p).complete(t, 16, 1)
	if wantGroups(r); len(faults(r)) > 0 || r.Series[0].Concurrent == 0 {
		t.Errorf("a sound cluster has the slow nodes %+v, or no pair was measured alone", r.Series[0].SlowNodes)
	}
	for _, pair := range r.Pairs {
		crosses := slices.Contains(second, pair.Client) != slices.Contains(second, pair.Server)
		if pair.Stamps != record.SourceEBPF || crosses != (pair.Typical.Network >= 2*uplinkDelay) {
			t.Errorf("pair %d-%d (crosses the uplink: %v) has %v of network by %s stamps", pair.Client, pair.Server, crosses, pair.Typical.Network, pair.Stamps)
		}
	}

	c.delay(c.switches[1], port(slow), cableDelay)
	p = c.mesh("--layers udp --count 300 --json").Expect(0)
	text := report(t, p, "report").Expect(0, "198.18.0.6 is slow to everyone", "is network", "a fault, not contention").Out()
	t.Log(text)
	r = parse(t, p).complete(t, 16, 1)
	found := faults(r)
	if len(found) != 1 || found[0].Node != slow || (found[0].Cause.Excess-cableDelay).Abs() > cableDelay/5 {
		t.Errorf("the slow nodes are %+v, want node %d by %v", found, slow, cableDelay)
	}
	if wantGroups(r); strings.Count(text, "198.18.0.6 to")+strings.Count(text, "to 198.18.0.6") > 0 {
		t.Error("the slow node's pairs are listed besides the one finding")
	}
}

// TCP resends what a cable drops, so no exchange is lost and no median moves.
func TestALossyCableIsNamedUnderTCP(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Program(t, "nft")
	c := newCluster(t, 5, oneSwitch).serve()
	for _, rule := range []string{
		"add table netdev t", "add chain netdev t c { type filter hook ingress device " + port(3) + " priority 0 ; }",
		"add rule netdev t c meta l4proto tcp ip length 116 numgen inc mod 400 == 0 drop", // a probe with its headers
	} {
		rig.Start(t, c.switches[0], rig.Command(t, "nft "+rule)).Expect(0)
	}
	p := c.mesh("--count 1000 --stamps none --wait block").Expect(0)
	if said := strings.Join(strings.Fields(p.Out()), " "); !strings.Contains(said, "198.18.0.4 stalls with most of its peers") {
		t.Error(p.Out(), p.Err())
	}
}

func TestKilledStoppedAndAbsentHostsAreNamedGaps(t *testing.T) {
	testenv.Slow(t)
	// No step may reach the deadline by attaching and detaching hooks, which can take seconds.
	const deadline, absent, killed, stopped = 8 * time.Second, 2, 4, 7
	c := newCluster(t, 9, oneSwitch).serve()
	// On a busy machine, loading the eBPF programs could make the first step as long as the deadline.
	c.mesh("--count 1 --sample 3").Expect(0)
	c.serves[absent].Kill()
	p := c.mesh("--duration 150ms --json --deadline", deadline.String())
	awaitSteps(t, p, 1)
	c.serves[killed].Kill()
	c.serves[stopped].Send(syscall.SIGSTOP)
	r := parse(t, p.Expect(0)).complete(t, 9, 1, absent, killed, stopped)
	for node, want := range map[int]string{absent: "nothing listens", killed: "its rawlat ended", stopped: "has not answered for 8s"} {
		if gap := r.Nodes[node].Gap; gap == nil || !strings.Contains(*gap, want) {
			t.Errorf("node %d's gap does not say %q: %v", node, want, r.Gaps)
		}
	}
	for node, want := range map[int]record.Code{absent: notice.NodeAbsent, killed: notice.NodeEnded, stopped: notice.NodeSilent} {
		if gap := r.Nodes[node].Gap; gap != nil && r.Codes[*gap] != want {
			t.Errorf("node %d's gap has the code %q, want %q", node, r.Codes[*gap], want)
		}
	}
	if waits := slices.DeleteFunc(steps(p), func(s *record.Step) bool { return s.Elapsed < deadline }); len(waits) != 1 {
		t.Errorf("%d steps waited for a deadline, want 1", len(waits))
	}
	report(t, p, "report").Expect(0, "Gap at 198.18.0.5: its rawlat ended", "Gap at 198.18.0.8")

	// A server that wakes up is fit for the next mesh.
	c.serves[stopped].Send(syscall.SIGCONT)
	parse(t, c.mesh("--count 50 --json").Expect(0)).complete(t, 9, 1, absent, killed)
}

func TestInterruptKeepsFinishedStepsAndFreesTheServers(t *testing.T) {
	c := newCluster(t, 6, oneSwitch).serve()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		p := c.mesh("--duration 200ms --isolated")
		awaitSteps(t, p, 2)
		if p.Send(signal); signal != syscall.SIGKILL {
			p.Expect(1, "partial result", "interrupted", "Median round trip")
		}
		p.Kill()
		r := parse(t, report(t, p, "report --json").Expect(0))
		if !r.Partial || len(r.Pairs) < 2 || len(r.Pairs) == 15 || len(r.Gaps) > 0 || r.Pairs[len(r.Pairs)-1].RTT == nil {
			t.Errorf("after %v: partial %v with %d pairs and the gaps %v", signal, r.Partial, len(r.Pairs), r.Gaps)
		}
	}
}

func TestEveryLayerAndSize(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t, 3, oneSwitch).serve()
	// A handshake has one series, whatever the sizes.
	r := parse(t, c.mesh("--layers eth,udp,tcp,handshake,roce-emu --sizes 64,1K --count 50 --json").Expect(0, "roce-emu"))
	for _, pair := range r.complete(t, 3, 9).Pairs {
		if pair.RTT.P50 == 0 {
			t.Errorf("%s %s has the round trips %+v", pair.Layer, pair.Operation, pair.RTT)
		}
	}
}

func TestAgentsTakeTheCoordinatorsSettingsOfALayer(t *testing.T) {
	c := newCluster(t, 2, oneSwitch).serve()
	c.mesh("--layers roce-emu --sizes 512 --count 20").Expect(0)
	c.mesh("--layers roce-emu --sizes 512 --count 20 --rdma-mtu 256").Expect(1, "at most 256 bytes")
}

func TestWhatNoPairCanRunIsGivenUp(t *testing.T) {
	c := newCluster(t, 6, oneSwitch).serve()
	p := c.mesh("--layers udp,tcp --sizes 128K --count 20 --json").Expect(0, "udp was given up", "carries at most")
	if r := parse(t, p); len(r.Pairs) != 15+3 || len(r.Gaps) > 0 {
		t.Errorf("%d results and the gaps %v, want all of tcp and one step of udp", len(r.Pairs), r.Gaps)
	}
	c.mesh("--layers udp --sizes 128K").Expect(1, "no pair could be measured", "carries at most")
	c.mesh("--wait spin --cpu 0").Expect(1, "no core to itself", "--wait block")
}

func TestInterfacePicksTheNetwork(t *testing.T) {
	const delay = 200 * time.Microsecond
	c := newCluster(t, 6, oneSwitch)
	c.network("fast0", 1, oneSwitch)
	for host := range c.hosts {
		c.delay(c.switches[0], port(host), delay)
	}
	c.serve()
	for _, network := range []string{"fast0", "198.18.1.0/24"} {
		r := parse(t, c.mesh("--count 50 --json --interface", network).Expect(0)).complete(t, 6, 1)
		for _, pair := range r.Pairs {
			// The slow network's delay would be in both figures. Waiting for a CPU can fill only the first.
			slow := pair.RTT.Min >= 2*delay && (pair.Typical.Network <= 0 || pair.Typical.Network >= 2*delay)
			if slow || !strings.HasPrefix(r.Nodes[pair.Server].Address, "198.18.1.") {
				t.Errorf("with %s, pair %d-%d took the slow network", network, pair.Client, pair.Server)
			}
		}
	}
	c.mesh("--interface ib0").Expect(1, "no address on ib0", "eth0, fast0")

	// A node whose link is down still answers the coordinator.
	c.onLink(c.hosts[3], "fast0", netlink.LinkSetDown)
	parse(t, c.mesh("--count 50 --json --interface fast0").Expect(0)).complete(t, 6, 1, 3)
}

func TestANodeThatFailsWithEveryoneIsNotTriedForEver(t *testing.T) {
	c := newCluster(t, 10, oneSwitch)
	c.onLink(c.hosts[4], "eth0", func(link netlink.Link) error { return netlink.LinkSetMTU(link, 1000) })
	p := c.serve().mesh("--layers eth --sizes 1400 --count 50 --json").Expect(0)
	if r := parse(t, p).complete(t, 10, 1, 4); r.Gaps[0].Layer != record.Eth || !strings.Contains(r.Gaps[0].Reason, "3 sound peers") {
		t.Errorf("the gap is %+v", r.Gaps[0])
	}
}

func TestASwitchPortsMTUIsNamed(t *testing.T) {
	c := newCluster(t, 3, oneSwitch)
	c.onLink(c.switches[0], port(1), func(link netlink.Link) error { return netlink.LinkSetMTU(link, 1400) })
	p := c.serve().mesh("--layers udp --sizes 64,1450 --count 50").Expect(0, "1376 bytes pass", "MTU is 1400")
	for _, step := range steps(p) {
		for _, pair := range step.Pairs {
			if tooLarge := pair.Size == 1450 && (pair.Client == 1 || pair.Server == 1); tooLarge != (pair.Error != "") {
				t.Errorf("%+v", pair)
			}
		}
	}
}

func TestARouteOverAnotherLinkIsAnError(t *testing.T) {
	c := newCluster(t, 2, oneSwitch)
	c.network("fast0", 1, oneSwitch)
	for i, host := range c.hosts {
		rig.Start(t, host, rig.Command(t, fmt.Sprintf("ip route add %s via %s", address(1, 1-i), address(0, 1-i)))).Expect(0)
	}
	c.serve().mesh("--interface fast0").Expect(1, "routes this pair through eth0, not fast0")
}

func TestSampleAndHostFile(t *testing.T) {
	c := newCluster(t, 8, oneSwitch).serve()
	file := filepath.Join(rig.OpenDir(t), "hosts")
	// The coordinator's own host goes by an address that means another host to everybody else.
	rig.Must(t, os.WriteFile(file, []byte("\ufeff# rack 1\r\n127.0.1.1 slots=2\r\n\r\n198.18.0.[2-7]:4\r\n198.18.0.8:18700\r\n198.18.0.2\r\n"), 0o600))
	r := parse(t, rig.Start(t, c.hosts[0], rig.Rawlat(t, "mesh --sample 3 --count 50 --json --hosts", file)).Expect(0))
	met := map[int]int{}
	for _, pair := range r.Pairs {
		if pair.RTT != nil && !pair.Loopback {
			met[pair.Client]++
			met[pair.Server]++
		}
	}
	for node := range 8 {
		if met[node] != 3 || len(r.Pairs) != 12 {
			t.Fatalf("the nodes met %v peers in %d pairs, want 3 each", met, len(r.Pairs))
		}
	}
}

func TestOnlyAKeyHolderCanHaveAServerProbe(t *testing.T) {
	c := newCluster(t, 2, oneSwitch).serve()
	stranger := rig.Rawlat(t, "mesh --hosts 198.18.0.[1-2]")
	stranger.Env = append(stranger.Env, "RAWLAT_KEY="+rawlat.NewKey().Hex())
	p := rig.Start(t, c.hosts[0], stranger).Expect(1, "holds another key")
	for _, serve := range c.serves {
		if log := serve.Err(); strings.Contains(log, "msg=") || p.File() != "" {
			t.Errorf("a stranger got a session or a result:\n%s", log)
		}
	}
}

func TestUsage(t *testing.T) {
	for args, want := range map[string]string{
		"":                                          "srun, mpirun or mpiexec",
		"--ssh":                                     "--ssh needs --hosts",
		"--hosts hostfile":                          "one host and no file",
		"--hosts ./hostfile":                        "no such file",
		"--hosts 127.0.0.[9-1]":                     "is no range",
		"--hosts 127.0.[1-45].[1-200]":              "at most 8,192 nodes",
		"--hosts 127.0.[1-40].[1-200]":              "use --sample",
		"--hosts 127.0.0.[1-2] --duration 1h":       "for each pair",
		"--hosts 127.0.0.[1-2] --device mlx5_0":     "belongs to each host",
		"--hosts 127.0.0.[1-2] --rendezvous shared": "none of the others",
	} {
		rig.Start(t, nil, rig.Rawlat(t, "mesh", args)).Expect(2, want)
	}
}
