package host

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// untuned is a two-socket server as it is delivered.
var untuned = map[string]string{
	"proc/cpuinfo":     "processor\t: 0\nmodel name\t: Xeon\nflags\t\t: fpu tsc\n\nprocessor\t: 1\n",
	"proc/self/status": "CapEff:\t0000000000000000\nCpus_allowed_list:\t0-7\n",
	cpuDir + "/online": "0-7",

	cpuDir + "/cpufreq/policy0/scaling_governor": "performance",
	cpuDir + "/cpufreq/policy1/scaling_governor": "powersave",
	cpuDir + "/cpu0/cpuidle/state0/name":         "C1",
	cpuDir + "/cpu0/cpuidle/state0/latency":      "2",
	cpuDir + "/cpu0/cpuidle/state1/name":         "C6",
	cpuDir + "/cpu0/cpuidle/state1/latency":      "133",

	"sys/devices/system/clocksource/clocksource0/current_clocksource":   "hpet",
	"sys/devices/system/clocksource/clocksource0/available_clocksource": "tsc hpet",

	"sys/devices/system/node/online":         "0-1",
	"sys/devices/system/node/node0/cpulist":  "0-3",
	"sys/devices/system/node/node1/cpulist":  "4-7",
	"sys/devices/system/node/node1/distance": "21 10",
	"sys/bus/pci/devices/nic/numa_node":      "1",
	"sys/bus/pci/devices/nic/local_cpulist":  "4-7",
	"sys/bus/pci/devices/nic/msi_irqs/50":    "msix",
	"proc/irq/50/smp_affinity_list":          "0",

	rdmaDir + "/mlx5_0/ports/1/state":      "4: ACTIVE",
	rdmaDir + "/mlx5_0/ports/1/link_layer": "InfiniBand",
	rdmaDir + "/mlx5_0/ports/1/rate":       "100 Gb/sec (4X EDR)",
	rdmaDir + "/mlx5_0/ports/1/gids/0":     "fe80:0000:0000:0000:0002:c903:0001:0001",
	rdmaDir + "/mlx5_0/ports/1/gids/1":     "fe80:0000:0000:0000:0000:0000:0000:0000",
	rdmaDir + "/mlx5_1/ports/1/state":      "2: INIT",
}

func factsOf(trees ...map[string]string) map[string]record.Fact {
	tree := fstest.MapFS{}
	for _, contents := range trees {
		for path, content := range contents {
			tree[path] = &fstest.MapFile{Data: []byte(content + "\n")}
		}
	}
	f, facts := files{tree}, map[string]record.Fact{}
	for _, fact := range slices.Concat(f.cpuFacts(), f.networkFacts(), f.rdmaFacts(),
		[]record.Fact{f.numa("nic"), f.interrupts("nic", "eth0")}) {
		facts[fact.Name] = fact
	}
	delete(facts, "memlock") // of this process, not of the tree
	return facts
}

func TestAnUntunedServer(t *testing.T) {
	facts := factsOf(untuned)
	for name, want := range map[string][2]string{
		"CPU governor":       {"performance, powersave", "-g performance"},
		"idle states":        {"C1, C6 (slowest exit 133 us)", "idle-set -D 10"},
		"clock source":       {"hpet", "echo tsc >"},
		"virtualisation":     {"none", ""},
		"NUMA":               {"adapter on node 1 (CPUs 4-7), allowed CPUs at distance up to 21", "one of 4-7"},
		"interrupt affinity": {"CPUs 0", "CPUs of 4-7"},
		"RDMA mlx5_0/1":      {"ACTIVE, InfiniBand, 100 Gb/sec (4X EDR)", ""},
		"RDMA mlx5_0/1 GIDs": {"0: fe80::2:c903:1:1", ""},
		"RDMA mlx5_1/1":      {"INIT, link layer unknown", "opensm"},
	} {
		if got := facts[name]; got.Value != want[0] || !strings.Contains(got.Concern, want[1]) ||
			want[1] == "" && got.Concern != "" {
			t.Errorf("%s: %+v, want %q", name, got, want)
		}
	}
}

