package host

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/safchain/ethtool"

	"github.com/rawlat/rawlat/rawlat/record"
)

// The names of the facts about a host's receive rings.
const (
	coalescingFact  = "interrupt coalescing"
	busyPollingFact = "busy polling"
)

// rings returns the edges under some interfaces that are polled through NAPI.
func rings(ifaces ...string) []Edge {
	return slices.DeleteFunc(Inspect(netip.Addr{}, ifaces...).Edges, func(e Edge) bool { return e.Kind > PolledVeth })
}

func hasRing(ifaces ...string) bool { return len(rings(ifaces...)) > 0 }

// ringFacts returns the settings that make a packet wait in a receive ring.
// Of several devices, one whose setting does so stands for all.
func ringFacts(ifaces ...string) (facts []record.Fact) {
	for _, edge := range rings(ifaces...) {
		name := edge.Name
		if edge.Kind == Adapter {
			fact := record.Fact{Name: coalescingFact, Value: notReported}
			if coalesce, err := ask(name, (*ethtool.Ethtool).GetCoalesce); err == nil {
				driver, _ := driverOf(name)
				fact = coalescing(coalesce, name, driver)
			}
			facts = keepWorse(facts, fact)
		}
		for _, n := range pollingOf(edge.link) {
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
	"e1000": {1, 3, 4}, "e1000e": {1, 3, 4}, "igb": {1, 3}, "igbvf": {1, 3}, "igc": {1, 3}, "ixgbe": {1},
	"ixgbevf": {1},
}

func coalescing(e ethtool.Coalesce, adapter, driver string) record.Fact {
	const adapts = "the adapter holds interrupts back for a time that changes with the load: ethtool -C "
	fact := record.Fact{Name: coalescingFact, Value: "adaptive"}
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

func (n napi) deferral(device string) record.Fact {
	fact := record.Fact{Name: string(DeferredInterrupts), Value: unknown}
	if !n.known {
		return fact
	}
	fact.Value = fmt.Sprintf("napi_defer_hard_irqs %d, gro_flush_timeout %d", n.deferrals, n.flushNanos)
	if n.defers() {
		fact.Concern = "packets wait in the ring for a timer: " +
			"write 0 to /sys/class/net/" + device + "/napi_defer_hard_irqs"
	}
	return fact
}

func (n napi) threading(device string) record.Fact {
	switch {
	case !n.known:
		return record.Fact{Name: string(ThreadedNAPI), Value: unknown}
	case !n.threaded:
		return record.Fact{Name: string(ThreadedNAPI), Value: "off"}
	}
	return record.Fact{
		Name: string(ThreadedNAPI), Value: "on",
		Concern: "packets wait in the ring for a thread: " +
			"write 0 to /sys/class/net/" + device + "/threaded",
	}
}

func (f files) networkFacts() []record.Fact {
	fact := record.Fact{Name: busyPollingFact, Value: unknown}
	read, poll := f.text("proc/sys/net/core/busy_read"), f.text("proc/sys/net/core/busy_poll")
	if read == "" || poll == "" {
		return []record.Fact{fact}
	}
	fact.Value = "busy_read " + read + ", busy_poll " + poll
	if read != "0" || poll != "0" {
		fact.Concern = "a program that waits polls the adapter itself, in the place of an interrupt: " +
			"sysctl net.core.busy_read=0 net.core.busy_poll=0"
	}
	return []record.Fact{fact}
}
