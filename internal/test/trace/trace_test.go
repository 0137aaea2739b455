package tracetest

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

func newPingPong(t testing.TB, ipv6 bool) *pair {
	p := newPair(t, ipv6)
	p.compile("gcc", "netdb.h", "pingpong")
	return p
}

func (p *pair) serve(port int, flags string) *rig.Process {
	return p.start(p.Reflector, "%spingpong %s %d", p.core(p.Reflector), flags, port).Await("listening")
}

func (p *pair) ping(port int, flags string) string {
	return fmt.Sprintf("pingpong %s %d %s", flags, port, p.server)
}

// Noise only adds, so the least time of a part must hold its delay, and that of no other part may.
func TestDelaysLandInTheirParts(t *testing.T) {
	t.Parallel()
	const inServer, aCrossing = 900e3, 200e3
	const hooks = 10e3 // what is taken out is a typical turn's, and may be more than the quickest one had
	p := newPingPong(t, true)
	injector, err := inject.Into(p.Network, inject.Switch, inject.Delay{Fixed: aCrossing})
	rig.Must(t, err)
	defer injector.Close()
	p.serve(pingPort, fmt.Sprint("-b -d ", int(inServer)))
	_, r := p.both(pingPort, "%s", p.ping(pingPort, "-b -n 200"))
	for name, segment := range r.joined(t, 200).Segments {
		want := map[string]float64{"reflector turnaround": inServer, "network": 2 * aCrossing}[name]
		if segment.Min < want-hooks || segment.Min > want+aCrossing/2 {
			t.Errorf("%s takes at least %.0f ns, want %.0f", name, segment.Min, want)
		}
	}

	t.Run("each host alone", func(t *testing.T) {
		client, server := p.report("client.rawlat"), p.report("server.rawlat")
		c, s := client.busiest(t), server.busiest(t)
		if rest := c.Components["unattributed"]; c.Components["network"] != nil || rest == nil ||
			rest.Min < inServer+2*aCrossing-hooks {
			t.Errorf("the client alone: %s", client.text)
		}
		if s.Components["network"] != nil ||
			math.Abs(s.Segments["reflector turnaround"].Min-r.Series[0].Segments["reflector turnaround"].Min) > hooks {
			t.Errorf("the server alone: %s", server.text)
		}
		if c.Instrumented != r.Series[0].Instrumented || c.JoinedShare+s.JoinedShare != 0 ||
			!client.has(notice.OneEnd) || !server.has(notice.OneEnd) {
			t.Errorf("the client has %+v, and both %+v", c, r.Series[0])
		}
	})
	t.Run("the server named first", func(t *testing.T) {
		if swapped := p.report("server.rawlat client.rawlat"); swapped.busiest(t).RTT != r.Series[0].RTT ||
			!swapped.has(notice.Direction) {
			t.Error(swapped.text)
		}
	})
	t.Run("every medium, and compare", func(t *testing.T) {
		p.start(nil, "sh -c 'mkdir a b && cp client.rawlat server.rawlat a && cp client.rawlat old.rawlat'").Expect(0)
		for _, flags := range []string{"--detail", "--format markdown", "--format latex",
			"--html page.html --figures figures"} {
			p.start(nil, "rawlat report a %s", flags).Expect(0, "transfer")
		}
		p.start(nil, "grep -q 'request transfer' page.html").Expect(0)
		csv := p.start(nil, "rawlat export a").Expect(0, "transfer_ns", "segment_reflector_turnaround_ns").Out()
		if rows := strings.Count(csv, ",stamped,"); rows != r.Series[0].Sent {
			t.Errorf("%d rows for %d turns", rows, r.Series[0].Sent)
		}
		p.both(pingPort, "%s", p.ping(pingPort, "-b -n 50"))
		p.start(nil, "cp client.rawlat server.rawlat b").Expect(0)
		p.start(nil, "rawlat compare a b").Expect(0, "transfer", "network")
		p.start(nil, "rawlat compare old.rawlat client.rawlat").Expect(0, "unattributed")
		if apart := p.report("old.rawlat server.rawlat"); len(apart.Files) != 2 {
			t.Errorf("traces of different connections were joined:\n%s", apart.text)
		}
	})
}

