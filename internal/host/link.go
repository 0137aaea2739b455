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

func adaptersUnder(link netlink.Link) []string {
	attrs := link.Attrs()
	var adapters []string
	switch link.Type() {
	case "device", "ipoib", "dsa":
		if attrs.Flags&net.FlagLoopback == 0 {
			return []string{attrs.Name}
		}
	case "vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec":
		if attrs.NetNsID >= 0 { // as in a container: the parent is out of sight, and its speed shows through
			return []string{attrs.Name}
		}
		if parent, err := netlink.LinkByIndex(attrs.ParentIndex); err == nil {
			return adaptersUnder(parent)
		}
	case "bond", "team", "bridge", "vrf":
		links, _ := Links()
		for _, port := range links {
			if port.Attrs().MasterIndex == attrs.Index {
				adapters = append(adapters, adaptersUnder(port)...)
			}
		}
	}
	slices.Sort(adapters)
	return slices.Compact(adapters)
}
