package ebpf

import (
	"encoding/binary"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// listRoCE lets a leg be found by queue pair and PSN, as well as by the header, which datagrams go by.
func (w *watch) listRoCE(l leg, ingress uint16, value stampLeg) error {
	if l.ingress && w.flow.Completion != 0 && w.completions() {
		value.First = uint32(w.flow.Completion)
		key := stampLegKey{Id: w.flow.Completion >> 32, Match: uint16(stampMatchMATCH_COMPLETION)}
		if err := w.list(key, value); err != nil {
			return err
		}
	}
	packets := w.flow.Request
	if l.direction == record.Reply {
		packets = w.flow.Reply
	}
	value.First = packets.PSN
	key := stampLegKey{Id: uint64(packets.QPN), Match: uint16(stampMatchMATCH_ROCE), Ingress: ingress}
	if l.ingress && w.flow.Socket != 0 {
		if err := w.list(key, value); err != nil {
			return err
		}
	}
	address := packets.To.As16()
	key.Id |= uint64(binary.BigEndian.Uint32(address[12:])) << 32
	return w.list(key, value)
}

// seesDelivery reports whether a hook stamps socket_in. Where none does, an RDMA endpoint may have its own stamp.
func (w *watch) seesDelivery() bool {
	return w.flow.Match != probe.MatchRoCE || w.flow.Socket != 0 || w.flow.Completion != 0 && w.completions()
}
