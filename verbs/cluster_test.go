//go:build !static

package verbs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/mesh"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/mesh/meshreport"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// TestClusters runs whole sessions between made-up nodes.
func TestClusters(t *testing.T) {
	library := standIn(t)
	for name, test := range map[string]func(*testing.T, *cluster){
		"fastest fabric": testFastestFabric, "bridges": testBridges, "silent fabric": testSilentFabric,
		"partitions": testPartitions, "EFA and iWARP": testOtherAdapters, "NUMA": testNUMA, "rails": testRails,
		"mesh": testMeshOfRails, "mesh's choice": testMeshChoice, "perftest's settings": testPerftestSettings,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newCluster(t, library))
		})
	}
	t.Run("IPoIB", func(t *testing.T) { testIPoIB(t, newCluster(t, library)) })
}

func serveLayer(t *testing.T, key rawlat.Key, config Config) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var served sync.WaitGroup
	server := rawlat.Server{Key: key, Layers: []probe.Layer{New(config)}}
	served.Go(func() { _ = mesh.Serve(t.Context(), server, listener, nil) })
	t.Cleanup(served.Wait)
	return listener.Addr().String()
}

func tryNodes(t *testing.T, near, far Config, cpus ...int) (*analysis.Summary, error) {
	target := rawlat.Target{Key: rawlat.NewKey()}
	target.Address = serveLayer(t, target.Key, far)
	plan := rawlat.Plan{
		Layers: []probe.Layer{New(near)}, Required: true, Count: 40, Rounds: 1, Wait: record.Block,
		Stamps: record.SourceNone, CPUs: cpus,
	}
	return analysis.SummarizeRun(func(handle func(record.Entry) error) error {
		return rawlat.Run(t.Context(), target, plan, handle)
	})
}

func betweenNodes(t *testing.T, near, far Config, cpus ...int) *analysis.Summary {
	t.Helper()
	run, err := tryNodes(t, near, far, cpus...)
	must(t, err)
	return run
}

// wantSetting requires a setting of every series, at the prober and the reflector.
func wantSetting(t *testing.T, run *analysis.Summary, name, near, far string) {
	t.Helper()
	for _, s := range run.Series {
		if a, b := rail.Setting(&s.Series, record.Prober, name), rail.Setting(&s.Series, record.Reflector,
			name); a != near || b != far {
			t.Errorf("%s has the %s %q and %q, want %q and %q", s.ID, name, a, b, near, far)
		}
	}
}

func said(run *analysis.Summary, c record.Code) (sentences []string) {
	return slices.DeleteFunc(slices.Concat(run.Warnings, run.Notes), func(s string) bool { return run.Codes[s] != c })
}

func wantSaid(t *testing.T, sentences []string, parts ...string) {
	t.Helper()
	wantError(t, fmt.Errorf("%s", strings.Join(sentences, "\n")), parts...)
}

func testFastestFabric(t *testing.T, c *cluster) {
	a, b := c.node("a", hgx(1)), c.node("b", hgx(2))
	run := betweenNodes(t, a, b)
	wantSetting(t, run, "device", "mlx5_5", "mlx5_5")
	wantSetting(t, run, "rate", "800 Gbit/s", "800 Gbit/s") // the stand-in's ibv_query_port says 100
	wantSaid(t, said(run, notice.RDMAPort), "mlx5_5 (InfiniBand, 800 Gbit/s)", string(rail.BySpeed),
		"mlx5_0, mlx5_1 (management bridge)", "mlx5_2 (RoCE, 25 Gbit/s)", "mlx5_9, mlx5_10", "--device", "--rails")
	if text, _ := json.Marshal(run.Series[0]); !bytes.Contains(text, []byte(`"counters":[]`)) || len(run.Series) != 2 {
		t.Errorf("%d series, the first with %s", len(run.Series), text)
	}

	// One end's flag is enough for the other to find that rail, or that fabric.
	for _, device := range []string{"mlx5_9", "mlx5_3", "mlx5_2"} {
		a.Device = device
		wantSetting(t, betweenNodes(t, a, b), "device", device, device)
	}
	// A host without the rails shares the storage fabric.
	a.Device = ""
	run = betweenNodes(t, a, c.node("storage", hgx(3)[2:4]))
	wantSetting(t, run, "device", "mlx5_3", "mlx5_3")
	wantSaid(t, said(run, notice.FasterPort), "the faster mlx5_5")

	// The route crosses the management NIC. Only an end that is not told a port keeps to it.
	ports := func(config Config, local string) rail.Host {
		spec, _ := specs(RCSend, local, local)
		found, err := probe.TraitsOf(New(config)).RDMAPorts(spec.Local, "")
		must(t, err)
		return rail.Host{Ports: found}
	}
	links, err := rail.Choose(ports(a, "192.0.2.1"), ports(b, "192.0.2.2"), 0)
	must(t, err)
	spec, _ := specs(RCSend, "192.0.2.1", "192.0.2.2")
	if unasked := setting(open(t, New(a), spec), "device"); links[0].Near.Device != "mlx5_5" || unasked != "mlx5_2" {
		t.Errorf("beside a route by RoCE it chose %s, and unasked %s", links[0].Near, unasked)
	}
	// A port number fits every device, so it is no reason to take the slow one.
	a.Port = 1
	if links, err = rail.Choose(ports(a, "192.0.2.1"), ports(b, "192.0.2.2"), 0); err != nil ||
		links[0].Near.Device != "mlx5_5" {
		t.Errorf("with a port number it chose %v, %v", links, err)
	}
}

