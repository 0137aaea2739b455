package socket

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const largestDatagram, udpHeaderSize = 65507, 8

// UDP is the layer whose exchange is a datagram each way.
type UDP struct{}

// Name implements probe.Layer.
func (UDP) Name() record.Layer { return record.UDP }

// Traits returns the layer's.
func (UDP) Traits() probe.LayerTraits { return probe.LayerTraits{Waits: record.Waits()} }

// Open implements probe.Layer.
func (UDP) Open(spec probe.Spec) (probe.Endpoint, error) {
	fd, port, err := openPort(spec, unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	growReceiveBuffer(fd)
	e := &udpEndpoint{endpoint{
		spec: spec, fd: fd, match: probe.MatchDatagram, address: PortAddress(port), maxSize: largestDatagram,
		title: "UDP", transport: record.OverUDP, headers: IPHeader(spec.Local) + udpHeaderSize,
	}}
	return e.opened(e)
}

type udpEndpoint struct{ endpoint }

// Connect caches the route, and has the kernel drop datagrams from anyone else.
func (e *udpEndpoint) Connect(ctx context.Context, peer []byte) error {
	port, err := parsePort(peer)
	if err != nil {
		return err
	}
	if e.spec.Translated && e.spec.Role == record.Reflector {
		port = e.awaitKnock(ctx, port)
		defer e.discardQueued()
	}
	if errno := sysAddress(unix.SYS_CONNECT, e.fd, newRawAddress(e.spec.Peer, port)); errno != 0 {
		return fmt.Errorf("connecting to %s: %w", e.spec.Peer, errno)
	}
	if e.spec.Role == record.Prober {
		e.filterHint = fmt.Sprintf("let UDP port %d through any firewall, and forward it through any NAT", port)
		if e.spec.Translated {
			return e.knock(knocks)
		}
	}
	return nil
}
