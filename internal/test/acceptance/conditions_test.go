package acceptance

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestCompareRecoversTheSwitch(t *testing.T) {
	testenv.Root(t)
	dir := rig.OpenDir(t)
	const flags = "--layers eth --sizes 64,512,1400 --wait block --rounds 2 --count 200 --repeat 3 --no-switch-stamps -o"
	direct := filepath.Join(dir, "direct")
	rig.Lab(t, "--topology direct", flags, direct).Expect(0)
	for _, c := range []struct {
		inject string
		at64   time.Duration
		mode   string
	}{{"200us", 200 * time.Microsecond, "cut-through"}, {"200us+80ns/B", 206 * time.Microsecond, "store-and-forward"}} {
		switched := filepath.Join(dir, c.mode)
		rig.Lab(t, "--inject switch="+c.inject, flags, switched).Expect(0)
		var found struct {
			Series []struct {
				Crossing struct{ Estimate, Low, High *float64 } `json:"crossing_ns"`
			}
			Forwarding []struct{ Mode string }
		}
		// 80 ns a byte is 100 Mbit/s.
		out := rig.Start(t, nil, rig.Rawlat(t, "compare --switch --link 100M --json", direct, switched)).Expect(0).Out()
		rig.Must(t, json.Unmarshal([]byte(out), &found))
		crossing := found.Series[0].Crossing
		near(t, "a crossing", time.Duration(*crossing.Estimate), c.at64, 20*time.Microsecond)
		if crossing.Low == nil || crossing.High == nil || found.Forwarding[0].Mode != c.mode {
			t.Errorf("with %s injected:\n%s", c.inject, out)
		}
	}
}

func TestOpenLoopShowsAStall(t *testing.T) {
	n, server := rig.Serving(t)
	for _, schedule := range []string{"--layers udp", "--layers tcp --poisson"} {
		// One round of two seconds: the stall delays some 120 of 4,000 exchanges by 40 ms or more, and p99 takes 40.
		run := n.Run("--rate 2000 --count 4000 --rounds 1 --stamps none --wait block", schedule)
		rig.Eventually(t, "the header", func() bool { header, _ := run.Rounds(); return header.Format > 0 })
		time.Sleep(500 * time.Millisecond)
		server.Send(syscall.SIGSTOP)
		time.Sleep(100 * time.Millisecond)
		server.Send(syscall.SIGCONT)
		s := run.Expect(0).Summary().Series[0]
		if p99 := s.RTT.P99.Value.Duration(); p99 < 40*time.Millisecond || p50(s.RTT) > 10*time.Millisecond || s.Lost > 0 || s.Rate < 1700 || s.Rate > 2300 {
			t.Errorf("%s: p50 %v, p99 %v, lost %d, %v a second", s.ID, p50(s.RTT), p99, s.Lost, s.Rate)
		}
	}
}

func TestKernelLoadFillsTheRightQueue(t *testing.T) {
	for _, bottleneck := range []string{"host", "switch"} {
		n, _ := rig.Serving(t)
		n.Serve(n.Middle)
		rig.Must(t, n.Prober.Sysctl("ipv4/tcp_congestion_control", "reno")) // BBR lets a queue run empty
		const shaper = " root tbf rate 20mbit burst 8kb latency 50ms"
		if bottleneck == "host" {
			n.Shell(n.Prober, "tc qdisc add dev lab0"+shaper)
		} else {
			n.Shell(n.Middle, "tc qdisc add dev port1"+shaper)
		}
		summary := n.Measure("--layers udp --load=0,2 --pause 2ms --wait block --rounds 2 --count 60 --via", n.MiddleAddress.String())
		idle, loaded := summary.Series[0], summary.Series[1]
		queue := func(s *analysis.Series) time.Duration { return p50(s.Segments.Named("prober queue")) }
		grown := map[string]time.Duration{"host": queue(loaded) - queue(idle), "switch": p50(loaded.Switch) - p50(idle.Switch)}
		total := p50(loaded.RTT) - p50(idle.RTT)
		if total < time.Millisecond || grown[bottleneck] < total/2 || grown["host"]+grown["switch"]-grown[bottleneck] > total/4 {
			t.Errorf("with the bottleneck in the %s, the round trip grew by %v: %v", bottleneck, total, grown)
		}
		if idle.Load != 0 || loaded.Load < 5e6 || loaded.Load > 25e6 {
			t.Errorf("the load is %v idle and %v loaded", idle.Load, loaded.Load)
		}
	}
}

func TestPairs(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Run("--pairs 64 --cpu 0-1").Expect(1, "spinning threads need a core each", "--oversubscribe")
	run := n.Run(layers, "--pairs 1,11 --wait block --rounds 2 --count 2200").Expect(0)
	wantExactSums(t, run)
	for _, s := range run.Summary().Series {
		if _, known := s.RunQueue[record.Reflector]; s.Sent != 2200 || s.Lost != 0 || !known {
			t.Errorf("%s: sent %d, lost %d, run queue %v", s.ID, s.Sent, s.Lost, s.RunQueue)
		}
		wantSplit(t, s)
	}
}

