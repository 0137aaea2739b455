// Package watch runs a command and gathers the evidence of where its bytes
// went. Package findings, below it, draws the conclusions.
package watch

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/process"
	"github.com/rawlat/rawlat/internal/watch/packets"
	"github.com/rawlat/rawlat/internal/watch/procs"
	"github.com/rawlat/rawlat/internal/watch/rdma"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/record"
)

// watcher holds every source of evidence about one job.
type watcher struct {
	tree    *procs.Tree
	ledger  *sockets.Ledger
	network *network
	devices *rdma.Tracker
	counter *packets.Counter // nil without eBPF

	kinds  map[procs.SocketKind]bool // of the sockets that the job was seen with
	bypass map[string]bool           // devices that it opened and that nothing counts
}

// Run runs a command to its end and fills in what it saw. It takes over this
// process's signals and children, so a process can call it once.
func Run(command []string, useEBPF bool, seen *record.Watch) (process.Exit, error) {
	job := process.NewChild()
	defer job.Close()
	w := &watcher{kinds: map[procs.SocketKind]bool{}, bypass: map[string]bool{}}
	if useEBPF {
		var err error
		if w.counter, err = packets.Open(); err != nil && !errors.Is(err, packets.ErrNeedsRoot) {
			seen.NoEBPF = err.Error()
		}
	}
	w.tree, w.devices, w.network = procs.New(), rdma.Open(), openNetwork()
	w.ledger = sockets.Open(w.counter == nil)

	began := time.Now()
	if err := w.start(job, command, seen); err != nil {
		return process.Exit{}, err
	}
	exit := w.follow(job)
	seen.Duration, seen.Status = time.Since(began), exit.Status()
	w.awaitStragglers()
	w.finish(seen)
	return exit, nil
}

func (w *watcher) start(job *process.Child, command []string, seen *record.Watch) error {
	if w.counter != nil {
		if job.Start(command, w.counter.Cgroup()) == nil {
			w.tree.Cgroup = w.counter.Name()
			return nil
		}
		// Either the command is at fault, and fails again, or a container's seccomp filter refuses clone3.
		w.counter.Close()
		w.counter, w.ledger = nil, sockets.Open(true)
		seen.NoEBPF = "the command could not be started in a cgroup of its own"
	}
	return job.Start(command, process.NoCgroup)
}

func (w *watcher) follow(job *process.Child) process.Exit {
	pace := newPace(time.Now(), cpuTime())
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			now, before := time.Now(), cpuTime()
			if w.poll(now).Changed {
				pace.changed = now
			}
			pace.polled(time.Now(), before, cpuTime())
			timer.Reset(time.Until(pace.next()))
		case socket := <-w.ledger.Closed:
			if w.ledger.Close(socket) {
				pace.changed = time.Now()
				timer.Reset(time.Until(pace.next()))
			}
		case signal := <-job.Signals:
			job.Forward(signal)
		case <-job.Changed:
			if job.Ended() {
				w.poll(time.Now()) // until it is reaped, its times can be read
			}
			if exit, ended := job.Reap(); ended {
				return exit
			}
		}
	}
}

func (w *watcher) poll(now time.Time) procs.Open {
	open := w.tree.Poll(now)
	w.ledger.Poll(open, now)
	w.note(open, w.tree.Has, now)
	return open
}

// note takes in the kinds of socket and the devices that the job has open.
func (w *watcher) note(open procs.Open, inJob func(id int) bool, now time.Time) {
	for _, socket := range open.Sockets {
		w.kinds[socket.Kind] = w.kinds[socket.Kind] || !socket.Launcher
	}
	for _, file := range w.devices.Poll(open.Devices, inJob, now) {
		w.bypass[file] = true
	}
}

// awaitStragglers gives the processes that end with the command a moment to do so, and marks those that stay.
func (w *watcher) awaitStragglers() {
	const moment = 300 * time.Millisecond
	for began, wait := time.Now(), time.Millisecond; w.tree.MarkRunning() && time.Since(began) < moment; wait *= 2 {
		time.Sleep(wait)
		w.poll(time.Now())
	}
}

func (w *watcher) finish(seen *record.Watch) {
	usages := w.ledger.Finish(func() procs.Open { return w.tree.Poll(time.Now()) })
	links := w.network.finish()
	devices, overRDMA := w.devices.Finish()
	seen.Links = slices.Concat(links, devices)
	seen.EBPF = w.counter != nil
	if seen.EBPF {
		seen.Transfers = w.countedPackets(overRDMA, devices)
		w.counter.Close()
	} else {
		seen.Transfers = w.countedSockets(usages)
	}
	seen.Transfers = append(seen.Transfers, w.blindSpots(seen, usages)...)
	seen.Transfers = append(seen.Transfers, overRDMA...)
	seen.CPUQuota, seen.Throttled = w.tree.Quota()
	seen.Processes, seen.WorldSize = w.tree.Finish(), w.tree.WorldSize
	w.describe(seen)
}

// describe adds what tells shared memory from a link, and what advice rests on.
func (w *watcher) describe(seen *record.Watch) {
	seen.SharedMemory, seen.Settings, seen.PML = w.tree.SharedMemory(), w.tree.Settings, w.tree.PML()
	var namespace unix.Stat_t
	if unix.Stat("/proc/self/ns/net", &namespace) == nil {
		seen.Namespace = namespace.Ino
	}
}

func cpuTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
