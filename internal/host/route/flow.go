package route

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Flow is all that the choice of a route may depend on: rules and multipath hashes read the ports too.
type Flow struct {
	Protocol    uint8
	Local, Peer netip.AddrPort
	DSCP        uint8
}

// Interface names the interface that the routes give a flow, or is empty if there is none.
func (f Flow) Interface() string {
	local, peer := f.Local.Addr().Unmap(), f.Peer.Addr().Unmap()
	if peer.Zone() != "" {
		return peer.Zone()
	}
	message := &nl.RtMsg{RtMsg: unix.RtMsg{
		Family: unix.AF_INET6, Dst_len: uint8(peer.BitLen()), Src_len: uint8(local.BitLen()), Tos: f.DSCP << 2,
	}}
	if peer.Is4() {
		message.Family = unix.AF_INET
	}
	request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, 0)
	request.AddData(message)
	request.AddData(nl.NewRtAttr(unix.RTA_DST, peer.AsSlice()))
	request.AddData(nl.NewRtAttr(unix.RTA_SRC, local.AsSlice()))
	request.AddData(nl.NewRtAttr(unix.RTA_IP_PROTO, []byte{f.Protocol}))
	request.AddData(nl.NewRtAttr(unix.RTA_SPORT, binary.BigEndian.AppendUint16(nil, f.Local.Port())))
	request.AddData(nl.NewRtAttr(unix.RTA_DPORT, binary.BigEndian.AppendUint16(nil, f.Peer.Port())))
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
	if err != nil || len(answers) == 0 {
		return ""
	}
	attributes, _ := nl.ParseRouteAttr(answers[0][unix.SizeofRtMsg:])
	for _, attribute := range attributes {
		if attribute.Attr.Type == unix.RTA_OIF {
			return nameOf(int(binary.NativeEndian.Uint32(attribute.Value)))
		}
	}
	return ""
}

// NextHops names the interfaces of a route that has several next hops. Replies may come in by any of them.
func NextHops(local, peer netip.Addr) (names []string) {
	options := netlink.RouteGetOptions{SrcAddr: local.AsSlice(), Oif: peer.Zone(), FIBMatch: true}
	routes, _ := netlink.RouteGetWithOptions(peer.AsSlice(), &options)
	for _, found := range routes {
		for _, hop := range found.MultiPath {
			if name := nameOf(hop.LinkIndex); name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// nameOf is empty for an interface that has gone. Every batch asks, and netlink would gather the whole link's state.
func nameOf(index int) string {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var request unix.Ifreq
	request.SetUint32(uint32(index))
	if unix.IoctlIfreq(fd, unix.SIOCGIFNAME, &request) != nil { // any socket takes it: netdevice(7)
		return ""
	}
	return request.Name()
}
