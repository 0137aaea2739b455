package session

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
	"log/slog"
	"math/big"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/control"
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
func onLoopback(t testing.TB, layers ...probe.Layer) Target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, ended := Server{Key: control.NewKey(), Layers: layers, Ports: probe.Ports{First: 23000, Last: 23999}}, make(chan error)
	go func() { ended <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { must(t, <-ended) })
	return Target{Address: listener.Addr().String(), Key: server.Key}
}

var quick = Plan{Layers: []probe.Layer{socket.UDP{}}, Count: 20, Rounds: 2, Wait: record.Block, Stamps: record.SourceNone}

func discard(record.Entry) error { return nil }

// client speaks the protocol step by step.
type client struct {
	*remote
	t testing.TB
}

func connect(t testing.TB, target Target) client {
	r, err := dial(t.Context(), target.Address, target.Key, func(error) {})
	must(t, err)
	t.Cleanup(r.close)
	return client{r, t}
}

func (c client) ask(q request) (response, error) { return c.call(c.t.Context(), q) }

func (c client) must(q request) response {
	c.t.Helper()
	answer, err := c.ask(q)
	must(c.t, err)
	return answer
}

func greeting(stamps record.Source) request {
	return request{Hello: &hello{Protocol: protocolVersion, Name: "first", Role: record.Reflector, Stamps: stamps, Threads: 1}}
}

const token = 0x1234

// openUDP returns the port of a flow whose peer is the given socket.
func (c client) openUDP(peer net.PacketConn) uint16 {
	opened := c.must(request{Open: &openRequest{Flow: 1, Layer: record.UDP, Token: token, MaxSize: 64, Wait: record.Block}})
	c.must(request{Connect: &connectRequest{Flow: 1, Address: socket.PortAddress(peer.LocalAddr().(*net.UDPAddr).AddrPort().Port())}})
	return binary.BigEndian.Uint16(opened.Address)
}

func oneBatch(change func(*probe.Schedule)) request {
	schedule := probe.Schedule{Size: 64, Count: 100, Patience: time.Minute}
	change(&schedule)
	return request{Start: &order{Stamps: everyPoint, Tasks: []task{{Flow: 1, Schedule: schedule}}}}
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
	err := Run(t.Context(), onLoopback(t), quick, func(entry record.Entry) error {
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
	wantError(t, Run(t.Context(), wrong, quick, discard), "holds another key")

	// An impostor would not check the server, so the server must check it.
	for _, certificates := range [][]tls.Certificate{nil, {strangersCertificate(t)}} {
		conn, err := tls.Dial("tcp", target.Address, &tls.Config{InsecureSkipVerify: true, Certificates: certificates})
		must(t, err)
		_ = control.Send(&control.Conn{Conn: conn}, greeting(record.SourceNone))
		_, err = control.Receive[response](conn, maxResponse)
		if _ = conn.Close(); err == nil {
			t.Errorf("a client with %d foreign certificates got an answer", len(certificates))
		}
	}
	must(t, Run(t.Context(), target, quick, discard))
}

func strangersCertificate(t *testing.T) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.CreateCertificate(nil, &x509.Certificate{SerialNumber: big.NewInt(1)}, &x509.Certificate{}, public, private)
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
		framed(`{"collect":true}`):          "must begin with hello",
		framed(`{"hello":{"protocol":99,"version":"9.9.9"}}`): "the prober 9.9.9 (protocol 99): install the same release",
		framed(`{"hello":{"protocol":1,"role":"king"}}`):      "cannot take the role",
		framed(`{"hello":{"protocol":1,"role":"reflector"}}`): "number of pairs",
	} {
		c := connect(t, target)
		_, err := io.WriteString(c.conn, message)
		must(t, err)
		if _, open := <-c.answers; open {
			t.Errorf("the session goes on after %.20q", message)
		}
		wantError(t, c.err, says)
	}
	must(t, Run(t.Context(), target, quick, discard))
}

func TestPlansPastTheLimitsAreRefused(t *testing.T) {
	c := connect(t, onLoopback(t))
	c.must(greeting(record.SourceNone))
	_, err := c.ask(request{Open: &openRequest{Layer: record.TCP, MaxSize: maxSize + 1}})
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
	strangers := []*net.UDPConn{udpSocket(t, "127.0.0.1:0"), udpSocket(t, strings.Replace(peer.LocalAddr().String(), ".1:", ".2:", 1))}
	listener := c.must(request{Open: &openRequest{Flow: 2, Layer: record.Handshake, MaxSize: 64}})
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
		conn, err := dialer.DialTCP(t.Context(), "tcp", netip.MustParseAddrPort(source), netip.AddrPortFrom(reflector.Addr(), binary.BigEndian.Uint16(listener.Address)))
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
	wantError(t, Run(t.Context(), target, quick, discard), "busy with first (127.0.0.1) since")
	time.AfterFunc(200*time.Millisecond, first.close)
	must(t, Run(t.Context(), target, quick, discard))
}

