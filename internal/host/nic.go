package host

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const notReported = "not reported by the driver"

// InterfaceFacts returns the facts of an interface. Their names leave its own
// out, so that two hosts' facts line up. Of a bond or bridge, the first adapter stands for all.
func InterfaceFacts(iface string) []record.Fact {
	if iface == "" {
		return nil
	}
	link, err := Link(iface)
	if err != nil {
		return []record.Fact{{Name: "link", Value: unknown}}
	}
	adapters := Adapters(iface)
	if len(adapters) == 0 {
		return slices.Concat([]record.Fact{virtualLink(link)}, ringFacts(iface), installedOn(iface))
	}
	adapter := adapters[0]
	_, bus := driverOf(adapter)
	_, halfDuplex := speedOf(adapter)
	facts := []record.Fact{
		physicalLink(link, halfDuplex),
		errorCorrection(setting(adapter, unix.ETHTOOL_GFECPARAM), adapter),
		machine.interrupts(bus, adapter),
		machine.numa(bus),
	}
	return slices.Concat(facts, ringFacts(iface), installedOn(iface))
}

func virtualLink(link record.Path) record.Fact {
	kind := cmp.Or(link.Driver, "virtual")
	if link.Loopback {
		kind = "loopback"
	}
	return record.Fact{Name: "link", Value: fmt.Sprintf("%s, no adapter, MTU %d", kind, link.MTU)}
}

func physicalLink(link record.Path, halfDuplex bool) record.Fact {
	speed := "speed unknown"
	if link.Speed > 0 {
		speed = units.BitRate(link.Speed)
	}
	fact := record.Fact{
		Name: "link", Value: fmt.Sprintf("%s, %s, MTU %d", cmp.Or(link.Driver, "driver unknown"), speed, link.MTU),
	}
	if halfDuplex {
		fact.Value += ", half duplex"
		fact.Concern = "frames collide and wait: check the cable and the auto-negotiation at both ends"
	}
	return fact
}

func errorCorrection(active uint32, adapter string) record.Fact {
	// The bits of enum ethtool_fec_config_bits.
	const off, reedSolomon, baseR, lowLatencyRS = 1 << 2, 1 << 3, 1 << 4, 1 << 5
	mode := map[uint32]string{off: "off", reedSolomon: "RS", baseR: "BaseR", lowLatencyRS: "LLRS"}[active]
	fact := record.Fact{Name: "FEC", Value: cmp.Or(mode, notReported)}
	if mode != "" && active != off {
		fact.Concern = "every crossing of the link waits for a whole code word: " +
			"compare only runs with the same mode (ethtool --show-fec " + adapter + ")"
	}
	return fact
}

func pciDir(bus string) string { return path.Join("sys/bus/pci/devices", cmp.Or(bus, "none")) }

func (f files) interrupts(bus, adapter string) record.Fact {
	fact := record.Fact{Name: "interrupt affinity", Value: unknown}
	var cpus []int
	for _, irq := range f.glob(pciDir(bus) + "/msi_irqs/*") {
		cpus = append(cpus, ParseCPUs(f.text("proc/irq/"+path.Base(irq)+"/smp_affinity_list"))...)
	}
	if len(cpus) == 0 {
		return fact
	}
	fact.Value = "CPUs " + FormatCPUs(cpus)
	local := ParseCPUs(f.text(pciDir(bus) + "/local_cpulist"))
	switch {
	case len(f.glob("run/irqbalance/irqbalance*.sock")) > 0:
		fact.Value = "moved by irqbalance"
		fact.Concern = "interrupts can change CPU during a run: systemctl stop irqbalance"
	case len(local) > 0 && !within(cpus, local):
		fact.Concern = fmt.Sprintf("some interrupts of %s may be served far from it: "+
			"write CPUs of %s to /proc/irq/N/smp_affinity_list", adapter, FormatCPUs(local))
	}
	return fact
}

func (f files) numa(bus string) record.Fact {
	const nodeDir = "sys/devices/system/node"
	fact := record.Fact{Name: "NUMA", Value: unknown}
	nodes := ParseCPUs(f.text(nodeDir + "/online"))
	if len(nodes) == 1 {
		fact.Value = "one node"
		return fact
	}
	home := f.text(pciDir(bus) + "/numa_node")
	distances := strings.Fields(f.text(nodeDir + "/node" + home + "/distance"))
	allowed := ParseCPUs(Field(f.text("proc/self/status"), "Cpus_allowed_list"))
	if len(nodes) == 0 || len(distances) != len(nodes) || len(allowed) == 0 {
		return fact
	}
	farthest := 0
	for i, node := range nodes {
		cpus := ParseCPUs(f.text(fmt.Sprintf("%s/node%d/cpulist", nodeDir, node)))
		if slices.ContainsFunc(cpus, func(cpu int) bool { return slices.Contains(allowed, cpu) }) {
			distance, _ := strconv.Atoi(distances[i])
			farthest = max(farthest, distance)
		}
	}
	near := f.text(nodeDir + "/node" + home + "/cpulist")
	fact.Value = fmt.Sprintf("adapter on node %s (CPUs %s), allowed CPUs at distance up to %d", home, near, farthest)
	if !within(allowed, ParseCPUs(near)) {
		fact.Concern = "a thread on another node reaches the adapter through the interconnect: " +
			"pass --cpu with one of " + near
	}
	return fact
}

func within(some, all []int) bool {
	return !slices.ContainsFunc(some, func(cpu int) bool { return !slices.Contains(all, cpu) })
}
