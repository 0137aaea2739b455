package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

const everyWay = "--wait spin,block,epoll,uring,busy-poll --oversubscribe"

func seriesOf(t *testing.T, summary *analysis.Summary, id string) *analysis.Series {
	t.Helper()
	i := slices.IndexFunc(summary.Series, func(s *analysis.Series) bool { return string(s.ID) == id })
	if i < 0 {
		t.Fatalf("there is no series %s; skipped: %v", id, summary.Header.Skipped)
	}
	return summary.Series[i]
}

func TestEveryWayOfWaitingIsSplitAndPriced(t *testing.T) {
	testenv.Root(t)
	delay := unit() / 5
	for _, source := range []record.Source{record.SourceEBPF, record.SourceSocket} {
		run := rig.Lab(t, layers, everyWay, "--rounds 2 --count 200 --timeout 1s --html page.html --stamps",
			string(source),
			"--inject userspace="+delay.String())
		summary := run.Expect(0, "prober CPU", "Skipped eth with busy-poll",
			"Skipped handshake with epoll, uring, busy-poll").Summary()
		if len(summary.Series) != 4+5+5+2 || len(summary.Contrasts) == 0 {
			t.Errorf("%d series, %d contrasts; skipped: %v", len(summary.Series), len(summary.Contrasts),
				summary.Header.Skipped)
		}
		for _, s := range summary.Series {
			if s.Layer == record.Handshake {
				continue
			}
			wantShare(t, s, source, 0.98)
			if s.Lost > 0 || least(s.RTT) < 2*delay || source == record.SourceEBPF &&
				least(s.Components.Userspace) < 2*delay*9/10 {
				t.Errorf("%s lost %d, and has %+v in userspace", s.ID, s.Lost, s.Components.Userspace)
			}
			for _, role := range []record.Role{record.Prober, record.Reflector} {
				if s.CPU[role].Duration() < delay/2 || (s.Polled != nil) != (s.Conditions.Wait == record.BusyPoll) {
					t.Errorf("%s: the %s used %v of CPU and polled %v packets", s.ID, role, s.CPU[role], s.Polled[role])
				}
			}
		}
		page, err := os.ReadFile(filepath.Join(run.Dir, "page.html"))
		if rig.Must(t, err); !strings.Contains(string(page), "against the CPU time that it takes") {
			t.Error("the page has no figure of latency against CPU time")
		}
	}
}

// The kernel says in which call a thread sleeps.
func TestEachWaySleepsInItsOwnCall(t *testing.T) {
	for wait, call := range map[record.Wait]int{
		record.Block: unix.SYS_PPOLL, record.Epoll: unix.SYS_EPOLL_PWAIT2, record.Uring: unix.SYS_IO_URING_ENTER,
	} {
		n, server := rig.Serving(t)
		run := n.Run("--layers udp --stamps none --pause 2ms --count 1M --wait", string(wait))
		for _, p := range []*rig.Process{run, server} {
			rig.Eventually(t, "a sleep of "+string(wait), func() bool {
				threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", p.Process.Pid))
				return slices.ContainsFunc(threads, func(path string) bool {
					text, _ := os.ReadFile(path)
					return strings.HasPrefix(string(text), fmt.Sprint(call, " "))
				})
			})
		}
		run.Kill()
	}
}

// Idle time costs a thread that spins, and not one that sleeps.
func TestCPUTimeIsWhatAnExchangeTakes(t *testing.T) {
	const pause, work = 4 * time.Millisecond, 400 * time.Microsecond
	summary := rig.Lab(t, "--layers udp --wait spin,uring --oversubscribe --rounds 2 --count 60 --timeout 1s",
		"--pause", pause.String(), "--inject userspace="+work.String()).Expect(0).Summary()
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		spinning, sleeping := seriesOf(t, summary, "udp/64/pause=4ms").CPU[role], seriesOf(t, summary,
			"udp/64/uring/pause=4ms").CPU[role]
		if sleeping.Duration() < work*3/4 || sleeping.Duration() > 2*work || spinning < sleeping*3/2 {
			t.Errorf("the %s used %v spinning and %v sleeping, for %v of work", role, spinning.Duration(),
				sleeping.Duration(), work)
		}
	}
}

func TestWaysOfWaitingUnderConditions(t *testing.T) {
	n := rig.New(t, netlab.Switched, false)
	rig.Must(t, n.UseRings())
	n.Serve(n.Reflector)
	for _, flags := range []string{
		"--layers eth,udp,tcp --wait epoll,uring --rate 2k --count 300 --stamps socket",
		"--layers udp,tcp --wait uring,busy-poll --rate 2k --count 300",
		"--layers udp --wait epoll,uring,busy-poll --count 400 --explain",
		"--layers udp,tcp --wait epoll,uring,busy-poll --count 200 --flows 5 --stamps socket",
		"--layers udp,tcp --wait epoll,uring --count 200 --pairs 3",
		// Both ends have to wait for room to send, while a reply is on its way.
		"--layers tcp --wait epoll,uring --count 8 --sizes 8M --rate 1000",
		"--layers tcp --wait epoll,uring --count 8 --sizes 8M --flows 2 --stamps socket",
	} {
		summary := n.Measure("--rounds 2 --oversubscribe --timeout 1s", flags)
		for _, s := range summary.Series {
			// TCP has one socket stamp for all the messages that wait together, as they do after any stall.
			merges := s.Layer == record.TCP && s.Conditions.Rate > 0 && s.StampSource == string(record.SourceSocket)
			split := s.StampedShare > 0.5 || merges && s.StampedShare > 0 || s.Size > 64
			if s.Sent != s.Count || s.Lost+s.Duplicates > 0 || len(s.CPU) != 2 || !split {
				t.Errorf("%s: sent %d of %d, lost %d, split %v, CPU %v", s.ID, s.Sent, s.Count, s.Lost, s.StampedShare,
					s.CPU)
			}
		}
		if slices.ContainsFunc(summary.Header.Skipped,
			func(skip record.Skip) bool { return skip.Code != notice.NoSuchWait }) {
			t.Errorf("%s: skipped %v", flags, summary.Header.Skipped)
		}
	}
}

