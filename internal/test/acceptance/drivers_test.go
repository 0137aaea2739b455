package acceptance

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/host/doctor"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestGuestWithNICs(t *testing.T) { testenv.RunWithNICs(t, "^TestOnRealDrivers") }

func TestOnRealDriversEveryLayerIsSplit(t *testing.T) {
	for _, driver := range []rig.Driver{rig.Virtio, rig.E1000e, rig.Stampnic} {
		t.Run(string(driver), func(t *testing.T) {
			n := rig.OnDriver(t, driver)
			n.Serve(n.Reflector)
			summary := n.Measure(layers, brief, "--sizes 16,1448 --timeout 1s")
			if path := summary.Header.Host(record.Prober).Path; path.Driver != string(driver) || path.Virtual {
				t.Errorf("the path is %+v", path)
			}
			for _, s := range summary.Series {
				wantSplit(t, s)
				if s.Lost > 0 || s.Unstamped > 2 {
					t.Errorf("%s lost %d, and %d are unstamped", s.ID, s.Lost, s.Unstamped)
				}
			}
		})
	}
}

// The result is read on this machine, so the file also crosses architectures.
func TestLabOnArm64(t *testing.T) {
	const marker = "--result--"
	said := testenv.RunOnArm64(t, "set -e; uname -m; rawlat lab --wait block --rounds 2 --count 200 --timeout 1s "+
		"--inject switch=4ms -o result; echo "+marker+"; base64 result; echo "+marker+"; "+
		"rawlat lab --explain --layers udp --wait block --rounds 2 --count 2400 --timeout 100ms "+
		"--inject task=30ms/100ms,drop=1/100 -o explained --json")
	parts := strings.Split(said, marker)
	if len(parts) != 3 || !strings.Contains(parts[0], "aarch64") {
		t.Fatal(said)
	}
	t.Log(parts[0])
	for _, want := range []string{`"name": "planted"`, `"reason": "TC_INGRESS"`, "no hook for page faults (this kernel has no tracepoint page_fault_user)."} {
		if !strings.Contains(parts[2], want) {
			t.Errorf("--explain does not say %s:\n%s", want, parts[2])
		}
	}
	result, err := base64.StdEncoding.DecodeString(parts[1])
	rig.Must(t, err)
	path := filepath.Join(t.TempDir(), "arm64.rawlat")
	rig.Must(t, os.WriteFile(path, result, 0o600))
	summary := rig.Summarize(t, path)
	for _, layer := range append(socketLayers, record.RoCEEmu) {
		s := rig.Series(t, summary, layer)
		if wantSplit(t, s); s.Switch == nil {
			t.Fatalf("%s has no time in the switch", s.ID)
		}
		near(t, string(layer)+"'s least time in the switch", least(s.Switch), 8*time.Millisecond, 2*time.Millisecond)
	}
}

func hasCode(summary *analysis.Summary, c record.Code) bool {
	return slices.ContainsFunc(summary.Warnings, func(warning string) bool { return summary.Codes[warning] == c })
}

// wantShare checks how much of a series is split, and by which source.
func wantShare(t *testing.T, s *analysis.Series, source record.Source, share float64) {
	t.Helper()
	t.Logf("%s: %.2f%% of %d split, %d out of order", s.ID, 100*s.StampedShare, s.InstrumentedRTT.Count, s.OutOfOrder)
	if s.StampSource != string(source) || s.StampedShare < share || s.Components.Network == nil && !isBound(s) {
		t.Errorf("%s: source %q, share %v (%d unstamped, %d out of order), components %+v",
			s.ID, s.StampSource, s.StampedShare, s.Unstamped, s.OutOfOrder, s.Components)
	}
}

// doctorOf returns what doctor tells a user without privilege.
func doctorOf(t *testing.T, n *rig.Net) (report doctor.Report) {
	t.Helper()
	said := rig.Start(t, n.Prober, rig.Nobody(rig.Rawlat(t, "doctor --json lab0"))).Expect(0).Out()
	rig.Must(t, json.Unmarshal([]byte(said), &report))
	return report
}

func TestOnRealDriversWithoutRoot(t *testing.T) {
	for name, c := range map[string]struct {
		driver   rig.Driver
		software int // stampnic's parameter
	}{"virtio": {rig.Virtio, 1}, "e1000e": {rig.E1000e, 1}, "no transmit stamp": {rig.Stampnic, 0}, "few transmit stamps": {rig.Stampnic, 2}} {
		t.Run(name, func(t *testing.T) {
			n := rig.OnDriver(t, c.driver)
			if c.driver == rig.Stampnic {
				rig.SetStampnic(t, "software", c.software)
			}
			for _, s := range withoutRoot(t, n, brief, "--layers udp,tcp,roce-emu --sizes 64 --timeout 1s").Summary().Series {
				wantShare(t, s, record.SourceSocket, 0.98)
				if c.software != 1 {
					wantBound(t, s, "queue")
				} else if isBound(s) || s.Segments.Named("prober queue") == nil {
					t.Errorf("%s has the segments %s", s.ID, segmentsOf(s))
				}
			}
			if c.software == 2 {
				return // nothing but a run can tell
			}
			report := doctorOf(t, n)
			if told := strings.Contains(report.Stamps[1].Detail, "no transmit stamp"); told != (c.software == 0) || report.Auto != record.SourceSocket {
				t.Errorf("doctor promises %s: %+v", report.Auto, report.Stamps)
			}
		})
	}
}

