package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
)

// Dial connects to the server at HOST:PORT and proves the key. A limit other than
// 0 bounds the connecting. Its errors say what the user can do.
func Dial(ctx context.Context, address string, key [32]byte, limit time.Duration) (*Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	identity, err := NewIdentity(key)
	if err != nil {
		return nil, err
	}
	raw, err := (&net.Dialer{Timeout: limit}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, ExplainDial(name, port, err)
	}
	conn, err := identity.Client(ctx, raw)
	if errors.Is(err, ErrWrongKey) {
		return nil, fmt.Errorf("%s holds another key: copy its key file (~/.config/rawlat/key) to this host, "+
			"set the same RAWLAT_KEY on both, or use --ssh", name)
	} else if err != nil {
		return nil, fmt.Errorf("port %s of %s does not answer as 'rawlat serve' does (%w): check the port", port, name, err)
	}
	return conn, nil
}

// ExplainDial turns the error of a net.Dialer into one that names the cause and the fix.
func ExplainDial(name, port string, err error) error {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("cannot find the host %q (%s): check the name, or give its address", name, lookup.Err)
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens on port %s of %s (%w): start 'rawlat serve' there, or use --ssh", port, name, syscall.ECONNREFUSED)
	}
	if errors.Is(err, syscall.ENETUNREACH) {
		return fmt.Errorf("this host has no route to %s: check the address, and that the link is up", name)
	}
	return fmt.Errorf("cannot reach %s (%w): check the address, and let TCP port %s through any firewall", name, err, port)
}
