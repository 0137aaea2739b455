package verbs

import (
	"cmp"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// datagramLead is the room before a datagram in its slot. It holds the global
// route header, and keeps the message on a cache line.
const datagramLead = cacheLine

// sender carries SENDs, on RC or UD.
type sender struct {
	sendQueue
	message []byte         // the last that came
	came    []record.Stamp // nic_in, in ticks

	unread   []byte // the message that poll has found
	unreadAt uint64
}

// offerReceives fills the receive queue. On RC it goes twice round the inbox,
// so that a message finds a request even before its slot was offered again.
func (e *endpoint) offerReceives() error {
	count := map[record.Operation]int{RCSend: 2 * e.inbox.slots, UDSend: e.inbox.slots}[e.spec.Operation]
	for range count {
		if err := e.offer(); err != nil {
			return err
		}
	}
	return nil
}

// offer posts a receive for the next slot. Receives complete in this order.
func (e *endpoint) offer() error {
	id := e.mark | uint64(e.offered)
	e.offered++
	return e.pair.PostReceive(id, e.inbox.memory, e.inbox.slot(int(id))[e.lead()-e.routeHeader():])
}

func (e *endpoint) lead() int {
	if e.spec.Operation == UDSend {
		return datagramLead
	}
	return 0
}

func (e *endpoint) routeHeader() int { return min(e.lead(), ibv.GRHSize) }

func (e *endpoint) runSends(b *probe.Batch) error {
	s := &sender{sendQueue: e.newSendQueue(b, ibv.Send, e.outgoing())}
	if e.receives.Timed() && b.Stamps != record.SourceNone {
		out, in := directions(b.Role)
		s.left, s.came = b.Column(out, record.NICOut), b.Column(in, record.NICIn)
		b.Live.Settle = func(rows record.Columns, _ int, _ *record.Notices) {
			left, came := rows.At(b.Role, out, record.NICOut), rows.At(b.Role, in, record.NICIn)
			if e.stamping == ibv.InRealTime {
				fromRealTime(left, came)
			} else {
				toNanoseconds(e.device.Clock, left, came)
			}
		}
	}
	if b.Role == record.Reflector {
		return cmp.Or(run(s, b, e.manner(b)), s.awaitTimestamps())
	}
	payload := payloadOf(e.spec.Token, b)
	for slot := range e.outbox.slots {
		copy(e.outbox.slot(slot), payload)
	}
	return cmp.Or(run(s, b, e.manner(b)), s.awaitTimestamps(), verifyEcho(s.message, payload))
}

// awaitTimestamps waits a moment for the last datagrams' completions.
func (s *sender) awaitTimestamps() error {
	for end := probe.Now() + record.Stamp(nap); s.left != nil && s.unfinished > 0 && probe.Now() < end; {
		if err := s.reap(); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) stage(i int) (bool, error) {
	if room, err := s.hasRoom(); !room {
		return false, err
	}
	message, kind := s.message, probe.KindReply
	if s.spec.Role == record.Prober {
		message, kind = s.outbox.slot(i)[:s.batch.Size], probe.KindRequest
	}
	probe.PutHeader(message, s.spec.Token, s.batch.First+uint32(i), kind)
	s.stageBytes(i, message)
	return true, nil
}

func (s *sender) poll() (int, error) {
	done, ticks, err := take(s.receives, 1, s.came != nil)
	if len(done) == 0 {
		return none, err
	}
	if done[0].Status != ibv.Success {
		// A failed send flushes the receives, and has the better story.
		return none, cmp.Or(s.reap(), s.failure(done[0].Status))
	}
	s.taken++
	s.unread, s.unreadAt = s.inbox.slot(int(done[0].ID))[s.lead():][:max(int(done[0].Length)-s.routeHeader(), 0)], ticks
	return unread, nil
}

func (s *sender) read() (int, error) {
	i := exchangeOf(s.unread, s.batch, s.spec.Token, s.expects)
	if i == none {
		return none, s.offer()
	}
	s.message = s.unread
	if l := &s.batch.Live; s.came != nil && l.Claim(i, s.batch.Columns) && s.came[l.Row(i)] == record.Missing {
		s.came[l.Row(i)] = record.Stamp(s.unreadAt)
	}
	// A lost datagram takes no receive, and a stray one takes one.
	if lead := s.taken - (s.batch.First + uint32(i) + 1); lead != s.takenLead.Load() {
		s.takenLead.Store(lead)
	}
	s.countArrival()
	return i, nil
}

func (s *sender) settle() error {
	if err := s.offer(); err != nil {
		return err
	}
	return s.sendQueue.settle()
}

func (s *sender) sleep(limit time.Duration) error { return s.receives.Sleep(limit) }