func TestOnlyWhatWasAskedForIsFollowed(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	p.serve(pingPort, "-b")
	p.serve(pingPort+1, "-b -s 300 -d 100000")
	p.start(p.Prober, "%s", p.ping(pingPort+1, "-b -s 300 -n 1000000"))

	// An orphan is a descendant too. The pipe stays open until it has ended.
	_, r := p.both(pingPort, "sh -c '(%s &) | cat'", p.ping(pingPort, "-b -n 100"))
	r.joined(t, 100)
	for _, file := range []string{"client.rawlat", "server.rawlat"} {
		if alone := p.report(file); alone.ConnectionCount != 1 {
			t.Errorf("%s has %d connections", file, alone.ConnectionCount)
		}
	}

	// A connection that is older than both traces, which start at different times.
	server := p.tracePort(pingPort + 1)
	p.start(p.Prober, "rawlat trace --port %d --duration 500ms -o client.rawlat --force", pingPort+1).Expect(0)
	finish(server)
	if s := p.report("client.rawlat server.rawlat").busiest(t); s.Size != 300 || s.JoinedShare < 0.9 ||
		s.Segments["reflector turnaround"].Min < 95e3 {
		t.Errorf("%+v", s)
	}
}

func TestTheClientsPortLeavesItTheClient(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	const clientPort = 40000
	p.start(p.Prober, "sh -c 'echo %d %[1]d >/proc/sys/net/ipv4/ip_local_port_range'", clientPort).Expect(0)
	p.serve(pingPort, "-b -d 300000")
	p.start(p.Prober, "%s", p.ping(pingPort, "-b -n 1000000"))
	p.start(p.Prober, "sh -c 'until ss -Htn state established | grep -q .; do sleep 0.05; done'").Expect(0)
	server := p.tracePort(clientPort)
	p.start(p.Prober, "rawlat trace --port %d --duration 500ms -o client.rawlat --force", clientPort).Expect(0,
		"Only the client")
	finish(server)
	if s := p.report("client.rawlat server.rawlat").busiest(t); s.JoinedShare < 0.9 ||
		s.Segments["reflector turnaround"].Min < 295e3 {
		t.Errorf("%+v", s)
	}
	if info, err := os.Stat(filepath.Join(p.dir, "client.rawlat")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("others can read the trace of a port: %v, %v", info, err)
	}
}

func TestRanksKeepTheirFilesAndRoles(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	const rank = "env SLURM_PROCID=%d SLURM_NTASKS=2 SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 rawlat " +
		"trace -o job.rawlat --force -- %s"
	server := p.start(p.Reflector, rank, 0, fmt.Sprint("pingpong -b -d 300000 ", pingPort)).Await("listening")
	p.start(p.Prober, rank, 1, p.ping(pingPort, "-b -n 50")).Expect(0, "Only the client")
	server.Send(syscall.SIGTERM)
	server.Expect(-1, "Only the server")
	if s := p.report("job.rank1.rawlat job.rawlat").joined(t, 50); s.Segments["reflector turnaround"].Min < 295e3 {
		t.Errorf("turnaround %+v", s.Segments["reflector turnaround"])
	}
}

func TestBothEndsOnOneHost(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	// The command makes a network namespace of its own, as a container does.
	p.write("both", fmt.Sprintf("#!/bin/sh\nip link set lo up; pingpong -b %d & until pingpong -b -n 100 %[1]d ::1; "+
		"do sleep 0.1; done; kill $!", pingPort))
	p.start(p.Prober, "rawlat trace --json-file out.json -- unshare -n ./both").Expect(0)
	p.jsonFile("out.json").joined(t, 100)
}

func TestTheHostFollowsAPortIntoContainers(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	if link, _ := os.Readlink("/proc/self/ns/net"); link != "net:[4026531833]" { // the host's, from Linux 6.18
		t.Log("this is not known to be the host's network namespace")
		return
	}
	const port = 61873 // above the ports of chance, so that only these two namespaces use it
	p.serve(port, "-b")
	trace := p.start(nil, "rawlat trace --port %d --json-file out.json", port).Await("Tracing")
	p.start(p.Prober, "%s", p.ping(port, "-b -n 100")).Expect(0)
	finish(trace)
	p.jsonFile("out.json").joined(t, 100)
}

func TestNATAndLoss(t *testing.T) {
	t.Parallel()
	p := pairOn(t, rig.New(t, netlab.Routed, false))
	p.compile("gcc", "netdb.h", "pingpong")
	testenv.Program(t, "nft")
	// A router in the middle gives the server another address and port for the client.
	p.start(p.Middle, "nft 'add table ip t; add chain ip t c { type nat hook postrouting priority 100; }; "+
		"add rule ip t c masquerade fully-random'").Expect(0)
	p.start(p.Reflector, "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; "+
		"add rule ip t c ip length > 1000 numgen inc mod 200 == 100 drop'").Expect(0)
	p.serve(pingPort, "-b -s 200000")
	_, r := p.both(pingPort, "%s", p.ping(pingPort, "-b -s 200000 -n 200"))
	// A request whose first segment is lost has no transfer, since its first byte comes last.
	if s := r.joined(t, 200); s.Segments["request transfer"].P50 <= 0 || s.Retransmitted == 0 {
		t.Errorf("%+v, and %d retransmitted", s.Segments["request transfer"], s.Retransmitted)
	}
}

