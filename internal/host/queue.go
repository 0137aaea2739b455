package host

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/rawlat/record"
)

// queuesOf lists the qdiscs in which a packet may wait on one device.
func queuesOf(link netlink.Link) (kinds []string) {
	qdiscs, err := netlink.QdiscList(link)
	if err != nil || hasParent(link) && link.Attrs().NetNsID >= 0 { // a parent in another namespace
		kinds = append(kinds, unknown)
	}
	for _, qdisc := range qdiscs {
		if qdisc.Attrs().Parent == netlink.HANDLE_ROOT && qdisc.Type() != "noqueue" {
			kinds = append(kinds, qdisc.Type())
		}
	}
	return kinds
}

// queue names the qdiscs on some interfaces and under them. It is record.NoQueue only if there is surely none.
func queue(ifaces ...string) string {
	var kinds []string
	for _, link := range Inspect(netip.Addr{}, ifaces...).devices {
		kinds = append(kinds, queuesOf(link)...)
	}
	if kinds == nil {
		return record.NoQueue
	}
	slices.Sort(kinds)
	return strings.Join(slices.Compact(kinds), ", ")
}

// AddInterfaces makes a host's description cover further interfaces, such as a box's second port.
func AddInterfaces(described *record.Host, ifaces ...string) {
	described.Path.Queue, described.Path.Ring = queue(ifaces...), hasRing(ifaces...)
	for _, fact := range ringFacts(ifaces...) {
		described.Facts = keepWorse(described.Facts, fact)
	}
	for _, fact := range installedOn(ifaces...) {
		described.Facts = slices.DeleteFunc(described.Facts, func(f record.Fact) bool { return f.Name == fact.Name })
		described.Facts = append(described.Facts, fact)
	}
}
