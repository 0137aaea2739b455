package conditions

import (
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func wantOutageCounted(t *testing.T, match string, length time.Duration, flags string) *rig.Process {
	n, _ := rig.Serving(t)
	run := probing(t, n, n.Run("--layers udp --rate 100 --wait block", flags))
	least, most := outage(n, match, length)
	summary := run.Expect(0).Summary()
	const interval = 10 * time.Millisecond
	if lost := summary.Series[0].Lost; summary.Partial || lost < int(least/interval)-30 || lost > int(most/interval)+30 {
		t.Errorf("in %v to %v, %d were lost; the warnings are %q", least, most, lost, summary.Warnings)
	}
	if all := exchanges(run, record.UDP); all[len(all)-1].received == record.Missing {
		t.Error("no reply came after the outage")
	}
	return run
}

func wantStallSeen(flags string, stopsProber bool) func(*testing.T) {
	return func(t *testing.T) {
		n, stopped := rig.Serving(t)
		run := n.Run("--wait block", flags)
		if strings.Contains(flags, "--rate") {
			probing(t, n, run)
		} else {
			begun(t, run) // it sends too few probes to be told from its control connection
		}
		if stopsProber {
			stopped = run
		}
		stopped.Send(syscall.SIGSTOP)
		time.Sleep(1500 * time.Millisecond)
		stopped.Send(syscall.SIGCONT)
		summary := run.Expect(0).Summary()
		s := summary.Series[0]
		// A closed loop may be stopped between two batches, when no probe is under way.
		if longest := slices.Max(roundTrips(exchanges(run, s.Layer))); s.Lost > 0 || longest < 1400*time.Millisecond &&
			s.Conditions.Rate > 0 {
			t.Errorf("%d were lost, and the longest took %v", s.Lost, longest)
		}
		if stopsProber && !warns(summary, notice.Stopped) {
			t.Errorf("the warnings are %q", summary.Warnings)
		}
	}
}

func TestAStallIsLatency(t *testing.T) {
	rig.Together(t, map[string]func(*testing.T){
		"udp":         wantStallSeen("--layers udp --rate 500 --count 2000", false),
		"tcp":         wantStallSeen("--layers tcp --rate 500 --count 2000", false),
		"closed loop": wantStallSeen("--layers udp --pause 100ms --count 16 --rounds 1 --stamps none", false),
		"the prober":  wantStallSeen("--layers eth --rate 500 --count 2000", true),
	})
}

func TestARunOutlivesTrouble(t *testing.T) {
	rig.Together(t, map[string]func(*testing.T){
		"probes are dropped": func(t *testing.T) { wantOutageCounted(t, "meta l4proto udp", 2*time.Second, "--duration 9s") },
		"everything is dropped": func(t *testing.T) {
			summary := wantOutageCounted(t, "meta protocol ip", 4*time.Second, "--duration 10s").Summary()
			if !warns(summary, notice.ControlSilent) {
				t.Errorf("the warnings are %q", summary.Warnings)
			}
		},
		"the control connection is reset": func(t *testing.T) {
			n, _ := rig.Serving(t)
			run := probing(t, n, n.Run("--layers udp --rate 100 --count 900 --wait block"))
			n.Shell(n.Reflector, "nft add table ip t { chain c { type filter hook input priority 0 ; "+
				"tcp dport 18700 tcp sport "+proberPort(n, "18700")+" reject with tcp reset ; } ; }")
			if s := run.Expect(0).Summary().Series[0]; s.Sent != 900 || s.Lost > 0 || s.StampedRTT == nil || s.BareRTT == nil {
				t.Errorf("sent %d, lost %d, split %+v", s.Sent, s.Lost, s.StampedRTT)
			}
		},
		"the probes' connection is reset": func(t *testing.T) {
			n, _ := rig.Serving(t)
			run := probing(t, n, n.Run("--layers tcp --rate 100 --duration 9s --wait block"))
			n.Shell(n.Reflector, "nft add table ip t { chain c { type filter hook input priority 0 ; "+
				"tcp sport "+proberPort(n, "18701")+" reject with tcp reset ; } ; }")
			summary, all := run.Expect(0).Summary(), exchanges(run, record.TCP)
			if !warns(summary, notice.Reopened) || time.Duration(all[len(all)-1].received-all[0].sent) < 3*time.Second {
				t.Errorf("%d exchanges were made, with the warnings %q", len(all), summary.Warnings)
			}
		},
		"a fifth of the probes is lost": func(t *testing.T) {
			n, _ := rig.Serving(t)
			run := begun(t, n.Run("--layers udp --duration 4s --wait block"))
			n.Drop("meta l4proto udp numgen inc mod 5 == 0")
			s, all := run.Expect(0).Summary().Series[0], exchanges(run, record.UDP)
			if took := time.Duration(all[len(all)-1].sent - all[0].sent); s.Lost == 0 || took > 6*time.Second {
				t.Errorf("%d were lost, in %v", s.Lost, took)
			}
		},
		"Ctrl-C in a long round": func(t *testing.T) {
			for _, pacing := range []string{"--rate 100", "--pause 10ms"} {
				n, _ := rig.Serving(t)
				run := probing(t, n, n.Run("--layers udp --duration 1h --wait block", pacing))
				time.Sleep(time.Second)
				var now unix.Timespec
				rig.Must(t, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
				run.Send(syscall.SIGINT)
				run.Expect(1, "interrupted")
				if all := exchanges(run, record.UDP); len(all) == 0 ||
					time.Duration(now.Nano()-int64(all[len(all)-1].sent)) > 500*time.Millisecond {
					t.Errorf("with %s, %d exchanges were kept, and not the last", pacing, len(all))
				}
			}
		},
		"stamps that cannot be fetched are missing": func(t *testing.T) {
			n, server := rig.Serving(t)
			run := probing(t, n, n.Run("--layers udp --rate 100 --duration 1h --wait block"))
			time.Sleep(time.Second)
			server.Kill()
			if s := run.Expect(1, "has ended").Summary().Series[0]; s.Switching > s.Sent/2 {
				t.Errorf("%d of %d are put down to switching hooks", s.Switching, s.Sent)
			}
		},
		"a server that goes away": func(t *testing.T) {
			n := rig.New(t, netlab.Switched, false)
			var listener net.Listener
			rig.Must(t, n.Reflector.Do(func() (err error) { listener, err = net.Listen("tcp4", ":8080"); return err }))
			defer listener.Close()
			run := begun(t, rig.Start(t, n.Prober,
				rig.Rawlat(t, "run --peer tcp 198.18.0.2:8080 --rate 100 --count 400 --wait block")))
			rig.Must(t, listener.Close())
			if s := run.Expect(0).Summary().Series[0]; s.Sent != 400 || s.Lost == 0 {
				t.Errorf("sent %d, lost %d", s.Sent, s.Lost)
			}
		},
		"a full backlog": func(t *testing.T) {
			n := rig.New(t, netlab.Switched, false)
			rig.Must(t, n.Reflector.Sysctl("core/somaxconn", "4"))
			var listener net.Listener
			rig.Must(t, n.Reflector.Do(func() (err error) { listener, err = net.Listen("tcp4", ":8080"); return err }))
			defer listener.Close()
			go func() {
				for i, open := 0, true; open; i++ {
					if i%5 == 0 {
						time.Sleep(600 * time.Millisecond)
					}
					conn, err := listener.Accept()
					open = err == nil
					if open {
						_ = conn.Close()
					}
				}
			}()
			run := rig.Start(t, n.Prober,
				rig.Rawlat(t, "run --peer tcp 198.18.0.2:8080 --count 24 --rounds 2 --wait block")).Expect(0)
			if times := roundTrips(exchanges(run, record.Handshake)); len(times) != 24 || slices.Max(times) < time.Second {
				t.Errorf("the handshakes took %v", times)
			}
		},
	})
}

// proberPort returns the prober's port of its connection to one of the reflector's.
func proberPort(n *rig.Net, far string) string {
	local := strings.Fields(n.Shell(n.Prober, "ss -Htn state established dport = :"+far))[2]
	return local[strings.LastIndex(local, ":")+1:]
}

func TestLongSilences(t *testing.T) {
	testenv.Slow(t)
	endless := func(t *testing.T, flags string) (*rig.Net, *rig.Process, *rig.Process) {
		n, server := rig.Serving(t)
		return n, server, n.Run("--layers udp --wait block --count 1M", flags).AwaitRounds(1)
	}
	wantKept := func(t *testing.T, run *rig.Process, says string) {
		if summary := run.Expect(1, says, "are kept").Summary(); !summary.Partial ||
			summary.Series[0].Lost == summary.Series[0].Sent {
			t.Errorf("partial is %v, and %d of %d were lost", summary.Partial, summary.Series[0].Lost, summary.Series[0].Sent)
		}
	}
	rig.Together(t, map[string]func(*testing.T){
		// The kernel gives up on the control connection after 13 s.
		"a duration outlasts one": func(t *testing.T) {
			wantOutageCounted(t, "meta protocol ip", 33*time.Second,
				"--duration 39s")
		},
		"so does a closed loop": func(t *testing.T) {
			n, _ := rig.Serving(t)
			run := n.Run("--layers udp,tcp --pause 5ms --duration 39s --wait block").AwaitRounds(1)
			outage(n, "meta protocol ip", 16*time.Second)
			if summary := run.Expect(0).Summary(); !warns(summary, notice.ControlSilent) {
				t.Errorf("the warnings are %q", summary.Warnings)
			}
			for _, layer := range []record.Layer{record.UDP, record.TCP} {
				if all := exchanges(run, layer); time.Duration(all[len(all)-1].received-all[0].sent) < 30*time.Second {
					t.Errorf("%s did not go on", layer)
				}
			}
		},
		"a stopped peer": func(t *testing.T) {
			_, server, run := endless(t, "--pause 1ms")
			server.Send(syscall.SIGSTOP)
			wantKept(t, run, "has not answered for 30s")
		},
		"a link that is down": func(t *testing.T) {
			n, _, run := endless(t, "--rate 100")
			n.Shell(n.Middle, "ip link set port1 down")
			wantKept(t, run, "for 30")
		},
		"dropped probes": func(t *testing.T) {
			n, _, run := endless(t, "--rate 100")
			n.Drop("meta l4proto udp")
			wantKept(t, run, "give --duration")
		},
		"dropped probes of rates that take turns": func(t *testing.T) {
			n, _, run := endless(t, "--rate 100,200")
			n.Drop("meta l4proto udp")
			run.Expect(1, "give --duration")
		},
		"NAT forgets the flow": func(t *testing.T) {
			n := rig.New(t, netlab.Routed, false)
			n.Serve(n.Reflector)
			n.Shell(n.Middle, "nft add table ip nat { chain c { type nat hook postrouting priority 100 ; "+
				"masquerade fully-random ; } ; }")
			rig.Must(t, n.Middle.Sysctl("netfilter/nf_conntrack_udp_timeout", "1"))
			rig.Must(t, n.Middle.Sysctl("netfilter/nf_conntrack_udp_timeout_stream", "1"))
			run := probing(t, n, n.Run("--layers udp --rate 100 --duration 39s --wait block"))
			n.Shell(n.Middle, "nft add table ip cut { chain c { type filter hook prerouting priority -300 ; "+
				"meta l4proto udp drop ; } ; }")
			time.Sleep(3 * time.Second)
			n.Shell(n.Middle, "nft delete table ip cut")
			summary := run.Expect(0).Summary()
			if all := exchanges(run, record.UDP); all[len(all)-1].received == record.Missing ||
				!warns(summary, notice.Reopened) {
				t.Errorf("the run ended in silence, or the warnings lack the cause: %q", summary.Warnings)
			}
		},
		"a dead prober's session gives way": func(t *testing.T) {
			n, _ := rig.Serving(t)
			run := n.Run("--layers udp --rate 100 --duration 1h --wait block").AwaitRounds(1)
			run.Send(syscall.SIGSTOP)
			n.Run("--layers udp --count 100 --wait block").Expect(1, "is busy with")
			time.Sleep(27 * time.Second)
			n.Run("--layers udp --count 100 --wait block").Expect(0)
			run.Send(syscall.SIGCONT)
			wantKept(t, run, "the prober was silent")
		},
	})
}