func TestOnRealDriversTCPInOpenLoopIsSplitWhole(t *testing.T) {
	n := rig.OnDriver(t, rig.E1000e)
	n.Serve(n.Reflector)
	const flags = "--layers tcp --rate 500 --poisson --wait block --rounds 2 --count 2000"
	wantShare(t, n.Measure(flags).Series[0], record.SourceEBPF, 0.99)

	// Socket stamps lose the messages that the receiver's kernel joins, and must say so.
	summary := n.Measure(flags, "--stamps socket")
	s := summary.Series[0]
	if wantShare(t, s, record.SourceSocket, 0.01); s.OutOfOrder > 0 || s.Unstamped > 0 && !summary.Has(notice.StampsDropped) {
		t.Errorf("%d unstamped and %d out of order, with the warnings %q", s.Unstamped, s.OutOfOrder, summary.Warnings)
	}
}

func TestOnRealDriversHardwareStampsFindTheWire(t *testing.T) {
	for _, c := range []struct {
		name, flags string
		parameters  map[string]int
	}{
		{"every stamp", "--wait block --count 400", nil},
		{"no software stamp", "--wait block --count 200", map[string]int{"software": 0}},
		{"one in flight", "--wait spin --oversubscribe --count 3000 --layers udp", map[string]int{"tx_stamps": 2}},
		{"late", "--wait block --count 200", map[string]int{"late_us": 20_000}},
		// TCP would lose the stamps of the messages that a stall of the emulator joins.
		{"late, in an open loop", "--wait block --count 400 --rate 200 --layers eth,udp", map[string]int{"late_us": 20_000}},
		{"one in flight, and late", "--wait block --count 200", map[string]int{"tx_stamps": 2, "late_us": 3000}},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := rig.OnDriver(t, rig.Stampnic)
			rig.SetStampnic(t, "ppm", 100)
			for name, value := range c.parameters {
				rig.SetStampnic(t, name, value)
			}
			n.Serve(n.Reflector)
			flags := "--stamps hardware --rounds 2 --timeout 1s " + c.flags
			if !strings.Contains(flags, "--layers") {
				flags += " --layers eth,udp,tcp"
			}
			summary, share := n.Measure(flags), 0.99
			// With both faults the prober can only guess when the far adapter is free again, and a stall spoils the guess.
			if c.parameters["tx_stamps"] == 2 && c.parameters["late_us"] > 0 {
				share = 0.6
			}
			for _, s := range summary.Series {
				wantShare(t, s, record.SourceHardware, share)
				wire := s.Segments.Named(points.Wire)
				// Without a software stamp, each host's queue lies in its driver's segment.
				software, set := c.parameters["software"]
				drivers := s.Segments.Named("prober driver + NIC") != nil && s.Segments.Named("reflector driver + NIC") != nil
				if wire == nil || drivers == (set && software == 0) || isBound(s) == drivers {
					t.Fatalf("%s has the segments %s", s.ID, segmentsOf(s))
				}
				t.Logf("%s: the wire is %v, from %v to %v", s.ID, p50(wire), wire.Min, wire.Max)
				want := 2 * time.Duration(rig.StampnicValue(t, "wire_ns"))
				near(t, string(s.ID)+"'s shortest wire", wire.Min.Duration(), want, 200)
				near(t, string(s.ID)+"'s longest wire", wire.Max.Duration(), want, 200)
			}
		})
	}
}

func TestOnRealDriversAnAdapterThatStampsNothingIsRefused(t *testing.T) {
	n := rig.OnDriver(t, rig.Stampnic)
	rig.SetStampnic(t, "tx_stamps", 0)
	n.Serve(n.Reflector)
	n.Run(brief, "--layers udp --stamps hardware").Expect(1, "put none on the probes")
}

func TestOnRealDriversARestartIsAnnouncedAndWaitedFor(t *testing.T) {
	n := rig.OnDriver(t, rig.Stampnic)
	rig.SetStampnic(t, "restart_ms", 2500) // longer than a pilot's patience
	rig.SetStampnic(t, "settings", 0)
	n.Serve(n.Reflector)
	const flags = brief + " --layers udp --stamps hardware"
	run := n.Run(flags).Await("reflector")
	run.Send(syscall.SIGINT)
	if run.Expect(1, "restarts the port (lab0, mlx4_en)"); rig.StampnicValue(t, "settings") != 0 {
		t.Error("the setting was made although the run was called off")
	}
	rig.Start(t, n.Prober, rig.Rawlat(t, "doctor lab0")).Expect(0, "restarts the port")
	if hardware := doctorOf(t, n).Stamps[2]; hardware.Code != notice.Privilege {
		t.Errorf("without root doctor says %+v", hardware)
	}

	summary := n.Measure(flags)
	if wantShare(t, summary.Series[0], record.SourceHardware, 0.99); !hasCode(summary, notice.PortRestart) {
		t.Errorf("the warnings are %q", summary.Warnings)
	}
	rig.Eventually(t, "both settings to be restored", func() bool { return rig.StampnicValue(t, "settings") == 4 })
	for _, host := range []*netlab.Host{n.Prober, n.Reflector} {
		rig.Eventually(t, "the link", func() bool { return strings.Contains(n.Shell(host, "ip link show lab0"), "state UP") })
	}
}