func TestSweep(t *testing.T) {
	summary := rig.Lab(t, "--layers udp,tcp --sizes 1,16..4M --wait block --rounds 2 --count 44").Expect(0, "raised to that", "udp carries at most").Summary()
	largest := map[record.Layer]record.Size{}
	for _, s := range summary.Series {
		if largest[s.Layer] = s.Size; s.Size < 16 || s.Lost > 0 || s.Bandwidth <= 0 {
			t.Errorf("%s: lost %d, bandwidth %v", s.ID, s.Lost, s.Bandwidth)
		}
	}
	if largest[record.UDP] != 32<<10 || largest[record.TCP] != 4<<20 || len(summary.Fits) != 2 {
		t.Errorf("the layers went as far as %v, with %d fits", largest, len(summary.Fits))
	}
}

// Neither end can take a whole message of this size without the other reading.
func TestOpenLoopOfLargeMessagesDoesNotDeadlock(t *testing.T) {
	if s := rig.Lab(t, "--layers tcp --sizes 16M --rate 1000 --wait block --rounds 2 --count 12").Expect(0).Summary().Series[0]; s.Sent != 12 || s.Lost != 0 {
		t.Errorf("sent %d, lost %d", s.Sent, s.Lost)
	}
}

func TestDuration(t *testing.T) {
	summary := rig.Lab(t, "--layers udp --wait block --stamps socket --duration 1s").Expect(0).Summary()
	if summary.Partial || summary.Rounds < 10 || summary.Series[0].Sent < 20 {
		t.Errorf("partial %v, %d rounds, %d sent", summary.Partial, summary.Rounds, summary.Series[0].Sent)
	}
	summary = rig.Lab(t, endless, "--layers udp --stamps socket --duration 200ms").Expect(0).Summary()
	if summary.Partial || summary.Series[0].Sent >= 1_000_000 {
		t.Errorf("with a count too: partial %v, %d sent", summary.Partial, summary.Series[0].Sent)
	}
}

func TestDSCPMarksBothDirections(t *testing.T) {
	for family, ipv6 := range map[string]bool{"ip": false, "ip6": true} {
		n := rig.New(t, netlab.Switched, ipv6)
		n.Serve(n.Reflector)
		n.Shell(n.Middle, "nft add table netdev t")
		for _, port := range []string{"port0", "port1"} {
			n.Shell(n.Middle, fmt.Sprintf("nft add chain netdev t %s { type filter hook ingress device %[1]s priority 0 ; }", port))
			for _, match := range []string{"meta l4proto udp", "tcp flags & psh != 0", "tcp flags & syn != 0"} {
				n.Shell(n.Middle, fmt.Sprintf("nft add rule netdev t %s %s dscp 46 %s counter", port, family, match))
			}
		}
		n.Measure(brief, "--layers udp,tcp,handshake --dscp 46")
		rules := n.Shell(n.Middle, "nft list ruleset")
		if marked := regexp.MustCompile(`packets \d{3,}`).FindAllString(rules, -1); len(marked) != 6 {
			t.Errorf("not every probe is marked:\n%s", rules)
		}
	}
}

func TestHardwareStampsAreRefusedOnVeth(t *testing.T) {
	n, _ := rig.Serving(t)
	if run := n.Run("--stamps hardware --layers udp").Expect(1, "lab0 has no hardware timestamps", "--stamps auto"); strings.Contains(run.Out(), "NaN") {
		t.Error(run.Out())
	}
	n.Run("--stamps hardware").Expect(1, "lab0 has no hardware timestamps")
}

func TestHandshakesAgainstAnyServer(t *testing.T) {
	n := rig.New(t, netlab.Switched, false)
	var listener net.Listener
	rig.Must(t, n.Reflector.Do(func() (err error) { listener, err = net.Listen("tcp4", ":8080"); return err }))
	defer listener.Close()
	var accepted atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted.Add(1)
			_ = conn.Close()
		}
	}()
	against := func(port, flags string) *rig.Process {
		return rig.Start(t, n.Prober, rig.Rawlat(t, "run --peer tcp", n.ReflectorAddress.String()+port, flags))
	}
	began := time.Now()
	s := against(":8080", "--count 44").Expect(0).Summary().Series[0]
	if s.Layer != record.Handshake || s.Lost != 0 || s.StampedShare < 0.9 || s.Spans.Named("SYN to SYN-ACK") == nil || s.Components.Network != nil {
		t.Errorf("%s: lost %d, share %v, spans %v, components %+v", s.ID, s.Lost, s.StampedShare, s.Spans, s.Components)
	}
	if rate := float64(accepted.Load()) / time.Since(began).Seconds(); accepted.Load() > 50 || rate > 21 {
		t.Errorf("the server got %d connections, %v a second", accepted.Load(), rate)
	}
	against(":8081", "").Expect(1, "connection refused", "check that the port is open")
}