func TestLostEventsYieldNoWrongTurn(t *testing.T) {
	testenv.Slow(t)
	p := newPingPong(t, false)
	const flags, delay = "-b -s 500 -p 1", 300e3
	p.serve(pingPort, fmt.Sprint(flags, " -d ", int(delay)))
	server := p.tracePort(pingPort)
	server.Send(syscall.SIGSTOP)
	p.start(p.Prober, "%s",
		p.ping(pingPort, flags+" -n 1000")).Expect(0) // a million events, which is more than the ring holds
	server.Send(syscall.SIGCONT)
	time.Sleep(time.Second)
	finish(server)
	r := p.report("server.rawlat")
	s := r.busiest(t)
	if r.LostEvents == 0 || !r.has(notice.LostEvents) || s.Sent >= 1000 || s.Size != 500 ||
		s.Segments["reflector turnaround"].Min < delay-5e3 {
		t.Error(r.text)
	}
}

func TestExplainNamesTheCause(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	p := newPingPong(t, false)
	victim := p.serve(pingPort, "-b")
	server := p.start(p.Reflector, "rawlat trace --explain --port %d -o server.rawlat", pingPort).Await("Tracing")
	client := p.start(p.Prober, "rawlat trace --explain -o client.rawlat -- sh -c 'echo began; exec %s'",
		p.ping(pingPort, "-b -n 100000000"))
	client.Await("began")
	// The stops are so long that they are most of the time above the median, however busy the machine is.
	for range 3 {
		time.Sleep(500 * time.Millisecond)
		victim.Send(syscall.SIGSTOP)
		time.Sleep(700 * time.Millisecond)
		victim.Send(syscall.SIGCONT)
	}
	time.Sleep(200 * time.Millisecond)
	client.Send(syscall.SIGTERM)
	client.Expect(-1)
	finish(server)
	for _, files := range []string{"client.rawlat server.rawlat", "server.rawlat"} {
		causes := p.report(files).busiest(t).Causes
		// A server that is stopped between two turns holds the next one up all the same.
		if !slices.ContainsFunc(causes,
			func(c cause) bool { return c.Cause == "stopped" && c.Host == "reflector" && c.Share > 0.25 }) {
			t.Errorf("%s: %+v", files, causes)
		}
		p.start(nil, "rawlat report %s --html page.html", files).Expect(0, "stopped")
	}
	if causes := p.report("client.rawlat").busiest(t).Causes; !slices.ContainsFunc(causes,
		func(c cause) bool { return c.Cause == "off-host" && c.Share > 0.25 }) {
		t.Errorf("the client alone: %+v", causes)
	}
	if csv := p.start(nil, "rawlat export .").Expect(0).Out(); !strings.Contains(csv, ",reflector,,stopped\n") {
		t.Error("no row of the CSV has the cause")
	}
}