func TestSilentProberIsDroppedAndToldWhy(t *testing.T) {
	usual := idleLimit
	idleLimit = 300 * time.Millisecond
	t.Cleanup(func() { idleLimit = usual })
	target := onLoopback(t)
	wantError(t, Run(t.Context(), target, quick, func(entry record.Entry) error {
		if entry.Header != nil {
			connect(t, target).must(greeting(record.SourceNone)) // gets its turn when the first has lost it
		}
		return nil
	}), "the prober was silent for 300ms")
}

func TestAnAdapterThatStampsNothingIsNamed(t *testing.T) {
	hosts := []record.Host{{Role: record.Prober, Name: "near"}, {Role: record.Reflector, Name: "far"}, {Role: record.Observer}}
	var columns record.Columns
	for _, place := range []record.Place{
		{Host: record.Prober, Direction: record.Request, Point: record.NICOut}, {Host: record.Prober, Direction: record.Reply, Point: record.NICIn},
		{Host: record.Reflector, Direction: record.Request, Point: record.NICIn}, {Host: record.Reflector, Direction: record.Reply, Point: record.NICOut},
	} {
		wantError(t, checkNICs(hosts, columns), map[record.Role]string{record.Prober: "near offers", record.Reflector: "far offers"}[place.Host])
		columns = append(columns, record.Column{Place: place, Stamps: []record.Stamp{1}})
	}
	must(t, checkNICs(hosts, columns))
}

func TestSessionsLeaveNothingOnTheHeap(t *testing.T) {
	testenv.Slow(t)
	target := onLoopback(t)
	after := func(sessions int) (live int64, goroutines int) {
		for range sessions {
			must(t, Run(t.Context(), target, quick, discard))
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
	for _, q := range []request{
		{Open: &openRequest{Flow: 1, Layer: record.UDP, MaxSize: 64, Wait: record.Block}}, {Connect: &connectRequest{Flow: 1, Address: []byte{0, 9}}},
		{Attach: &attachRequest{}}, oneBatch(func(*probe.Schedule) {}), {Collect: true}, {Detach: true},
		{Start: &order{Window: 64, Tasks: oneBatch(func(*probe.Schedule) {}).Start.Tasks}}, {Watch: &watchRequest{Rows: []stretch{{0, 9}}}},
		{Fetch: &fetchRequest{Rows: []stretch{{0, 9}}, Stamped: true}}, {Collect: true}, {Release: []flowID{1}},
	} {
		must(f, json.NewEncoder(&seed).Encode(q))
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, lines []byte) {
		loopback := netip.MustParseAddr("127.0.0.1")
		h := newServerSession(&Server{Layers: SocketLayers(), Log: slog.New(slog.DiscardHandler)}, &hello{})
		h.overdue = time.NewTimer(time.Hour)
		h.local = &localHost{
			host: record.Host{Role: record.Reflector, Stamps: record.SourceSocket}, address: loopback, peer: loopback, flows: map[flowID]*flow{},
		}
		defer h.close()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		for line := range bytes.Lines(lines) {
			var q request
			if json.Unmarshal(line, &q) == nil {
				answer, _ := h.answer(ctx, q)
				if _, err := json.Marshal(answer); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}

// FuzzHarvest checks that whatever a server returns makes an error or a batch that can be written.
func FuzzHarvest(f *testing.F) {
	f.Add([]byte(`{"yields":[{"own":[{"host":"reflector","direction":"reply","point":"user_send","deltas":[1,null]}],
		"watched":{"keys":[5],"columns":[{"host":"reflector","direction":"request","point":"dev_in","deltas":[1,2]}]}}]}`), true)
	f.Fuzz(func(t *testing.T, text []byte, handshake bool) {
		var far batchResult
		if json.Unmarshal(text, &far) != nil {
			return
		}
		own := &probe.Batch{Schedule: probe.Schedule{Count: 2, Warmup: 1}, Role: record.Prober}
		own.Column(record.Request, record.UserSend)[1], own.Column(record.Reply, record.UserRecv)[1] = 1, 2
		if handshake {
			own.Cookies = []uint64{1, 2}
		}
		var batch record.Batch
		results := map[record.Role]*batchResult{record.Prober: {Pairs: []pairResult{{Own: own.Columns}}}, record.Reflector: &far}
		if join(&batch, []*probe.Batch{own}, results) == nil {
			if _, err := json.Marshal(batch); err != nil || len(roundTrips(batch)) != 1 {
				t.Fatalf("%v in %+v", err, batch)
			}
		}
	})
}
