package acceptance

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

// holdings is what a server has of the machine.
type holdings struct{ descriptors, bpf, residentKiB, cpuTicks int }

func holdingsOf(t *testing.T, server *rig.Process) (h holdings) {
	t.Helper()
	proc := fmt.Sprint("/proc/", server.Process.Pid)
	links, _ := filepath.Glob(proc + "/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, "bpf") {
			h.bpf++
		}
	}
	stat, err := os.ReadFile(proc + "/stat")
	rig.Must(t, err)
	field := func(number int) int { // as proc(5) numbers them
		value, _ := strconv.Atoi(strings.Fields(string(stat))[number-1])
		return value
	}
	h.descriptors, h.cpuTicks, h.residentKiB = len(links), field(14)+field(15), field(24)*os.Getpagesize()>>10
	return h
}

// settled returns a server's holdings once they have stopped changing.
func settled(t *testing.T, server *rig.Process) (h holdings) {
	t.Helper()
	rig.Eventually(t, "the server to fall idle", func() bool {
		before := holdingsOf(t, server)
		time.Sleep(300 * time.Millisecond)
		h = holdingsOf(t, server)
		return h == before
	})
	return h
}

// awaitRelease waits until a server holds no more descriptors than it did.
// One that waits for the kernel to take a hook off looks settled too.
func awaitRelease(t *testing.T, server *rig.Process, before holdings) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("the server to hold no more than %+v", before), func() bool {
		now := holdingsOf(t, server)
		return now.descriptors <= before.descriptors && now.bpf <= before.bpf
	})
}

func TestStrangersCannotKeepAClientOut(t *testing.T) {
	n, server := rig.Serving(t)
	n.Measure(brief, "--layers udp") // loads the BPF programs, which stay
	idle := settled(t, server)
	address := netip.AddrPortFrom(n.ReflectorAddress, rawlat.DefaultPort).String()
	var strangers []net.Conn
	rig.Must(t, n.Prober.Do(func() error {
		for range 1000 {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = conn.Close() })
			strangers = append(strangers, conn)
		}
		return nil
	}))
	run := n.Run(brief, "--layers udp")
	// Half of them trickle the start of a long TLS record.
	for _, b := range []byte{22, 3, 1, 60, 0, 1, 0, 0} {
		for i := 0; i < len(strangers); i += 2 {
			_, _ = strangers[i].Write([]byte{b})
		}
		if held := holdingsOf(t, server).descriptors; held > 400 {
			t.Errorf("the server holds %d descriptors", held)
		}
		time.Sleep(50 * time.Millisecond)
	}
	run.Expect(0)
	awaitRelease(t, server, idle)
}

func TestKilledClientFreesTheServer(t *testing.T) {
	n, server := rig.Serving(t)
	n.Measure(brief, layers) // loads the BPF programs, which stay
	before := settled(t, server)
	run := n.Run(layers, "--wait spin --oversubscribe --pause 10ms --count 10000")
	rig.Eventually(t, "the reflector to spin", func() bool {
		return hooksOn(t, n.Reflector) > 0 && holdingsOf(t, server).cpuTicks > before.cpuTicks+50
	})
	run.Kill()
	killed := time.Now()
	awaitRelease(t, server, before)
	rig.Eventually(t, "the hooks to go", func() bool { return hooksOn(t, n.Reflector) == 0 })
	if took := time.Since(killed); took > 5*time.Second {
		t.Errorf("the server let go %v after the kill", took)
	}
	after := settled(t, server)
	time.Sleep(time.Second)
	// Ticks are rounded down, so the least work of the runtime can add one.
	if idle := holdingsOf(t, server); idle.cpuTicks > after.cpuTicks+1 {
		t.Errorf("an idle server used %d ticks of CPU in a second", idle.cpuTicks-after.cpuTicks)
	}
}

