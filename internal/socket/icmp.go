package socket

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// An echo is a type, a code, a checksum, an identifier and a sequence number, and then
// data that comes back unchanged (RFC 792, RFC 4443). The data begins with probe's header.
const (
	echoHeaderSize           = 8
	echoRequest4, echoReply4 = 8, 0
	echoRequest6, echoReply6 = 128, 129
	longestIPv4Header        = 60
)

// ICMP is the layer whose exchange is an echo request and its reply, as ping's is.
type ICMP struct{}

// Name implements probe.Layer.
func (ICMP) Name() record.Layer { return record.ICMP }

// Traits returns the layer's. An echo has no port, so the default one serves only to look up the route.
func (ICMP) Traits() probe.LayerTraits {
	return probe.LayerTraits{ForeignAddress: PortAddress, DefaultPort: 7, Waits: allButBusyPoll}
}

// Open implements probe.Layer. It prefers a ping socket, which needs no privilege and gets only its own replies.
func (ICMP) Open(spec probe.Spec) (probe.Endpoint, error) {
	if err := refuseReflector(spec, record.ICMP); err != nil {
		return nil, err
	}
	protocol, echo := unix.IPPROTO_ICMPV6, echoWire{request: echoRequest6, reply: echoReply6}
	if spec.Local.Is4() {
		protocol, echo = unix.IPPROTO_ICMP, echoWire{request: echoRequest4, reply: echoReply4}
	}
	kind := unix.SOCK_DGRAM
	fd, err := unix.Socket(familyOf(spec.Local).domain, kind|newSocketFlags, protocol)
	if err != nil {
		kind = unix.SOCK_RAW
		fd, err = unix.Socket(familyOf(spec.Local).domain, kind|newSocketFlags, protocol)
	}
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return nil, notice.Errorf(notice.Privilege, "an echo needs root, CAP_NET_RAW, or a group within the sysctl net.ipv4.ping_group_range")
	} else if err != nil {
		return nil, fmt.Errorf("opening an ICMP socket: %w", err)
	}
	identifier, err := bind(fd, spec, kind, 0)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("binding to %s: %w", spec.Local, err)
	}
	if echo.raw = kind == unix.SOCK_RAW; echo.raw {
		identifier = uint16(spec.Token>>16)>>1 | 1
	}
	echo.identifiers = []uint16{identifier}
	growReceiveBuffer(fd)
	e := &icmpEndpoint{peerEndpoint: peerEndpoint{
		endpoint: endpoint{
			spec: spec, fd: fd, match: probe.MatchEcho, maxSize: largestDatagram,
			title: "ICMP echo", headers: IPHeader(spec.Local) + echoHeaderSize, filterHint: echoHint,
		},
		least: probe.HeaderSize, unanswered: func(errno unix.Errno) string { return withErrno(errno, echoHint) },
		caveat: "a router or switch answers an echo on its control processor, which is slower than its forwarding and may limit the rate",
	}, echo: echo}
	e.layOut = e.layOutEcho
	return e.opened(e)
}

const echoHint = "the host may be down, or it or a firewall drops ICMP echoes"

type icmpEndpoint struct {
	peerEndpoint
	echo echoWire
}

func (e *icmpEndpoint) Connect(context.Context, []byte) error { return e.connect(0) }

// joinEcho takes over a further flow. Every raw socket would get a copy of every flow's replies, so one sends for all.
func (e *icmpEndpoint) joinEcho(further probe.Endpoint) error {
	other, ok := further.(*icmpEndpoint)
	if !ok || other.echo.raw != e.echo.raw {
		return errors.New("only flows on one kind of ICMP socket can be joined")
	}
	if e.echo.raw {
		e.echo.identifiers = append(e.echo.identifiers, e.echo.identifiers[0]+uint16(len(e.echo.identifiers)))
		return other.Close()
	}
	e.echo.identifiers = append(e.echo.identifiers, other.echo.identifiers[0])
	return e.join(other)
}

// Traits has an echo's identifier stand in for its port.
func (e *icmpEndpoint) Traits() probe.Traits {
	traits := e.peerEndpoint.Traits()
	traits.Join, traits.Ports, traits.FarPorts = e.joinEcho, e.echo.identifiers, nil
	return traits
}

func (e *icmpEndpoint) layOutEcho(w *wire, _ *probe.Batch) {
	w.format, w.echo = echoFormat, e.echo
	w.packet = append(make([]byte, echoHeaderSize), w.out...)
	w.in = make([]byte, longestIPv4Header+len(w.packet))
	w.packet[0] = e.echo.request
	w.echo.restSum = sumOfWords(w.packet[echoHeaderSize+probe.HeaderSize:])
}

// echoWire lays out and reads echoes.
type echoWire struct {
	request, reply byte // the types
	// raw means that the identifier is ours to fill in, and for IPv4 the checksum; a reply then has its IP header.
	raw         bool
	identifiers []uint16 // by flow
	restSum     uint32   // of the data after probe's header
}

//go:nosplit
func (e *echoWire) put(packet []byte, token probe.Token, sequence uint32, flow int) {
	binary.BigEndian.PutUint16(packet[6:], uint16(sequence))
	probe.PutHeader(packet[echoHeaderSize:], token, sequence, probe.KindRequest)
	if !e.raw {
		return
	}
	binary.BigEndian.PutUint16(packet[4:], e.identifiers[flow])
	packet[2], packet[3] = 0, 0
	sum := e.restSum + sumOfWords(packet[:echoHeaderSize+probe.HeaderSize])
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(packet[2:], ^uint16(sum+sum>>16))
}

// sumOfWords is the Internet checksum's sum, unfolded. The largest packet's fits.
//
//go:nosplit
func sumOfWords(data []byte) (sum uint32) {
	for i, value := range data {
		sum += uint32(value) << (8 - i%2*8)
	}
	return sum
}

// parse returns the sequence number of an echo reply that has the token.
//
//go:nosplit
func (e *echoWire) parse(packet []byte, token probe.Token) (uint32, bool) {
	if e.raw && e.reply == echoReply4 && len(packet) > 0 {
		packet = packet[min(int(packet[0]&0xf)*4, len(packet)):]
	}
	if len(packet) < echoHeaderSize || packet[0] != e.reply || packet[1] != 0 {
		return 0, false
	}
	return probe.Sequence(packet[echoHeaderSize:], token, probe.KindRequest)
}
