package ebpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	cilium "github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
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
	if flow.Match == probe.MatchHandshake && h.site.Role == record.Prober && h.connect != nil {
		w.stamps.Warnf(notice.MissingHook, "a handshake's receive stack and wake-up stay together (%v)", h.connect)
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
	key := stampLegKey{
		Id: uint64(w.flow.Token), Match: uint16(stampMatchMATCH_HEADER), Kind: uint32(stampKindKIND_REQUEST),
	}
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
	probe.MatchRoCE:     "rawlat_roce",
	probe.MatchEcho:     "rawlat_echo",
	probe.MatchSTAMP:    "rawlat_stamp",
}

// watchSocket arranges for socket_in.
func (w *watch) watchSocket(fd int, received uint64, value stampLeg) error {
	if w.flow.Match == probe.MatchStream {
		return w.watchStream(fd, received, value)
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

func (w *watch) watchStream(fd int, received uint64, value stampLeg) error {
	if w.dataReady != nil {
		w.stamps.Warnf(notice.MissingHook, "TCP's receive stack and wake-up stay together (%v)", w.dataReady)
		return nil
	}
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
