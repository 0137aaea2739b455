package server

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math/big"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/prober"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v, want one with %q", err, phrase)
	}
}

// onLoopback serves until the test ends.
func onLoopback(t testing.TB, layers ...probe.Layer) prober.Target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, ended := Server{Key: control.NewKey(), Layers: layers,
		Ports: probe.Ports{First: 23000, Last: 23999}}, make(chan error)
	go func() { ended <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { must(t, <-ended) })
	return prober.Target{Address: listener.Addr().String(), Key: server.Key}
}

var quick = prober.Plan{
	Layers: []probe.Layer{socket.UDP{}}, Count: 20, Rounds: 2, Wait: record.Block, Stamps: record.SourceNone,
}

func discard(record.Entry) error { return nil }

func run(ctx context.Context, target prober.Target, plan prober.Plan, handle func(record.Entry) error) error {
	return prober.Run(ctx, target, plan, prober.Options{}, handle)
}

// client speaks the protocol step by step.
type client struct {
	*wire.Client
	t testing.TB
}

func connect(t testing.TB, target prober.Target) client {
	r, err := wire.Dial(t.Context(), target.Address, target.Key, func(error) {})
	must(t, err)
	t.Cleanup(r.Close)
	return client{r, t}
}

func (c client) ask(q wire.Request) (wire.Response, error) { return c.Call(c.t.Context(), q) }

func (c client) must(q wire.Request) wire.Response {
	c.t.Helper()
	answer, err := c.ask(q)
	must(c.t, err)
	return answer
}

func greeting(stamps record.Source) wire.Request {
	return wire.Request{
		Hello: &wire.Hello{Release: wire.OwnRelease(), Name: "first", Role: record.Reflector, Stamps: stamps, Threads: 1},
	}
}

const token = 0x1234

// openUDP returns the port of a flow whose peer is the given socket.
func (c client) openUDP(peer net.PacketConn) uint16 {
	opened := c.must(wire.Request{Open: &wire.Open{Flow: 1, Layer: record.UDP, Token: token, MaxSize: 64,
		Wait: record.Block}})
	c.must(wire.Request{Connect: &wire.Connect{Flow: 1,
		Address: socket.PortAddress(peer.LocalAddr().(*net.UDPAddr).AddrPort().Port())}})
	return binary.BigEndian.Uint16(opened.Address)
}

func oneBatch(change func(*probe.Schedule)) wire.Request {
	schedule := probe.Schedule{Size: 64, Count: 100, Patience: time.Minute}
	change(&schedule)
	return wire.Request{Start: &wire.Start{Depth: wire.EveryPoint, Pairs: []wire.Pair{{Flow: 1, Schedule: schedule}}}}
}

