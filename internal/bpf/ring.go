package bpf

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Ring reads a ring buffer map. It never waits, so the programs need not wake anybody.
type Ring struct {
	reader *ringbuf.Reader
	sample ringbuf.Record
}

// Ring opens the ring buffer map of that name.
func (o *Object) Ring(name string) (*Ring, error) {
	reader, err := ringbuf.NewReader(o.Maps[name])
	if err != nil {
		return nil, explain(err, o.spec, nil)
	}
	reader.SetDeadline(time.Unix(1, 0))
	return &Ring{reader: reader}, nil
}

// Pending returns how many bytes are waiting.
func (r *Ring) Pending() int { return r.reader.AvailableBytes() }

// Drain gives take each record of the first size bytes, where size is an earlier result of Pending. What comes
// meanwhile is left, since it might never end. A record is valid only during the call.
func (r *Ring) Drain(size int, take func(record []byte) error) error {
	for size > 0 {
		err := r.reader.ReadInto(&r.sample)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the kernel's events: %w", err)
		}
		if err := take(r.sample.RawSample); err != nil {
			return err
		}
		size -= unix.BPF_RINGBUF_HDR_SZ + (len(r.sample.RawSample)+7)&^7 // records are padded to 8 bytes
	}
	return nil
}

// Close frees the reader. A nil Ring has none.
func (r *Ring) Close() {
	if r != nil {
		_ = r.reader.Close()
	}
}

// Decode copies a record into the type that bpf2go made for it. whole is false if the record was shorter.
func Decode[Event any](record []byte) (event Event, whole bool) {
	size := int(unsafe.Sizeof(event))
	whole = copy(unsafe.Slice((*byte)(unsafe.Pointer(&event)), size), record) == size
	return event, whole
}
