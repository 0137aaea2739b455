package ebpf

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/sys/tc"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// mostEdges limits the devices that are hooked under one site, since each takes tens of milliseconds.
// There are more only where a bridge or a tunnel does not tell its way, and the adapters then come first.
const mostEdges = 16

// hooks is what is attached during one round.
type hooks struct {
	*kernel
	site       probe.Site
	links      bpf.Links
	inspection *host.Inspection
	names      map[int]string          // of the hooked interfaces, by index
	arrivals   map[string]host.Arrival // where each of them stamps driver_in; AtTC if it does not

	// Why each tracepoint is not attached, or nil if it is.
	transmit, dataReady, connect error
	// tapped means that some interface has no tc egress, so that the packets are first seen behind its queue.
	tapped bool
	// completions attaches to Soft-RoCE when the first flow needs it, and says whether it could.
	completions func() bool
}

var errNotWanted = errors.New("no flow needs it")

// Attach implements probe.Stamper.
func (s Stamper) Attach(site probe.Site) (probe.Hooks, error) {
	k, err := s.load()
	if err != nil {
		return nil, err
	}
	h := &hooks{
		kernel: k, site: site, names: map[int]string{}, arrivals: map[string]host.Arrival{},
		transmit: errNotWanted, dataReady: errNotWanted, connect: errNotWanted,
	}
	if site.Survey {
		// Where that fails the routes may still have named the right interfaces.
		if err := h.survey(); err == nil || len(site.Interfaces) == 0 {
			h.completions = func() bool { return false }
			return h, err
		}
		h.site.Survey = false
	}
	h.transmit = h.trace("rawlat_xmit")
	if site.Role != record.Observer && slices.Contains(site.Matches, probe.MatchStream) {
		h.dataReady = h.trace("rawlat_ready")
		if h.dataReady != nil && !bpf.HasTracepoint("sk_data_ready") {
			h.dataReady = h.trace("rawlat_readable")
		}
	}
	if site.Role == record.Prober && slices.Contains(site.Matches, probe.MatchHandshake) {
		h.connect = h.trace("rawlat_connect")
	}
	h.completions = sync.OnceValue(func() bool { return h.trace("rawlat_complete") == nil })

	h.inspection = host.Inspect(site.Peer, site.Interfaces...)
	edges := h.inspection.Edges
	if len(edges) == 0 && len(site.Interfaces) > 0 {
		return nil, errors.Join(fmt.Errorf("attaching eBPF: there is no interface %s", site.Interfaces[0]), h.Close())
	}
	for _, edge := range edges[:min(len(edges), max(mostEdges, len(site.Interfaces)))] {
		if err := h.hookEdge(edge); err != nil {
			return nil, errors.Join(fmt.Errorf("attaching eBPF to %s: %w", edge.Name, err), h.Close())
		}
	}
	return h, nil
}

func (h *hooks) trace(programs ...string) error { return h.links.Trace(h.object, programs...) }

func (h *hooks) hookEdge(edge host.Edge) error {
	in, arrival := h.followArrivals(edge)
	out := "rawlat_out"
	if h.transmit == nil {
		out = "rawlat_queue"
	}
	if !edge.Ethernet {
		in, out = in+"_ip", out+"_ip"
	}
	h.names[edge.Index], h.arrivals[edge.Name] = edge.Name, arrival
	if err := h.links.TC(h.object, in, tc.Hook{Interface: edge.Index}); err != nil {
		return err
	}
	if keep := h.site.Keep; keep != nil {
		qdisc := func() (io.Closer, error) { return bpf.KeepQdisc(h.object, in, edge.Index) }
		if err := keep(fmt.Sprint("clsact ", edge.Index), qdisc); err != nil {
			return err
		}
	}
	err := h.links.TC(h.object, out, tc.Hook{Interface: edge.Index, Egress: true})
	if !errors.Is(err, tc.ErrNoEgress) {
		return err
	}
	h.tapped = true
	if h.transmit == nil {
		h.transmit = h.trace("rawlat_tapped")
	}
	return h.tap("rawlat_tap", edge.Index)
}

func (h *hooks) Close() error { return h.links.Close() }
