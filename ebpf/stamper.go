// Package ebpf stamps probes inside the kernel: at tc, on their way out and in, between there
// and the driver, and as they are queued on the socket. It never alters, drops or redirects a packet.
package ebpf

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"unsafe"

	cilium "github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

//go:generate ../scripts/bpf2go stamp -type match -type kind -type stamp_layout

// Stamper is the eBPF probe.Stamper. All values share one set of programs,
// which stays loaded, but attached to nothing, until the process ends.
type Stamper struct{}

// Source implements probe.Stamper.
func (Stamper) Source() record.Source { return record.SourceEBPF }

// Load implements probe.Stamper.
func (Stamper) Load() error {
	_, err := load()
	return err
}

// kernel is what this process has loaded.
type kernel struct {
	spec      *cilium.CollectionSpec
	maps      stampMaps
	slots     *arena
	shortcuts shortcuts
	// clockOffset turns bpf_ktime_get_ns into record.HostClock.
	clockOffset record.Stamp

	lock     sync.Mutex
	types    *btf.Cache
	programs map[string]loaded
}

type loaded struct {
	program *cilium.Program
	err     error
}

var load = sync.OnceValues(func() (*kernel, error) {
	k := &kernel{programs: map[string]loaded{}, types: btf.NewCache()}
	err := k.load()
	// cilium/ebpf blames MEMLOCK for any EPERM.
	if errors.Is(err, unix.EPERM) {
		return nil, notice.Errorf(notice.Privilege, "eBPF needs root, or CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON")
	} else if err != nil {
		return nil, fmt.Errorf("eBPF needs Linux 5.8 or later with BPF turned on: %w", err)
	}
	return k, nil
})

func (k *kernel) load() (err error) {
	_ = rlimit.RemoveMemlock() // matters before Linux 5.11; a failure shows below
	if k.spec, err = loadStamp(); err != nil {
		return err
	}
	if err = k.spec.LoadAndAssign(&k.maps, nil); err != nil {
		return err
	}
	if _, err = k.program("rawlat_in"); err != nil {
		return errors.Join(err, k.maps.Close())
	}
	k.slots = &arena{}
	if k.slots.all, err = mapped[stampSlot](k.maps.Slots); err != nil {
		return err
	}
	if k.shortcuts, err = mapped[stampShortcut](k.maps.Shortcuts); err != nil {
		return err
	}
	k.clockOffset, err = host.TimeNamespaceOffset()
	return err
}

// mapped returns an array map as memory that this process shares with the programs.
func mapped[Value stampSlot | stampShortcut](array *cilium.Map) ([]Value, error) {
	count := int(array.MaxEntries())
	memory, err := unix.Mmap(array.FD(), 0, count*int(array.ValueSize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the stamps: %w", err)
	}
	return unsafe.Slice((*Value)(unsafe.Pointer(unsafe.SliceData(memory))), count), nil
}

// program loads a program on first use. They load one by one because a kernel
// may lack the tracepoint of one and still run the others.
func (k *kernel) program(name string) (*cilium.Program, error) {
	k.lock.Lock()
	defer k.lock.Unlock()
	result, tried := k.programs[name]
	if !tried {
		spec := k.spec.Copy()
		maps.DeleteFunc(spec.Programs, func(other string, _ *cilium.ProgramSpec) bool { return other != name })
		collection, err := cilium.NewCollectionWithOptions(spec, cilium.CollectionOptions{
			MapReplacements: map[string]*cilium.Map{
				"legs": k.maps.Legs, "shortcuts": k.maps.Shortcuts, "slots": k.maps.Slots, "waiting": k.maps.Waiting,
				"queued": k.maps.Queued, "receivers": k.maps.Receivers, "arrivals": k.maps.Arrivals,
			},
			Cache: k.types,
		})
		if result.err = err; err == nil {
			result.program = collection.DetachProgram(name)
			collection.Close()
		}
		k.programs[name] = result
	}
	return result.program, result.err
}

var _ probe.Stamper = Stamper{}