func udpSocket(t testing.TB, address string) *net.UDPConn {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestCallerMayStopARun(t *testing.T) {
	enough := errors.New("enough")
	var seen []string
	err := run(t.Context(), onLoopback(t), quick, func(entry record.Entry) error {
		switch {
		case entry.Header != nil:
			seen = append(seen, "header")
		case entry.Round != nil:
			seen = append(seen, "round")
			return enough
		default:
			seen = append(seen, entry.Trailer.Stopped)
		}
		return nil
	})
	if !errors.Is(err, enough) || strings.Join(seen, " ") != "header round enough" {
		t.Errorf("got %v after %v", err, seen)
	}
}

func TestServerAnswersOnlyTheKey(t *testing.T) {
	target := onLoopback(t)
	wrong := target
	wrong.Key = control.NewKey()
	wantError(t, run(t.Context(), wrong, quick, discard), "holds another key")

	// An impostor would not check the server, so the server must check it.
	for _, certificates := range [][]tls.Certificate{nil, {strangersCertificate(t)}} {
		conn, err := tls.Dial("tcp", target.Address, &tls.Config{InsecureSkipVerify: true, Certificates: certificates})
		must(t, err)
		_ = control.Send(&control.Conn{Conn: conn}, greeting(record.SourceNone))
		_, err = control.Receive[wire.Response](conn, wire.MaxResponse)
		if _ = conn.Close(); err == nil {
			t.Errorf("a client with %d foreign certificates got an answer", len(certificates))
		}
	}
	must(t, run(t.Context(), target, quick, discard))
}

func strangersCertificate(t *testing.T) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.CreateCertificate(nil, &x509.Certificate{SerialNumber: big.NewInt(1)}, &x509.Certificate{}, public,
		private)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func TestBadControlMessagesEndOnlyTheirSession(t *testing.T) {
	target := onLoopback(t)
	framed := func(body string) string { return string(binary.BigEndian.AppendUint32(nil, uint32(len(body)))) + body }
	for message, says := range map[string]string{
		"\x7f\xff\xff\xff":                  "over the limit",
		framed("{"):                         "malformed",
		framed(`{"hello":7}`):               "malformed",
		framed(strings.Repeat("[", 60_000)): "malformed",
		framed(`{"ping":true}`):             "must begin with hello",
		framed(`{"hello":{"protocol":99,"version":"9.9.9"}}`): "the prober 9.9.9 (protocol 99): install the same release",
		framed(`{"hello":{"protocol":2,"role":"king"}}`):      "cannot take the role",
		framed(`{"hello":{"protocol":2,"role":"reflector"}}`): "number of pairs",
	} {
		lost := make(chan error, 1)
		c, err := wire.Dial(t.Context(), target.Address, target.Key, func(cause error) { lost <- cause })
		must(t, err)
		_, err = io.WriteString(c.Conn, message)
		must(t, err)
		wantError(t, <-lost, says)
	}
	must(t, run(t.Context(), target, quick, discard))
}

func TestPlansPastTheLimitsAreRefused(t *testing.T) {
	c := connect(t, onLoopback(t))
	c.must(greeting(record.SourceNone))
	_, err := c.ask(wire.Request{Open: &wire.Open{Layer: record.TCP, MaxSize: wire.MaxSize + 1}})
	wantError(t, err, "limits")
	c.openUDP(udpSocket(t, "127.0.0.1:0"))
	for says, change := range map[string]func(*probe.Schedule){
		"cannot carry 65 bytes": func(s *probe.Schedule) { s.Size = 65 },
		"cannot carry -1 bytes": func(s *probe.Schedule) { s.Size = -1 },
		"from 1 to 16000":       func(s *probe.Schedule) { s.Count = 1 << 40 },
		"of warm-up":            func(s *probe.Schedule) { s.Warmup = -1 },
		"limits on time":        func(s *probe.Schedule) { s.Patience = time.Hour },
		"on time":               func(s *probe.Schedule) { s.Delay = time.Second },
	} {
		_, err := c.ask(oneBatch(change))
		wantError(t, err, says)
	}
	c.must(oneBatch(func(*probe.Schedule) {}))
}

func TestOnlyThePeersProbesAreAnswered(t *testing.T) {
	c := connect(t, onLoopback(t))
	c.must(greeting(record.SourceNone))
	peer := udpSocket(t, "127.0.0.1:0")
	reflector := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), c.openUDP(peer))
	strangers := []*net.UDPConn{udpSocket(t, "127.0.0.1:0"),
		udpSocket(t, strings.Replace(peer.LocalAddr().String(), ".1:", ".2:", 1))}
	listener := c.must(wire.Request{Open: &wire.Open{Flow: 2, Layer: record.Handshake, MaxSize: 64}})
	c.must(oneBatch(func(*probe.Schedule) {}))
	send := func(from *net.UDPConn, size int, token probe.Token, sequence uint32, kind probe.Kind) {
		message := make([]byte, size)
		probe.PutHeader(message, token, sequence, kind)
		_, err := from.WriteToUDPAddrPort(message, reflector)
		must(t, err)
	}
	for _, stranger := range strangers {
		send(stranger, 64, token, 0, probe.KindRequest)
	}
	send(peer, 64, token+1, 1, probe.KindRequest)
	send(peer, 64, token, 2, probe.KindReply)
	send(peer, 16, token, 3, probe.KindRequest) // its reply would be larger
	send(peer, 64, token, 100, probe.KindRequest)
	send(peer, 64, token, 7, probe.KindRequest)

	// Datagrams are answered in order, so any wrong reply would come before the right one.
	reply := make([]byte, 100)
	must(t, peer.SetReadDeadline(time.Now().Add(time.Minute)))
	n, err := peer.Read(reply)
	if sequence, ok := probe.Sequence(reply, token, probe.KindReply); err != nil || n != 64 || !ok || sequence != 7 {
		t.Errorf("the first reply is %x (%v)", reply[:n], err)
	}
	for _, stranger := range strangers {
		must(t, stranger.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		if _, err := stranger.Read(reply); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a stranger got a reply (%v)", err)
		}
	}
	testenv.Root(t) // recent kernels let nobody else filter a TCP socket
	for source, answered := range map[string]bool{"127.0.0.1:0": true, "127.0.0.2:0": false} {
		dialer := net.Dialer{Timeout: 500 * time.Millisecond}
		conn, err := dialer.DialTCP(t.Context(), "tcp", netip.MustParseAddrPort(source),
			netip.AddrPortFrom(reflector.Addr(), binary.BigEndian.Uint16(listener.Address)))
		if err == nil {
			_ = conn.Close()
		}
		if answered != (err == nil) {
			t.Errorf("a SYN from %s: %v", source, err)
		}
	}
}

