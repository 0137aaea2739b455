package event

import (
	"encoding/binary"
	"errors"

	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is the coding that docs/reference/result-file.md specifies.

// history is what the numbers of a packed event are relative to.
type history struct {
	at     record.Stamp
	latest [256]latest // by the connection's last byte
}

type latest struct {
	sent, received, thread uint32
	sleeps                 uint16
}

// Packer packs one stretch of events. The zero value is empty.
type Packer struct {
	Packed []byte
	before history
}

// Add appends an event.
func (p *Packer) Add(e *Event) {
	last := &p.before.latest[uint8(e.Connection)]
	b := binary.AppendUvarint(append(p.Packed, byte(e.Point)), uint64(e.Connection))
	b = binary.AppendVarint(b, int64(e.At-p.before.at))
	b = binary.AppendVarint(b, int64(int32(e.Sent-last.sent)))
	b = binary.AppendVarint(b, int64(int32(e.Received-last.received)))
	b = binary.AppendUvarint(b, uint64(e.Signs))
	switch e.Point {
	case DevOut:
		b = binary.AppendUvarint(b, uint64(e.Length))
		b = binary.AppendUvarint(b, uint64(e.Device))
	case UserSend, UserRecv:
		b = binary.AppendVarint(b, int64(int32(e.Thread-last.thread)))
		b = binary.AppendVarint(b, int64(int16(e.Sleeps-last.sleeps)))
		last.thread, last.sleeps = e.Thread, e.Sleeps
	case SocketIn:
		b = binary.AppendVarint(b, int64(int32(e.Sent-e.Acknowledged)))
		b = binary.AppendUvarint(b, uint64(e.Device))
		b = binary.AppendUvarint(b, uint64(e.Hops))
		first := timeSince(e.FirstIn, e.At)
		b = binary.AppendVarint(b, first)
		b = binary.AppendVarint(b, timeSince(e.LastIn, e.At)-first)
	}
	p.Packed = b
	p.before.at, last.sent, last.received = e.At, e.Sent, e.Received
}

// Reset starts the next stretch in the same memory.
func (p *Packer) Reset() { *p = Packer{Packed: p.Packed[:0]} }

func timeSince(earlier, now record.Stamp) int64 {
	if earlier == record.Missing {
		return 0
	}
	return int64(now - earlier)
}

// Before returns the stamp that lies some nanoseconds before another. 0 of them means that there is none.
func Before(now record.Stamp, nanoseconds int64) record.Stamp {
	if nanoseconds == 0 {
		return record.Missing
	}
	return now - record.Stamp(nanoseconds)
}

var errDamaged = errors.New("the file is corrupt: its events cannot be unpacked")

// Unpacker reads the stretches of one host, in their order.
type Unpacker struct {
	// old is nil unless the file is of format 2.
	old oldConnections
}

// NewUnpacker returns an Unpacker for a file of a format. Those of format 2 come out as a later one has them.
func NewUnpacker(format int) *Unpacker {
	if format == oldFormat {
		return &Unpacker{old: oldConnections{}}
	}
	return &Unpacker{}
}

// Unpack calls visit for each event of a stretch. The event is valid only during the call.
func (u *Unpacker) Unpack(stretch *record.Events, visit func(*Event)) error {
	if u.old != nil {
		u.old.open(stretch.Opened)
	}
	in := varints{rest: stretch.Packed}
	var before history
	var e Event
	for len(in.rest) > 0 {
		point := in.unsigned()
		e = Event{Point: Point(point), Connection: uint32(in.unsigned())}
		last := &before.latest[uint8(e.Connection)]
		before.at += record.Stamp(in.signed())
		last.sent += uint32(in.signed())
		last.received += uint32(in.signed())
		e.At, e.Sent, e.Received = before.at, last.sent, last.received
		if u.old != nil {
			in.oldDetails(&e, last)
		} else {
			in.details(&e, last)
		}
		switch {
		case in.damaged || point >= uint64(Copy):
			return errDamaged
		case u.old != nil:
			u.old.convert(&e, visit)
		default:
			visit(&e)
		}
	}
	return nil
}

type varints struct {
	rest    []byte
	damaged bool
}

func (v *varints) unsigned() uint64 {
	value, n := binary.Uvarint(v.rest)
	v.rest, v.damaged = v.rest[max(n, 0):], v.damaged || n <= 0
	return value
}

func (v *varints) signed() int64 {
	value := v.unsigned()
	return int64(value>>1) ^ -int64(value&1)
}

// details reads what follows the fields that all events have.
func (v *varints) details(e *Event, last *latest) {
	e.Signs = Signs(v.unsigned())
	switch e.Point {
	case DevOut:
		e.Length = uint32(v.unsigned())
		e.Device = uint16(v.unsigned())
	case UserSend, UserRecv:
		last.thread += uint32(v.signed())
		last.sleeps += uint16(v.signed())
		e.Thread, e.Sleeps = last.thread, last.sleeps
	case SocketIn:
		e.Acknowledged = e.Sent - uint32(v.signed())
		e.Device = uint16(v.unsigned())
		e.Hops = uint8(v.unsigned())
		first := v.signed()
		e.FirstIn, e.LastIn = Before(e.At, first), Before(e.At, first+v.signed())
	}
}
