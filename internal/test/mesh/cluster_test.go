// Package meshtest drives "rawlat mesh" on hosts made of network namespaces, with no route to anywhere else.
package meshtest

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const uplink = "uplink"

// cluster has host i at 198.18.0.i+1 on eth0, under one switch or under two that an uplink joins.
type cluster struct {
	testing.TB
	hosts, switches []*netlab.Host
	serves          []*rig.Process
}

func address(subnet, host int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, byte(subnet), byte(host + 1)})
}

func port(host int) string { return fmt.Sprint("port", host) }

func newCluster(t testing.TB, hosts int, switchOf func(host int) int) *cluster {
	testenv.Root(t)
	c := &cluster{TB: t}
	for range hosts {
		c.hosts = append(c.hosts, c.newHost())
	}
	c.switches = c.network("eth0", 0, switchOf)
	return c
}

func oneSwitch(int) int { return 0 }

func (c *cluster) newHost() *netlab.Host {
	host, err := netlab.NewHost()
	rig.Must(c, err)
	c.Cleanup(func() { _ = host.Close() })
	return host
}

func (c *cluster) network(iface string, subnet int, switchOf func(host int) int) []*netlab.Host {
	switches := []*netlab.Host{c.newHost(), c.newHost()}
	ports := [][]string{{uplink}, {uplink}}
	rig.Must(c, netlab.Cable(switches[0], uplink, switches[1], uplink))
	macs := make([]net.HardwareAddr, len(c.hosts))
	for i, host := range c.hosts {
		s := switchOf(i)
		ports[s] = append(ports[s], port(i))
		rig.Must(c, netlab.Cable(switches[s], port(i), host, iface))
		rig.Must(c, host.Address(iface, netip.PrefixFrom(address(subnet, i), 24)))
		c.onLink(host, iface, func(link netlink.Link) error { macs[i] = link.Attrs().HardwareAddr; return nil })
	}
	for s, host := range switches {
		rig.Must(c, host.Bridge("br0", ports[s]...))
	}
	// All namespaces share one neighbour table, which by default holds 1,024 learnt entries.
	for _, host := range c.hosts {
		c.onLink(host, iface, func(link netlink.Link) (err error) {
			for i := 0; i < len(macs) && err == nil; i++ {
				err = netlink.NeighSet(&netlink.Neigh{
					LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address(subnet, i).AsSlice(), HardwareAddr: macs[i],
				})
			}
			return err
		})
	}
	return switches
}

func (c *cluster) onLink(host *netlab.Host, iface string, work func(netlink.Link) error) {
	c.Helper()
	rig.Must(c, host.Do(func() error {
		link, err := netlink.LinkByName(iface)
		if err != nil {
			return err
		}
		return work(link)
	}))
}

// delay holds up what comes in on an interface.
func (c *cluster) delay(host *netlab.Host, iface string, delay time.Duration) {
	injector, err := inject.New()
	rig.Must(c, err)
	c.Cleanup(func() { _ = injector.Close() })
	rig.Must(c, injector.Attach(host, iface))
	rig.Must(c, injector.Set(inject.Delay{Fixed: delay}))
}

func (c *cluster) serve() *cluster {
	for _, host := range c.hosts {
		c.serves = append(c.serves, rig.Start(c, host, rig.Rawlat(c, "serve")))
	}
	for _, serve := range c.serves {
		serve.Await("Listening")
	}
	return c
}

// mesh starts "rawlat mesh" on the first host, against all.
func (c *cluster) mesh(args ...string) *rig.Process {
	hosts := fmt.Sprintf("198.18.0.[1-%d]", len(c.hosts))
	return rig.Start(c, c.hosts[0], rig.Rawlat(c, append([]string{"mesh --hosts", hosts}, args...)...))
}

// steps returns what a mesh has written so far.
func steps(p *rig.Process) (steps []*record.Step) {
	file, err := os.Open(p.File())
	if err != nil {
		return nil
	}
	defer file.Close()
	reader, err := record.NewReader(file)
	for err == nil {
		var entry record.Entry
		if entry, err = reader.Next(); err == nil {
			steps = append(steps, entry.Step)
		}
	}
	return steps
}

func awaitSteps(t testing.TB, p *rig.Process, count int) {
	rig.Eventually(t, "the first steps", func() bool { return len(steps(p)) >= count })
}

// result is what --json prints.
type result struct {
	Partial bool
	Nodes   []struct {
		Name, Address string
		Gap           *string
		CPUs          []int
	}
	Gaps   []record.Gap
	Codes  record.Codes
	Series []struct {
		Groups     []fabric.Group
		SlowNodes  []fabric.SlowNode `json:"slow_nodes"`
		Concurrent time.Duration     `json:"concurrent_rtt_ns"`
	}
	Pairs []struct {
		Client, Server int
		Layer          record.Layer
		Operation      record.Operation
		Size           record.Size    `json:"size_bytes"`
		RTT            *record.Spread `json:"rtt_ns"`
		Error          *string
		Stamps         record.Source `json:"stamp_source"`
		Typical        record.Split  `json:"typical_ns"`
		Loopback       bool
	}
}

func parse(t testing.TB, p *rig.Process) (r result) {
	t.Helper()
	if err := json.Unmarshal([]byte(p.Out()), &r); err != nil {
		t.Fatalf("%v\n%s%s", err, p.Out(), p.Err())
	}
	return r
}

// complete checks that every pair is there once for each series, with figures unless it has one of the gaps.
func (r result) complete(t testing.TB, nodes, series int, gaps ...int) result {
	t.Helper()
	isGap := map[int]bool{}
	for _, node := range gaps {
		isGap[node] = true
	}
	seen := map[string]bool{}
	for _, p := range r.Pairs {
		seen[fmt.Sprint(min(p.Client, p.Server), max(p.Client, p.Server), p.Layer, p.Operation, p.Size)] = true
		if (p.RTT == nil) == (p.Error == nil) {
			t.Errorf("pair %d-%d has both a round trip and an error, or neither", p.Client, p.Server)
		} else if p.Error != nil && !isGap[p.Client] && !isGap[p.Server] {
			t.Errorf("pair %d-%d failed: %s", p.Client, p.Server, *p.Error)
		}
	}
	if want := series * nodes * (nodes - 1) / 2; len(r.Nodes) != nodes || len(r.Pairs) != want || len(seen) != want || r.Partial {
		t.Fatalf("%d nodes, %d pairs of which %d differ, partial %v; want %d and %d", len(r.Nodes), len(r.Pairs), len(seen), r.Partial, nodes, want)
	}
	for _, gap := range r.Gaps {
		if !isGap[gap.Node] {
			t.Errorf("node %d is a gap: %s", gap.Node, gap.Reason)
		}
	}
	if len(r.Gaps) != len(gaps) {
		t.Errorf("the gaps are %v, want nodes %v", r.Gaps, gaps)
	}
	return r
}

func (r result) names() string {
	var names []string
	for _, node := range r.Nodes {
		names = append(names, node.Name)
	}
	return strings.Join(names, " ")
}

// report runs a command on the process's result file.
func report(t testing.TB, p *rig.Process, args ...string) *rig.Process {
	return rig.Start(t, nil, rig.Rawlat(t, append(args, p.File())...))
}
