package watchtest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/test/twolink"
)

// BenchmarkTargetWatchBytes reports the worst error in the TCP bytes sent, over jobs of three shapes.
func BenchmarkTargetWatchBytes(b *testing.B) {
	r := newRig(b)
	r.serve(b, "nodeb", root, "sink", ":7000")
	for as, allowed := range map[user]float64{root: 1, nobody: 2} {
		worst := 0.0
		for range 5 {
			for _, shape := range []struct {
				connections, bytes int
				lifetime           string
			}{{1, 200e6, "0s"}, {1, 3e6, "45ms"}, {1000, 20e3, "0s"}} {
				job := r.run(quiet{b}, as, watchJSON+"-- helper be send %s:7000 %d %d %s", fastB, shape.connections, shape.bytes, shape.lifetime).exited(0).job()
				worst = max(worst, math.Abs(float64(own(job.Hosts[0], "fast0").Sent)/float64(shape.connections*shape.bytes)-1))
			}
		}
		target.AtMost(b, as.String()+"-error-%", 100*worst, allowed)
	}
}

// BenchmarkTargetWatchOverhead reports the median ratio of a spinning TCP
// ping-pong's p50 with both ends watched to that with neither, in shuffled turns.
func BenchmarkTargetWatchOverhead(b *testing.B) {
	if runtime.NumCPU() < 2 {
		testenv.Skip(b, "needs two CPUs")
	}
	r := newRig(b)
	wrappers := map[string]string{"bare": "", "sockets": "rawlat watch --no-ebpf --", "ebpf": "rawlat watch --"}
	order, ratios := []string{"bare", "sockets", "ebpf"}, map[string][]float64{}
	for turn := range 41 {
		rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		p50 := map[string]float64{}
		for i, name := range order {
			address := fmt.Sprintf("%s:%d", fastB, 7000+3*turn+i)
			server := r.Command(b.Context(), "nodeb", root, r.Dir, "sh", "-c", wrappers[name]+" helper be bounce server "+address)
			check(b, server.Start())
			client := r.run(quiet{b}, root, "%s helper be bounce client %s", wrappers[name], address).exited(0)
			check(b, server.Wait())
			p50[name] = must(strconv.ParseFloat(strings.TrimSpace(client.stdout), 64))
		}
		ratios["bare-p50-ns"] = append(ratios["bare-p50-ns"], p50["bare"])
		for _, name := range []string{"sockets", "ebpf"} {
			ratios[name+"/bare"] = append(ratios[name+"/bare"], p50[name]/p50["bare"])
		}
	}
	target.Show(b, "bare-p50-ns", target.Median(ratios["bare-p50-ns"]))
	target.AtMost(b, "sockets/bare", target.Median(ratios["sockets/bare"]), 1.02)
	target.AtMost(b, "ebpf/bare", target.Median(ratios["ebpf/bare"]), 1.10)
}

// BenchmarkTargetWatchMemory reports the peak resident size of watch for a job of 10,000 connections.
func BenchmarkTargetWatchMemory(b *testing.B) {
	r := newRig(b)
	r.serve(b, "nodeb", root, "sink", ":7000")
	r.Shell(b, "nodea", "echo 100 >/proc/sys/net/ipv4/tcp_max_tw_buckets") // or the ports run out
	for _, as := range []user{root, nobody} {
		cmd := r.Command(b.Context(), "nodea", as, twolink.OpenDir(b), "rawlat", "watch", "-o", "out", "--",
			"helper", helperWord, "send", fastB+":7000", "10000", "1000", "0s")
		check(b, cmd.Start())
		// The peak that wait4 gives is the larger of watch's and its command's.
		var kibibytes float64
		for alive := true; alive; time.Sleep(time.Millisecond) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			_, err := fmt.Sscan(host.Field(string(status), "VmHWM"), &kibibytes)
			alive = err == nil
		}
		check(b, cmd.Wait())
		target.AtMost(b, as.String()+"-MiB", kibibytes/1024, 30)
	}
}

// quiet drops the log, which a benchmark always prints.
type quiet struct{ testing.TB }

func (quiet) Logf(string, ...any) {}

// bounce client|server ADDRESS spins on 64-byte messages. The client prints the p50 in nanoseconds.
func bounce(args []string) {
	client := args[0] == "client"
	var conn net.Conn
	if client {
		conn = dial(args[1])
	} else {
		conn = must(must(net.Listen("tcp", args[1])).Accept())
	}
	// A descriptor of its own, which Go's poller does not watch.
	var fd int
	_ = must(conn.(*net.TCPConn).SyscallConn()).Control(func(own uintptr) { fd = must(unix.Dup(int(own))) })
	conn.Close()
	runtime.LockOSThread()
	var core unix.CPUSet
	core.Set(allowedCores()[map[bool]int{true: 0, false: 1}[client]])
	_ = unix.SchedSetaffinity(0, &core)
	var message [64]byte
	move := func(call uintptr) {
		for {
			if _, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&message)), 64); errno != syscall.EAGAIN {
				return
			}
		}
	}
	times := make([]time.Duration, 4000)
	for i := range times {
		if began := time.Now(); client {
			move(unix.SYS_WRITE)
			move(unix.SYS_READ)
			times[i] = time.Since(began)
		} else {
			move(unix.SYS_READ)
			move(unix.SYS_WRITE)
		}
	}
	if slices.Sort(times); client {
		fmt.Println(times[len(times)/2].Nanoseconds())
	}
}
