package host

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// Without eBPF no stamp says by which device a packet came. The devices' counters need no privilege, and show
// where the routes do not tell the whole way.

// Received is how many packets each device of a network namespace has received, by its name.
type Received map[string]int64

// ReadReceived reads the counters of the calling thread's network namespace.
func ReadReceived() Received {
	counts := Received{}
	for line := range strings.Lines(machine.text(ownNet + "dev")) {
		name, numbers, _ := strings.Cut(line, ":")
		if fields := strings.Fields(numbers); len(fields) > 1 {
			counts[strings.TrimSpace(name)], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return counts
}

// Carriers names the devices besides the expected ones that may have carried some packets, which have come in
// since the counters were read. Those are any that received as many while the expected ones did not, and any that
// did and gets its packets from another device of this host.
func (before Received) Carriers(packets int, expected []string) (names []string) {
	now := ReadReceived()
	enough := func(devices ...string) bool {
		var sum int64
		for _, name := range devices {
			sum += now[name] - before[name]
		}
		return 2*sum > int64(packets)
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if packets > 0 && enough(name) && !slices.Contains(expected, name) && (!enough(expected...) || isInner(name)) {
			names = append(names, name)
		}
	}
	return names
}

// isInner holds of a tunnel, and of a veth with both ends in this namespace: a firewall or a tc program can send
// packets through that and back.
func isInner(name string) bool {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return false
	}
	kind := link.Type()
	return tunnels[kind] != "" || kind == "wireguard" || kind == "veth" && link.Attrs().NetNsID < 0
}
