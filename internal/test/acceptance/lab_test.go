package acceptance

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestReportPrintsWhatTheLabDid(t *testing.T) {
	run := rig.Lab(t, brief).Expect(0, "Saved to lab-")
	again := rig.Start(t, nil, rig.Rawlat(t, "report", run.File())).Expect(0)
	if screen := run.Out() + run.Err(); strings.Count(screen, "\n") > 30 {
		t.Errorf("the first screen has over 30 lines:\n%s", screen)
	}
	if !strings.HasPrefix(run.Out(), again.Out()) || !strings.Contains(again.Out(), "handshake") {
		t.Errorf("lab printed:\n%s\nreport printed:\n%s", run.Out(), again.Out())
	}
	if strings.Contains(run.Err(), "measuring  ") {
		t.Error("a progress bar was drawn into a pipe")
	}
}

func TestJSONKeepsTheContract(t *testing.T) {
	testenv.Root(t)
	type stats struct{ Min, P50, P99, P999, Max, Mean *float64 }
	var document struct {
		Partial *bool
		Series  []struct {
			ID, Layer  string
			Size       int               `json:"size_bytes"`
			Sent, Lost *int              `json:",omitempty"`
			Source     string            `json:"stamp_source"`
			Share      float64           `json:"stamped_share"`
			RTT        stats             `json:"rtt_ns"`
			Bare       stats             `json:"bare_rtt_ns"`
			Stamped    stats             `json:"stamped_rtt_ns"`
			Components map[string]*stats `json:"components_ns"`
			Switch     *stats            `json:"switch_ns"`
			Segments   map[string]stats  `json:"segments_ns"`
		}
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Lab(t, "--layers udp --wait block --count 3001 --json").Expect(0).Out()), &document))
	s := document.Series[0]
	if *document.Partial || s.ID == "" || s.Layer != "udp" || s.Size != 64 || *s.Sent != 3001 || *s.Lost != 0 || s.Source != "ebpf" || s.Share != 1 {
		t.Errorf("the series is %+v", s)
	}
	if s.RTT.P99 == nil || s.RTT.P999 != nil || s.Bare.P50 == nil || s.Components["unattributed"] != nil || *s.Switch.Mean >= *s.Components["network"].Mean {
		t.Errorf("the figures are %+v", s)
	}
	components, segments := *s.Components["network"].Mean+*s.Components["stack"].Mean+*s.Components["userspace"].Mean, 0.0
	for _, segment := range s.Segments {
		segments += *segment.Mean
	}
	if mean := *s.Stamped.Mean; max(components, segments)-mean > 1 || mean-min(components, segments) > 1 {
		t.Errorf("the mean is %v, its components add up to %v and its segments to %v", mean, components, segments)
	}
}

func TestProgressBarOnATerminal(t *testing.T) {
	cmd := rig.Command(t, "script -qec")
	cmd.Args = append(cmd.Args, testenv.Binary(t)+" lab --wait block --count 400 --layers udp", "/dev/null")
	rig.Start(t, nil, cmd).Expect(0, "measuring 50%")
}

func TestLabWithoutRoot(t *testing.T) {
	unshare, ip := testenv.Program(t, "unshare"), testenv.Program(t, "ip")
	if rig.Nobody(exec.Command(unshare, "-Urn", ip, "link", "set", "lo", "up")).Run() != nil {
		testenv.Skip(t, "needs user namespaces")
	}
	summary := rig.Start(t, nil, rig.Nobody(rig.Rawlat(t, "lab --detail", brief))).Expect(0, "Linux bridge", "eBPF needs root").Summary()
	if eth := rig.Series(t, summary, record.Eth); eth.StampSource != "socket" || eth.Components.Network == nil || !hasLayers(summary, socketLayers...) {
		t.Errorf("eth has stamps from %q and components %+v", eth.StampSource, eth.Components)
	}
	rig.Start(t, nil, rig.Nobody(rig.Rawlat(t, "lab --stamps ebpf"))).Expect(1, "eBPF needs root")
	rig.Start(t, nil, rig.Nobody(rig.Rawlat(t, "lab --inject switch=5us"))).Expect(1, "injected by eBPF")

	// These limits bind only the user namespace in which they are set.
	forbidding := rig.Command(t, "unshare -Ur sh -c")
	forbidding.Args = append(forbidding.Args,
		"echo 0 >/proc/sys/user/max_user_namespaces; echo 0 >/proc/sys/user/max_net_namespaces; exec "+testenv.Binary(t)+" lab "+brief)
	summary = rig.Start(t, nil, rig.Nobody(forbidding)).Expect(0, "never left this host").Summary()
	wantSkipped(t, summary.Header, record.Eth, "CAP_NET_RAW")
	if summary.Header.Lab.Topology != "loopback" || !hasLayers(summary, socketLayers[1:]...) {
		t.Errorf("the lab is %+v, with %v", summary.Header.Lab, summary.Header.Series)
	}
}

func descendants(pid string) (pids []string) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, child := range strings.Fields(string(children)) {
			pids = append(append(pids, child), descendants(child)...)
		}
	}
	return pids
}

// Only processes hold the lab's namespaces, so they are gone when those are.
func TestLabVanishes(t *testing.T) {
	testenv.Root(t)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		run := rig.Lab(t, endless).AwaitRounds(2)
		pids := descendants(fmt.Sprint(run.Process.Pid))
		if len(pids) != 3 {
			t.Fatalf("the lab has the processes %v, not a prober, a switch and a reflector", pids)
		}
		for _, pid := range pids {
			if name, _ := os.ReadFile("/proc/" + pid + "/comm"); string(name) != "rawlat\n" {
				t.Errorf("process %s is called %q", pid, name)
			}
		}
		run.Send(signal)
		for _, pid := range pids {
			rig.Eventually(t, "process "+pid+" to end", func() bool {
				_, err := os.Readlink("/proc/" + pid + "/ns/net")
				return err != nil
			})
		}
		if signal == syscall.SIGINT {
			wantKept(t, run, "interrupted")
		}
	}
}

func TestOneUsableCore(t *testing.T) {
	onOneCore := func(flags string) *rig.Process {
		return rig.Start(t, nil, rig.Command(t, "taskset -c 0", testenv.Binary(t), "lab --layers udp --rounds 2 --count 200", flags))
	}
	if s := onOneCore("--detail").Expect(0, "block instead of spinning").Summary().Series[0]; s.Conditions.Wait != record.Block {
		t.Errorf("the conditions are %+v", s.Conditions)
	}
	onOneCore("--wait spin").Expect(1, "2 spinning threads need a core each", "--wait block")
	onOneCore("--wait spin --oversubscribe --count 40").Expect(0, "more threads spin than there are cores")
	rig.Lab(t, "--cpu 0,0 --pairs 2").Expect(1, "spinning threads need a core each")
	rig.Lab(t, "--cpu 1000").Expect(1, "cannot run on CPU 1000")
}
