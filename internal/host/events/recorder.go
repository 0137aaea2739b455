// Package events records, with eBPF, what holds up a host's measuring threads
// and what drops its probes. It judges nothing: package analysis does.
package events

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/cilium/ebpf"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/rawlat/probe"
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
	{shows: "drops", programs: []string{"rawlat_drop"}},
	{shows: "other tasks, throttling and stops", programs: []string{"rawlat_switch", "rawlat_waking"}, threads: true},
	{shows: "device interrupts", programs: withEnds("rawlat_irq")},
	{shows: "softirqs", programs: withEnds("rawlat_softirq")},
	{shows: "the timer and steal", programs: withEnds("rawlat_timer"), vector: true},
	{shows: "IPIs", programs: withEnds("rawlat_resched", "rawlat_call", "rawlat_call1"), threads: true, vector: true},
	{shows: "IRQ work", programs: withEnds("rawlat_work"), threads: true, vector: true},
	{shows: "NMIs", programs: []string{"rawlat_nmi"}, threads: true, vector: true},
	{shows: "page faults", programs: []string{"rawlat_fault"}, threads: true},
	{shows: "retransmissions", programs: []string{"rawlat_resend"}, threads: true},
}

// withEnds lists programs that see something begin, each followed by the one that sees it end.
func withEnds(beginnings ...string) (programs []string) {
	for _, name := range beginnings {
		programs = append(programs, name, name+"_end")
	}
	return programs
}

// Recorder is one host's programs for one session.
type Recorder struct {
	// Missing names what cannot be recorded on this kernel, and why.
	Missing []string

	object   *bpf.Object
	programs []string // those of the hooks that the kernel accepts
	links    bpf.Links
	ring     *bpf.Ring
	clock    bpf.Clock
	netns    uint32
	reasons  map[uint64]string

	overflow uint64 // the kernel's count, as last read
}

// Load prepares a Recorder, attached to nothing, for a host that has measuring threads or only forwards.
func Load(threads bool) (*Recorder, error) {
	spec, err := loadExplain()
	if err != nil {
		return nil, err
	}
	r := &Recorder{}
	if r.object, err = bpf.Load(spec); err != nil {
		return nil, err
	}
	if err := r.load(threads); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Recorder) load(threads bool) (err error) {
	for _, h := range hooks {
		if h.threads && !threads || h.vector && runtime.GOARCH != "amd64" {
			continue
		}
		if err = r.object.Prepare(h.programs...); err != nil {
			r.Missing = append(r.Missing, fmt.Sprintf("%s (%v)", h.shows, err))
		} else {
			r.programs = append(r.programs, h.programs...)
		}
	}
	if len(r.programs) == 0 {
		return err
	}
	r.reasons = dropReasons()
	if r.netns, err = bpf.Namespace(); err != nil {
		return err
	}
	if r.clock, err = bpf.NewClock(); err != nil {
		return err
	}
	if r.ring, err = r.object.Ring("ring"); err != nil {
		return err
	}
	return r.object.Prepare("rawlat_enrol")
}

// Attach puts the hooks on, unless they are.
func (r *Recorder) Attach() error {
	if !r.links.Empty() {
		return nil
	}
	// Until all are on, an event's beginning could be taken for that of a later one.
	if err := r.recordFrom(math.MaxUint64); err != nil {
		return err
	}
	if err := r.links.Trace(r.object, r.programs...); err != nil {
		return fmt.Errorf("%w; or leave out --explain", err)
	}
	return r.recordFrom(r.clock.Kernel(probe.Now()))
}

func (r *Recorder) recordFrom(since uint64) error {
	return r.object.Maps["config"].Put(uint32(0), explainSettings{Since: since, Netns: r.netns})
}

// Detach takes the hooks off. What they recorded can still be drained.
func (r *Recorder) Detach() error { return r.links.Close() }

// Close frees everything.
func (r *Recorder) Close() {
	_ = r.Detach()
	r.ring.Close()
	r.object.Close()
}

// Enrol makes the calling thread, which must be locked, the measuring thread of a pair.
func (r *Recorder) Enrol(pair int) error {
	enrol, _ := r.object.Program("rawlat_enrol") // Load has made sure of it
	failed, err := enrol.Run(&ebpf.RunOptions{Context: []uint64{uint64(pair)}})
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
	known := r.object.Maps["flows"]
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
	return errors.Join(empty[uint32](r.object.Maps["threads"]), empty[uint64](r.object.Maps["flows"]))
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
