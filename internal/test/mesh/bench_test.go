package meshtest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// BenchmarkTargetMeshHosts runs the default mesh on 64 hosts, and takes its
// coordination in two ways. One is the wall time in which no pair is exchanging.
// On shared cores that hides work behind other pairs' exchanges, so the other is
// the wall time of a mesh of one exchange a pair, run before and after.
func BenchmarkTargetMeshHosts(b *testing.B) {
	const hosts = 64
	c := newCluster(b, hosts, oneSwitch).serve()
	timed := func(args string) (wall, exchanging time.Duration) {
		began := time.Now()
		p := c.mesh("--wait block --json", args)
		// On two cores it takes longer than Expect waits, so it only has to keep moving.
		for done := 10; done < hosts; done += 10 {
			rig.Eventually(b, "ten more steps", func() bool {
				time.Sleep(time.Second)
				return len(steps(p)) >= done
			})
		}
		p.Expect(0)
		wall = time.Since(began)
		parse(b, p).complete(b, hosts, 1)
		for _, step := range steps(p) {
			exchanging += slices.MaxFunc(step.Pairs, func(a, b record.Pair) int { return cmp.Compare(a.Elapsed, b.Elapsed) }).Elapsed
		}
		return wall, exchanging
	}
	c.mesh("--count 1 --sample 2").Expect(0) // the servers load their eBPF programs
	before, _ := timed("--count 1")
	full, exchanging := timed("")
	after, _ := timed("--count 1")
	empty := (before + after) / 2
	target.Show(b, "wall-s", full.Seconds())
	target.AtMost(b, "idle-%-of-measuring", 100*(full-exchanging).Seconds()/exchanging.Seconds(), 25)
	target.AtMost(b, "empty-mesh-%-of-measuring", 100*empty.Seconds()/(full-empty).Seconds(), 25)
}

// BenchmarkTargetMeshSimulated has the real program coordinate simulated nodes, and write its JSON and its page.
func BenchmarkTargetMeshSimulated(b *testing.B) {
	costOfAPair := func(nodes int) (bytes, cpuMicroseconds float64) {
		rig.ForgetPeakMemory(b)
		p := simulate(b, nodes).Expect(0)
		parse(b, p).complete(b, nodes, 1)
		pairs, cpu := float64(nodes*(nodes-1)/2), p.ProcessState.UserTime()+p.ProcessState.SystemTime()
		bytes, cpuMicroseconds = p.PeakMiB()*(1<<20)/pairs, float64(cpu.Microseconds())/pairs
		target.AtMost(b, fmt.Sprint("peak-MiB/", nodes), p.PeakMiB(), 1024)
		target.Show(b, fmt.Sprint("CPU-us/pair/", nodes), cpuMicroseconds)
		return bytes, cpuMicroseconds
	}
	smallBytes, smallCPU := costOfAPair(256)
	largeBytes, largeCPU := costOfAPair(1024)
	// Neither may grow faster than the pairs.
	target.AtMost(b, "memory/pair-growth", largeBytes/smallBytes, 1)
	target.AtMost(b, "CPU/pair-growth", largeCPU/smallCPU, 1)
}

const nodesOfALeaf, slowNode = 16, 37

// simulate starts a mesh of servers on loopback that speak the real protocol and make their figures up.
func simulate(t testing.TB, nodes int) *rig.Process {
	identity, err := control.NewIdentity(rig.Key)
	rig.Must(t, err)
	listeners, nodeAt := make([]net.Listener, nodes), map[netip.AddrPort]int{}
	var hosts strings.Builder
	for node := range nodes {
		listeners[node], err = net.Listen("tcp", "127.0.0.1:0")
		rig.Must(t, err)
		nodeAt[netip.MustParseAddrPort(listeners[node].Addr().String())] = node
		fmt.Fprintln(&hosts, listeners[node].Addr())
	}
	ctx, cancel := context.WithCancel(context.Background())
	var servers sync.WaitGroup
	t.Cleanup(func() { cancel(); servers.Wait() })
	for node, listener := range listeners {
		servers.Go(func() { _ = identity.Accept(ctx, listener, func(conn *control.Conn) { pretend(conn, node, nodeAt) }) })
	}
	cmd := rig.Rawlat(t, "mesh --hosts hosts --json --html mesh.html")
	rig.Must(t, os.WriteFile(filepath.Join(cmd.Dir, "hosts"), []byte(hosts.String()), 0o600))
	return rig.Start(t, nil, cmd)
}

func pretend(conn *control.Conn, node int, nodeAt map[netip.AddrPort]int) {
	random := rand.New(rand.NewPCG(uint64(node), 0))
	var task agent.Task
	for first := true; ; first = false {
		order, err := control.Receive[agent.Order](conn, 1<<16)
		var report agent.Report
		switch {
		case err != nil:
			return
		case first:
			host := record.Host{BootID: fmt.Sprint(node), Path: record.Path{Interface: "eth0", Address: conn.Local()}}
			report.Welcome = &agent.Welcome{Host: host, CPUs: []int{1}}
		case order.Task != nil:
			task, report.Ready = *order.Task, true
		case order.Go:
			report.Outcome = &agent.Outcome{Pair: new(madeUp(task, node, nodeAt[task.Server], random))}
		case order.Ping, order.CacheHooks != nil:
			report.Pong = true
		default:
			continue
		}
		if control.Send(conn, report) != nil {
			return
		}
	}
}

func madeUp(task agent.Task, client, server int, random *rand.Rand) record.Pair {
	about := func(ns float64) time.Duration { return time.Duration(ns * (1 + 0.02*random.NormFloat64())) }
	split := record.Split{Network: about(6000), Stack: about(8000), Userspace: about(3000)}
	if client/nodesOfALeaf != server/nodesOfALeaf {
		split.Network += about(2500)
	}
	if client == slowNode || server == slowNode {
		split.Stack += about(15000)
	}
	rtt := split.Network + split.Stack + split.Userspace
	return record.Pair{
		Layer: task.Layer, Size: task.Size, Sent: task.Count, Typical: split, Stamps: record.SourceEBPF,
		RTT:       &record.Spread{Min: rtt - about(1000), P50: rtt, P99: rtt + about(9000), Max: about(90000), Mean: rtt + about(400)},
		Bandwidth: record.BitRate(16 * float64(task.Size) / rtt.Seconds()), Elapsed: rtt * time.Duration(task.Count),
	}
}

func TestSimulatedNodes(t *testing.T) {
	const nodes = 80
	p := simulate(t, nodes).Expect(0)
	s := parse(t, p).complete(t, nodes, 1).Series[0]
	if len(s.Groups) != nodes/nodesOfALeaf || len(s.SlowNodes) != 1 || s.SlowNodes[0].Node != slowNode || s.SlowNodes[0].Cause.Component != "stack" {
		t.Errorf("found %d groups and the slow nodes %+v", len(s.Groups), s.SlowNodes)
	}
	if page, _ := os.ReadFile(filepath.Join(p.Dir, "mesh.html")); !strings.Contains(string(page), `id="figure-heat-map-1"`) {
		t.Error("the page has no heat map")
	}
}