func TestThousandSessionsLeaveNothing(t *testing.T) {
	testenv.Slow(t)
	t.Setenv("GOGC", "100") // for the server: the bound below is that collector's slack
	n, server := rig.Serving(t)
	// Hooks, packet sockets and a handshake's reflector take tens of milliseconds to go, so only some sessions have them.
	sessions := func(count int) {
		dir := rig.OpenDir(t)
		n.Run("--wait block --rounds 1 --count 2 --layers udp,tcp --stamps none --json --repeat", fmt.Sprint(count*49/50), "-o", dir).Expect(0)
		n.Run("--wait block --rounds 2 --count 2", layers, "--json --repeat", fmt.Sprint(count/50), "-o", dir).Expect(0)
	}
	sessions(50)
	before := settled(t, server)
	sessions(1000)
	awaitRelease(t, server, before)
	after := settled(t, server)
	// The collector's slack is this much; package rawlat's own test weighs the live heap.
	if after.residentKiB > before.residentKiB+20<<10 {
		t.Errorf("the server held %+v, and after 1,000 sessions %+v", before, after)
	}
}

func TestSecondClientIsToldWhoIsMeasuring(t *testing.T) {
	n, _ := rig.Serving(t)
	n.Run(endless, "--layers udp --pause 1ms").AwaitRounds(1)
	n.Run(brief).Expect(1, "is busy with", "(198.18.0.1) since")
}

func TestWithoutPerfmonOnlyTheTracepointsAreMissing(t *testing.T) {
	n, _ := rig.Serving(t)
	cmd := rig.Command(t, "setpriv --bounding-set -perfmon,-sys_admin", testenv.Binary(t), "run",
		n.ReflectorAddress.String(), brief, "--layers udp,tcp,handshake --stamps ebpf --detail")
	rig.WithOwnSysfs(t, cmd)
	summary := rig.Start(t, n.Prober, cmd).Expect(0, "TCP's receive stack", "a handshake's receive stack", "CAP_PERFMON").Summary()
	wantSplit(t, rig.Series(t, summary, record.UDP))
	tcp := rig.Series(t, summary, record.TCP)
	if wantShare(t, tcp, record.SourceEBPF, 0.98); tcp.Segments.Named("prober receive stack + wake-up") == nil {
		t.Errorf("TCP's segments are %v", tcp.Segments)
	}
}

func TestCopyWithCapabilitiesLendsThemToNobody(t *testing.T) {
	n := rig.New(t, "switched", false)
	program := filepath.Join(rig.OpenDir(t), "rawlat")
	n.Shell(nil, "cp "+testenv.Binary(t)+" "+program, "setcap cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw=ep "+program)
	asNobody := func(args ...string) *exec.Cmd {
		return rig.Nobody(rig.Command(t, append([]string{program}, args...)...))
	}
	rig.Start(t, n.Reflector, asNobody("serve")).Await("Listening")
	run := func(args ...string) *rig.Process {
		return rig.Start(t, n.Prober, asNobody(append([]string{"run", n.ReflectorAddress.String(), brief}, args...)...))
	}

	measured := run(layers).Expect(0)
	summary := measured.Summary()
	for _, layer := range socketLayers {
		wantSplit(t, rig.Series(t, summary, layer))
	}
	if info, err := os.Stat(measured.File()); err != nil || info.Sys().(*syscall.Stat_t).Uid != 65534 {
		t.Errorf("the result file: %+v, %v", info, err)
	}
	run("--ssh").Expect(1, "starts no other program")
	rig.Start(t, n.Prober, asNobody("watch -- true")).Expect(1, "capabilities")
	// CAP_NET_ADMIN would let this file be written, here in the prober's own namespace.
	run("--force -o /proc/sys/net/ipv4/ip_forward").Expect(1, "permission denied")
	if lab := rig.Start(t, n.Prober, asNobody("lab", brief)).Expect(0).Summary(); lab.Header.Lab.Topology != "loopback" {
		t.Errorf("the lab is %+v", lab.Header.Lab)
	}

	n.Shell(nil, "chmod u+s "+program)
	run().Expect(1, "must not be set-user-ID")
}
