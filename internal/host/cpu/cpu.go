// Package cpu places measuring threads on cores, and notes how they fared there.
package cpu

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
)

const maxCPU = 1024 // what a unix.CPUSet holds

// Allowed lists the CPUs that this thread may run on.
func Allowed() []int {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set)
	var cpus []int
	for cpu := range maxCPU {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// Choose picks a CPU for each of several threads, avoiding those that are
// taken. With wanted it uses only those. It reports whether threads will have
// to share, and then picks none unless they were wanted by name.
func Choose(threads int, wanted, taken []int, iface string) (cpus []int, crowded bool) {
	isTaken := func(cpu int) bool { return slices.Contains(taken, cpu) }
	if len(wanted) > 0 {
		cpus = wanted[:min(threads, len(wanted))]
		distinct := len(slices.Compact(slices.Sorted(slices.Values(cpus))))
		return cpus, distinct < threads || slices.ContainsFunc(cpus, isTaken)
	}
	free := slices.DeleteFunc(Allowed(), isTaken)
	if len(free) < threads {
		return nil, true
	}
	near := host.NearCPUs(iface)
	penalty := map[int]int{0: 1} // CPU 0 takes most housekeeping
	for _, cpu := range free {
		if len(near) > 0 && !slices.Contains(near, cpu) {
			penalty[cpu] += 2
		}
		siblings := readList(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		if slices.Index(siblings, cpu) > 0 || slices.ContainsFunc(siblings, isTaken) {
			penalty[cpu] += 4
		}
	}
	slices.SortStableFunc(free, func(a, b int) int { return cmp.Compare(penalty[a], penalty[b]) })
	return free[:threads], false
}

func readList(path string) []int {
	text, _ := os.ReadFile(path)
	return host.ParseCPUs(strings.TrimSpace(string(text)))
}

// Anywhere as a CPU leaves a thread unpinned.
const Anywhere = -1

// On runs work on a thread of its own, pinned to a CPU.
func On(cpu int, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if cpu != Anywhere {
		var before, only unix.CPUSet
		only.Set(cpu)
		_ = unix.SchedGetaffinity(0, &before)
		if err := unix.SchedSetaffinity(0, &only); err != nil {
			return fmt.Errorf("cannot run on CPU %d: choose one of %s with --cpu", cpu, host.FormatCPUs(Allowed()))
		}
		defer func() { _ = unix.SchedSetaffinity(0, &before) }()
	}
	// The default slack would make a sleeping open loop send 50 us late. 0 restores it.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	return work()
}

// Thread names the calling thread, in a way that holds whichever PID namespace /proc is of.
func Thread() string {
	thread, _ := os.Readlink("/proc/thread-self")
	return thread
}

// RunQueue returns how long a Thread has so far been runnable but not running, if the kernel keeps count.
func RunQueue(thread string) (waited time.Duration, known bool) {
	text, _ := os.ReadFile("/proc/" + thread + "/schedstat")
	var ran, turns int64
	_, err := fmt.Sscan(string(text), &ran, &waited, &turns)
	return waited, err == nil && turns > 0
}

// Settle lets the threads that started a spinning loop finish and go to sleep. Its thread may have
// preempted them, and for as long as one of them waits, Go's monitor thread interrupts it every 90 us.
func Settle() {
	const takes = 300 * time.Microsecond
	for began := time.Now(); time.Since(began) < takes; {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}
