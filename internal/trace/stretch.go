package trace

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"sync/atomic"
	"unsafe"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A stretch is written when it is this full, which keeps it within the limits of a file's line.
const mostPacked, mostOpened = 256 << 10, 2048

// stretches turns the kernel's records into the stretches of a file.
type stretches struct {
	write     func(record.Entry) error
	explainer *explainer
	devices   *devices

	next   record.Events
	packer event.Packer
	lost   uint32 // the kernel's count, as far as it is in the stretches

	connections map[uint32]*followed
	open        atomic.Int64 // how many those are, for other goroutines
}

// followed is what it takes to know a connection's interfaces.
type followed struct {
	namespace uint32
	devices   []*device
}

// add takes one record of the ring.
func (s *stretches) add(raw []byte) error {
	arrival, _ := bpf.Decode[traceQueueing](raw) // every record begins as this does
	from := &arrival.Event
	// Two CPUs may store their readings of the count in either order.
	lost := uint32(max(0, int32(from.Lost-s.lost)))
	if lost > 0 || len(s.packer.Packed) >= mostPacked || len(s.next.Opened) == mostOpened {
		if err := s.flush(); err != nil {
			return err
		}
		s.next.Lost, s.lost = lost, s.lost+lost
	}
	e := event.Event{
		At: record.Stamp(from.At), Connection: from.Connection, Sent: from.Sent, Received: from.Received,
		Point: event.Point(from.Point), Signs: event.Signs(from.Signs),
	}
	// The C struct has unions, which have their first members' names here.
	switch e.Point {
	case event.UserSend, event.UserRecv:
		e.Thread, e.Sleeps = from.Thread, from.Sleeps
		s.explainer.called(e.Thread)
	case event.DevOut:
		e.Length, e.Device = from.Thread, from.Sleeps
		s.interfaceOf(&e)
	case event.SocketIn:
		e.Acknowledged, e.Device, e.Hops = from.Thread, from.Sleeps, uint8(min(arrival.Hops, 255))
		e.Signs = event.Signs(arrival.Signs)
		e.FirstIn, e.LastIn = event.Before(e.At, int64(arrival.First)), event.Before(e.At, int64(arrival.Last))
		if e.FirstIn != record.Missing && !e.Signs.Has(event.OtherNamespace) {
			s.arrived(&e)
		}
	case event.Established:
		opening, _ := bpf.Decode[traceOpening](raw)
		s.next.Opened = append(s.next.Opened, connectionOf(&opening))
		s.connections[e.Connection] = &followed{namespace: opening.Namespace}
		s.open.Store(int64(len(s.connections)))
	case event.Closed:
		delete(s.connections, e.Connection)
		s.open.Store(int64(len(s.connections)))
	}
	s.packer.Add(&e)
	return nil
}

// interfaceOf returns the interface of an event, or nil. The first use of one puts it into the file.
func (s *stretches) interfaceOf(e *event.Event) *device {
	c := s.connections[e.Connection]
	if c == nil {
		return nil
	}
	for _, known := range c.devices {
		if known.index == e.Device {
			return known
		}
	}
	found, described := s.devices.find(deviceID{c.namespace, e.Device})
	if described != nil {
		s.next.Devices = append(s.next.Devices, *described)
	}
	c.devices = append(c.devices, found)
	return found
}

// arrived takes from an arrival a time that is not from as far out as its interface is said to be stamped.
func (s *stretches) arrived(e *event.Event) {
	if device := s.interfaceOf(e); device != nil && device.needsEdge && !e.Signs.Has(event.AtEdge) {
		e.FirstIn = record.Missing
	}
}

func (s *stretches) isEmpty() bool { return len(s.packer.Packed) == 0 }

// flush writes the stretch under way, if it has anything to say.
func (s *stretches) flush() error {
	stretch := s.next
	stretch.Packed, stretch.Activity = s.packer.Packed, s.explainer.take()
	if s.isEmpty() && stretch.Activity == nil && stretch.Lost == 0 && stretch.Clock == 0 {
		return nil
	}
	err := s.write(record.Entry{Events: &stretch})
	s.next = record.Events{}
	s.packer.Reset()
	return err
}

// connectionOf keeps only a digest of the sequence numbers. With the numbers
// themselves, a reader of the file could forge segments of a live connection.
func connectionOf(o *traceOpening) record.Connection {
	endpoint := func(address traceAddress, port uint16) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom16(*(*[16]byte)(unsafe.Pointer(&address.Words))).Unmap(), port)
	}
	origins := uint64(o.SendOrigin)<<32 | uint64(o.ReceiveOrigin)
	if o.Connected == 0 {
		origins = origins<<32 | origins>>32
	}
	digest := sha256.Sum256(binary.BigEndian.AppendUint64(nil, origins))
	return record.Connection{
		ID: o.Event.Connection, Key: binary.BigEndian.Uint64(digest[:]), Connected: o.Connected != 0,
		Local: endpoint(o.Local, o.LocalPort), Peer: endpoint(o.Peer, o.PeerPort), Namespace: o.Namespace,
		Sent: int64(o.Sent), Received: int64(o.Received),
	}
}