func testBridges(t *testing.T, c *cluster) {
	for _, root := range []bool{true, false} {
		node := func(n, adapters int) Config {
			all := hgx(n)[:adapters]
			all[0].bridge, all[1].bridge = root, root // only root can read the mark
			return c.node(fmt.Sprint(root, n, "-", adapters), all)
		}
		wantSetting(t, betweenNodes(t, node(1, 3), node(2, 3)), "device", "mlx5_2", "mlx5_2")
		_, err := tryNodes(t, node(1, 2), node(2, 2))
		wantError(t, err, "share no RDMA fabric", "management bridge")
	}
}

func testSilentFabric(t *testing.T, c *cluster) {
	far := hgx(2)
	far[5].fabric = 99
	run := betweenNodes(t, c.node("a", hgx(1)), c.node("b", far))
	wantSetting(t, run, "device", "mlx5_6", "mlx5_6")
	wantSaid(t, said(run, notice.DeadRail), "no reply between mlx5_5")
}

func partitioned(lid int, keys ...string) []adapter {
	return []adapter{{name: "mlx5_0", gigabits: 200, lid: lid, manager: 1, keys: keys}}
}

func testPartitions(t *testing.T, c *cluster) {
	far := slices.Concat([]string{"0x7fff", "0x0003", "0x8002"}, slices.Repeat([]string{"0x0000"}, 20), []string{"0x8004"})
	a, b := c.node("a", partitioned(2, "0x7fff", "0x8001", "0x8002", "0x8003", "0x8004")), c.node("b",
		partitioned(3, far...))
	wantSetting(t, betweenNodes(t, a, b), "partition key", "0x8002", "0x8002")
	a.PKey = 3
	wantSetting(t, betweenNodes(t, a, b), "partition index", "3", "1")
	a.PKey, b.PKey = 0, 0x8004
	wantSetting(t, betweenNodes(t, a, b), "partition index", "4", "23")
	for key, want := range map[uint16]string{0x7fff: "full member", 0x8001: "0x8001",
		0x8009: "not in the partition 0x8009"} {
		a.PKey, b.PKey = key, 0
		_, err := tryNodes(t, a, b)
		wantError(t, err, want, "--pkey")
	}
	// An end that is not told takes index 0, as an older peer does.
	spec, _ := specs(RCSend, "192.0.2.1", "192.0.2.2")
	if got := setting(open(t, New(b), spec), "partition index"); got != "0" {
		t.Errorf("unasked, it took the index %s", got)
	}
}

// testIPoIB makes loopback the IPoIB interface of a slow port, in the second of its partitions.
func testIPoIB(t *testing.T, c *cluster) {
	adapters := append(partitioned(2, "0xffff", "0x8001"), adapter{name: "mlx5_1", gigabits: 400, lid: 3, manager: 1})
	node := c.node("a", adapters)
	c.write("net/lo/address", "00:00:10:49:fe:80:00:00:00:00:00:00:00:00:00:00:00:01:02:00\n")
	c.write("net/lo/pkey", "0x8001\n")
	defer func(dir string) { interfaceDir = dir }(interfaceDir)
	interfaceDir = filepath.Join(c.dir, "net")
	run := betweenNodes(t, node, node)
	wantSetting(t, run, "device", "mlx5_0", "mlx5_0")
	wantSetting(t, run, "partition key", "0x8001", "0x8001")
}

func testOtherAdapters(t *testing.T, c *cluster) {
	efa := []adapter{{name: "rdmap16s27", transport: efaTransport, gigabits: 100}}
	a, b := c.node("a", efa), c.node("b", efa)
	run := betweenNodes(t, a, b)
	if s := run.Series[0]; len(run.Series) != 1 || s.Conditions.Operation != UDSend || s.Lost == s.Sent {
		t.Errorf("%d series, the first %s with %d lost", len(run.Series), s.ID, s.Lost)
	}
	wantSaid(t, said(run, notice.DatagramsOnly), "rc-send")
	_, err := tryNodes(t, a, c.node("ib", partitioned(2)))
	wantError(t, err, "EFA", "InfiniBand", "cannot talk")
	a.Operations = []record.Operation{RCWrite}
	_, err = tryNodes(t, a, b)
	wantError(t, err, "no reliable connections", "--operations ud-send")
	_, err = tryNodes(t, c.node("iwarp", []adapter{{name: "cxgb4_0", transport: iWARPTransport}}), b)
	wantError(t, err, "cxgb4_0 is an iWARP device", "tcp")
}

