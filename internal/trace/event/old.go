package event

import "github.com/rawlat/rawlat/rawlat/record"

// This file reads format 2. That has an event for each segment that comes in, has no signs, and counts a FIN as a
// byte. Only the segments say where a stream really ends.

const oldFormat = 2

// mostOldConnections is above what a trace follows at once. It keeps a damaged file from taking all memory.
const mostOldConnections = 1 << 18

func (v *varints) oldDetails(e *Event, last *latest) {
	switch e.Point {
	case DevOut, DevIn:
		e.Length = uint32(v.unsigned())
		e.Device = uint16(v.unsigned())
	case UserSend, UserRecv:
		last.thread += uint32(v.signed())
		e.Thread = last.thread
	}
	v.damaged = v.damaged || e.Point > Closed
}

type oldConnections map[uint32]*oldConnection

type oldConnection struct {
	// How far the streams have come at the device, and the incoming one at the socket.
	departed, arrived, queued int64

	first  Event // the segment with the byte after those queued, once it has come
	latest Event // segment to come in
	socket Event // the latest SocketIn
}

func (all oldConnections) open(opened []record.Connection) {
	for _, c := range opened {
		if len(all) < mostOldConnections {
			all[c.ID] = &oldConnection{departed: c.Sent, arrived: c.Received, queued: c.Received}
		}
	}
}

func (all oldConnections) convert(e *Event, visit func(*Event)) {
	c := all[e.Connection]
	if c == nil {
		return
	}
	switch e.Point {
	case DevIn:
		c.arrive(e)
		return
	case DevOut:
		c.departed = max(c.departed, Widen(e.Sent, c.departed)+int64(e.Length))
	case SocketIn:
		if !c.queue(e) {
			return
		}
	case UserSend:
		// A request that comes with the handshake's last ACK passes the device before its connection is followed.
		if c.arrived == 0 {
			c.arrived = max(0, Widen(e.Received, 0))
			c.queued = c.arrived
		}
		e.Received = uint32(min(Widen(e.Received, c.arrived), c.arrived))
	case UserRecv:
		read := min(Widen(e.Received, c.arrived), c.arrived)
		// Without sk_data_ready, the segment that fills a hole reports only its own end.
		if read > c.queued && c.first.At == record.Missing && c.socket.LastIn == c.latest.At {
			rest := c.socket
			rest.Received, c.queued = uint32(read), read
			visit(&rest)
		}
		e.Sent, e.Received = c.withoutFIN(e.Sent), uint32(read)
	case Closed:
		e.Sent, e.Received = uint32(c.departed), uint32(c.queued)
		delete(all, e.Connection)
	}
	// Nothing says whether a thread slept between two calls, so it is taken to have. Any changing number will do.
	e.Sleeps = uint16(e.At)
	visit(e)
}

func (c *oldConnection) arrive(e *Event) {
	start := Widen(e.Received, c.arrived)
	end := start + int64(e.Length)
	c.arrived = max(c.arrived, end)
	onUpperDevice := e.Received == c.latest.Received && e.Length == c.latest.Length && e.Device != c.latest.Device
	if end <= c.queued || onUpperDevice {
		return
	}
	c.latest = *e
	if start <= c.queued && c.first.At == record.Missing {
		c.first = *e
	}
}

// queue fills in a SocketIn, and reports whether it has new bytes.
func (c *oldConnection) queue(e *Event) bool {
	queued := min(Widen(e.Received, c.arrived), c.arrived)
	if queued <= c.queued {
		return false
	}
	e.Sent, e.Received = c.withoutFIN(e.Sent), uint32(queued)
	e.FirstIn, e.LastIn, e.Device = c.first.At, c.latest.At, c.latest.Device
	e.Acknowledged = c.withoutFIN(c.latest.Sent)
	if c.first.At != record.Missing {
		e.Acknowledged = c.withoutFIN(c.first.Sent)
	}
	c.queued, c.first, c.socket = queued, Event{}, *e
	return true
}

// withoutFIN takes one byte more than has left for a FIN.
func (c *oldConnection) withoutFIN(sent uint32) uint32 {
	if sent == uint32(c.departed)+1 {
		return sent - 1
	}
	return sent
}
