package mesh

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

var key = rawlat.NewKey()

func listen(t testing.TB) (net.Listener, netip.AddrPort) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener, netip.MustParseAddrPort(listener.Addr().String())
}

func serve(t testing.TB, server rawlat.Server) netip.AddrPort {
	return serveBy(t, server.Serve)
}

func serveBy(t testing.TB, serve func(context.Context, net.Listener) error) netip.AddrPort {
	listener, address := listen(t)
	var done sync.WaitGroup
	ctx := t.Context() // which a fuzz test may not ask for once it is fuzzing
	done.Go(func() { _ = serve(ctx, listener) })
	t.Cleanup(done.Wait)
	return address
}

func serveAgent(t testing.TB) netip.AddrPort {
	return serveBy(t, func(ctx context.Context, l net.Listener) error {
		return Serve(ctx, rawlat.Server{Key: key}, l, nil)
	})
}

func enlisted(t *testing.T, address netip.AddrPort) *node {
	n := (&coordinator{Config: Config{Deadline: time.Minute}}).enlist(t.Context(), key, Member{Address: address.String()})
	t.Cleanup(func() { n.lose(nil) })
	return n
}

func taskAgainst(server netip.AddrPort) *agent.Task {
	return &agent.Task{Server: server, Layer: record.UDP, Size: 64, Count: 30, Wait: record.Block}
}

// next returns a task's error, why the node is lost, "ready" or "measured".
func (n *node) next() string {
	select {
	case report := <-n.reports:
		if report.Ready {
			return "ready"
		} else if report.Outcome.Pair != nil {
			return "measured"
		}
		return report.Outcome.Error
	case <-n.alive.Done():
		return context.Cause(n.alive).Error()
	}
}

func want(t *testing.T, n *node, order agent.Order, phrase string) {
	t.Helper()
	n.order(order)
	if got := n.next(); !strings.Contains(got, phrase) {
		t.Fatalf("got %q, want %q", got, phrase)
	}
}

func TestAnAgentChecksItsTasks(t *testing.T) {
	peer, n := serveAgent(t), enlisted(t, serveAgent(t))
	foreign, foreignAddress := listen(t)
	go func() {
		for conn, err := foreign.Accept(); err == nil; conn, err = foreign.Accept() {
			_ = conn.Close()
		}
	}()
	for phrase, change := range map[string]func(*agent.Task){
		"has no layer":        func(task *agent.Task) { task.Layer = "icmp" },
		"must name one":       func(task *agent.Task) { task.Server = netip.AddrPort{} },
		"limits on exchanges": func(task *agent.Task) { task.Count = agent.MaxCount + 1 },
		"or time":             func(task *agent.Task) { task.Duration = time.Hour },
		"the count must be":   func(task *agent.Task) { task.Count = -1 },
		"a size must be":      func(task *agent.Task) { task.Size = 1 << 40 },
		"no way of waiting":   func(task *agent.Task) { task.Wait = "doze" },
		"holds another key":   func(task *agent.Task) { task.Server = serve(t, rawlat.Server{Key: rawlat.NewKey()}) },
		"does not answer as":  func(task *agent.Task) { task.Server, task.Layer = foreignAddress, record.Handshake },
	} {
		task := taskAgainst(peer)
		change(task)
		want(t, n, agent.Order{Task: task}, phrase)
	}
	want(t, n, agent.Order{Task: taskAgainst(peer)}, "ready")
	want(t, n, agent.Order{Go: true}, "measured")
	want(t, n, agent.Order{Pin: []int{-1}}, "may run only on CPUs")
	want(t, enlisted(t, serve(t, rawlat.Server{Key: key})), agent.Order{Ping: true}, "does not probe for others")
}

func TestAnAgentDoesOneThingAtATime(t *testing.T) {
	t.Parallel()
	a, b := serveAgent(t), serveAgent(t)
	prober, reflector, third := enlisted(t, a), enlisted(t, b), enlisted(t, serveAgent(t))
	want(t, prober, agent.Order{Task: taskAgainst(b)}, "ready")
	third.order(agent.Order{Task: taskAgainst(a)})
	want(t, reflector, agent.Order{Task: taskAgainst(third.address)}, "it is busy")
	if got := third.next(); !strings.Contains(got, "busy with a mesh") {
		t.Errorf("a server that is probing answered another prober with %q", got)
	}
	want(t, enlisted(t, a), agent.Order{Ping: true}, "part of a mesh already")
	prober.order(agent.Order{Task: taskAgainst(b)})
	<-prober.alive.Done()
	if context.Cause(prober.alive).Error() != "a task is running" {
		t.Errorf("a second task ended the enlistment with %q", context.Cause(prober.alive))
	}
}

func TestAReflectorIsFreedWhenItsProberOrTheCoordinatorGoes(t *testing.T) {
	b := serveAgent(t)
	reflector, other := enlisted(t, b), enlisted(t, serveAgent(t))
	for _, free := range []func(prober *node){
		func(prober *node) { prober.order(agent.Order{Go: true}); prober.lose(nil) },
		func(*node) { reflector.ask(t.Context(), agent.Order{Drop: true}, time.Minute) },
	} {
		prober, long := enlisted(t, serveAgent(t)), taskAgainst(b)
		long.Count, long.Duration = 0, agent.MaxDuration
		want(t, prober, agent.Order{Task: long}, "ready")
		free(prober)
		want(t, other, agent.Order{Task: taskAgainst(b)}, "ready")
		want(t, other, agent.Order{Go: true}, "measured")
	}
}

// FuzzOrders gives an agent any orders, one a line, but always against a server of this test. It must
// stay fit for the next mesh.
func FuzzOrders(f *testing.F) {
	f.Add([]byte(`{"task":{"layer":"udp","size_bytes":64,"count":3,"wait":"block"}}` + "\n{\"go\":true}\n{\"ping\":true}"))
	f.Add([]byte(`{"pin":[0]}` + "\n" + `{"task":{"layer":"tcp","operation":"x","duration_ns":-1}}` + "\n{\"cancel\":true}\n{\"drop\":true}"))
	address, peer := serveAgent(f), serveAgent(f)
	f.Fuzz(func(t *testing.T, lines []byte) {
		n := enlisted(t, address)
		if n.lost() {
			t.Fatal(context.Cause(n.alive))
		}
		for line := range bytes.Lines(lines) {
			var order agent.Order
			if json.Unmarshal(line, &order) != nil {
				continue
			}
			if order.Task != nil {
				order.Task.Server = peer
			}
			n.order(order)
		}
		n.ask(t.Context(), agent.Order{Ping: true}, time.Minute)
	})
}

func TestTheLargestMeshFitsInAFile(t *testing.T) {
	c := &coordinator{nodes: make([]*node, fabric.MaxNodes)}
	for i := range c.nodes {
		// A host with a dozen RDMA ports has about so many facts.
		facts := slices.Repeat([]record.Fact{{Name: "mlx5_10 port 1 GIDs", Value: strings.Repeat("x", 80)}}, 50)
		host := record.Host{BootID: fmt.Sprint(i), Facts: facts}
		c.nodes[i] = &node{
			alive: t.Context(), address: netip.MustParseAddrPort("198.18.0.1:1"), welcome: agent.Welcome{Host: host},
		}
		c.nodes[i].conn = &control.Conn{Conn: tls.Client(new(net.TCPConn), nil)}
	}
	c.handle = func(entry record.Entry) error {
		_, err := record.NewWriter(io.Discard, *entry.Header)
		return err
	}
	if err := c.open(t.Context(), newSchedule(len(c.nodes), 1, 0), 0); err != nil {
		t.Error(err)
	}
}
