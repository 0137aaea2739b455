// Package bpf loads and attaches the programs of the top-level bpf/, and reads what they write.
// It asks the kernel what it can do, never which version it is, and its errors name the cause and the fix.
package bpf

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

// types keeps the kernel's BTF, which is slow to read, for every Object of the process.
var types = btf.NewCache()

// Object is one compiled file. Its maps exist from the start. Its programs are loaded one by one on first use,
// because a kernel may lack the hook of one and still run the others.
type Object struct {
	Maps      map[string]*ebpf.Map
	Variables map[string]*ebpf.Variable

	spec     *ebpf.CollectionSpec
	lock     sync.Mutex
	programs map[string]loaded
	tracing  map[string]*sharedLink
}

type loaded struct {
	program *ebpf.Program
	err     error
}

// Load makes the maps of a compiled file. Constants and the sizes of maps are set in spec beforehand.
func Load(spec *ebpf.CollectionSpec) (*Object, error) {
	_ = rlimit.RemoveMemlock() // if this matters and fails, the loading fails, and explain says why
	maps := *spec
	maps.Programs = nil
	made, err := ebpf.NewCollectionWithOptions(&maps, ebpf.CollectionOptions{Cache: types})
	if err != nil {
		return nil, explain(err, spec, nil)
	}
	return &Object{
		Maps: made.Maps, Variables: made.Variables,
		spec: spec, programs: map[string]loaded{}, tracing: map[string]*sharedLink{},
	}, nil
}

// Program returns a program by its name in the C source. It stays loaded until the Object is closed.
func (o *Object) Program(name string) (*ebpf.Program, error) {
	o.lock.Lock()
	defer o.lock.Unlock()
	result, tried := o.programs[name]
	if !tried {
		result.program, result.err = o.load(name)
		if !isShortage(result.err) {
			o.programs[name] = result
		}
	}
	return result.program, result.err
}

func (o *Object) load(name string) (*ebpf.Program, error) {
	program := o.spec.Programs[name]
	if program == nil {
		return nil, fmt.Errorf("there is no eBPF program %q", name)
	}
	// With only the maps that it uses, since each costs a descriptor meanwhile.
	part := ebpf.CollectionSpec{
		Programs: map[string]*ebpf.ProgramSpec{name: program}, Maps: map[string]*ebpf.MapSpec{},
		Types: o.spec.Types, ByteOrder: o.spec.ByteOrder,
	}
	options := ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{}, Cache: types}
	for _, instruction := range program.Instructions {
		if used := instruction.Reference(); instruction.IsLoadFromMap() && o.Maps[used] != nil {
			part.Maps[used], options.MapReplacements[used] = o.spec.Maps[used], o.Maps[used]
		}
	}
	made, err := ebpf.NewCollectionWithOptions(&part, options)
	if err != nil {
		return nil, explain(err, o.spec, program)
	}
	defer made.Close()
	return made.DetachProgram(name), nil
}

// Prepare loads some programs, and returns the error of the first that the kernel refuses.
func (o *Object) Prepare(names ...string) error {
	for _, name := range names {
		if _, err := o.Program(name); err != nil {
			return err
		}
	}
	return nil
}

// Close frees the maps and programs. Those that are attached live on until their Links are closed.
func (o *Object) Close() {
	for _, result := range o.programs {
		_ = result.program.Close()
	}
	for _, m := range o.Maps {
		_ = m.Close()
	}
}

// Mapped returns an array map as memory that this process shares with the programs, for as long as it lives.
// The map needs BPF_F_MMAPABLE, and Value is the type that bpf2go made for its values.
func Mapped[Value any](array *ebpf.Map) ([]Value, error) {
	count := int(array.MaxEntries())
	size := count * int(array.ValueSize())
	memory, err := unix.Mmap(array.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping an eBPF array into memory: %w", err)
	}
	return unsafe.Slice((*Value)(unsafe.Pointer(unsafe.SliceData(memory))), count), nil
}
