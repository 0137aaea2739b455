package ebpf

import (
	"slices"
	"sync"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/bpf/arrival"
	"github.com/rawlat/rawlat/internal/host"
)

// This file attaches the programs of bpf/receive.h, which see a packet before tc does.

// followArrivals attaches the tracepoints that an edge needs and the kernel allows. It returns the
// program for tc ingress that goes with them, and how far out the packets are then stamped.
func (h *hooks) followArrivals(edge host.Edge) (program string, at host.Arrival) {
	const plain = "rawlat_in"
	if edge.Kind == host.PolledVeth {
		otherEnd := device{index: edge.PeerIndex, flags: stampDeviceFlagDEVICE_FEEDS}
		if h.trace(arrival.FeedPrograms...) != nil || h.mark(otherEnd) != nil {
			return plain, host.AtTC
		}
		return "rawlat_veth", host.AtRing
	}

	programs := arrival.HandoverPrograms(edge)
	program, at = "rawlat_ring", host.AtHandover
	if edge.GenericXDP && edge.Ethernet {
		program, programs = "rawlat_copied", slices.Concat(programs, []string{"rawlat_core"})
	}
	namespace, err := bpf.Namespace()
	if err != nil || edge.GenericXDP && !edge.Ethernet || h.trace(programs...) != nil {
		return plain, host.AtTC
	}
	flags := stampDeviceFlagDEVICE_WATCHED
	if edge.Kind == host.Adapter && h.trace(arrival.PollPrograms(edge)...) == nil {
		at, flags = host.AtInterrupt, flags|stampDeviceFlagDEVICE_POLLED
		if edge.NativeXDP {
			flags |= stampDeviceFlagDEVICE_XDP
		}
	}
	if h.mark(device{namespace, edge.Index, flags}) != nil {
		return plain, host.AtTC
	}
	return program, at
}

// device is one entry of the programs' table of devices.
type device struct {
	namespace uint32
	index     int
	flags     stampDeviceFlag
}

// deviceTable is the entries of all this process's hooks.
type deviceTable struct {
	lock    sync.Mutex
	entries []device
}

// mark lists a device until the hooks are closed.
func (h *hooks) mark(d device) error {
	h.links.Add(func() error {
		return h.editDevices(func(all []device) []device {
			i := slices.Index(all, d)
			return slices.Delete(all, i, i+1)
		})
	})
	return h.editDevices(func(all []device) []device { return append(all, d) })
}

func (k *kernel) editDevices(edit func([]device) []device) error {
	k.devices.lock.Lock()
	defer k.devices.lock.Unlock()
	k.devices.entries = edit(k.devices.entries)
	var table [stampDeviceTableDEVICE_PLACES]uint8
	for _, d := range k.devices.entries {
		place := d.namespace*uint32(stampDeviceTableDEVICE_STRIDE) + uint32(d.index)
		table[place%uint32(len(table))] |= uint8(d.flags)
	}
	return k.object.Variables["devices"].Set(table)
}
