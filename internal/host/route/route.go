// Package route finds the interfaces that traffic to a peer takes.
package route

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

// To describes this host's end of the route from one of its addresses to a peer.
func To(local, peer netip.Addr) (record.Path, error) {
	found, link, err := lookUp(local, peer)
	if err != nil {
		return record.Path{}, err
	}
	path, err := host.Link(link.Attrs().Name)
	path.Address, path.NextHops = local, severalHops(local, peer)
	gateway := found.Gw
	if via, ok := found.Via.(*netlink.Via); ok { // an IPv6 next hop on an IPv4 route
		gateway = via.Addr
	}
	if address, ok := netip.AddrFromSlice(gateway); ok {
		path.Gateway = address.Unmap()
	}
	return path, err
}

func lookUp(local, peer netip.Addr) (netlink.Route, netlink.Link, error) {
	options := netlink.RouteGetOptions{SrcAddr: local.AsSlice(), Oif: peer.Zone()}
	routes, err := netlink.RouteGetWithOptions(peer.AsSlice(), &options)
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, nil, fmt.Errorf("no route to %s: %w", peer, err)
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	return routes[0], link, err
}

// MAC returns an interface's hardware address, or nil.
func MAC(iface string) net.HardwareAddr {
	link, err := netlink.LinkByName(iface)
	if err != nil {
		return nil
	}
	return link.Attrs().HardwareAddr
}

// Toward names the interface by which a bridge or router reaches a host: the
// bridge port that has learnt its MAC address, or else that of the route.
func Toward(address netip.Addr, mac net.HardwareAddr) (string, error) {
	learnt, _ := netlink.NeighList(0, unix.AF_BRIDGE)
	for _, entry := range learnt {
		if entry.MasterIndex != 0 && entry.State&unix.NUD_PERMANENT == 0 && bytes.Equal(entry.HardwareAddr, mac) {
			if port, err := netlink.LinkByIndex(entry.LinkIndex); err == nil {
				return port.Attrs().Name, nil
			}
		}
	}
	_, link, err := lookUp(netip.Addr{}, address.WithZone(""))
	if err != nil {
		return "", err
	}
	return link.Attrs().Name, nil
}
