package host

import "github.com/vishvananda/netlink"

// BondedWith names an interface and, if it is a port of a bond or team, all the other ports.
func BondedWith(iface string) []string {
	names := []string{iface}
	link, err := netlink.LinkByName(iface)
	if err != nil || link.Attrs().MasterIndex == 0 {
		return names
	}
	master, err := netlink.LinkByIndex(link.Attrs().MasterIndex)
	if err != nil || master.Type() != "bond" && master.Type() != "team" {
		return names
	}
	for _, port := range Under(master) {
		if name := port.Attrs().Name; name != iface {
			names = append(names, name)
		}
	}
	return names
}