func testNUMA(t *testing.T, c *cluster) {
	allowed := cpu.Allowed()
	if len(allowed) < 2 {
		testenv.Skip(t, "needs two CPUs")
	}
	on := func(name string, lid, cpu int) Config {
		return c.node(name, []adapter{{name: "mlx5_0", gigabits: 400, lid: lid, cpus: fmt.Sprint(cpu)}})
	}
	// The reflector's home is not CPU 0, so it has to move. The prober's adapter is out of its reach.
	a, b := on("a", 1, 1000), on("b", 2, allowed[0])
	c.write("a/infiniband/mlx5_0/device/numa_node", "63\n")
	run := betweenNodes(t, a, b, allowed[1])
	wantSetting(t, run, "CPUs", fmt.Sprint(allowed[1], ", far from the adapter"),
		fmt.Sprint(allowed[0], ", near the adapter"))
	for role, cpu := range map[record.Role]int{record.Prober: allowed[1], record.Reflector: allowed[0]} {
		end := run.Series[0].RDMA[role]
		if end.Device != "mlx5_0" || end.Port != 1 || !end.InfiniBand || end.MTU == 0 || !slices.Equal(end.CPUs, []int{cpu}) {
			t.Errorf("the %s's end is %+v", role, end)
		}
	}
	wantSaid(t, said(run, notice.FarFromAdapter), "mlx5_0 of", "use one of 1000")
	if rail.Setting(&run.Series[0].Series, record.Prober, "buffers' NUMA node") != "" {
		wantSaid(t, said(run, notice.FarFromAdapter), "mlx5_0 is on node 63")
	}

	spec, _ := specs(RCSend, "192.0.2.1", "192.0.2.2")
	must(t, open(t, New(b), spec).(*endpoint).nearby(func() error {
		if got := cpu.Allowed(); !slices.Equal(got, allowed[:1]) {
			t.Errorf("buffers and queues are made on CPUs %v", got)
		}
		return nil
	}))
}

// slowRail is so much that no other work on the machine hides it.
const slowRail = 15 * time.Millisecond

func testRails(t *testing.T, c *cluster) {
	far := hgx(2)
	far[6].down, far[7].gigabits, far[8].slower, far[9].fabric = true, 400, slowRail, 99
	// The adapter of mlx5_10 is missing, so those after it have other names.
	far = slices.Delete(far, 10, 11)
	far[10].name, far[11].name = "mlx5_10", "mlx5_11"
	a, b := c.node("a", hgx(1)), c.node("b", far)
	c.keepCounting("b", "mlx5_11", "hw_counters/local_ack_timeout_err")
	a.Rails, a.Operations = true, []record.Operation{RCSend}
	run := betweenNodes(t, a, b)
	var rails []string
	for _, s := range run.Series {
		rails = append(rails, s.Conditions.Rail+"-"+rail.Setting(&s.Series, record.Reflector, "device"))
		var want []record.CounterChange
		if s.Conditions.Rail == "mlx5_12" {
			want = []record.CounterChange{{Host: record.Reflector, Name: "local_ack_timeout_err", Change: 5}}
		}
		if !slices.Equal(s.Counters, want) {
			t.Errorf("%s has the counters %v", s.ID, s.Counters)
		}
	}
	if got, want := strings.Join(rails,
		" "), "mlx5_5-mlx5_5 mlx5_7-mlx5_7 mlx5_8-mlx5_8 mlx5_11-mlx5_10 mlx5_12-mlx5_11"; got != want {
		t.Errorf("the rails are %s, want %s", got, want)
	}
	name, _ := os.Hostname()
	dead := said(run, notice.DeadRail)
	wantSaid(t, dead, "on "+name+": mlx5_6 port 1 is down", "rail mlx5_9: between mlx5_9", "no port to match mlx5_10")
	wantSaid(t, said(run, notice.SlowRail), "rail mlx5_7 joins ports of unlike rates",
		"rail mlx5_8 is slow, between mlx5_8 of "+name)
	wantSaid(t, said(run, notice.PortErrors), "local_ack_timeout_err +5 on mlx5_11 of "+name)
	if len(dead) != 3 {
		t.Errorf("dead rails: %q", dead)
	}
}

