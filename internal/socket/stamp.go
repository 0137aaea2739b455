package socket

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The unauthenticated test packets of STAMP (RFC 8762). Those of TWAMP Light (RFC 5357) have the
// same fields in the same places, and may be shorter. All numbers are big-endian.
const (
	stampPort = 862
	// StampSize is that of a STAMP packet without padding.
	StampSize record.Size = 44

	// Both packets begin with their sender's sequence number, time of sending and error estimate.
	stampSentAt, stampErrorEstimate = 4, 12
	// In a reply these follow: when the request came in, and its sequence number and time.
	stampReceivedAt, stampSenderSequence = 16, 24
	shortestStampReply                   = 36

	// In an error estimate's first byte: the times are PTP's seconds and nanoseconds, and not NTP's binary fraction.
	stampPTP = 0x40
	// Our estimate says that the clock is not synchronised and may be a second off: 1 * 2^32 * 2^-32 s.
	ownErrorEstimate = 32<<8 | 1
	ntpEpoch         = 2_208_988_800 // seconds from 1900 to 1970

	// Padding is a TLV of RFC 8972, which a reflector without those takes for plain padding.
	tlvHeaderSize, tlvUnrecognized, tlvExtraPadding = 4, 0x80, 1
)

// STAMP is the layer whose far end is a reflector for STAMP or TWAMP Light, as many routers and switches are.
type STAMP struct{}

// Name implements probe.Layer.
func (STAMP) Name() record.Layer { return record.STAMP }

// Traits returns the layer's.
func (STAMP) Traits() probe.LayerTraits {
	return probe.LayerTraits{ForeignAddress: PortAddress, DefaultPort: stampPort, Waits: record.Waits()}
}

// Open implements probe.Layer.
func (STAMP) Open(spec probe.Spec) (probe.Endpoint, error) {
	if err := refuseReflector(spec, record.STAMP); err != nil {
		return nil, err
	}
	fd, _, err := openPort(spec, unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	growReceiveBuffer(fd)
	// TWAMP has a sender start from 255, so that the hops can be counted from what the reflector saw.
	hopLimit := unix.IPV6_UNICAST_HOPS
	if spec.Local.Is4() {
		hopLimit = unix.IP_TTL
	}
	_ = unix.SetsockoptInt(fd, familyOf(spec.Local).level, hopLimit, 255)
	e := &stampEndpoint{peerEndpoint: peerEndpoint{
		endpoint: endpoint{
			spec: spec, fd: fd, match: probe.MatchSTAMP, maxSize: largestDatagram,
			title: "STAMP", headers: IPHeader(spec.Local) + udpHeaderSize, layOut: layOutStamp,
		},
		least: StampSize,
	}}
	return e.opened(e)
}

type stampEndpoint struct {
	peerEndpoint
	server netip.AddrPort
}

func (e *stampEndpoint) Connect(_ context.Context, peer []byte) error {
	port, err := parsePort(peer)
	if err != nil {
		return err
	}
	e.server = netip.AddrPortFrom(e.spec.Peer, port)
	e.filterHint = fmt.Sprintf("check that an unauthenticated STAMP or TWAMP Light reflector is on UDP port %d, "+
		"that it admits %s from any port, and that no firewall is in the way", port, e.spec.Local)
	e.unanswered = func(errno unix.Errno) string { return withErrno(errno, e.filterHint) }
	return e.connect(port)
}

func (e *stampEndpoint) Flow(b *probe.Batch) probe.Flow {
	flow := e.endpoint.Flow(b)
	flow.Server, flow.Sockets = e.server, e.sockets(b)
	return flow
}

func (e *stampEndpoint) Run(b *probe.Batch) error {
	if b.Stamps != record.SourceNone {
		for _, place := range []record.Place{farReceive, farSend} {
			b.Column(place.Direction, place.Point)
			b.Columns[len(b.Columns)-1].Place = place
		}
	}
	return e.peerEndpoint.Run(b)
}

// The places of the two stamps that a reply brings.
var (
	farReceive = record.Place{Host: record.Reflector, Direction: record.Request, Point: record.UserRecv}
	farSend    = record.Place{Host: record.Reflector, Direction: record.Reply, Point: record.UserSend}
)

func layOutStamp(w *wire, b *probe.Batch) {
	w.format, w.wallClock = stampFormat, realtimeOffset()
	w.farRecv = b.Columns.At(farReceive.Host, farReceive.Direction, farReceive.Point)
	w.farReply = b.Columns.At(farSend.Host, farSend.Direction, farSend.Point)
	padding := w.packet[StampSize:]
	clear(w.packet[:min(len(w.packet), int(StampSize)+tlvHeaderSize)])
	binary.BigEndian.PutUint16(w.packet[stampErrorEstimate:], ownErrorEstimate)
	if len(padding) >= tlvHeaderSize {
		padding[0], padding[1] = tlvUnrecognized, tlvExtraPadding
		binary.BigEndian.PutUint16(padding[2:], uint16(len(padding)-tlvHeaderSize))
	}
}

// putStampRequest takes the time as nanoseconds since 1970.
//
//go:nosplit
func putStampRequest(packet []byte, sequence uint32, now record.Stamp) {
	binary.BigEndian.PutUint32(packet, sequence)
	binary.BigEndian.PutUint32(packet[stampSentAt:], uint32(now/1e9+ntpEpoch))
	binary.BigEndian.PutUint32(packet[stampSentAt+4:], uint32(now%1e9<<32/1e9))
}

// stampSequence returns the sequence number of the request that a reply answers.
//
//go:nosplit
func stampSequence(reply []byte) (uint32, bool) {
	// An echo service returns the request itself, which has zeros where a reply repeats the request's time.
	if len(reply) < shortestStampReply || binary.BigEndian.Uint64(reply[stampSenderSequence+4:]) == 0 {
		return 0, false
	}
	return binary.BigEndian.Uint32(reply[stampSenderSequence:]), true
}

// stampTimes returns a reply's two stamps, or neither if one is unset or no time.
// Only their difference and their rate are used, so the epoch does not matter.
//
//go:nosplit
func stampTimes(reply []byte) (received, sent record.Stamp) {
	ptp := reply[stampErrorEstimate]&stampPTP != 0
	received, sent = stampTime(reply[stampReceivedAt:], ptp), stampTime(reply[stampSentAt:], ptp)
	if received == record.Missing || sent == record.Missing {
		return record.Missing, record.Missing
	}
	return received, sent
}

//go:nosplit
func stampTime(field []byte, ptp bool) record.Stamp {
	seconds, part := uint64(binary.BigEndian.Uint32(field)), uint64(binary.BigEndian.Uint32(field[4:]))
	if !ptp {
		part = (part*1e9 + 1<<31) >> 32
	} else if part >= 1e9 {
		return record.Missing
	}
	return record.Stamp(seconds*1e9 + part)
}
