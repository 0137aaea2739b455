// Package event is what a trace records: how far a connection's two streams had
// come at some point of a host. It packs events for the result file.
package event

import (
	"encoding/binary"
	"errors"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Point is where an event happened. The numbers are in result files and in bpf/trace.c.
type Point uint8

// The points, with what Sent and Received are at each.
const (
	UserSend Point = iota // bytes written before this call; bytes read
	DevOut                // the segment's first byte; what it acknowledges
	DevIn                 // what the segment acknowledges; its first byte
	SocketIn              // bytes written; bytes that can be read
	UserRecv              // bytes written; bytes read
	Closed                // neither
)

// Event is one observation of one end of a connection.
type Event struct {
	At         record.Stamp
	Connection uint32
	// Sent and Received are the low bits of offsets in the outgoing and the incoming stream.
	Sent, Received uint32
	// Length and Device are a segment's bytes of payload and the low bits of its interface's index.
	Length uint32
	Device uint16
	// Thread made the call, at UserSend and UserRecv.
	Thread uint32
	Point  Point
}

func (e Event) isSegment() bool { return e.Point == DevOut || e.Point == DevIn }

// IsCall reports whether a program made the event itself.
func (e Event) IsCall() bool { return e.Point == UserSend || e.Point == UserRecv }

// history is what the numbers of a packed event are relative to.
type history struct {
	at      record.Stamp
	offsets [256]struct{ sent, received, thread uint32 } // by the connection's last byte
}

// Packer packs one stretch of events. The zero value is empty.
type Packer struct {
	Packed []byte
	Count  int
	last   history
}

// Add appends an event.
func (p *Packer) Add(e Event) {
	last := &p.last.offsets[uint8(e.Connection)]
	b := binary.AppendUvarint(append(p.Packed, byte(e.Point)), uint64(e.Connection))
	b = binary.AppendVarint(b, int64(e.At-p.last.at))
	b = binary.AppendVarint(b, int64(int32(e.Sent-last.sent)))
	b = binary.AppendVarint(b, int64(int32(e.Received-last.received)))
	if e.isSegment() {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(e.Length)), uint64(e.Device))
	} else if e.IsCall() {
		b = binary.AppendVarint(b, int64(int32(e.Thread-last.thread)))
		last.thread = e.Thread
	}
	p.Packed, p.Count = b, p.Count+1
	p.last.at, last.sent, last.received = e.At, e.Sent, e.Received
}

// Reset starts the next stretch in the same memory.
func (p *Packer) Reset() { *p = Packer{Packed: p.Packed[:0]} }

var errDamaged = errors.New("the file is corrupt: its events cannot be unpacked")

// Unpack calls visit for each event of a stretch.
func Unpack(packed []byte, visit func(Event)) error {
	var last history
	damaged := false
	unsigned := func() uint64 {
		value, n := binary.Uvarint(packed)
		packed, damaged = packed[max(n, 0):], damaged || n <= 0
		return value
	}
	signed := func() int64 {
		value := unsigned()
		return int64(value>>1) ^ -int64(value&1)
	}
	for len(packed) > 0 {
		point := unsigned()
		e := Event{Point: Point(point), Connection: uint32(unsigned())}
		offsets := &last.offsets[uint8(e.Connection)]
		last.at += record.Stamp(signed())
		offsets.sent += uint32(signed())
		offsets.received += uint32(signed())
		e.At, e.Sent, e.Received = last.at, offsets.sent, offsets.received
		if e.isSegment() {
			e.Length = uint32(unsigned())
			e.Device = uint16(unsigned())
		} else if e.IsCall() {
			offsets.thread += uint32(signed())
			e.Thread = offsets.thread
		}
		if damaged || point > uint64(Closed) {
			return errDamaged
		}
		visit(e)
	}
	return nil
}
