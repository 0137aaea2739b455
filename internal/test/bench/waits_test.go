package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// servingFor builds a network on which a way of waiting works, with the server on CPU 1.
func servingFor(b *testing.B, wait record.Wait) (*rig.Net, *rig.Process) {
	n := rig.New(b, netlab.Switched, false)
	if wait == record.BusyPoll {
		rig.Must(b, n.UseRings())
	}
	return n, n.Serve(n.Reflector, "--cpu 1")
}

// countFor returns the exchanges that take about a quarter of a second.
func countFor(wait record.Wait) int {
	if wait.Spins() {
		return 25_000
	}
	return 6000
}

// againstC holds a layer to a C program of testdata. That takes some arguments, and then its own address
// and its peer's.
func againstC(b *testing.B, n *rig.Net, layer record.Layer, wait record.Wait, command string, near, far any) {
	name, arguments, _ := strings.Cut(command, " ")
	program := filepath.Join(b.TempDir(), name)
	source, err := filepath.Abs("testdata/" + name + ".c")
	rig.Must(b, err)
	n.Shell(nil, "cc -O2 -o "+program+" "+source)
	ours := func() float64 {
		flags := fmt.Sprintf("--cpu 0 --stamps none --rounds 2 --layers %s --wait %s --count %d", layer, wait,
			countFor(wait))
		return float64(n.Measure(flags).Series[0].RTT.P50.Value)
	}
	theirs := func() float64 {
		server := rig.Start(b, n.Reflector, rig.Command(b, "taskset -c 1", fmt.Sprintln(program, arguments, far, near)))
		defer server.Kill()
		server.Await("serving")
		return scan(b, n.Shell(n.Prober, fmt.Sprintln("taskset -c 0", program, arguments, near, far, countFor(wait))),
			`p50=(\d+)`)
	}
	target.AtMost(b, "p50-ratio", target.Ratio(11, ours, theirs), 1.05)
}

// BenchmarkTargetAgainstPeers holds the spinning loops of the other layers, and their tails, to C.
func BenchmarkTargetWaitsAgainstC(b *testing.B) {
	for _, wait := range record.Waits() {
		b.Run(string(wait), func(b *testing.B) {
			n, _ := servingFor(b, wait)
			againstC(b, n, record.UDP, wait, "waits "+string(wait), n.ProberAddress, n.ReflectorAddress)
		})
	}
	b.Run("afxdp", func(b *testing.B) {
		n, _ := servingFor(b, record.Spin)
		macOf := func(host *netlab.Host) string {
			var link netlink.Link
			rig.Must(b,
				host.Do(func() (err error) { link, err = netlink.LinkByName(netlab.HostInterface); return err }))
			return link.Attrs().HardwareAddr.String()
		}
		againstC(b, n, record.AFXDP, record.Spin, "afxdp "+netlab.HostInterface, macOf(n.Prober), macOf(n.Reflector))
	})
}

func BenchmarkTargetWaitsAreSplit(b *testing.B) {
	for _, stamps := range []record.Source{record.SourceEBPF, record.SourceSocket} {
		layers := "eth,udp,tcp"
		if stamps == record.SourceEBPF {
			layers += ",afxdp"
		}
		summary := rig.Lab(b, "--wait spin,block,epoll,uring,busy-poll --count 6000 --rounds 4 --layers", layers,
			"--stamps", string(stamps)).Expect(0).Summary()
		least := map[record.Wait]float64{}
		for _, s := range summary.Series {
			if share, seen := least[s.Conditions.Wait]; !seen || s.StampedShare < share {
				least[s.Conditions.Wait] = s.StampedShare
			}
		}
		for _, wait := range record.Waits() {
			target.AtLeast(b, fmt.Sprintf("%s-%s-split-%%", stamps, wait), 100*least[wait], 99)
		}
	}
}

// pinnedTime follows the kernel's count for each thread of a process while it is pinned, as a timed loop's is.
type pinnedTime struct {
	pid    int
	latest map[string]time.Duration // of the threads that were pinned at the last look
	total  time.Duration
}

// look reports whether the process still runs.
func (p *pinnedTime) look(cpu int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", p.pid))
	pinned := map[string]time.Duration{}
	for _, thread := range threads {
		var ran time.Duration
		counts, _ := os.ReadFile(thread + "/schedstat")
		status, _ := os.ReadFile(thread + "/status")
		_, err := fmt.Sscan(string(counts), &ran)
		if err != nil || !strings.Contains(string(status), fmt.Sprintf("Cpus_allowed_list:\t%d\n", cpu)) {
			continue
		}
		if before, seen := p.latest[thread]; seen {
			p.total += ran - before
		}
		pinned[thread] = ran
	}
	p.latest = pinned
	return len(threads) > 0
}

func BenchmarkTargetCPUTime(b *testing.B) {
	for _, wait := range record.Waits() {
		b.Run(string(wait), func(b *testing.B) {
			n, server := servingFor(b, wait)
			run := n.Run(fmt.Sprint("--cpu 0 --stamps none --rounds 1 --layers udp --wait ", wait, " --count ",
				8*countFor(wait)))
			near, far := &pinnedTime{pid: run.Process.Pid}, &pinnedTime{pid: server.Process.Pid}
			for near.look(0) && far.look(1) {
				time.Sleep(5 * time.Millisecond)
			}
			s := run.Expect(0).Summary().Series[0]
			for role, kernel := range map[record.Role]*pinnedTime{record.Prober: near, record.Reflector: far} {
				target.Between(b, string(role)+"-ratio", float64(s.CPU[role])*float64(s.Sent)/float64(kernel.total),
					0.95, 1.05)
			}
		})
	}
}
