package host

import (
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/rawlat/record"
)

// stack returns some interfaces and all that lie under them. It leaves out any that has gone.
func stack(ifaces ...string) (links []netlink.Link) {
	for _, name := range ifaces {
		if link, err := netlink.LinkByName(name); err == nil {
			links = append(links, link)
		}
	}
	for i := 0; i < len(links); i++ {
		links = append(links, Under(links[i])...)
	}
	return links
}

// Queue names the qdiscs that a packet sent on any of some interfaces may wait in, those of the
// devices under a VLAN, bond or bridge included. It is record.NoQueue only if there is surely none.
func Queue(ifaces ...string) string {
	var kinds []string
	for _, link := range stack(ifaces...) {
		qdiscs, err := netlink.QdiscList(link)
		if err != nil || hasParent(link) && link.Attrs().NetNsID >= 0 { // a parent in another namespace
			kinds = append(kinds, unknown)
		}
		for _, qdisc := range qdiscs {
			if qdisc.Attrs().Parent == netlink.HANDLE_ROOT && qdisc.Type() != "noqueue" {
				kinds = append(kinds, qdisc.Type())
			}
		}
	}
	if kinds == nil {
		return record.NoQueue
	}
	slices.Sort(kinds)
	return strings.Join(slices.Compact(kinds), ", ")
}

// AddInterfaces makes a host's description cover further interfaces, such as a box's second port.
func AddInterfaces(described *record.Host, ifaces ...string) {
	described.Path.Queue, described.Path.Ring = Queue(ifaces...), HasRing(ifaces...)
	for _, fact := range ringFacts(ifaces...) {
		described.Facts = keepWorse(described.Facts, fact)
	}
}
