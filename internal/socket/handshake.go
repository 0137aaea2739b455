package socket

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Handshake is the layer whose exchange is a TCP connect, from the call to its completion.
type Handshake struct{}

// Name implements probe.Layer.
func (Handshake) Name() record.Layer { return record.Handshake }

// Traits returns the layer's.
func (Handshake) Traits() probe.LayerTraits {
	foreign := func(port uint16) []byte { return append(PortAddress(port), foreignMark) }
	return probe.LayerTraits{NoMessage: true, ForeignAddress: foreign, Waits: []record.Wait{record.Spin, record.Block}}
}

// foreignMark follows the port of a server that is no rawlat.
const foreignMark = 1

// Open implements probe.Layer.
func (Handshake) Open(spec probe.Spec) (probe.Endpoint, error) {
	// A handshake has no stamps from the adapter, but must not be all that is left of a run that asked for them.
	if spec.Stamps == record.SourceHardware {
		if err := CheckHardwareStamps(spec.Path.Interface); err != nil {
			return nil, err
		}
	}
	h := &handshake{spec: spec, family: familyOf(spec.Local), listener: -1}
	if spec.Role == record.Prober {
		h.inspections = 3
		return h, nil
	}
	listener, port, err := openPort(spec, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	h.listener, h.server = listener, netip.AddrPortFrom(spec.Local, port)
	return h, nil
}

type handshake struct {
	spec     probe.Spec
	family   family
	blocks   bool
	listener int
	server   netip.AddrPort
	from, to *rawAddress

	// With several flows: their ports, their addresses, and the sockets that hold them.
	ports   []uint16
	sources []*rawAddress
	held    []int

	cookie       uint64     // of the latest socket
	errno        unix.Errno // the latest error
	everAnswered bool
	roundTrip    record.Stamp // of the latest handshake that needed no second SYN
	unanswered   int          // handshakes begun since the latest one completed

	foreign bool
	answerer
}

// Address is the listener's port. A prober has none.
func (h *handshake) Address() []byte { return PortAddress(h.server.Port()) }

func (h *handshake) Connect(_ context.Context, peer []byte) error {
	if h.spec.Role == record.Reflector {
		return nil
	}
	h.foreign = len(peer) == 3 && peer[2] == foreignMark
	if h.foreign {
		peer = peer[:2]
	}
	port, err := parsePort(peer)
	h.server = netip.AddrPortFrom(h.spec.Peer, port)
	h.from, h.to = newRawAddress(h.spec.Local, 0), newRawAddress(h.spec.Peer, port)
	return err
}

func (h *handshake) Traits() probe.Traits {
	traits := probe.Traits{
		Title: "TCP handshake", Headers: IPHeader(h.spec.Local) + synHeaderSize, Answerer: record.ByKernel,
		DSCP: h.spec.DSCP, Steady: true, Lends: true,
		Spread: h.spread, Ports: h.ports,
	}
	for range h.ports {
		traits.FarPorts = append(traits.FarPorts, h.server.Port())
	}
	return traits
}

func (h *handshake) Flow(b *probe.Batch) probe.Flow {
	return probe.Flow{Match: probe.MatchHandshake, Count: b.Count, Server: h.server}
}

func (h *handshake) Close() error {
	for _, fd := range h.held {
		_ = unix.Close(fd)
	}
	if h.listener < 0 {
		return nil
	}
	return unix.Close(h.listener)
}

func (h *handshake) Run(b *probe.Batch) error {
	h.blocks = waitOf(h.spec, b).Sleeps()
	var c *connector
	if b.Role == record.Prober {
		b.Timeout = max(b.Timeout, shortestHandshakeTimeout)
		c = &connector{handshake: h, Pacer: pace.New(b, false), batch: b, spare: -1}
		b.Live.KeepResends(b.Count)
		b.Cookies = make([]uint64, len(c.Sent))
		if b.Stamps == record.SourceEBPF {
			c.returned = b.Column(record.Request, record.SendDone)
		}
	}
	h.errno = 0
	h.report(b)
	b.Ready()
	switch h.timed(b, c) {
	case silent:
		if h.everAnswered {
			return silence(b, h.errno, "")
		}
		return silence(b, h.errno, fmt.Sprintf("let TCP port %d through any firewall", h.server.Port()))
	case failed:
		hint := connectHint(h.errno, h.server.Port())
		return notice.Errorf(notice.NoReply, "connecting to %s: %w%s", h.server, h.errno, hint)
	}
	return h.checkAnswerer(b)
}

//go:noinline
func (h *handshake) timed(b *probe.Batch, c *connector) (end outcome) {
	hot.Enter()
	if b.Role == record.Prober {
		end = c.run()
	} else {
		end = h.reflect(b)
	}
	hot.Exit()
	return end
}

//go:nosplit
func (h *handshake) newSocket(flow int) int {
	fd, errno := sysSocket(h.family.domain)
	if errno != 0 {
		h.errno = errno
		return -1
	}
	// Closing with a reset leaves no TIME_WAIT, of which thousands slow connect down.
	_ = sysSetOption(fd, unix.SOL_SOCKET, unix.SO_LINGER, 1)
	_ = sysSetOption(fd, h.family.level, h.family.trafficClass, int(h.spec.DSCP)<<2)
	if !h.foreign {
		_ = sysSetOption(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, markedSegment)
	}
	if errno = sysAddress(unix.SYS_BIND, fd, h.source(fd, flow)); errno != 0 {
		sysClose(fd)
		h.errno = errno
		return -1
	}
	h.cookie = sysSocketOption(fd, unix.SO_COOKIE)
	return fd
}

// reflect keeps the accept queue from filling. It holds each connection until
// the next comes, by when the prober has reset it, so it sends nothing itself.
//
//go:nosplit
//go:noinline
func (h *handshake) reflect(b *probe.Batch) (end outcome) {
	held := -1
	for heard := probe.Now(); !b.Stop.Load(); {
		var sleep time.Duration
		if h.blocks || b.Live.Lend.Load() { // the kernel answers, so this loop is not timed
			sleep = longestSleep
		}
		// Unlike accept, poll does not take the listener's lock.
		if sysPoll(h.listener, unix.POLLIN, sleep) != 0 {
			if fd, errno := sysAccept(h.listener); errno == 0 {
				h.sample(fd)
				sysClose(held)
				held, heard = fd, probe.Now()
			}
		}
		if outwaited(b, heard, probe.Now()) {
			end = silent
			break
		}
	}
	sysClose(held)
	return end
}
