package procs

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxProcesses   = 1024 // of those that have ended, the busiest are kept
	maxBusyThreads = 1024 // a process
	// A busy thread wants a CPU for at least minBusy, and for a quarter of its life: MPI_Init mostly sleeps.
	minBusy = 50 * time.Millisecond
)

type thread struct {
	from, to  time.Time
	run, wait time.Duration
	cpus      unix.CPUSet
}

func (t *Tree) sampleThreads(p *process, tids []int, now time.Time) {
	p.Threads = max(p.Threads, len(tids))
	for _, tid := range tids {
		th := p.threads[tid]
		if th == nil {
			th = &thread{from: now}
			p.threads[tid] = th
		}
		th.to = now
		// Nanoseconds on a CPU, nanoseconds waiting for one, time slices.
		times := integers(strings.Fields(string(t.read(p.dir + "/task/" + strconv.Itoa(tid) + "/schedstat"))))
		if len(times) >= 2 {
			th.run, th.wait = time.Duration(times[0]), time.Duration(times[1])
		}
		var cpus unix.CPUSet
		if unix.SchedGetaffinity(tid, &cpus) == nil {
			th.cpus = cpus
		}
	}
	for tid, th := range p.threads {
		if !th.to.Equal(now) {
			th.addTo(&p.Process)
			delete(p.threads, tid)
		}
	}
}

func (th *thread) addTo(p *record.Process) {
	var cpus []int
	for word, mask := range th.cpus {
		for ; mask != 0; mask &= mask - 1 {
			cpus = append(cpus, 64*word+bits.TrailingZeros64(uint64(mask)))
		}
	}
	p.CPUs = host.FormatCPUs(append(host.ParseCPUs(p.CPUs), cpus...))
	p.Run += th.run
	p.Wait += th.wait
	if wanted := th.run + th.wait; wanted >= max(minBusy, th.to.Sub(th.from)/4) && len(p.Busy) < maxBusyThreads {
		p.Busy = append(p.Busy,
			record.Thread{CPUs: host.FormatCPUs(cpus), From: th.from, To: th.to, Run: th.run, Wait: th.wait})
	}
}

func (t *Tree) retire(p *process) {
	for _, th := range p.threads {
		th.addTo(&p.Process)
	}
	if p.Name != "" {
		t.ended = append(t.ended, p.Process)
	}
	if len(t.ended) > 2*maxProcesses {
		t.keepBusiest()
	}
}

func (t *Tree) keepBusiest() {
	slices.SortFunc(t.ended, func(a, b record.Process) int { return cmp.Compare(b.Run, a.Run) })
	t.ended = t.ended[:min(len(t.ended), maxProcesses)]
}

// Finish returns the job's processes. No poll may follow it.
func (t *Tree) Finish() []record.Process {
	for _, p := range t.live {
		t.retire(p)
	}
	t.keepBusiest()
	slices.SortFunc(t.ended, func(a, b record.Process) int { return cmp.Compare(a.PID, b.PID) })
	return t.ended
}