func meshOf(t *testing.T, layer Config, key rawlat.Key, members []mesh.Member) *fabric.Mesh {
	config := mesh.Config{
		Plan:     rawlat.Plan{Layers: []probe.Layer{New(layer)}, Count: 24, Wait: record.Block, Stamps: record.SourceNone},
		Deadline: time.Minute,
	}
	result, err := fabric.Read(recorded(t, func(handle func(record.Entry) error) error {
		return mesh.Run(t.Context(), config, key, members, handle)
	}))
	must(t, err)
	return result
}

func testMeshChoice(t *testing.T, c *cluster) {
	key := rawlat.NewKey()
	two := func(name string, adapters func(node int) []adapter) (members []mesh.Member) {
		for n := 1; n <= 2; n++ {
			name := fmt.Sprint(name, n)
			members = append(members, mesh.Member{Name: name, Address: serveLayer(t, key, c.node(name, adapters(n)))})
		}
		return members
	}
	wantSaid(t, meshOf(t, Config{}, key, two("hgx", hgx)).Notes, "Nodes ran verbs on mlx5_5 port 1",
		"mlx5_12 (InfiniBand", "--rails")

	// Index 0 is limited, so only the coordinator's choice makes these reach each other.
	nodes := two("ib", func(n int) []adapter { return partitioned(1+n, "0x7fff", "0x8001", fmt.Sprint(0x8001+n)) })
	if got := meshOf(t, Config{PKey: 1}, key, nodes); len(got.Series) != 2 || got.Series[0].Failed > 0 {
		t.Errorf("in a partition: %+v", got.Series)
	}
	plan := rawlat.Plan{Layers: []probe.Layer{New(Config{PKey: 2})}, Wait: record.Block}
	err := mesh.Run(t.Context(), mesh.Config{Plan: plan, Deadline: time.Minute}, key, nodes, func(record.Entry) error {
		return nil
	})
	wantError(t, err, "no pair could be measured", "the partition 0x0002")

	nodes = two("efa", func(int) []adapter { return []adapter{{name: "efa_0", transport: efaTransport, gigabits: 100}} })
	if got := meshOf(t, Config{}, key, nodes).Series; len(got) != 1 || got[0].Operation != UDSend || got[0].Failed > 0 {
		t.Errorf("on EFA: %+v", got)
	}
}

func testMeshOfRails(t *testing.T, c *cluster) {
	key := rawlat.NewKey()
	var members []mesh.Member
	for n := 1; n <= 5; n++ {
		adapters, name := hgx(n)[:8], fmt.Sprint("node", n)
		adapters[6].down = n == 1
		if n == 4 {
			adapters[7].slower = slowRail
		}
		members = append(members, mesh.Member{Name: name, Address: serveLayer(t, key, c.node(name, adapters))})
	}
	c.keepCounting("node3", "mlx5_5", "counters/symbol_error")
	result := meshOf(t, Config{Rails: true, Operations: []record.Operation{RCSend}}, key, members)
	if len(result.Series) != 3 || len(result.Gaps) != 1 {
		t.Errorf("%d series, with the gaps %v", len(result.Series), result.Gaps)
	}
	wantSaid(t, meshreport.Document(result).Findings,
		"Gap at node1 at verbs rc-send 64 rail=mlx5_6: mlx5_6 port 1 is down",
		"node3 has a lossy link: with most of its peers at verbs rc-send 64 rail=mlx5_5, symbol_error moved at its port",
		"node4 is slow to everyone", "Its port there is mlx5_7 (InfiniBand, 800 Gbit/s)")
}

func TestAStrayMessageIsPassedOver(t *testing.T) {
	near, far := specs(UDSend, "192.0.2.1", "192.0.2.2")
	near.Wait, far.Wait = record.Block, record.Block
	layer := New(Config{library: standIn(t)})
	f := connect(t, open(t, layer, near), open(t, layer, far))
	// Nobody answers these, so they wait at the reflector when the next batch begins.
	unanswered, _ := f.batches(64, 3)
	unanswered.Timeout = time.Millisecond
	must(t, f.prober.Run(unanswered))
	f.exchange(t, 64, 5)
}

func testPerftestSettings(t *testing.T, c *cluster) {
	node := New(c.node("a", partitioned(2)))
	for operation, want := range map[record.Operation][2]string{
		RCSend: {"asked for", "asked for"}, UDSend: {"asked for", "asked for"}, RCWrite: {"off", "off"},
		RCRead: {"asked for", "off"},
	} {
		near, far := specs(operation, "192.0.2.1", "192.0.2.2")
		f := connect(t, open(t, node, near), open(t, node, far))
		if got := [2]string{setting(f.prober, "relaxed ordering"), setting(f.reflector, "relaxed ordering")}; got != want {
			t.Errorf("%s has the relaxed ordering %q", operation, got)
		}
	}
}
