package host

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Link describes an interface of the calling thread's network namespace.
func Link(iface string) (record.Path, error) {
	link, err := netlink.LinkByName(iface)
	if err != nil {
		return record.Path{}, fmt.Errorf("interface %q: %w (see 'ip link')", iface, err)
	}
	attrs := link.Attrs()
	path := record.Path{
		Interface: attrs.Name,
		MTU:       attrs.MTU,
		Loopback:  attrs.Flags&net.FlagLoopback != 0,
		Virtual:   len(adaptersUnder(link)) == 0,
		Queue:     queue(iface),
		Ring:      hasRing(iface),
		Inspected: true,
	}
	path.Driver, _ = driverOf(attrs.Name)
	path.Speed, _ = speedOf(attrs.Name)
	return path, nil
}

// Links lists the interfaces of the calling thread's network namespace.
func Links() ([]netlink.Link, error) {
	links, err := netlink.LinkList()
	if errors.Is(err, netlink.ErrDumpInterrupted) { // one came or went meanwhile; the rest stand
		err = nil
	}
	return links, err
}

// Adapters names the adapters that carry an interface's traffic: itself, or those under a VLAN, bond or bridge.
func Adapters(iface string) []string {
	link, err := netlink.LinkByName(iface)
	if err != nil {
		return nil
	}
	return adaptersUnder(link)
}

func isPhysical(link netlink.Link) bool {
	return slices.Contains([]string{"device", "ipoib", "dsa"}, link.Type()) && link.Attrs().Flags&net.FlagLoopback == 0
}

func isAdapter(link netlink.Link) bool {
	// As in a container: the parent is out of sight, and its speed shows through.
	return isPhysical(link) || hasParent(link) && link.Attrs().NetNsID >= 0
}

func adaptersUnder(link netlink.Link) []string {
	if isAdapter(link) {
		return []string{link.Attrs().Name}
	}
	var adapters []string
	for _, lower := range Under(link) {
		adapters = append(adapters, adaptersUnder(lower)...)
	}
	slices.Sort(adapters)
	return slices.Compact(adapters)
}

func hasParent(link netlink.Link) bool {
	return slices.Contains([]string{"vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec"}, link.Type())
}

// Under returns the interfaces directly under one: a VLAN's parent, or the ports of a bond, a bridge or Open vSwitch.
func Under(link netlink.Link) []netlink.Link {
	attrs := link.Attrs()
	switch {
	case hasParent(link) && attrs.NetNsID < 0:
		if parent, err := netlink.LinkByIndex(attrs.ParentIndex); err == nil {
			return []netlink.Link{parent}
		}
	case slices.Contains([]string{"bond", "team", "bridge", "vrf"}, link.Type()):
		links, _ := Links()
		return slices.DeleteFunc(links, func(port netlink.Link) bool { return port.Attrs().MasterIndex != attrs.Index })
	case link.Type() == "openvswitch":
		// The ports of all its bridges have one master, the datapath, and only its daemon knows which are whose.
		links, _ := Links()
		return slices.DeleteFunc(slices.Clone(links), func(port netlink.Link) bool {
			return port.Type() == "openvswitch" || !slices.ContainsFunc(links, func(master netlink.Link) bool {
				return master.Type() == "openvswitch" && master.Attrs().Index == port.Attrs().MasterIndex
			})
		})
	}
	return nil
}
