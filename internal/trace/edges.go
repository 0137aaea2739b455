package trace

import (
	"net"
	"net/netip"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/bpf/arrival"
	"github.com/rawlat/rawlat/internal/host"
)

// deviceTable is the flags that bpf/receive.h looks a device up in.
type deviceTable [traceDeviceTableDEVICE_PLACES]uint8

func (t *deviceTable) mark(namespace uint32, index int, flag uint8) {
	t[(namespace*uint32(traceDeviceTableDEVICE_STRIDE)+uint32(index))%uint32(len(t))] |= flag
}

// attachToEdges has arrivals stamped as far out as a run stamps them, on the interfaces of this network namespace.
// It returns how far that is on each. Any other is stamped at host.AtCore, and its inspection names what that
// leaves out.
func (h *hooks) attachToEdges() map[deviceID]host.Arrival {
	namespace, err := bpf.Namespace()
	if err != nil {
		return nil
	}
	links, _ := host.Links()
	var names []string
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			names = append(names, link.Attrs().Name)
		}
	}
	inspection := host.Inspect(netip.Addr{}, names...)
	var table deviceTable
	reach := map[deviceID]host.Arrival{}
	for _, edge := range inspection.Edges {
		// Where one namespace hands a packet straight to the next, another hook would mostly add only its cost.
		if edge.Kind == host.Opaque || edge.Kind == host.Handoff &&
			len(inspection.Through(edge.Name).Outside(host.Reach{In: host.AtCore, Followed: true})) == 0 {
			continue
		}
		if at, flags := h.attachToEdge(edge); flags != 0 {
			reach[deviceID{namespace, uint16(edge.Index)}] = at
			table.mark(namespace, edge.Index, flags)
		}
		if edge.Kind == host.PolledVeth {
			table.mark(0, edge.PeerIndex, uint8(traceDeviceFlagDEVICE_FEEDS))
		}
	}
	if h.Variables["devices"].Set(table) != nil {
		return nil
	}
	return reach
}

// attachToEdge returns no flags if the kernel lacks the hooks.
func (h *hooks) attachToEdge(edge host.Edge) (at host.Arrival, flags uint8) {
	attach := func(programs ...string) bool { return h.links.Trace(h.Object, programs...) == nil }
	const watched = traceDeviceFlagDEVICE_WATCHED
	switch {
	case edge.Kind == host.PolledVeth && attach("on_fed") && attach(arrival.FeedPrograms...):
		return host.AtRing, uint8(traceOwnDeviceFlagDEVICE_FED)
	case edge.Kind == host.PolledVeth || !attach(arrival.HandoverPrograms(edge)...):
		return host.AtCore, 0
	case edge.Kind != host.Adapter || !attach(arrival.PollPrograms(edge)...):
		return host.AtHandover, uint8(watched)
	case edge.NativeXDP:
		return host.AtInterrupt, uint8(watched | traceDeviceFlagDEVICE_POLLED | traceDeviceFlagDEVICE_XDP)
	}
	return host.AtInterrupt, uint8(watched | traceDeviceFlagDEVICE_POLLED)
}
