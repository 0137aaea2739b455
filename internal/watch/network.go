package watch

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/record"
)

// network is the interfaces, routes and host-wide counters of this network namespace.
type network struct {
	links     map[int]*record.Link // by index
	routes    map[sockets.Flow]string
	own       map[netip.Addr]bool
	datagrams uint64 // UDP's count before the job, and after finish its count since
}

// Names lists the interfaces and RDMA devices that traffic can be expected on.
func Names() []string {
	var names []string
	links, _ := host.Links()
	for _, link := range links {
		names = append(names, link.Attrs().Name)
	}
	for _, port := range host.RDMAPorts() {
		names = append(names, port.Device)
	}
	return slices.Compact(names)
}

func openNetwork() *network {
	n := &network{links: map[int]*record.Link{}, routes: map[sockets.Flow]string{}, own: map[netip.Addr]bool{}}
	n.datagrams, _ = udpDatagrams()
	links, _ := host.Links()
	for _, link := range links {
		n.links[link.Attrs().Index] = &record.Link{Name: link.Attrs().Name, Before: countersOf(link)}
	}
	return n
}

func countersOf(link netlink.Link) *record.Counters {
	s := link.Attrs().Statistics
	if s == nil {
		return nil
	}
	return &record.Counters{
		Bytes:   record.Volume{Sent: s.TxBytes, Received: s.RxBytes},
		Packets: record.Volume{Sent: s.TxPackets, Received: s.RxPackets},
	}
}

// finish reads the counters again and returns the interfaces, in the kernel's order.
func (n *network) finish() []record.Link {
	if now, ok := udpDatagrams(); ok {
		n.datagrams = now - n.datagrams
	} else {
		n.datagrams = record.Unbounded / maxDatagram
	}
	var described []record.Link
	links, _ := host.Links()
	for _, link := range links {
		attrs := link.Attrs()
		own := n.links[attrs.Index]
		if own == nil { // made while the job ran
			own = &record.Link{Before: &record.Counters{}}
			n.links[attrs.Index] = own
		}
		own.Name, own.After = attrs.Name, countersOf(link)
		if own.Before == nil || own.After == nil {
			own.Before, own.After = nil, nil
		}
		if path, err := host.Link(own.Name); err == nil {
			own.Speed, own.Loopback, own.Virtual = path.Speed, path.Loopback, path.Virtual
		}
		for _, lower := range host.Under(link) {
			own.Over = append(own.Over, lower.Attrs().Name)
		}
		described = append(described, *own)
	}
	return described
}

func (n *network) name(index int) string {
	if link := n.links[index]; link != nil {
		return link.Name
	}
	return ""
}

// route names the interface by which a socket's packets leave, or "" if there is no route.
func (n *network) route(flow sockets.Flow) string {
	local, peer := flow.Local.Addr(), flow.Peer.Addr()
	key := sockets.Flow{Local: netip.AddrPortFrom(local, 0), Peer: netip.AddrPortFrom(peer, 0), Device: flow.Device}
	name, known := n.routes[key]
	if !known {
		options := &netlink.RouteGetOptions{SrcAddr: local.AsSlice(), OifIndex: flow.Device}
		if routes, err := netlink.RouteGetWithOptions(peer.AsSlice(), options); err == nil && len(routes) > 0 {
			name = n.name(routes[0].LinkIndex)
		}
		n.routes[key] = name
	}
	return name
}

// isOwn reports whether this namespace receives at an address.
func (n *network) isOwn(addr netip.Addr) bool {
	own, known := n.own[addr]
	if !known {
		routes, _ := netlink.RouteGet(addr.AsSlice())
		own = !addr.IsGlobalUnicast() || len(routes) > 0 && routes[0].Type != unix.RTN_UNICAST
		n.own[addr] = own
	}
	return own
}

// udpDatagrams returns how many this namespace's sockets have sent and read.
func udpDatagrams() (count uint64, ok bool) {
	v4, _ := os.ReadFile("/proc/net/snmp")
	v6, _ := os.ReadFile("/proc/net/snmp6")
	var names []string
	for line := range strings.Lines(string(v4) + string(v6)) {
		fields := strings.Fields(line)
		switch {
		case len(fields) == 2 && (fields[0] == "Udp6InDatagrams" || fields[0] == "Udp6OutDatagrams"):
			n, _ := strconv.ParseUint(fields[1], 10, 64)
			count += n
		case !strings.HasPrefix(line, "Udp: "):
		case names == nil: // a line of names, then one of values
			names = fields
		case len(fields) == len(names):
			for i, name := range names {
				if n, err := strconv.ParseUint(fields[i], 10, 64); err == nil && strings.HasSuffix(name, "Datagrams") {
					count, ok = count+n, true
				}
			}
		}
	}
	return count, ok
}
