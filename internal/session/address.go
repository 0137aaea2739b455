package session

import (
	"context"
	"net"
	"net/netip"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/notice"
)

// answeringAddress returns that one of a foreign TCP server's addresses which answers. This costs
// the server a connection, so an address is returned as it is unless its name has several.
func (s *session) answeringAddress(ctx context.Context, address string) string {
	name, _, _ := net.SplitHostPort(address)
	if all, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name); err != nil || len(all) < 2 {
		return address
	}
	conn, passedOver, err := control.Connect(ctx, address, control.HandshakeLimit)
	if err != nil {
		return address // the pilot says what is wrong with it
	}
	defer conn.Close()
	chosen := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	s.warnPassedOver(passedOver, chosen.Addr().Unmap())
	return chosen.String()
}

// warnPassedOver says that the path measured is not the one that the name prefers, if that is so.
func (s *session) warnPassedOver(preferred, used netip.Addr) {
	family := map[bool]string{true: "IPv4", false: "IPv6"}
	if preferred.IsValid() {
		s.header.Warnf(notice.OtherAddress, "the name's %s address %s did not answer in time, so its %s address %s was measured: "+
			"give an address to insist on it", family[preferred.Is4()], preferred, family[used.Is4()], used)
	}
}