func TestTuningClearsEveryConcern(t *testing.T) {
	for _, fact := range factsOf(untuned, map[string]string{
		cpuDir + "/cpufreq/policy1/scaling_governor":                      "performance",
		cpuDir + "/cpu0/cpuidle/state1/disable":                           "1",
		"sys/devices/system/clocksource/clocksource0/current_clocksource": "tsc",
		"proc/self/status":                "Cpus_allowed_list:\t5\n",
		"proc/irq/50/smp_affinity_list":   "4",
		rdmaDir + "/mlx5_1/ports/1/state": "4: ACTIVE",
	}) {
		if fact.Concern != "" {
			t.Errorf("%+v", fact)
		}
	}
}

func TestAbsentFilesAreUnknown(t *testing.T) {
	for _, fact := range factsOf() {
		if fact.Value != unknown || fact.Concern != "" {
			t.Errorf("%+v", fact)
		}
	}
}

func TestDriverAnswers(t *testing.T) {
	for fact, concerning := range map[record.Fact]bool{
		coalescing(ethtool.Coalesce{UseAdaptiveRxCoalesce: 1, RxCoalesceUsecs: 8}, "x", ""): true,
		coalescing(ethtool.Coalesce{RxCoalesceUsecs: 50}, "x", ""):                          true,
		coalescing(ethtool.Coalesce{RxCoalesceUsecs: 50, RxMaxCoalescedFrames: 1}, "x", ""): false,
		errorCorrection(1<<3, "x"):        true,
		errorCorrection(1<<2, "x"):        false,
		memlock(64<<10, true):             true,
		memlock(64<<10, false):            false,
		memlock(unix.RLIM_INFINITY, true): false,
	} {
		if (fact.Concern != "") != concerning {
			t.Errorf("%+v", fact)
		}
	}
}

// Each depth leaves the library another amount of stack, and at some that runs out within its call.
func TestADriverAnswersAtAnyDepthOfStack(t *testing.T) {
	testenv.Root(t)
	ip := testenv.Program(t, "ip")
	runtime.LockOSThread() // never unlocked, so the thread ends with its namespace
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(ip, "link", "add", "sw", "type", "bridge").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var askAt func(depth int) string
	askAt = func(depth int) string {
		if depth > 0 {
			return askAt(depth - 1)
		}
		name, _ := driverOf("sw")
		return name
	}
	// The collector shrinks stacks, which moves them as growing does.
	go func() {
		for t.Context().Err() == nil {
			runtime.GC()
		}
	}()
	for depth := range 2000 {
		if name := askAt(depth); name != "bridge" {
			t.Fatalf("at depth %d the driver is %q", depth, name)
		}
	}
}

func TestCPUListsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cpus := slices.Sorted(slices.Values(rapid.SliceOfDistinct(rapid.IntRange(0, 40), rapid.ID).Draw(t, "cpus")))
		if got := ParseCPUs(FormatCPUs(cpus)); !slices.Equal(got, cpus) {
			t.Fatalf("%v became %v", cpus, got)
		}
	})
}

func TestLinksOfTheThreadsNamespace(t *testing.T) {
	testenv.Root(t)
	ip := testenv.Program(t, "ip")
	runtime.LockOSThread() // never unlocked, so the thread ends with its namespace
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	batch := exec.Command(ip, "-batch", "-")
	batch.Stdin = strings.NewReader("link add sw type bridge\nlink add va mtu 9000 type veth peer name vb\n" +
		"link set va master sw\n")
	if out, err := batch.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	want := record.Path{
		Interface: "va", Driver: "veth", Speed: 10e9, MTU: 9000, Virtual: true, Queue: record.NoQueue, Inspected: true,
	}
	if got, err := Link("va"); got != want {
		t.Errorf("%+v, %v", got, err)
	}
	bridge, _ := Link("sw")
	if loopback, _ := Link("lo"); !bridge.Virtual || bridge.Loopback || !loopback.Loopback {
		t.Errorf("%+v, %+v", bridge, loopback)
	}
}
