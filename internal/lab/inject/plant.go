package inject

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Plant is a cause of slow exchanges that is put on the reflector, for --explain to find.
type Plant string

// The plants.
const (
	Task     Plant = "task"     // a real-time task takes its CPU
	Throttle Plant = "throttle" // a cgroup's quota lets it run only so long
	Stop     Plant = "stop"     // SIGSTOP, and then SIGCONT
)

// TaskName is what the kernel calls the thread that carries out a Task or a Stop.
const TaskName = "planted"

// Cycle is a length of time in every period.
type Cycle struct{ Length, Period time.Duration }

// ParsePlant reads a setting such as "task=200us/10ms". It returns no Plant for a setting of another kind.
func ParsePlant(setting string) (Plant, Cycle, error) {
	name, times, _ := strings.Cut(setting, "=")
	plant := Plant(name)
	if plant != Task && plant != Throttle && plant != Stop {
		return "", Cycle{}, nil
	}
	lengthText, periodText, _ := strings.Cut(times, "/")
	length, lengthErr := time.ParseDuration(lengthText)
	period, periodErr := time.ParseDuration(periodText)
	switch {
	case lengthErr != nil || periodErr != nil:
		return "", Cycle{}, fmt.Errorf("%q is no time in every period: write task=200us/10ms, "+
			"throttle=8ms/10ms or stop=2ms/50ms", times)
	case period < time.Millisecond || period > time.Second:
		return "", Cycle{}, errors.New("the period of a plant must be from 1ms to 1s")
	case plant == Throttle && (length < time.Millisecond || length >= period):
		return "", Cycle{}, errors.New("a throttle's quota must be at least 1ms, and less than its period")
	case plant != Throttle && (length < time.Microsecond || length > period/2):
		return "", Cycle{}, fmt.Errorf("a %s may take from 1us to half of its period", plant)
	}
	return plant, Cycle{length, period}, nil
}

// Planter is a thread that carries out a Task or a Stop.
type Planter struct {
	// Turns is the middle of each turn so far, up to a limit. It may be read after Close.
	Turns []record.Stamp

	thread int
	aimed  atomic.Bool
	closed atomic.Bool
	done   chan struct{}
}

// Start begins a Task, or a Stop of the process with an id. Nothing happens before Aim.
func Start(plant Plant, cycle Cycle, process int) (*Planter, error) {
	p := &Planter{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.done)
		runtime.LockOSThread() // for good, so that the thread ends with its priority
		p.thread = unix.Gettid()
		name := []byte(TaskName + "\x00")
		_ = unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0, 0, 0)
		err := unix.SchedSetAttr(0,
			&unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0)
		// A stop is only less punctual without the priority.
		if err != nil && plant == Task {
			started <- fmt.Errorf("a planted task needs real-time priority, which takes root (%w)", err)
			return
		}
		started <- nil
		p.run(plant, cycle, process)
	}()
	return p, <-started
}

// run keeps the Go runtime out, as a timed loop does. Each return from an ordinary sleep
// would set its monitor thread waking every 90 us, which is a plant that nobody asked for.
func (p *Planter) run(plant Plant, cycle Cycle, process int) {
	const mostTurns = 1 << 16
	turns := make([]record.Stamp, mostTurns)
	p.Turns = turns[:p.timed(plant == Stop, cycle, process, turns)]
}

//go:noinline
func (p *Planter) timed(stops bool, cycle Cycle, process int, turns []record.Stamp) (taken int) {
	hot.Enter()
	taken = p.takeTurns(stops, cycle, process, turns)
	hot.Exit()
	return taken
}

//go:nosplit
//go:noinline
func (p *Planter) takeTurns(stops bool, cycle Cycle, process int, turns []record.Stamp) (taken int) {
	length, period := record.Stamp(cycle.Length), record.Stamp(cycle.Period)
	for next := probe.Now(); !p.closed.Load(); next += period * (1 + (probe.Now()-next)/period) {
		sleepUntil(next)
		if !p.aimed.Load() {
			continue
		}
		start := probe.Now()
		if stops {
			signal(process, unix.SIGSTOP)
			sleepUntil(start + length)
			signal(process, unix.SIGCONT)
		}
		for now := start; now < start+length; {
			now = probe.Now()
		}
		if taken < len(turns) {
			turns[taken] = start + length/2
			taken++
		}
	}
	return taken
}

//go:nosplit
func sleepUntil(at record.Stamp) {
	until := unix.Timespec{Sec: int64(at / 1e9), Nsec: int64(at % 1e9)}
	for probe.Now() < at {
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOCK_NANOSLEEP, unix.CLOCK_MONOTONIC, unix.TIMER_ABSTIME,
			uintptr(unsafe.Pointer(&until)), 0, 0, 0)
	}
}

//go:nosplit
func signal(process int, s unix.Signal) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_KILL, uintptr(process), uintptr(s), 0, 0, 0, 0)
}

// Aim sets the planter to work on the first of some CPUs, or anywhere if there are none.
func (p *Planter) Aim(cpus []int) error {
	defer p.aimed.Store(true)
	if len(cpus) == 0 {
		return nil
	}
	var only unix.CPUSet
	only.Set(cpus[0])
	return unix.SchedSetaffinity(p.thread, &only)
}

// Close returns when the last turn is over.
func (p *Planter) Close() {
	p.closed.Store(true)
	<-p.done
}

// Quota is a cgroup with a CPU quota, for one process.
type Quota struct {
	group   string
	process int
}

// NewQuota makes the cgroup, which is empty until Enter.
func NewQuota(process int, quota Cycle) (*Quota, error) {
	length, period := fmt.Sprint(quota.Length.Microseconds()), fmt.Sprint(quota.Period.Microseconds())
	// Version 2 allows no group under one that holds processes, so the new one goes under the root.
	root, settings := "/sys/fs/cgroup", [][2]string{{"cpu.max", length + " " + period}}
	if _, err := os.Stat("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"); err == nil {
		root, settings = "/sys/fs/cgroup/cpu", [][2]string{{"cpu.cfs_period_us", period}, {"cpu.cfs_quota_us", length}}
	}
	q := &Quota{filepath.Join(root, fmt.Sprint("rawlat-lab-", process)), process}
	err := os.Mkdir(q.group, 0o755)
	for _, setting := range settings {
		if err == nil {
			err = q.set(setting[0], setting[1])
		}
	}
	if err != nil {
		q.Remove()
		return nil, fmt.Errorf("a planted throttle needs root, and the cpu controller turned on under %s (%w)", root,
			err)
	}
	return q, nil
}

func (q *Quota) set(name, value string) error {
	file, err := os.OpenFile(filepath.Join(q.group, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// Enter moves the process into the cgroup.
func (q *Quota) Enter() error { return q.set("cgroup.procs", strconv.Itoa(q.process)) }

// Remove takes the cgroup away, once the process has ended.
func (q *Quota) Remove() { _ = os.Remove(q.group) }
