// Package local is one host's part in a session, whichever role it has: its flows, its hooks, and the threads
// that run a batch. A prober calls it directly, and a server on its prober's requests, so it checks every argument.
package local

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/host/route"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Host is this host in one session.
type Host struct {
	record.Host            // as the result describes it
	Peer        netip.Addr // the other end; a box has none
	SameKernel  bool       // as the other end
	Translated  bool       // NAT rewrites the prober's address
	Ports       probe.Ports
	Pinned      bool // the user named its CPUs, so no flow leaves them

	session probe.Token
	flows   map[wire.FlowID]*Flow

	links     []link               // where its hooks go
	stamper   probe.Stamper        // the source of its stamps; nil unless that is eBPF
	further   []probe.Stamper      // the plugins'
	hooks     []probe.Hooks        // in the order of stampers, while they are attached
	kept      map[string]io.Closer // for the stampers; one may be nil
	explainer *explainer
	sampling  *sampling
}

// link is an interface, which is followed by its index because it may be renamed during a run.
type link struct {
	name  string
	index int
}

// currentName returns the name that the interface has now, or its first one if it is gone.
func (l link) currentName() string {
	if found, err := netlink.LinkByIndex(l.index); err == nil {
		return found.Attrs().Name
	}
	return l.name
}

// NewHost describes this host's end of a path. facts may be nil.
func NewHost(role record.Role, path record.Path, facts *FactCache) *Host {
	h := &Host{Host: facts.Describe(path.Interface), session: probe.Token(rand.Uint64()), flows: map[wire.FlowID]*Flow{}}
	h.Role, h.Path, h.kept = role, path, map[string]io.Closer{}
	h.HookOn([]string{path.Interface})
	return h
}

// HookOn sets the interfaces on which hooks go.
func (h *Host) HookOn(interfaces []string) {
	h.links = nil
	for _, name := range interfaces {
		if found, err := netlink.LinkByName(name); err == nil {
			h.links = append(h.links, link{name, found.Attrs().Index})
		}
	}
}

// RestartFact is the name of a host's fact on hardware stamps. If they will restart its port, its concern says so.
const RestartFact = "hardware stamps"

// LoadStampers settles where this host's stamps come from. ebpf may be nil, and further is the plugins' stampers.
func (h *Host) LoadStampers(asked record.Source, ebpf probe.Stamper, further []probe.Stamper) (wire.Stampers, error) {
	var loaded wire.Stampers
	h.Stamps = asked
	switch asked {
	case record.SourceHardware:
		fact := record.Fact{Name: RestartFact, Value: "asked for", Concern: socket.Restart(h.Path.Interface)}
		h.Facts = append(h.Facts, fact)
	case record.SourceAuto, record.SourceEBPF:
		err := errors.New("this program was built without the eBPF plugin")
		if ebpf != nil {
			err = ebpf.Load()
		}
		switch {
		case err == nil:
			h.Stamps, h.stamper = ebpf.Source(), ebpf
		case asked == record.SourceEBPF:
			return loaded, err
		default:
			h.Stamps, loaded.Fallback = record.SourceSocket, err.Error()
		}
	}
	for _, stamper := range further {
		if err := stamper.Load(); err != nil {
			loaded.Unloaded = append(loaded.Unloaded, fmt.Sprintf("%s: %v", stamper.Source(), err))
		} else {
			h.further = append(h.further, stamper)
		}
	}
	for _, stamper := range h.stampers() {
		if own, ok := stamper.(probe.PointStamper); ok {
			loaded.Points = append(loaded.Points, own.Points()...)
		}
	}
	return loaded, nil
}

// HasEBPF reports whether the host's own stamps come from hooks.
func (h *Host) HasEBPF() bool { return h.stamper != nil }

// stampers lists those that are attached in instrumented rounds, the host's own first.
func (h *Host) stampers() []probe.Stamper {
	if h.HasEBPF() {
		return append([]probe.Stamper{h.stamper}, h.further...)
	}
	return h.further
}

// Attach puts the hooks on, unless they are on.
func (h *Host) Attach(request wire.Attach) error {
	if err := h.explainer.attach(); err != nil {
		return err
	}
	if h.hooks != nil || len(request.Matches) == 0 || request.BoxesOnly && !h.Role.Observes() {
		return nil
	}
	site := probe.Site{
		Role: h.Role, Peer: h.Peer, Interfaces: h.interfaces(), Matches: request.Matches,
		Survey: request.Survey && h.Role.Observes(), Keep: h.keep,
	}
	for _, stamper := range h.stampers() {
		hooks, err := stamper.Attach(site)
		if err != nil {
			if !h.Role.Observes() {
				err = fmt.Errorf("%w; --stamps socket needs no hook", err)
			}
			return errors.Join(err, h.Detach())
		}
		h.hooks = append(h.hooks, hooks)
	}
	return nil
}

// keep is probe.Site.Keep.
func (h *Host) keep(name string, open func() (io.Closer, error)) error {
	if _, has := h.kept[name]; has {
		return nil
	}
	thing, err := open()
	if err == nil {
		h.kept[name] = thing
	}
	return err
}

// interfaces names all that the probes may take: those of the path, of the route's next hops, and of each flow.
func (h *Host) interfaces() (names []string) {
	add := func(more ...string) {
		for _, name := range more {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	for _, l := range h.links {
		add(l.currentName())
	}
	if !h.Role.Observes() {
		add(route.NextHops(h.Path.Address, h.Peer)...)
	}
	for _, f := range h.flows {
		packets, _ := f.Packets(&probe.Batch{Role: h.Role})
		add(packets.Interface)
		if packets.Sockets != nil {
			for _, socket := range packets.Sockets.List {
				add(socket.Interface)
			}
		}
	}
	return names
}

// Detach takes the hooks off.
func (h *Host) Detach() (err error) {
	for _, hooks := range h.hooks {
		err = errors.Join(err, hooks.Close())
	}
	h.hooks = nil
	return errors.Join(err, h.explainer.detach())
}

// Close frees all that the session held.
func (h *Host) Close() error {
	defer h.explainer.close()
	defer h.sampling.close()
	err := h.Detach()
	for _, thing := range h.kept {
		if thing != nil {
			err = errors.Join(err, thing.Close())
		}
	}
	clear(h.kept)
	return errors.Join(err, h.Release(slices.Collect(maps.Keys(h.flows))))
}
