// Package events records, with eBPF, what holds up a host's measuring threads
// and what drops its probes. It judges nothing: package analysis does.
package events

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

//go:generate ../../../scripts/bpf2go explain -type kind -type flag -type event

// hook is the programs that show one thing, which are of use only together.
type hook struct {
	shows    string
	programs []string
	threads  bool // of no use on a host without measuring threads
	// vector marks an interrupt that x86 traces by itself. Elsewhere it comes to a handler.
	vector bool
}

// hooks go on in this order, and off in the reverse. An open loop goes on meanwhile, and no drop should be missed.
var hooks = []hook{
	{shows: "drops", programs: []string{"drop"}},
	{shows: "other tasks, throttling and stops", programs: []string{"switch", "waking"}, threads: true},
	{shows: "device interrupts", programs: []string{"irq", "irq_end"}},
	{shows: "softirqs", programs: []string{"softirq", "softirq_end"}},
	{shows: "the timer and steal", programs: []string{"timer", "timer_end"}, vector: true},
	{shows: "IPIs", programs: []string{"resched", "resched_end", "call", "call_end", "call1", "call1_end"}, threads: true, vector: true},
	{shows: "IRQ work", programs: []string{"work", "work_end"}, threads: true, vector: true},
	{shows: "NMIs", programs: []string{"nmi"}, threads: true, vector: true},
	{shows: "page faults", programs: []string{"fault"}, threads: true},
	{shows: "retransmissions", programs: []string{"resend"}, threads: true},
}

// Recorder is one host's programs for one session.
type Recorder struct {
	// Missing names what this kernel has no hook for, with the tracepoint.
	Missing []string

	shared   *ebpf.Collection // the maps, and the program that enrols a thread
	programs []*ebpf.Program
	attached []io.Closer
	ring     *ringbuf.Reader
	netns    uint32
	offset   record.Stamp // of the time namespace
	reasons  map[uint64]string

	overflow uint64 // the kernel's count, as last read
}

// Load prepares a Recorder, attached to nothing, for a host that has measuring threads or only forwards.
func Load(threads bool) (*Recorder, error) {
	r := &Recorder{}
	err := r.load(threads)
	if err == nil {
		return r, nil
	}
	r.Close()
	if errors.Is(err, unix.EPERM) {
		return nil, errors.New("tracing needs root, or CAP_BPF and CAP_PERFMON")
	}
	return nil, fmt.Errorf("tracing needs Linux 5.14 or later, with BPF and BTF: %w", err)
}

func (r *Recorder) load(threads bool) error {
	_ = rlimit.RemoveMemlock() // matters before Linux 5.11; a failure shows below
	spec, err := loadExplain()
	if err != nil {
		return err
	}
	options := ebpf.CollectionOptions{Cache: btf.NewCache()}
	load := func(programs ...string) (*ebpf.Collection, error) {
		part := spec.Copy()
		maps.DeleteFunc(part.Programs, func(name string, _ *ebpf.ProgramSpec) bool {
			return !slices.Contains(programs, strings.TrimPrefix(name, "rawlat_"))
		})
		return ebpf.NewCollectionWithOptions(part, options)
	}
	if r.shared, err = load("enrol"); err != nil {
		return err
	}
	options.MapReplacements = r.shared.Maps
	var failure error
	for _, h := range hooks {
		if h.threads && !threads || h.vector && runtime.GOARCH != "amd64" {
			continue
		}
		loaded, err := load(h.programs...)
		if err != nil {
			failure, r.Missing = err, append(r.Missing, h.shows+" ("+spec.Programs["rawlat_"+h.programs[0]].AttachTo+")")
			continue
		}
		for _, name := range h.programs {
			r.programs = append(r.programs, loaded.DetachProgram("rawlat_"+name))
		}
		loaded.Close()
	}
	if len(r.programs) == 0 {
		return failure
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return err
	}
	r.netns, r.reasons = uint32(namespace.Ino), dropReasons(options.Cache)
	if r.offset, err = host.TimeNamespaceOffset(); err != nil {
		return err
	}
	r.ring, err = ringbuf.NewReader(r.shared.Maps["ring"])
	return err
}

// Attach puts the hooks on, unless they are.
func (r *Recorder) Attach() error {
	if r.attached != nil {
		return nil
	}
	// Until all are on, an event's beginning could be taken for that of a later one.
	if err := r.recordFrom(math.MaxUint64); err != nil {
		return err
	}
	for _, program := range r.programs {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return errors.Join(fmt.Errorf("attaching to a tracepoint: %w; leave out --explain", err), r.Detach())
		}
		r.attached = append(r.attached, attached)
	}
	return r.recordFrom(uint64(probe.Now() - r.offset))
}

func (r *Recorder) recordFrom(since uint64) error {
	return r.shared.Maps["config"].Put(uint32(0), explainSettings{Since: since, Netns: r.netns})
}

// Detach takes the hooks off. What they recorded can still be drained.
func (r *Recorder) Detach() (err error) {
	for _, attached := range slices.Backward(r.attached) {
		err = errors.Join(err, attached.Close())
	}
	r.attached = nil
	return err
}

// Close frees everything.
func (r *Recorder) Close() {
	_ = r.Detach()
	if r.ring != nil {
		_ = r.ring.Close()
	}
	for _, program := range r.programs {
		_ = program.Close()
	}
	if r.shared != nil {
		r.shared.Close()
	}
}

// Enrol makes the calling thread, which must be locked, the measuring thread of a pair.
func (r *Recorder) Enrol(pair int) error {
	failed, err := r.shared.Programs["rawlat_enrol"].Run(&ebpf.RunOptions{Context: []uint64{uint64(pair)}})
	if err == nil && failed != 0 {
		err = errors.New("there are too many")
	}
	if err != nil {
		return fmt.Errorf("tracing a measuring thread: %w; leave out --explain", err)
	}
	return nil
}

// Follow adds flows, by pair, whose drops and retransmissions are recorded.
func (r *Recorder) Follow(flows []probe.Flow) (err error) {
	known := r.shared.Maps["flows"]
	for pair, flow := range flows {
		for _, key := range keysOf(flow) {
			err = errors.Join(err, known.Put(key, uint32(pair)))
		}
	}
	return err
}

// keysOf returns the keys under which explain.c looks a flow up.
func keysOf(flow probe.Flow) (keys []uint64) {
	if flow.Token != 0 {
		keys = append(keys, uint64(flow.Token))
	}
	if a, b := uint64(flow.Ports[0]), uint64(flow.Ports[1]); a != 0 {
		keys = append(keys, min(a, b)<<16|max(a, b))
	}
	if flow.Server.IsValid() {
		ip, port := flow.Server.Addr().As16(), uint64(flow.Server.Port())
		keys = append(keys, uint64(ip[12])<<56|uint64(ip[13])<<48|uint64(ip[14])<<40|uint64(ip[15])<<32|port)
		if flow.Server.Addr().Is6() {
			const placeholder = 0x7f000006 // the kernel's LOOPBACK4_IPV6
			keys = append(keys, placeholder<<32|port)
		}
	}
	return keys
}

// Forget ends what Enrol and Follow began.
func (r *Recorder) Forget() error {
	return errors.Join(empty[uint32](r.shared.Maps["threads"]), empty[uint64](r.shared.Maps["flows"]))
}

func empty[Key uint32 | uint64](m *ebpf.Map) error {
	for {
		var key Key
		err := m.NextKey(nil, &key)
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		}
		if err == nil {
			err = m.Delete(key)
		}
		if err != nil {
			return err
		}
	}
}
