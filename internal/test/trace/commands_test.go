package tracetest

import (
	"fmt"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// Noise only adds, so each part of the command's time must hold what was put there.
func TestTheCommandsTimeIsAccountedFor(t *testing.T) {
	t.Parallel()
	const step = 300e6
	p := newPingPong(t, false)
	p.serve(pingPort, "-b -e 1 -d 100000000")
	// The first SYN is lost, which costs a second.
	p.start(p.Reflector, "%s 'add table ip t; add chain ip t c { type filter hook input priority 0; }; "+
		"add rule ip t c tcp dport %d tcp flags == syn numgen inc mod 100 == 0 drop'", testenv.Program(t,
		"nft"), pingPort).Expect(0)
	p.start(p.Reflector, "socat TCP-LISTEN:%d 'SYSTEM:sleep 0.3; echo hello'", proxyPort+1)
	p.awaitListener(p.Reflector, proxyPort+1)
	p.write("command", fmt.Sprintf("#!/bin/sh\nsleep 0.3; %s; socat -u TCP:%s:%d -",
		p.ping(pingPort, "-b -n 3 -t 150000000"), p.server, proxyPort+1))
	said := p.start(p.Prober, "rawlat trace --json-file out.json -- ./command").
		Expect(0, "Where the command's time went", "The turns one by one").Err()
	r := p.jsonFile("out.json")
	least := map[string]float64{"unconnected": step, "connecting": 1e9, "in_turns": step, "between": step,
		"waiting": step * 0.9}
	for part, want := range least {
		if r.Elapsed[part] < 0.99*want {
			t.Errorf("%s is %.0f ns, and should be %.0f or more", part, r.Elapsed[part], want)
		}
	}
	if len(r.Elapsed) != len(least) || len(r.Turns) != 3 || r.Turns[2].RTT < 0.99e8 || len(r.Outages) > 0 ||
		!strings.HasPrefix(said, "command ran for") {
		t.Errorf("%v; %+v\n%s", r.Elapsed, r.Turns, said)
	}
}

func TestAWorkerThatDialsIsReadBothWays(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	p.serve(pingPort, "-b -R -n 40 -t 20000000")
	_, r := p.both(pingPort, "%s", p.ping(pingPort, "-b -R"))
	if back := r.only("backwards").joined(t, 40); back.RTT.Min > 5e6 || r.busiest(t).RTT.Min < 19e6 ||
		!r.has(notice.BothReadings) {
		t.Errorf("%+v", r.Series)
	}
}

// tlsServer answers each connection's one request after 20 ms. OpenSSL sends two session tickets after the handshake.
const tlsServer = `import socket, ssl, sys, time
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.minimum_version = ssl.TLSVersion.TLSv1_3
context.load_cert_chain("cert", "key")
listener = socket.create_server(("", int(sys.argv[1])))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print("listening", flush=True)
while True:
    with context.wrap_socket(listener.accept()[0], server_side=True) as client:
        client.recv(4096)
        time.sleep(0.02)
        client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 3000\r\n\r\n" + bytes(3000))
`

func TestOneRequestAfterEachTLSHandshake(t *testing.T) {
	t.Parallel()
	const requests, inServer = 30, 20e6
	p := newPair(t, false)
	p.makeCertificate()
	p.start(p.Reflector, "%s %s %d", testenv.Program(t, "/usr/bin/python3"), p.write("server.py", tlsServer),
		tlsPort).Await("listening")
	_, r := p.both(tlsPort, "curl -sSfk --noproxy '*' -o /dev/null 'https://%s:%d/?[1-%d]'", p.server, tlsPort,
		requests)
	found := slices.DeleteFunc(r.Series, func(s series) bool { return s.Size < 3000 })
	if len(found) != 1 || found[0].Sent != requests || found[0].Segments["reflector turnaround"].Min < 0.99*inServer {
		t.Error(p.start(nil, "rawlat report client.rawlat server.rawlat").Expect(0).Out(), r.Warnings)
	}
}

func (p *pair) startPostgres(port int) (bin string) {
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(servers) == 0 {
		testenv.Skip(p.t, "needs PostgreSQL's server")
	}
	bin = filepath.Dir(servers[0])
	nobody, err := user.Lookup("nobody")
	rig.Must(p.t, err)
	id, _ := strconv.Atoi(nobody.Uid)
	rig.Must(p.t, os.Mkdir(filepath.Join(p.dir, "db"), 0o700))
	rig.Must(p.t, os.Chown(filepath.Join(p.dir, "db"), id, -1))
	asNobody := fmt.Sprintf("setpriv --reuid %d --regid %s --clear-groups --pdeathsig keep %s", id, nobody.Gid, bin)
	p.start(nil, "%s/initdb -N -D db -U postgres -A scram-sha-256 --pwfile %s", asNobody,
		p.write("password", "secret")).Expect(0)
	p.shell(nil, "echo host all all all scram-sha-256 >db/pg_hba.conf")
	server := p.start(p.Reflector, "%s/postgres -D db -h '*' -p %d -k '' -F", asNobody, port).Await("ready to accept")
	p.t.Cleanup(func() { // unlike a kill, this ends its children and frees its shared memory
		server.Send(syscall.SIGINT)
		server.Expect(0)
	})
	return bin
}

// Half of a login's time is the client's own, as it works out its proof between two turns.
func TestALoginForEachQuery(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const port, queries = 7432, 30
	p := newPair(t, false)
	bin := p.startPostgres(port)
	_, r := p.both(port, "env PGPASSWORD=secret %s/pgbench -n -C -t %d -f %s -h %s -p %d -U postgres postgres",
		bin, queries, p.write("query.sql", "select 1;"), p.server, port)
	joined, longestBetween := 0, 0.0
	for _, s := range r.Series {
		joined += s.Sent
		if between := s.Spans["between turns"]; between != nil {
			longestBetween = max(longestBetween, between.Max)
		}
	}
	const turnsOfALogin = 4 // is there TLS; who; and the two of SCRAM
	if joined < queries*(turnsOfALogin+1) || r.has(notice.EdgeTurns) || r.Elapsed["between"] < queries*500e3 ||
		longestBetween < 500e3 {
		t.Errorf("%d turns; %v; %q", joined, r.Elapsed, r.Warnings)
	}
}

func TestTheHooksCostIsTakenOutAndSaid(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	r := p.pingVia(p.server, pingPort, 500)
	s := r.joined(t, 500)
	if taken := s.Instrumented.Min - s.RTT.Min; s.Instrument.Estimate < 500 ||
		math.Abs(taken-s.Instrument.Estimate) > 10 || !r.has(notice.TraceCost) {
		t.Errorf("%.0f ns are said to be taken out, and %.0f are", s.Instrument.Estimate, taken)
	}
	p.start(nil, "rawlat report %s %s", onClient, onServer).Expect(0, "Taken out of every figure", "between turns")
}

func TestARefusalToLoadNamesItsCause(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	p.start(p.Prober, "prlimit --nofile=16 rawlat trace -- true").Expect(1, "ulimit -n")
	p.start(p.Prober, "setpriv --bounding-set=-bpf,-sys_admin --inh-caps=-all rawlat trace -- true").Expect(1,
		"CAP_BPF")
}
