package ebpf

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// placement returns the interfaces and CPUs that one leg's packets were stamped on.
func (h *hooks) placement(l leg, slots []stampSlot) record.Placement {
	var interfaces []string
	var cpus []int
	for _, slot := range slots {
		if slot.At == 0 {
			continue
		}
		// Another session of this process may have hooked an interface that this one has not.
		if name := h.names[int(slot.Ifindex)]; name != "" && !slices.Contains(interfaces, name) {
			interfaces = append(interfaces, name)
		}
		if l.ingress && !slices.Contains(cpus, int(slot.Cpu)) {
			cpus = append(cpus, int(slot.Cpu))
		}
	}
	if l.ingress {
		return record.Placement{In: interfaces, CPUs: cpus}
	}
	return record.Placement{Out: interfaces}
}
