package ibv

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Memory is a pinned buffer outside Go's heap that a Device may read and write.
type Memory struct {
	Bytes   []byte
	Relaxed bool // it was registered with RelaxedOrdering
	library *Library
	region  *cMR
}

// Remote is how a peer reaches a Memory.
type Remote struct {
	Address uint64 `json:"address"`
	Key     uint32 `json:"key"`
}

// Register makes a zeroed buffer.
func (d *Device) Register(size int, access Access) (*Memory, error) {
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes: %w", size, err)
	}
	// After a fork, copy-on-write could part these pages from those that the device has.
	if err := unix.Madvise(bytes, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(fmt.Errorf("keeping a buffer from child processes: %w", err), unix.Munmap(bytes))
	}
	what := fmt.Sprintf("registering %d bytes with %s", size, d.Name)
	region, err := d.library.create(what, d.library.register, d.domain, addressOf(&bytes[0]), uintptr(size),
		uintptr(access))
	if err != nil && access&RelaxedOrdering != 0 { // an older library or kernel may not know the flag
		access &^= RelaxedOrdering
		region, err = d.library.create(what, d.library.register, d.domain, addressOf(&bytes[0]), uintptr(size),
			uintptr(access))
	}
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(bytes))
	}
	return &Memory{Bytes: bytes, Relaxed: access&RelaxedOrdering != 0, library: d.library, region: at[cMR](region)}, nil
}

// Node returns the NUMA node of the buffer's first page. A container may forbid asking.
func (m *Memory) Node() (node int, known bool) {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE | MPOL_F_ADDR
	var found int32
	_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&found)), 0, 0, addressOf(&m.Bytes[0]),
		nodeOfAddress, 0)
	return int(found), errno == 0
}

// Remote returns what a peer needs to reach the buffer.
func (m *Memory) Remote() Remote { return Remote{uint64(addressOf(&m.Bytes[0])), m.region.rkey} }

func (m *Memory) part(bytes []byte) cSGE {
	return cSGE{address: addressOf(&bytes[0]), length: uint32(len(bytes)), lkey: m.region.lkey}
}

// Close releases the buffer. It does nothing to a nil Memory.
func (m *Memory) Close() error {
	if m == nil {
		return nil
	}
	if err := release("a buffer", m.library.deregister, addressOf(m.region)); err != nil {
		return err // the device may still write to it, so it stays mapped
	}
	return unix.Munmap(m.Bytes)
}
