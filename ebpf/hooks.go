package ebpf

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/sys/tc"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hooks is what is attached during one round.
type hooks struct {
	*kernel
	site   probe.Site
	links  bpf.Links
	names  map[int]string // of the hooked interfaces, by index
	queued bool           // some interface has a queue
	// Whether each tracepoint, or set of them, is attached.
	transmit, receive, dataReady, connect bool
	// completions attaches to Soft-RoCE when the first flow needs it, and says whether it could.
	completions func() bool
}

// Attach implements probe.Stamper.
func (Stamper) Attach(site probe.Site) (probe.Hooks, error) {
	k, err := load()
	if err != nil {
		return nil, err
	}
	h := &hooks{kernel: k, site: site, names: map[int]string{}}
	if site.Survey {
		// Where that fails the routes may still have named the right interfaces.
		if err := h.survey(); err == nil || len(site.Interfaces) == 0 {
			h.completions = func() bool { return false }
			return h, err
		}
		h.site.Survey = false
	}
	// These tracepoints fire for every packet of the machine, so they go on only where they have something to see.
	h.queued = host.Queue(site.Interfaces...) != record.NoQueue
	h.transmit = h.queued && h.trace("rawlat_xmit")
	h.receive = host.HasRing(site.Interfaces...) && h.trace(receivePrograms...)
	h.dataReady = site.Role != record.Observer && slices.Contains(site.Matches, probe.MatchStream) && h.trace("rawlat_ready")
	h.connect = site.Role == record.Prober && slices.Contains(site.Matches, probe.MatchHandshake) && h.trace("rawlat_connect")
	h.completions = sync.OnceValue(func() bool { return h.trace("rawlat_complete") })
	for _, name := range site.Interfaces {
		if err := h.hookInterface(name); err != nil {
			return nil, errors.Join(fmt.Errorf("attaching eBPF to %s: %w", name, err), h.Close())
		}
	}
	return h, nil
}

// trace attaches a tracepoint's program if the kernel and our privileges allow.
// A watch that goes without says so.
func (h *hooks) trace(names ...string) bool { return h.links.Trace(h.object, names...) == nil }

// receivePrograms has each program that clears a CPU's state before the one that sets it,
// and they come off in reverse, so that no time is left over for a later round.
var receivePrograms = []string{
	"rawlat_rx_end", "rawlat_rx", "rawlat_irq_end", "rawlat_irq",
	"rawlat_poll", "rawlat_raise", "rawlat_gro", "rawlat_frags",
}

func (h *hooks) hookInterface(name string) error {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	h.names[device.Attrs().Index] = name
	in, out := "rawlat_in", "rawlat_out"
	if h.receive {
		in = "rawlat_ring"
	}
	if h.transmit {
		out = "rawlat_queue"
	}
	if kind := device.Attrs().EncapType; kind != "ether" && kind != "loopback" {
		in, out = in+"_ip", out+"_ip"
	}
	if err := h.links.TC(h.object, in, tc.Hook{Interface: device.Attrs().Index}); err != nil {
		return err
	}
	return h.links.TC(h.object, out, tc.Hook{Interface: device.Attrs().Index, Egress: true})
}

func (h *hooks) Close() error { return h.links.Close() }
