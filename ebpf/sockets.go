package ebpf

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// streamPart is one of several TCP connections that take turns. The kernel's
// hook knows a message only by its place in its own stream, so each has slots of its own.
type streamPart struct {
	region region
	rows   []int // the exchange of each slot
}

// watchSockets arranges for socket_in on every socket of the flow.
func (w *watch) watchSockets(value stampLeg) error {
	sockets := w.flow.Sockets
	if sockets == nil {
		return w.watchSocket(w.flow.Socket, w.flow.Received, value)
	}
	rows := make([][]int, len(sockets.List))
	byStream := w.flow.Match == probe.MatchStream && w.dataReady == nil
	for row := 0; byStream && row < w.flow.Count; row++ {
		rows[sockets.Turn(row)] = append(rows[sockets.Turn(row)], row)
	}
	for k, socket := range sockets.List {
		if byStream {
			region, err := w.slots.take(len(rows[k]) + 1)
			if err != nil {
				return err
			}
			w.parts = append(w.parts, streamPart{region, rows[k]})
			value.Base, value.Count = uint32(region.base), uint32(len(rows[k]))
		}
		if err := w.watchSocket(socket.FD, socket.Received, value); err != nil {
			return err
		}
	}
	return nil
}

// gatherParts moves each connection's socket_in to the slots of its exchanges.
func (w *watch) gatherParts(legs [][]stampSlot) {
	in := slices.IndexFunc(w.legs, func(l leg) bool { return l.ingress })
	for _, part := range w.parts {
		slots := w.slots.slots(part.region)
		for i, row := range part.rows {
			legs[in][row].After = slots[i].After
		}
	}
}

// listSTAMP lists a leg under each flow's ports. A reply holds the request's sequence number further in.
func (w *watch) listSTAMP(l leg, ingress uint16, value stampLeg) error {
	if w.flow.Sockets == nil {
		return nil
	}
	const senderSequence = 24
	for _, socket := range w.flow.Sockets.List {
		source, destination := socket.Port, w.flow.Server.Port()
		if l.direction == record.Reply {
			source, destination, value.Size = destination, source, senderSequence
		}
		key := stampLegKey{
			Id: uint64(source)<<16 | uint64(destination), Match: uint16(stampMatchMATCH_STAMP), Ingress: ingress,
		}
		if err := w.list(key, value); err != nil {
			return err
		}
	}
	return nil
}