func TestWaysOfWaitingCountLoss(t *testing.T) {
	testenv.Root(t)
	// The drops are random. Of 24 that are expected, chance gives under 4 or over 60 once in ten million.
	summary := rig.Lab(t, "--layers eth,udp --wait epoll,uring --rounds 2 --count 1200 --timeout 5ms --inject "+
		"drop=1/50").Expect(0).Summary()
	for _, s := range summary.Series {
		if s.Sent != 1200 || s.Lost < 4 || s.Lost > 60 {
			t.Errorf("%s lost %d of %d, where one in 50 was dropped", s.ID, s.Lost, s.Sent)
		}
	}
}

func TestBusyPollCountsWhatTheKernelDoes(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	rig.Must(t, n.UseRings())
	n.Serve(n.Reflector)
	polled := func() (count int) {
		_, err := fmt.Sscanf(n.Shell(n.Prober, "nstat -asz TcpExtBusyPollRxPackets"),
			"#kernel\nTcpExtBusyPollRxPackets %d", &count)
		rig.Must(t, err)
		return count
	}
	const flags = "--layers udp --stamps none --oversubscribe --rounds 2 --count 10000 --duration 3s --wait"
	if n.Measure(flags, "spin"); polled() > 0 {
		t.Error("spin polled the driver")
	}
	s := n.Measure(flags, "busy-poll").Series[0]
	// The kernel's count has the trials and the warm-ups too.
	if ours, all := s.Polled[record.Prober]*float64(s.Sent), float64(polled()); ours <= 0 || ours > all {
		t.Errorf("%v packets were polled, and the kernel counts %v", ours, all)
	}
}

func TestBusyPollWithoutAQueueIsSkipped(t *testing.T) {
	n, _ := rig.Serving(t)
	const flags = "--layers udp --oversubscribe --rounds 2 --count 40 --wait"
	summary := n.Run(flags, "block,busy-poll").Expect(0, "Skipped udp with busy-poll",
		"no receive queue to poll").Summary()
	if skips := summary.Header.Skipped; len(summary.Series) != 1 || len(skips) != 1 ||
		skips[0].Code != notice.NotPolled {
		t.Errorf("%d series; skipped: %v", len(summary.Series), skips)
	}
	n.Run(flags, "busy-poll").Expect(1, "could not busy-poll")
	n.Run("--layers handshake --wait uring").Expect(1, "handshake cannot run", "only by spin or block")
}

// forbid makes a system call fail for the programs that a test starts. The test's thread ends with it.
func forbid(t *testing.T, call uint32, errno unix.Errno) {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER,
		uintptr(unsafe.Pointer(program))); errno != 0 {
		t.Fatal(errno)
	}
}

func TestForbiddenWayIsRefusedByName(t *testing.T) {
	testenv.Root(t)
	testenv.Binary(t)
	for _, c := range []struct {
		wait  record.Wait
		call  uint32
		errno unix.Errno
		want  string
	}{
		{record.Uring, unix.SYS_IO_URING_SETUP, unix.EPERM, "forbids io_uring"},
		{record.Uring, unix.SYS_IO_URING_ENTER, unix.ENOSYS, "has no io_uring"},
		{record.Epoll, unix.SYS_EPOLL_PWAIT2, unix.ENOSYS, "Linux 5.11"},
	} {
		t.Run(c.want, func(t *testing.T) {
			forbid(t, c.call, c.errno)
			rig.Lab(t, "--stamps none --wait block,"+string(c.wait)).Expect(1, "--wait "+string(c.wait)+" is refused",
				c.want)
		})
	}
}

func TestAClaimNamesAWay(t *testing.T) {
	run := rig.Lab(t, "--layers udp --wait block,uring --stamps none --count 1000 --timeout 1s").Expect(0)
	if said := checkClaim(t, run, "udp uring p50 <= 1s rtt").Expect(0, "udp 64 uring").Out(); strings.Contains(said,
		"block, p50") {
		t.Errorf("a claim on uring was held against block:\n%s", said)
	}
	checkClaim(t, run, "block p50 <= 100ns rtt").Expect(3, "udp 64 block")
}

func TestCompareSetsTwoWaysSideBySide(t *testing.T) {
	n, _ := rig.Serving(t)
	file := func(flags string) string { return n.Run("--layers udp --rounds 2 --count 100", flags).Expect(0).File() }
	block := file("--wait block")
	rig.Start(t, nil, rig.Rawlat(t, "compare", block, file("--wait epoll"))).Expect(0, "udp 64 block → epoll",
		"their way of waiting")
	rig.Start(t, nil, rig.Rawlat(t, "compare", block, file("--wait epoll --pairs 2"))).Expect(1, "no series in common")
}
