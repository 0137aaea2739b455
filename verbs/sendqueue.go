package verbs

import (
	"fmt"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// sendQueue is the part of a carrier that every operation on a device shares.
type sendQueue struct {
	*endpoint
	batch   *probe.Batch
	request ibv.Request
	packets int    // in one message
	idMark  uint64 // where a send's completion is itself the reply

	staged, arrived int            // messages of this batch, out and in
	left            []record.Stamp // nic_out, in ticks
	tended          record.Stamp
}

func (e *endpoint) newSendQueue(b *probe.Batch, opcode ibv.Opcode, from ring) sendQueue {
	return sendQueue{
		endpoint: e, batch: b, packets: e.packetsIn(b.Size),
		request: ibv.Request{Opcode: opcode, Memory: from.memory, Inline: b.Size <= e.inline},
	}
}

func (l link) packetsIn(size record.Size) int { return int((size + l.MTU - 1) / l.MTU) }

// outgoing returns the ring that holds this end's messages.
func (e *endpoint) outgoing() ring {
	if e.spec.Role == record.Prober {
		return e.outbox
	}
	return e.inbox
}

func (e *endpoint) manner(b *probe.Batch) manner {
	return manner{
		blocks: e.blocks(), lossy: e.spec.Operation == UDSend, calls: true,
		// This stands in where no hook sees the completion: a WRITE has none. It
		// will not do after a sleep, when the wake-up would pass for stack.
		found: e.inKernel() && !e.onOnePort() && !e.blocks() && b.Stamps == record.SourceEBPF && b.Size <= e.MTU,
	}
}

// hasRoom reports whether a message may go. On RC a prober keeps within the
// slots, so that no message lands on one that is still being answered.
func (q *sendQueue) hasRoom() (bool, error) {
	limit := queueDepth
	if q.spec.Operation == UDSend {
		limit = q.inbox.slots // a slot is free once its datagram has left
	} else if q.spec.Role == record.Prober && q.staged-q.arrived >= q.inbox.slots {
		return false, nil
	}
	if q.unfinished >= limit {
		return false, q.reap()
	}
	return true, nil
}

func (q *sendQueue) stageBytes(i int, bytes []byte) {
	q.request.ID, q.request.Bytes = q.idMark|uint64(q.batch.First+uint32(i)), bytes
	q.pair.Stage(&q.request)
	q.staged++
	q.unfinished++
	q.sendPSN = q.sendPSN.Add(q.packets)
}

func (q *sendQueue) post() error { return q.pair.Post() }

func (q *sendQueue) countArrival() {
	q.arrived++
	q.receivePSN = q.receivePSN.Add(q.packets)
}

// settle collects completions several at a time, except timed ones, which take three calls each.
func (q *sendQueue) settle() error {
	const several = 8
	if q.unfinished < several && q.left == nil {
		return nil
	}
	return q.reap()
}

// tend looks for a failed send, which is how a device reports a dead peer.
func (q *sendQueue) tend(now record.Stamp) error {
	if time.Duration(now-q.tended) < time.Millisecond {
		return nil
	}
	q.tended = now
	return q.reap()
}

// reap collects the completions of sends.
func (q *sendQueue) reap() error {
	for q.unfinished > 0 {
		done, ticks, err := take(q.sends, queueDepth, q.left != nil)
		if len(done) == 0 {
			return err
		}
		q.unfinished -= len(done)
		for i := range done {
			if done[i].Status != ibv.Success {
				return q.failure(done[i].Status)
			}
		}
		l, i := &q.batch.Live, int(uint32(done[0].ID)-q.batch.First)
		if q.left != nil && i < q.batch.Count && l.Holds(i) && q.left[l.Row(i)] == record.Missing {
			q.left[l.Row(i)] = record.Stamp(ticks)
		}
	}
	return nil
}

// take polls for up to limit completions, or for one with its timestamp.
func take(queue *ibv.CompletionQueue, limit int, timed bool) (done []ibv.Completion, ticks uint64, err error) {
	if timed {
		return queue.PollTimed()
	}
	done, err = queue.Poll(limit)
	return done, 0, err
}

func (e *endpoint) failure(status ibv.Status) error {
	if status == ibv.RetryExceeded {
		return fmt.Errorf("%w from the peer's device", probe.ErrSilent)
	}
	return fmt.Errorf("%s failed a request with %q: check that the port is still up, and see dmesg on both hosts",
		e.place, e.device.Describe(status))
}
