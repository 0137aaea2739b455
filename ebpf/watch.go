package ebpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	cilium "github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// leg is one direction of a flow on its way into or out of this host.
type leg struct {
	direction record.Direction
	ingress   bool
	region    region
}

var legsOf = map[record.Role][]leg{
	record.Prober:    {{direction: record.Request}, {direction: record.Reply, ingress: true}},
	record.Reflector: {{direction: record.Request, ingress: true}, {direction: record.Reply}},
	record.Observer: {
		{direction: record.Request, ingress: true}, {direction: record.Request},
		{direction: record.Reply, ingress: true}, {direction: record.Reply},
	},
}

type watch struct {
	*hooks
	flow     probe.Flow
	legs     []leg
	keys     []stampLegKey
	shortcut *stampShortcut // nil if the flow has none
	filtered []int          // the sockets that have a filter on
	parts    []streamPart
	stamps   probe.Stamps // holds the warnings until Collect
}

func (h *hooks) Watch(flow probe.Flow) (probe.Watch, error) {
	w := &watch{hooks: h, flow: flow}
	if h.queued && !h.transmit {
		w.stamps.Warn(notice.MissingHook, "dev_out needs kernel BTF and CAP_PERFMON; without it a host's own queue counts as network")
		w.stamps.Doubts = append(w.stamps.Doubts, points.QueueDoubt(h.site.Role))
	}
	if flow.Match == probe.MatchHandshake && h.site.Role == record.Prober && !h.connect {
		w.stamps.Warn(notice.MissingHook, "a handshake's socket_in needs kernel BTF and CAP_PERFMON; without it the receive stack and the wake-up stay together")
	}
	if flow.Match != probe.MatchHandshake {
		w.shortcut = h.shortcuts.claim(flow.Token)
	}
	for _, leg := range legsOf[h.site.Role] {
		if err := w.addLeg(leg); err != nil {
			defer w.free()
			return nil, errors.Join(fmt.Errorf("watching a flow with eBPF: %w", err), w.stop())
		}
	}
	return w, nil
}

func (w *watch) addLeg(l leg) (err error) {
	key := stampLegKey{Id: uint64(w.flow.Token), Match: uint16(stampMatchMATCH_HEADER), Kind: uint32(stampKindKIND_REQUEST)}
	if l.direction == record.Reply {
		key.Kind = uint32(stampKindKIND_REPLY)
	}
	if l.ingress {
		key.Ingress = 1
	}
	count := w.flow.Count
	if w.flow.Match == probe.MatchHandshake {
		address := w.flow.Server.Addr().As16()
		key.Id = uint64(binary.BigEndian.Uint32(address[12:]))<<16 | uint64(w.flow.Server.Port())
		key.Match = uint16(stampMatchMATCH_HANDSHAKE)
		count += count/8 + 64 // retransmissions and other programs' connections take slots too
		if w.site.Survey {
			count *= mostDevices
		}
	}
	if l.region, err = w.slots.take(count); err != nil {
		return err
	}
	w.legs = append(w.legs, l)
	value := stampLeg{Base: uint32(l.region.base), Count: uint32(count), First: w.flow.First}
	if w.flow.Match == probe.MatchRoCE {
		if err := w.listRoCE(l, key.Ingress, value); err != nil {
			return err
		}
	}
	if w.flow.Match == probe.MatchSTAMP {
		if err := w.listSTAMP(l, key.Ingress, value); err != nil {
			return err
		}
	}
	if err := w.list(key, value); err != nil || !l.ingress || w.flow.Socket == 0 {
		return err
	}
	return w.watchSockets(value)
}

func (w *watch) list(key stampLegKey, value stampLeg) error {
	err := w.object.Maps["legs"].Update(key, value, cilium.UpdateNoExist)
	if err != nil {
		return err
	}
	w.keys = append(w.keys, key)
	if w.shortcut != nil && key.Match == uint16(stampMatchMATCH_HEADER) {
		w.shortcut.add(key, value)
	}
	return nil
}

var socketFilters = map[probe.Match]string{
	probe.MatchFrame:    "rawlat_frame",
	probe.MatchDatagram: "rawlat_datagram",
	probe.MatchStream:   "rawlat_segment",
	probe.MatchRoCE:     "rawlat_roce",
	probe.MatchEcho:     "rawlat_echo",
	probe.MatchSTAMP:    "rawlat_stamp",
}