func TestSecondProberIsQueuedAndThenToldWhoIsMeasuring(t *testing.T) {
	target := onLoopback(t)
	first := connect(t, target)
	first.must(greeting(record.SourceNone))
	wantError(t, run(t.Context(), target, quick, discard), "busy with first (127.0.0.1) since")
	time.AfterFunc(200*time.Millisecond, first.Close)
	must(t, run(t.Context(), target, quick, discard))
}

func TestSilentProberIsDroppedAndToldWhy(t *testing.T) {
	usual := idleLimit
	idleLimit = 300 * time.Millisecond
	t.Cleanup(func() { idleLimit = usual })
	target := onLoopback(t)
	wantError(t, run(t.Context(), target, quick, func(entry record.Entry) error {
		if entry.Header != nil {
			connect(t, target).must(greeting(record.SourceNone)) // gets its turn when the first has lost it
		}
		return nil
	}), "the prober was silent for 300ms")
}

func TestSessionsLeaveNothingOnTheHeap(t *testing.T) {
	testenv.Slow(t)
	target := onLoopback(t)
	after := func(sessions int) (live int64, goroutines int) {
		for range sessions {
			must(t, run(t.Context(), target, quick, discard))
		}
		time.Sleep(200 * time.Millisecond) // for the server to see the last one go
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc), runtime.NumGoroutine()
	}
	live, goroutines := after(20)
	const sessions = 200
	if liveNow, goroutinesNow := after(sessions); liveNow-live > sessions*512 || goroutinesNow > goroutines+2 {
		t.Errorf("the heap grew by %d bytes, and %d goroutines became %d", liveNow-live, goroutines, goroutinesNow)
	}
}

// FuzzSession feeds a session, after its hello, with requests one a line.
func FuzzSession(f *testing.F) {
	var seed bytes.Buffer
	for _, q := range []wire.Request{
		{Open: &wire.Open{Flow: 1, Layer: record.UDP, MaxSize: 64, Wait: record.Block}},
		{Connect: &wire.Connect{Flow: 1, Address: []byte{0, 9}}},
		{Attach: &wire.Attach{}}, oneBatch(func(*probe.Schedule) {}), {Collect: &wire.Collect{Last: true}}, {Detach: true},
		{Start: &wire.Start{Window: 64, Pairs: oneBatch(func(*probe.Schedule) {}).Start.Pairs}},
		{Watch: &wire.Watch{Rows: []record.Rows{{To: 9}}}},
		{Collect: &wire.Collect{Rows: []record.Rows{{To: 9}}, Stamped: true}}, {Collect: &wire.Collect{Last: true}},
		{Release: []wire.FlowID{1}},
	} {
		must(f, json.NewEncoder(&seed).Encode(q))
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, lines []byte) {
		loopback := netip.MustParseAddr("127.0.0.1")
		h := newSession(&NewService(Server{}).Config, 0)
		h.host = local.NewHost(record.Reflector, record.Path{Address: loopback}, nil)
		h.host.Peer, h.host.Stamps = loopback, record.SourceSocket
		defer h.close()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		for line := range bytes.Lines(lines) {
			var q wire.Request
			if json.Unmarshal(line, &q) == nil {
				answer := h.answer(ctx, q)
				if _, err := json.Marshal(answer); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
