package host

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file words what is installed on the path, so that doctor names it and compare lists it.

const none = record.NotInstalled

func installed(name, value string) record.Fact {
	return record.Fact{Name: name, Value: value, Installed: true}
}

// installedOnHost returns the facts of what works on the packets of every interface.
func installedOnHost() []record.Fact {
	rules, err := readRuleset()
	// Entries outlast the rules that made them, so they count only where no rule can be read.
	entries, unloaded := strconv.Atoi(machine.text("proc/sys/net/netfilter/nf_conntrack_count"))
	conntrack := none
	switch unread := err != nil || rules.legacy > 0; {
	case rules.tracks, unread && entries > 0:
		conntrack = "on"
	case err != nil && unloaded == nil:
		conntrack = unknown
	}
	return []record.Fact{
		installed("firewall rules", roughly(rules.nft+rules.legacy, err)),
		installed("conntrack", conntrack),
		installed("IPsec policies", roughly(ipsecPolicies())),
		installed("routing rules", roughly(routingRules())),
	}
}

// routingRules counts those of "ip rule" that a kernel does not start with.
func routingRules() (int, error) {
	const localRule, mainRule, defaultRule = 0, 32766, 32767 // their priorities
	rules, err := netlink.RuleList(netlink.FAMILY_ALL)
	return len(list.Where(rules, func(rule netlink.Rule) bool {
		return !slices.Contains([]int{localRule, mainRule, defaultRule}, rule.Priority)
	})), err
}

// roughly gives a count to two digits. A large firewall gains and loses a rule all the time, and
// repeats on such a host are still of one set-up.
func roughly(count int, err error) string {
	switch {
	case err != nil:
		return unknown
	case count == 0:
		return none
	case count < 100:
		return strconv.Itoa(count)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(float64(count), 'g', 2, 64), 64)
	return fmt.Sprintf("about %.0f", rounded)
}

// installedOn returns the facts of what works on the packets of some interfaces, and of the devices under them.
func installedOn(ifaces ...string) []record.Fact {
	in := Inspect(netip.Addr{}, ifaces...)
	var tc, xdp, steered inventory
	for _, device := range in.devices {
		attrs := device.Attrs()
		tc.addPrograms(device, ingress, "into")
		tc.addPrograms(device, egress, "out of")
		if attrs.Xdp != nil && attrs.Xdp.Attached {
			xdp.found = append(xdp.found, programName(ebpf.ProgramID(attrs.Xdp.ProgId), "")+" on "+attrs.Name)
		}
		switch steering(device) {
		case present:
			steered.found = append(steered.found, "on "+attrs.Name)
		case unseen:
			steered.partial = true
		}
	}
	return []record.Fact{
		installed(record.TCPrograms, tc.String()), installed("XDP programs", xdp.String()),
		installed("packet taps", roughly(in.taps())), installed("receive steering", steered.String()),
	}
}

// inventory is what was found of one kind.
type inventory struct {
	found   []string
	partial bool // there may be more
}

// addPrograms takes those of one hook. It leaves out the stamps of a rawlat that is running, but not the lab's delay.
func (i *inventory) addPrograms(device netlink.Link, hook tcHook, direction string) {
	names, whole := tcNames(device, hook)
	for _, name := range names {
		if !strings.HasPrefix(name, "rawlat") || name == "rawlat_delay" {
			i.found = append(i.found, name+" "+direction+" "+device.Attrs().Name)
		}
	}
	i.partial = i.partial || !whole
}

func (i *inventory) String() string {
	if i.found == nil && i.partial {
		return unknown
	}
	slices.Sort(i.found)
	counted := list.Map(list.Groups(i.found, func(name string) string { return name }), func(same []string) string {
		if len(same) == 1 {
			return same[0]
		}
		return same[0] + " (" + roughly(len(same), nil) + ")"
	})
	return cmp.Or(list.Names(counted), none)
}
