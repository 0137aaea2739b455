package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Dial connects to the server at HOST:PORT and proves the key. A limit other than
// 0 bounds the connecting. Its errors say what the user can do.
func Dial(ctx context.Context, address string, key Key, limit time.Duration) (*Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	identity, err := NewIdentity(key)
	if err != nil {
		return nil, err
	}
	raw, passedOver, err := Connect(ctx, address, limit)
	if err != nil {
		return nil, ExplainDial(name, port, err)
	}
	conn, err := identity.Client(ctx, raw)
	switch {
	case errors.Is(err, ErrWrongKey):
		return nil, fmt.Errorf("%s holds another key: copy its key file (~/.config/rawlat/key) to this host, "+
			"set the same RAWLAT_KEY on both, or use --ssh", name)
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("port %s of %s took the connection and then said nothing for %v: check that "+
			"'rawlat serve' has that port and is not stopped, and that the path carries packets of 1280 bytes",
			port, name, HandshakeLimit)
	case err != nil:
		return nil, fmt.Errorf("port %s of %s does not answer as 'rawlat serve' does (%w): check the port", port, name, err)
	}
	conn.PassedOver = passedOver
	return conn, nil
}

// smallSegment fits IPv6's least MTU of 1280. The control channel must work on a path
// that drops larger packets without a word, or nothing could find that out.
const smallSegment = 1200

// Connect makes a TCP connection with small segments in both directions. Of a name's
// addresses it takes the first that answers, and returns the preferred one if that did not.
func Connect(ctx context.Context, address string, limit time.Duration) (_ net.Conn, passedOver netip.Addr, _ error) {
	var first netip.AddrPort
	var once sync.Once
	dialer := net.Dialer{Timeout: limit, Control: func(_, tried string, socket syscall.RawConn) error {
		once.Do(func() { first, _ = netip.ParseAddrPort(tried) })
		return socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, smallSegment)
		})
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, passedOver, err
	}
	preferred := first.Addr().Unmap()
	if !preferred.IsUnspecified() && preferred.WithZone("") != addressOf(conn.RemoteAddr()).WithZone("") {
		passedOver = preferred
	}
	return conn, passedOver, nil
}

// ExplainDial turns the error of a net.Dialer into one that names the cause and the fix.
func ExplainDial(name, port string, err error) error {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("cannot find the host %q (%s): check the name, or give its address", name, lookup.Err)
	}
	var tried netip.Addr
	failure, _ := errors.AsType[*net.OpError](err)
	if failure != nil && failure.Addr != nil {
		with, _ := netip.ParseAddrPort(failure.Addr.String())
		tried = with.Addr()
	}
	switch {
	case errors.Is(err, syscall.EINVAL) && tried.Is6() && tried.IsLinkLocalUnicast() && tried.Zone() == "":
		return fmt.Errorf("%s is a link-local address, which needs a zone: add this host's interface, "+
			"as in [%s%%eth0]:%s", tried, tried, port)
	case errors.Is(err, syscall.EINVAL) && tried.Zone() != "":
		return fmt.Errorf("the zone of %s is no interface of this host", tried)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens on port %s of %s (%w): start 'rawlat serve' there, or use --ssh", port, name,
			syscall.ECONNREFUSED)
	case errors.Is(err, syscall.ENETUNREACH):
		return fmt.Errorf("this host has no route to %s: check the address, and that the link is up", name)
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.EACCES), errors.Is(err, syscall.EPERM),
		failure != nil && failure.Timeout():
		return fmt.Errorf("cannot reach %s (%w): check the address and that the host is up, "+
			"and let TCP port %s through any firewall", name, err, port)
	}
	return fmt.Errorf("cannot reach %s: %w", name, err)
}
