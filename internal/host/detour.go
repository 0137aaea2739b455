package host

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// This file finds, without privilege, the ways in which a firewall may turn a packet from its route.

// MarkedRoutes names the interfaces by which packets would reach a peer if a firewall gave them the mark of some rule.
func MarkedRoutes(peer netip.Addr) (names []string) {
	family := netlink.FAMILY_V6
	if peer.Is4() {
		family = netlink.FAMILY_V4
	}
	rules, _ := netlink.RuleList(family)
	for _, rule := range rules {
		if rule.Mark == 0 || rule.Invert {
			continue
		}
		routes, _ := netlink.RouteGetWithOptions(peer.AsSlice(), &netlink.RouteGetOptions{Mark: rule.Mark})
		for _, route := range routes {
			if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
				names = append(names, link.Attrs().Name)
			}
		}
	}
	return names
}

// EndsHere reports whether the other end of a TCP connection is a socket of this namespace, as a sidecar's is.
func EndsHere(fd int) bool {
	var own netip.AddrPort
	switch address, _ := unix.Getsockname(fd); address := address.(type) {
	case *unix.SockaddrInet4:
		own = netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port))
	case *unix.SockaddrInet6:
		own = netip.AddrPortFrom(netip.AddrFrom16(address.Addr).Unmap(), uint16(address.Port))
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} { // an IPv6 listener takes IPv4 too
		sockets, _ := netlink.SocketDiagTCP(family)
		for _, other := range sockets {
			peer, _ := netip.AddrFromSlice(other.ID.Destination)
			if netip.AddrPortFrom(peer.Unmap(), other.ID.DestinationPort) == own {
				return true
			}
		}
	}
	return false
}
