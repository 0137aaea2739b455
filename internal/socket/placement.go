package socket

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// placement asks the kernel where the flow goes out, and where its latest packet came in. It needs no privilege.
func (e *endpoint) placement() record.Placement {
	if e.match == probe.MatchFrame { // the socket is bound to the interface
		return record.Placement{Out: []string{e.spec.Path.Interface}, In: []string{e.spec.Path.Interface}}
	}
	var placement record.Placement
	noteReceiver(e.fd, &placement)
	if name := e.outgoing(); name != "" {
		placement.Out = []string{name}
	}
	return placement
}

// outgoing names the interface that the routes give a connected socket, or is empty.
func (e *endpoint) outgoing() string {
	local, localErr := unix.Getsockname(e.fd)
	peer, peerErr := unix.Getpeername(e.fd)
	if e.match == probe.MatchFrame || localErr != nil || peerErr != nil {
		return ""
	}
	protocol := uint8(unix.IPPROTO_UDP)
	switch {
	case e.match == probe.MatchStream:
		protocol = unix.IPPROTO_TCP
	case e.match == probe.MatchEcho && e.spec.Path.NextHops > 0:
		return "" // only a stamper sees which of them an echo takes
	case e.match == probe.MatchEcho:
		return e.spec.Path.Interface
	}
	return interfaceOf(e.spec, protocol, addrPort(local).Port(), addrPort(peer).Port())
}

func interfaceOf(spec probe.Spec, protocol uint8, localPort, peerPort uint16) string {
	return route.Flow{
		Protocol: protocol, DSCP: spec.DSCP,
		Local: netip.AddrPortFrom(spec.Local, localPort), Peer: netip.AddrPortFrom(spec.Peer, peerPort),
	}.Interface()
}

// noteReceiver adds the CPU of a socket's latest packet. A packet socket does not keep it.
func noteReceiver(fd int, placement *record.Placement) {
	if cpu, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_INCOMING_CPU); err == nil && cpu >= 0 {
		placement.CPUs, placement.NoRing = []int{cpu}, passedNoRing(fd)
	}
}

// passedNoRing reports whether a socket's latest packet came from no device that NAPI polls.
func passedNoRing(fd int) bool {
	id, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_INCOMING_NAPI_ID)
	return err == nil && id == 0
}
