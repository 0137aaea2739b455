package verbs

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// fetcher carries READs and fetch-and-adds, whose completion is their reply.
// Each goes to the start of the peer's window.
type fetcher struct{ sendQueue }

func (e *endpoint) runFetches(b *probe.Batch) error {
	opcode, payload := ibv.Read, payloadOf(e.spec.Token, b)
	if e.spec.Operation == RCFetchAdd {
		opcode = ibv.FetchAdd
	}
	if b.Role == record.Reflector {
		copy(e.inbox.slot(0), payload)
		b.Ready()
		for !b.Stop.Load() {
			time.Sleep(time.Millisecond)
		}
		e.receivePSN = e.receivePSN.Add(b.Count * e.packetsIn(b.Size))
		return nil
	}
	f := &fetcher{e.newSendQueue(b, opcode, e.inbox)}
	f.request.Remote, f.idMark = e.peer.Window, e.mark
	if err := run(f, b, e.manner(b)); err != nil || f.arrived < b.Count {
		return err
	}
	last := b.Count - 1
	if opcode == ibv.FetchAdd {
		binary.NativeEndian.PutUint64(payload, binary.NativeEndian.Uint64(payload)+uint64(last))
	}
	if !bytes.Equal(e.inbox.slot(last)[:b.Size], payload) {
		return errPayload
	}
	return nil
}

func (f *fetcher) stage(i int) (bool, error) {
	if f.unfinished >= f.inbox.slots {
		return false, nil
	}
	f.stageBytes(i, f.inbox.slot(i)[:f.batch.Size])
	return true, nil
}

func (f *fetcher) poll() (int, error) {
	for {
		done, err := f.sends.Poll(1)
		if len(done) == 0 {
			return none, err
		}
		f.unfinished--
		if done[0].Status != ibv.Success {
			return none, f.failure(done[0].Status)
		}
		if i := int(uint32(done[0].ID) - f.batch.First); i < f.batch.Count {
			f.arrived++
			return i, nil
		}
	}
}

func (*fetcher) settle() error { return nil }

func (*fetcher) tend(record.Stamp) error { return nil }

func (f *fetcher) sleep(limit time.Duration) error { return f.sends.Sleep(limit) }
