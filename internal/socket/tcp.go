package socket

import (
	"context"
	"fmt"
	"math"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Linux's usual options included.
const tcpHeaderSize, synHeaderSize = 32, 40

// TCP is the layer whose exchange is a message each way on an open connection.
type TCP struct{}

// Name implements probe.Layer.
func (TCP) Name() record.Layer { return record.TCP }

// Traits returns the layer's.
func (TCP) Traits() probe.LayerTraits { return probe.LayerTraits{Waits: record.Waits()} }

// Open implements probe.Layer.
func (TCP) Open(spec probe.Spec) (probe.Endpoint, error) {
	fd, port, err := openPort(spec, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	e := &tcpEndpoint{endpoint{
		spec: spec, fd: fd, match: probe.MatchStream, address: PortAddress(port), maxSize: math.MaxInt32,
		title: "TCP", transport: record.OverTCP, headers: IPHeader(spec.Local) + tcpHeaderSize,
	}}
	return e.opened(e)
}

type tcpEndpoint struct{ endpoint }

func (e *tcpEndpoint) Connect(ctx context.Context, peer []byte) error {
	port, err := parsePort(peer)
	if err != nil {
		return err
	}
	if e.spec.Role == record.Prober {
		if err = e.dial(ctx, port); err == nil && e.spec.Translated {
			err = e.knock(1)
		}
	} else {
		err = e.accept(ctx, port)
	}
	if err != nil {
		return err
	}
	return unix.SetsockoptInt(e.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
}

func (e *tcpEndpoint) dial(ctx context.Context, port uint16) error {
	errno := sysAddress(unix.SYS_CONNECT, e.fd, newRawAddress(e.spec.Peer, port))
	for errno == unix.EINPROGRESS {
		if sysPoll(e.fd, unix.POLLOUT, longestSleep) != 0 {
			errno = unix.Errno(sysSocketOption(e.fd, unix.SO_ERROR))
		} else if ctx.Err() != nil {
			errno = unix.ETIMEDOUT
		}
	}
	if errno != 0 {
		return notice.Errorf(notice.NoReply, "connecting to %s: %w%s", e.spec.Peer, errno, connectHint(errno, port))
	}
	return nil
}

// accept replaces the listener with the prober's connection.
func (e *tcpEndpoint) accept(ctx context.Context, port uint16) (err error) {
	var fd int
	if e.spec.Translated {
		fd, err = e.acceptKnocker(ctx)
	} else {
		fd, err = e.acceptFrom(ctx, port)
	}
	if err != nil {
		return err
	}
	_ = unix.Close(e.fd)
	e.fd = fd
	// The connection inherited the listener's source filter, if that has one, and has no need of it.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
	return nil
}

// acceptFrom returns the connection from one port of the peer.
func (e *tcpEndpoint) acceptFrom(ctx context.Context, port uint16) (int, error) {
	for ctx.Err() == nil {
		fd, from, err := unix.Accept4(e.fd, newSocketFlags)
		if err != nil {
			sysPoll(e.fd, unix.POLLIN, longestSleep)
			continue
		}
		if addrPort(from) == netip.AddrPortFrom(e.spec.Peer.WithZone(""), port) {
			return fd, nil
		}
		_ = unix.Close(fd)
	}
	return -1, fmt.Errorf("no connection came from port %d of %s: does something rewrite ports but not addresses?",
		port, e.spec.Peer)
}

// connectHint is the advice on a failed connect. An error of this host's own, such as a lack of descriptors, gets none.
func connectHint(errno unix.Errno, port uint16) string {
	switch errno {
	case unix.ECONNREFUSED:
		return fmt.Sprintf(": check that the port is open, and let TCP port %d through any firewall", port)
	case unix.EHOSTUNREACH:
		return fmt.Sprintf(": check that the host is up, and let TCP port %d through any firewall", port)
	case unix.ETIMEDOUT, unix.EACCES, unix.EPERM:
		return fmt.Sprintf(": let TCP port %d through any firewall", port)
	}
	return ""
}
