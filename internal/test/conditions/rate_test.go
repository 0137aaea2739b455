package conditions

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAScheduleIsUnbrokenWhileHooksGoOnAndOff(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, flags := range map[string]string{
		"eth": "", "udp": "--via 198.18.0.254", "tcp": "", "handshake": "", "roce-emu": "",
		"roce-emu socket": "--stamps socket", "udp socket": "--stamps socket", "tcp socket": "--stamps socket",
	} {
		tests[name] = func(t *testing.T) {
			layer := record.Layer(strings.Fields(name)[0])
			n, _ := rig.Serving(t)
			n.Serve(n.Middle)
			// The run is long enough for a second try at a bare period, should the hooks take seconds to come off.
			run := n.Run("--rate 100 --count 800 --wait block --layers", string(layer), flags).Expect(0)
			all := exchanges(run, layer)
			for i := 1; i < len(all); i++ {
				if gap := time.Duration(all[i].due - all[i-1].due); (gap - 10*time.Millisecond).Abs() > 1 {
					t.Fatalf("exchange %d was due %v after the one before", i, gap)
				}
			}
			s := run.Summary().Series[0]
			if s.Sent != 800 || s.Lost > 0 || s.BareRTT == nil || s.StampedRTT == nil ||
				s.InstrumentedRTT.Count+s.BareRTT.Count+disturbed(run) != 800 || s.StampedShare < 0.8 {
				t.Fatalf("sent %d, lost %d, %+v instrumented of which %v are split, and %+v bare", s.Sent, s.Lost,
					s.InstrumentedRTT, s.StampedShare, s.BareRTT)
			}
			if observed := name == "udp"; observed != (s.Switch != nil) || s.Components.Network == nil {
				t.Errorf("the components are %+v, and the switch %+v", s.Components, s.Switch)
			}
		}
	}
	rig.Together(t, tests)
}

// disturbed counts the exchanges that a run's file marks so.
func disturbed(run *rig.Process) (count int) {
	for _, batch := range batches(run) {
		if batch.Disturbed {
			count += batch.Sent
		}
	}
	return count
}

func TestOnOneCoreWhatIsSentWhileHooksSwitchIsSetAside(t *testing.T) {
	lab := rig.Command(t, "taskset -c", fmt.Sprint(cpu.Allowed()[0]), testenv.Binary(t), "lab --layers udp --rate 500 --duration 3s")
	run := rig.Start(t, nil, lab).Expect(0)
	aside := disturbed(run)
	// On a busy host every such round may hold a stall, or last too long, and so stay.
	summary := run.Summary()
	s := summary.Series[0]
	if stays := s.AllRTT.Max.Duration() > record.Stall || summary.Has(notice.NoSpareCore); aside == 0 && !stays || aside > s.Sent*9/10 {
		t.Errorf("%d of %d are set aside, and the slowest took %v", aside, s.Sent, s.AllRTT.Max)
	}
	if s.RTT.Count+s.Disturbed+s.Lost != s.Sent {
		t.Errorf("of %d, %d are timed, %d disturbed and %d lost", s.Sent, s.RTT.Count, s.Disturbed, s.Lost)
	}
}

func TestConditionsBuildUpAsTheyWouldForAnySender(t *testing.T) {
	testenv.Slow(t)
	rig.Together(t, map[string]func(*testing.T){
		// 1,066 bytes a frame at 4 Mbit/s let 469 of 1,000 through, and 64 KiB of them take 131 ms.
		"an overloaded link": func(t *testing.T) {
			n, _ := rig.Serving(t)
			n.Shell(n.Middle, "tc qdisc add dev port1 root tbf rate 4mbit burst 3k limit 64k")
			run := n.Run("--layers udp --sizes 1K --rate 1k --count 5000 --wait block").Expect(0)
			s, p50 := run.Summary().Series[0], median(roundTrips(exchanges(run, record.UDP)))
			if lost := float64(s.Lost) / float64(s.Sent); s.Sent != 5000 || lost < 0.48 || lost > 0.62 ||
				p50 < 110*time.Millisecond {
				t.Errorf("of %d, %d were lost, and the median is %v", s.Sent, s.Lost, p50)
			}
		},
		// Reno keeps at least half of a buffer of 100 ms full, on a path that holds far less.
		"bufferbloat": func(t *testing.T) {
			n, _ := rig.LongPath(t, 20*time.Millisecond)
			rig.Must(t, n.Prober.Sysctl("ipv4/tcp_congestion_control", "reno"))
			n.Shell(n.Middle, "tc qdisc add dev port1 root tbf rate 5mbit burst 3k latency 100ms")
			summary := n.Measure("--layers udp --load=0,1 --rate 100 --count 250 --wait block")
			idle, loaded := summary.Series[0], summary.Series[1]
			if loaded.RTT.P50.Value.Duration() < 55*time.Millisecond || idle.RTT.Min.Duration() > 40*time.Millisecond {
				t.Errorf("idle %+v, loaded %+v", idle.RTT, loaded.RTT)
			}
			if loaded.Load < 3e6 || loaded.Load > 5.5e6 || idle.Load != 0 || warns(summary, notice.LoadRamping) {
				t.Errorf("the loads were %v and %v, with the warnings %q", idle.Load, loaded.Load, summary.Warnings)
			}
		},
		"handshakes overlap on a long path": func(t *testing.T) {
			n, _ := rig.LongPath(t, 100*time.Millisecond)
			run := n.Run("--layers handshake --rate 100 --count 300 --wait block").Expect(0)
			// One at a time, the median would hold a backlog of 13 s.
			if times := roundTrips(exchanges(run, record.Handshake)); len(times) != 300 || median(times) > time.Second {
				t.Errorf("%d were answered, in %v", len(times), median(times))
			}
		},
		"a slow path gets a median": func(t *testing.T) {
			n, _ := rig.LongPath(t, 150*time.Millisecond)
			s := n.Measure("--layers udp --duration 7s --wait block").Series[0]
			if s.RTT == nil || !s.RTT.P50.Known() || s.Lost+s.Late > 0 {
				t.Errorf("of %d, %d were lost and %d late: %+v", s.Sent, s.Lost, s.Late, s.RTT)
			}
		},
		"a large message on a slow link": func(t *testing.T) {
			n, _ := rig.Serving(t)
			n.Shell(n.Middle, "tc qdisc add dev port1 root tbf rate 500kbit burst 3k limit 256k")
			// It takes 2.1 s, which is more than the pilot's patience.
			if s := n.Measure("--layers tcp --sizes 128K --count 1 --stamps none --wait " +
				"block").Series[0]; s.RTT.Min.Duration() < 2*time.Second {
				t.Errorf("%+v", s.RTT)
			}
		},
	})
}
