package verbs

import (
	"bytes"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// writer carries WRITEs. A message ends where its slot does, in a mark that
// holds its sequence number, and the receiver spins on that mark.
type writer struct {
	sendQueue
	from ring
}

func (e *endpoint) runWrites(b *probe.Batch) error {
	w := &writer{sendQueue: e.newSendQueue(b, ibv.Write, e.outgoing()), from: e.outgoing()}
	for slot := range e.inbox.slots {
		mark(e.inbox, slot).Store(0)
	}
	if b.Role == record.Reflector {
		return run(w, b, e.manner(b))
	}
	payload := payloadOf(e.spec.Token, b)
	for slot := range e.outbox.slots {
		copy(w.message(e.outbox, slot), payload)
	}
	if err := run(w, b, e.manner(b)); err != nil || w.arrived < b.Count {
		return err
	}
	if last := b.Count - 1; !bytes.Equal(w.message(e.inbox, last), w.message(e.outbox, last)) {
		return errPayload
	}
	return nil
}

func mark(r ring, slot int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&r.slot(slot)[r.stride-wordSize]))
}

// markOf is never 0, which an empty slot holds.
func (w *writer) markOf(i int) uint64 { return 1<<32 | uint64(w.batch.First+uint32(i)) }

func (w *writer) message(r ring, slot int) []byte { return r.slot(slot)[r.stride-int(w.batch.Size):] }

func (w *writer) stage(i int) (bool, error) {
	if room, err := w.hasRoom(); !room {
		return false, err
	}
	if w.spec.Role == record.Prober {
		mark(w.from, i).Store(w.markOf(i))
	}
	w.request.Remote = w.peer.Window
	w.request.Remote.Address += uint64(w.from.offset(i) + w.from.stride - int(w.batch.Size))
	w.stageBytes(i, w.message(w.from, i))
	return true, nil
}

func (w *writer) poll() (int, error) {
	i := w.arrived
	if i == w.batch.Count || mark(w.inbox, i).Load() != w.markOf(i) {
		return none, nil
	}
	w.countArrival()
	return i, nil
}

func (*writer) sleep(time.Duration) error { return nil }