func TestSSHTracesTheFarEnd(t *testing.T) {
	t.Parallel()
	p := newPingPong(t, false)
	rig.Must(t, os.MkdirAll("/run/sshd", 0o755))
	p.start(nil, "ssh-keygen -q -t ed25519 -f key -N ''").Expect(0)
	key := filepath.Join(p.dir, "key")
	daemon := p.write("sshd_config",
		fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %[1]s.pub\nStrictModes no\nPidFile none\n", key))
	rig.Must(t, os.Chmod(daemon, 0o644))
	p.start(p.Reflector, "%s -D -e -f %s", testenv.Program(t, "sshd"), daemon).Await("listening")
	p.write("ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F /dev/null -i %s -o UserKnownHostsFile=/dev/null -o "+
		"StrictHostKeyChecking=no "+
		"-o BatchMode=yes \"$@\"\n", testenv.Program(t, "ssh"), key))
	p.serve(pingPort, "-b")

	p.start(p.Prober, "rawlat trace --explain --ssh %s -o both.rawlat --json-file out.json -- %s", p.server,
		p.ping(pingPort, "-b -n 100")).Expect(0)
	if r := p.jsonFile("out.json"); r.joined(t, 100).RTT != p.report("both.rawlat").busiest(t).RTT ||
		r.ConnectionCount != 1 {
		t.Errorf("the file differs from the report, or has other connections:\n%s", r.text)
	}

	// Ctrl-C goes to the whole group, ssh included.
	trace := p.start(p.Prober, "setsid rawlat trace --ssh %s --port %d --json-file out.json", p.server,
		pingPort).Await("Tracing")
	p.start(p.Prober, "%s", p.ping(pingPort, "-b -n 50")).Expect(0)
	rig.Must(t, syscall.Kill(-trace.Process.Pid, syscall.SIGINT))
	trace.Expect(0)
	p.jsonFile("out.json").joined(t, 50)

	// A far end that is killed has sent what it had.
	p.write("far", "#!/bin/sh\necho $$ >"+p.dir+"/far.pid; exec "+testenv.Binary(t)+" \"$@\"\n")
	trace = p.start(p.Prober,
		"rawlat trace --ssh %s --remote-path %s/far --port %d -o killed.rawlat --json-file out.json",
		p.server, p.dir, pingPort).Await("Tracing")
	p.start(p.Prober, "%s", p.ping(pingPort, "-b -n 50")).Expect(0)
	rig.Eventually(t, "the far end's events", func() bool {
		far := p.report("killed.rawlat").Series
		return len(far) > 0 && far[0].JoinedShare == 1 && far[0].Sent == 50
	})
	p.shell(nil, "kill -9 $(cat far.pid)")
	trace.Send(syscall.SIGINT)
	if said := trace.Expect(1, "ended early").Err(); strings.Contains(said, "proxy") {
		t.Errorf("a proxy is blamed:\n%s", said)
	}
	p.jsonFile("out.json").joined(t, 50)

	p.start(p.Prober, "rawlat trace --ssh %s --remote-path /no/such/rawlat -- touch ran", p.server).Expect(1,
		"--remote-path")
	p.start(nil, "test -e ran").Expect(1)

	// A stranger who starts to listen while ssh logs in is no descendant.
	p.start(nil, "mv ssh login").Expect(0)
	p.write("ssh", "#!/bin/sh\ntouch waiting; until test -e listening; do sleep 0.05; done; exec ./login \"$@\"\n")
	idle := p.start(p.Prober, "rawlat trace --ssh %s -- sh -c 'echo began; until test -e over; do sleep 0.05; done'",
		p.server)
	p.start(nil, "sh -c 'until test -e waiting; do sleep 0.05; done'").Expect(0)
	p.start(p.Prober, "pingpong -b %d", pingPort).Await("listening")
	p.write("listening", "")
	idle.Await("began")
	p.start(p.Prober, "pingpong -b -n 100 %d ::1", pingPort).Expect(0)
	p.write("over", "")
	idle.Expect(0, "no TCP connection")

	p.write("ssh", "#!/bin/sh\ntouch stalled; exec sleep 600\n")
	stalled := p.start(p.Prober, "rawlat trace --ssh %s --port %d", p.server, pingPort)
	p.start(nil, "sh -c 'until test -e stalled; do sleep 0.05; done'").Expect(0)
	stalled.Send(syscall.SIGTERM)
	stalled.Expect(1, "interrupted before")
}

func TestTheCommandPassesThrough(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	p.write("input", "hello")
	if out := p.start(p.Prober, "rawlat trace -- sh -c 'cat; exit 7' <input").Expect(7,
		"no TCP connection").Out(); out != "hello" {
		t.Errorf("the output is %q", out)
	}
	trapping := p.start(p.Prober,
		`rawlat trace --duration 1ms -- sh -c 'trap "exit 9" TERM; sleep 0.2; echo waiting; while :; do sleep 0.05; done'`)
	trapping.Await("waiting").Send(syscall.SIGTERM)
	trapping.Expect(9)
	if killed := p.start(p.Prober, "rawlat trace -- sh -c 'kill -USR1 "+
		"$$'").Expect(-1); killed.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGUSR1 {
		t.Errorf("it ended by %v", killed.ProcessState)
	}
	p.start(p.Prober, "rawlat trace -o none.rawlat -- no-such-program").Expect(127, "not found")
	p.start(nil, "test -e none.rawlat").Expect(1)
	for _, args := range []string{"", "--duration 1s", "--port 0 -- true", "--port 65536", "--port 1 --duration 0s",
		"--json -- true"} {
		p.start(p.Prober, "rawlat trace %s", args).Expect(2)
	}
}

func TestPrivacy(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	p.startRedis()
	p.both(redisPort, "redis-cli -h %s -p %d -r 30 set key a-secret", p.server, redisPort)
	if text := p.start(nil, "%s client.rawlat server.rawlat", testenv.Program(t, "zstdcat")).Expect(0,
		"packed").Out(); strings.Contains(text, "secret") {
		t.Errorf("a file holds the payload:\n%s", text)
	}
	rig.Start(t, p.Prober, rig.Nobody(rig.Rawlat(t, "trace --port", fmt.Sprint(redisPort), "--duration 1ms"))).Expect(1,
		"needs root")
	p.start(nil, "cp %s raised", testenv.Binary(t)).Expect(0)
	p.start(nil, "%s cap_bpf,cap_perfmon,cap_net_admin=ep raised", testenv.Program(t, "setcap")).Expect(0)
	raised := rig.Command(t, filepath.Join(p.dir, "raised"), "trace --port", fmt.Sprint(redisPort), "--duration 1ms")
	rig.Start(t, p.Prober, rig.Nobody(raised)).Expect(1, "setcap")
}
