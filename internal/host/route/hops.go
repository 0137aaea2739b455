package route

import (
	"net/netip"

	"github.com/vishvananda/netlink"
)

// severalHops counts the next hops of the route to a peer, or is 0 if it has only one.
func severalHops(local, peer netip.Addr) (count int) {
	options := netlink.RouteGetOptions{SrcAddr: local.AsSlice(), Oif: peer.Zone(), FIBMatch: true}
	routes, _ := netlink.RouteGetWithOptions(peer.AsSlice(), &options)
	if len(routes) > 0 && len(routes[0].MultiPath) > 1 {
		return len(routes[0].MultiPath)
	}
	return 0
}