// watchSocket arranges for socket_in.
func (w *watch) watchSocket(fd int, received uint64, value stampLeg) error {
	if w.flow.Match == probe.MatchStream {
		if w.dataReady {
			cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE)
			if err != nil {
				return err
			}
			info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
			if err != nil {
				return err
			}
			value.Received, value.Size = cmp.Or(received, info.Bytes_received), uint64(w.flow.Size)
			return w.list(stampLegKey{Id: cookie, Match: uint16(stampMatchMATCH_SOCKET)}, value)
		}
		w.stamps.Warn(notice.MissingHook, "tcp's socket_in needs Linux 6.3, BTF and CAP_PERFMON; "+
			"taken earlier instead, it counts TCP's receive work as userspace")
	}
	filter, err := w.object.Program(socketFilters[w.flow.Match])
	if err != nil {
		return err
	}
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, filter.FD()); err == nil {
		w.filtered = append(w.filtered, fd)
	}
	return err
}

func (w *watch) stop() error {
	if w.shortcut != nil {
		w.shortcut.release()
		w.shortcut = nil
	}
	var errs []error
	for _, key := range w.keys {
		errs = append(errs, w.object.Maps["legs"].Delete(key))
	}
	for _, fd := range w.filtered {
		errs = append(errs, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_BPF, 0))
	}
	return errors.Join(errs...)
}

func (w *watch) free() {
	for _, leg := range w.legs {
		w.slots.free(leg.region)
	}
	for _, part := range w.parts {
		w.slots.free(part.region)
	}
}

func (w *watch) Collect() (probe.Stamps, error) {
	defer w.free()
	if err := w.stop(); err != nil {
		return probe.Stamps{}, err
	}
	stamps := &w.stamps
	rows := make([][]stampSlot, len(w.legs))
	for i, leg := range w.legs {
		rows[i] = w.slots.slots(leg.region)
		if w.site.Survey && w.flow.Match == probe.MatchHandshake && !leg.ingress {
			slices.Reverse(rows[i]) // a SYN has taken a slot on each device, and the last is wanted
		}
	}
	w.gatherParts(rows)
	if w.flow.Match == probe.MatchHandshake {
		rows = alignHandshakes(rows)
		stamps.Cookies = []uint64{}
		for _, syn := range rows[0] {
			stamps.Keys, stamps.Cookies = append(stamps.Keys, syn.Key), append(stamps.Cookies, syn.Cookie)
		}
	}
	for i, leg := range w.legs {
		at, after := record.QueueOut, record.DevOut
		if leg.ingress {
			at, after = record.DevIn, record.SocketIn
		}
		first := w.unpack(leg, at, rows[i], func(slot *stampSlot) uint64 { return slot.At })
		second := w.unpack(leg, after, rows[i], func(slot *stampSlot) uint64 { return slot.After })
		if leg.ingress && w.flow.Completion == 0 && bypassed(first.Stamps, second.Stamps) {
			w.stamps.Warn(notice.OtherInterface, fmt.Sprintf("probes reached the %s's socket without being seen on %s, so their network is not isolated: "+
				"they come in by another interface (check the routes), in fragments or encrypted", w.site.Role, strings.Join(w.site.Interfaces, ",")))
		}
		if leg.ingress && w.receive {
			w.keep(w.unpack(leg, record.DriverIn, rows[i], func(slot *stampSlot) uint64 { return slot.Other }))
		}
		stamps.Placement.Add(w.placement(leg, rows[i]))
		w.keep(first)
		if leg.ingress && w.site.Role != record.Observer && w.seesDelivery() || !leg.ingress && w.transmit {
			w.keep(second)
		}
	}
	return *stamps, nil
}

// bypassed reports whether probes reached the socket and not the device's hook. It may be only those
// of some flows. One such probe may have come while the watch began or ended.
func bypassed(atDevice, atSocket []record.Stamp) bool {
	seen, unseen := 0, 0
	for row, stamp := range atSocket {
		if atDevice[row] != record.Missing {
			seen++
		} else if stamp != record.Missing {
			unseen++
		}
	}
	return unseen > min(seen, 2+seen/200)
}

// alignHandshakes gives every leg one row for each connection that the first leg saw.
func alignHandshakes(legs [][]stampSlot) [][]stampSlot {
	// NAT in a box may rewrite the port, which is a key's upper half, and leaves the sequence number.
	rowOf, bySequence := map[uint64]int{}, map[uint32]int{}
	for _, syn := range legs[0] {
		if _, seen := rowOf[syn.Key]; syn.At != 0 && !seen {
			bySequence[uint32(syn.Key)] = len(rowOf)
			rowOf[syn.Key] = len(rowOf)
		}
	}
	aligned := make([][]stampSlot, len(legs))
	for i, slots := range legs {
		aligned[i] = make([]stampSlot, len(rowOf))
		for _, slot := range slots {
			row, known := rowOf[slot.Key]
			if !known {
				row, known = bySequence[uint32(slot.Key)]
			}
			if known && aligned[i][row].At == 0 {
				aligned[i][row] = slot
			}
		}
	}
	// A connection being established is the SYN-ACK's socket_in, but it was noted beside the SYN.
	for row, syn := range aligned[0] {
		if syn.Established != 0 {
			aligned[1][row].After = syn.Established
		}
	}
	return aligned
}
