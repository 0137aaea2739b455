package verbs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const emulatorCaveat = "RoCE framing over a UDP socket, not RDMA latency"

// NewEmulator returns the layer "roce-emu": one-packet RC SENDs in RoCEv2 framing,
// on UDP sockets. Of config it uses the MTU and the traffic class. A reflector
// whose address belongs to a RoCE device answers with that device, so a host
// with no adapter can probe one that has.
func NewEmulator(config Config) probe.Layer { return &emulator{config} }

type emulator struct{ Config }

func (*emulator) Name() record.Layer { return record.RoCEEmu }

func (m *emulator) Open(spec probe.Spec) (probe.Endpoint, error) {
	if err := m.Validate(); err != nil {
		return nil, err
	}
	device := Config{library: m.library}
	spec.Port = rail.End{}
	if owner := device.ownerOf(spec); owner != "" && spec.Role == record.Reflector {
		spec.Operation = RCSend
		return New(device).Open(spec)
	} else if owner != "" {
		return nil, fmt.Errorf("%s takes the RoCE packets that come to %s, so none would reach a socket: "+
			"use the layer verbs from this host", owner, spec.Local)
	}
	if spec.Stamps == record.SourceHardware {
		return nil, errors.New("it takes no hardware timestamps: use --stamps auto")
	}
	e := &emulated{spec: spec, expects: kindFor(spec.Role), own: address{
		Type: ibv.RoCEv2, GID: plain(spec.Local), PSN: randomPSN(), QPN: 1<<16 + rand.Uint32N(1<<23),
		Wishes: m.wishes(spec.DSCP),
	}}
	room := record.Size(spec.Path.MTU - roce.Overhead(e.own.GID))
	for _, mtu := range mtus {
		if mtu <= room {
			e.own.MTU = mtu
		}
	}
	if e.own.MTU == 0 {
		return nil, fmt.Errorf("an MTU of %d is too small for RoCE: raise that of %s", spec.Path.MTU, spec.Path.Interface)
	}
	var err error
	if e.sockets, err = openSockets(spec.Local.Unmap()); err != nil {
		return nil, err
	}
	e.own.SourcePort = e.sockets.source.Port()
	return e, nil
}

// ownerOf names the RoCE device that has this host's address, if there is one.
func (c Config) ownerOf(spec probe.Spec) string {
	place, err := c.choose(spec)
	if err != nil {
		return ""
	}
	_ = place.device.Close() // nothing was made on it
	if place.fit != fitsRoute || !place.port.Ethernet {
		return ""
	}
	return place.device.Name
}

// emulated is one end of an emulator's connection.
type emulated struct {
	spec    probe.Spec
	sockets *sockets
	own     address
	link
	expects    probe.Kind
	connection *connection
	origin     origin
}

func (e *emulated) Address() []byte { return e.own.encode() }

func (e *emulated) Connect(_ context.Context, peer []byte) (err error) {
	if e.link, err = e.own.agree(e.spec.Role, peer); err != nil {
		return err
	}
	switch {
	case e.peer.GID != plain(e.spec.Peer):
		return fmt.Errorf("the peer calls itself %s but is reached at %s: RoCE cannot cross address translation",
			e.peer.GID, e.spec.Peer)
	case e.peer.SourcePort == 0 && e.spec.Pair > 0:
		return errors.New("the packets of several pairs from an RDMA device cannot be told apart by a socket: use one pair")
	}
	if err := e.sockets.connect(netip.AddrPortFrom(e.spec.Peer.Unmap(), e.peer.SourcePort), e.TrafficClass); err != nil {
		return err
	}
	e.connection, err = newConnection(e.sockets, e.own, e.link)
	return err
}

func (e *emulated) Traits() probe.Traits {
	return probe.Traits{
		MinSize: probe.HeaderSize, MaxSize: e.MTU, PacketSize: e.MTU, Answerer: record.ByProgram, Caveat: emulatorCaveat,
		Title: "emulated RoCE", Headers: roceHeaders(e.spec.Local), DSCP: e.dscp(e.spec), Steady: true, Reliable: true,
		Settings: append(e.facts(), record.Fact{Name: "UDP source port", Value: strconv.Itoa(int(e.own.SourcePort))}),
	}
}

func (e *emulated) Flow(b *probe.Batch) probe.Flow {
	send, receive := e.origin.of(b, func() (send, receive roce.PSN) { return e.connection.next, e.connection.expected })
	flow := roceFlow(b, e.spec.Token, e.peer.packets(send), e.own.packets(receive))
	flow.Socket = e.sockets.in
	return flow
}

func (e *emulated) Close() error { return e.sockets.close() }
