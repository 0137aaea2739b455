package host

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// HasRing reports whether any of some interfaces does work of its own on a packet before tc sees it:
// an adapter, a virtual device that is polled through NAPI, or one with an XDP program.
func HasRing(ifaces ...string) bool { return slices.ContainsFunc(stack(ifaces...), hasRing) }

func hasRing(link netlink.Link) bool {
	attrs := link.Attrs()
	if isAdapter(link) || attrs.Xdp != nil && attrs.Xdp.Attached {
		return true
	}
	if link.Type() == "veth" {
		return setting(attrs.Name, unix.ETHTOOL_GGRO) != 0
	}
	return len(napisOf(link)) > 0
}

// ringFacts returns the settings that make a packet wait in a receive ring, where no software stamp
// sees it. Of several devices, one whose setting does so stands for all.
func ringFacts(ifaces ...string) (facts []record.Fact) {
	for _, link := range slices.DeleteFunc(stack(ifaces...), func(link netlink.Link) bool { return !hasRing(link) }) {
		name := link.Attrs().Name
		if isAdapter(link) {
			fact := record.Fact{Name: points.Coalescing, Value: notReported}
			if coalesce, err := ask(name, (*ethtool.Ethtool).GetCoalesce); err == nil {
				driver, _ := driverOf(name)
				fact = coalescing(coalesce, name, driver)
			}
			facts = keepWorse(facts, fact)
		}
		napis := napisOf(link)
		if len(napis) == 0 || !napis[0].known {
			napis = []napi{machine.napi(link.Attrs())}
		}
		for _, n := range napis {
			facts = keepWorse(keepWorse(facts, n.deferral(name)), n.threading(name))
		}
	}
	return facts
}

// keepWorse adds a fact, or lets it replace one of its name that has no concern.
func keepWorse(facts []record.Fact, fact record.Fact) []record.Fact {
	i := slices.IndexFunc(facts, func(other record.Fact) bool { return other.Name == fact.Name })
	if i < 0 {
		return append(facts, fact)
	}
	if facts[i].Concern == "" && fact.Concern != "" {
		facts[i] = fact
	}
	return facts
}

// adaptiveAt lists the values of rx-usecs that Intel's older drivers take for a mode, and not for a time.
var adaptiveAt = map[string][]uint32{
	"e1000": {1, 3, 4}, "e1000e": {1, 3, 4}, "igb": {1, 3}, "igbvf": {1, 3}, "igc": {1, 3}, "ixgbe": {1}, "ixgbevf": {1},
}

func coalescing(e ethtool.Coalesce, adapter, driver string) record.Fact {
	const adapts = "the adapter holds interrupts back for a time that changes with the load: ethtool -C "
	fact := record.Fact{Name: points.Coalescing, Value: "adaptive"}
	switch {
	case e.UseAdaptiveRxCoalesce != 0:
		// An adaptive driver rewrites rx-usecs as it goes, so that figure would differ from run to run.
		fact.Concern = adapts + adapter + " adaptive-rx off rx-usecs 0"
	case slices.Contains(adaptiveAt[driver], e.RxCoalesceUsecs):
		fact.Concern = adapts + adapter + " rx-usecs 0"
	default:
		fact.Value = fmt.Sprintf("rx-usecs %d, rx-frames %d", e.RxCoalesceUsecs, e.RxMaxCoalescedFrames)
		if e.RxCoalesceUsecs > 0 && e.RxMaxCoalescedFrames != 1 {
			fact.Concern = "the adapter holds interrupts back, which counts as network time: " +
				"ethtool -C " + adapter + " rx-usecs 0"
		}
	}
	return fact
}

// napi reads a device's settings from sysfs, unless that shows another namespace's device of the same name.
func (f files) napi(link *netlink.LinkAttrs) (n napi) {
	dir := "sys/class/net/" + link.Name + "/"
	if f.text(dir+"ifindex") != strconv.Itoa(link.Index) || f.text(dir+"address") != link.HardwareAddr.String() {
		return n
	}
	number := func(name string) uint64 {
		value, _ := strconv.ParseUint(f.text(dir+name), 10, 64)
		return value
	}
	return napi{
		known: true, deferrals: number("napi_defer_hard_irqs"), flushNanos: number("gro_flush_timeout"),
		threaded: number("threaded") != 0,
	}
}

func (n napi) deferral(device string) record.Fact {
	fact := record.Fact{Name: points.Deferral, Value: unknown}
	if !n.known {
		return fact
	}
	fact.Value = fmt.Sprintf("napi_defer_hard_irqs %d, gro_flush_timeout %d", n.deferrals, n.flushNanos)
	// Either alone leaves the interrupt on. What GRO then holds back is stamped, and counts as stack.
	if n.deferrals > 0 && n.flushNanos > 0 {
		fact.Concern = "packets wait in the ring for a timer, which counts as network time: " +
			"write 0 to /sys/class/net/" + device + "/napi_defer_hard_irqs"
	}
	return fact
}

func (n napi) threading(device string) record.Fact {
	switch {
	case !n.known:
		return record.Fact{Name: points.Threading, Value: unknown}
	case !n.threaded:
		return record.Fact{Name: points.Threading, Value: "off"}
	}
	return record.Fact{
		Name: points.Threading, Value: "on",
		Concern: "packets wait in the ring for a thread, which counts as network time: " +
			"write 0 to /sys/class/net/" + device + "/threaded",
	}
}

func (f files) networkFacts() []record.Fact {
	fact := record.Fact{Name: points.BusyPolling, Value: unknown}
	read, poll := f.text("proc/sys/net/core/busy_read"), f.text("proc/sys/net/core/busy_poll")
	if read == "" || poll == "" {
		return []record.Fact{fact}
	}
	fact.Value = "busy_read " + read + ", busy_poll " + poll
	if read != "0" || poll != "0" {
		fact.Concern = "while a program polls the adapter, packets wait in the ring for its next call, " +
			"which counts as network time: sysctl net.core.busy_read=0 net.core.busy_poll=0"
	}
	return []record.Fact{fact}
}
