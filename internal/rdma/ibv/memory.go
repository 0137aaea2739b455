package ibv

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Memory is a pinned buffer outside Go's heap that a Device may read and write.
type Memory struct {
	Bytes   []byte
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
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes: %w", size, err)
	}
	// After a fork, copy-on-write could part these pages from those that the device has.
	if err := unix.Madvise(bytes, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(fmt.Errorf("keeping a buffer from child processes: %w", err), unix.Munmap(bytes))
	}
	what := fmt.Sprintf("registering %d bytes with %s", size, d.Name)
	region, err := d.library.create(what, d.library.register, d.domain, addressOf(&bytes[0]), uintptr(size), uintptr(access))
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(bytes))
	}
	return &Memory{Bytes: bytes, library: d.library, region: at[cMR](region)}, nil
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
