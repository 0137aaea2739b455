package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Flow is this host's end of a flow.
type Flow struct {
	probe.Endpoint
	Spec probe.Spec
	CPUs []int // where its threads run, once it is connected

	connected bool
	proxied   *bool // nil until isProxied has looked
}

// ConnectLimit bounds a layer's Connect.
const ConnectLimit = 4 * time.Second

// Flow returns one that is open, or nil.
func (h *Host) Flow(id wire.FlowID) *Flow { return h.flows[id] }

// RDMAPorts lists this host's for a layer, or nil if that runs on none.
func (h *Host) RDMAPorts(layer probe.Layer) ([]rail.Port, error) {
	if list := probe.TraitsOf(layer).RDMAPorts; list != nil {
		return list(h.Path.Address, h.Path.Interface)
	}
	return nil, nil
}

// Open makes an endpoint, and returns the address that the other end is to connect to.
func (h *Host) Open(layer probe.Layer, request wire.Open) ([]byte, error) {
	total := request.MaxSize
	for _, other := range h.flows {
		total += other.Spec.MaxSize
	}
	switch size := request.MaxSize; {
	case h.flows[request.Flow] != nil:
		return nil, fmt.Errorf("flow %d is open already", request.Flow)
	case len(h.flows) >= wire.MaxFlows:
		return nil, fmt.Errorf("a session may have at most %d flows", wire.MaxFlows)
	case size < probe.HeaderSize || size > wire.MaxSize || total > 8*wire.MaxInFlight || request.DSCP > 63:
		return nil, errors.New("the size or DSCP asked for is past this host's limits")
	}
	spec := probe.Spec{
		Role: h.Role, Local: h.Path.Address, Peer: h.Peer, Translated: h.Translated, Path: h.Path, Ports: h.Ports,
		Stamps: h.Stamps, Session: h.session,
		Operation: request.Operation, Token: request.Token, MaxSize: request.MaxSize, Wait: request.Wait,
		DSCP: request.DSCP, Pair: request.Pair, Port: request.Port,
	}
	if len(h.links) > 0 {
		spec.Path.Interface = h.links[0].currentName()
	}
	endpoint, err := layer.Open(spec)
	if err != nil {
		return nil, err
	}
	h.flows[request.Flow] = &Flow{Endpoint: endpoint, Spec: spec}
	return endpoint.Address(), nil
}

// Connect connects an open flow, and returns its traits.
func (h *Host) Connect(ctx context.Context, request wire.Connect) (*probe.Traits, error) {
	f := h.flows[request.Flow]
	if f == nil || f.connected {
		return nil, fmt.Errorf("flow %d is not waiting to be connected", request.Flow)
	}
	ctx, cancel := context.WithTimeout(ctx, ConnectLimit)
	defer cancel()
	if err := f.Connect(ctx, request.Address); err != nil {
		return nil, err
	}
	traits := f.Traits()
	f.CPUs = h.CPUs
	if traits.Adapter != nil {
		if err := h.place(f, traits.Adapter.CPUs, request); err != nil {
			return nil, err
		}
		traits.Settings = slices.Concat(traits.Settings, describePlace(f.CPUs, traits.Adapter.CPUs))
	}
	if traits.RDMA != nil {
		traits.RDMA.CPUs = f.CPUs
	}
	f.connected = true
	if request.Joins != 0 {
		return &traits, h.join(request.Flow, request.Joins)
	}
	return &traits, nil
}

// place moves a flow's threads to the CPUs near its RDMA adapter, which need not be near the NIC of the IP route.
func (h *Host) place(f *Flow, near []int, request wire.Connect) error {
	switch allowed := cpu.Allowed(); {
	case len(request.CPUs) > 0:
		if len(request.CPUs) > wire.MaxPairs || !within(request.CPUs, slices.Concat(allowed, h.CPUs)) {
			return errors.New("it may run only on CPUs " + host.FormatCPUs(allowed))
		}
		f.CPUs = request.CPUs
	case !h.Pinned && len(near) > 0 && !within(f.CPUs, near):
		far := slices.DeleteFunc(allowed, func(n int) bool { return slices.Contains(near, n) })
		if cpus, crowded := cpu.Choose(len(f.CPUs), nil, append(far, request.Taken...), ""); !crowded {
			f.CPUs = cpus
		}
	}
	return nil
}

func within(cpus, set []int) bool {
	return !slices.ContainsFunc(cpus, func(n int) bool { return !slices.Contains(set, n) })
}

// describePlace says whether a flow's threads run near its adapter, if sysfs tells where that is.
func describePlace(cpus, near []int) []record.Fact {
	if len(near) == 0 {
		return nil
	}
	if len(cpus) == 0 {
		cpus = cpu.Allowed()
	}
	list := host.FormatCPUs(cpus)
	if within(cpus, near) {
		return []record.Fact{{Name: "CPUs", Value: list + ", near the adapter"}}
	}
	return []record.Fact{{
		Name: "CPUs", Value: list + ", far from the adapter",
		Concern: fmt.Sprintf("the threads run on CPU %s, off the adapter's NUMA node, which adds latency: "+
			"use one of %s, by --cpu or the launcher's binding", list, host.FormatCPUs(near)),
	}}
}

// join hands a connected flow over to the first of its rotation, whose loop then serves it too.
func (h *Host) join(id, to wire.FlowID) error {
	first := h.flows[to]
	if first == nil || !first.connected || id == to {
		return fmt.Errorf("flow %d is not connected", to)
	}
	traits := first.Traits()
	if traits.Join == nil || len(traits.Ports) >= record.MaxFlows {
		return fmt.Errorf("flow %d takes no further one", to)
	}
	if err := traits.Join(h.flows[id].Endpoint); err != nil {
		return err
	}
	delete(h.flows, id)
	return nil
}

// Release closes flows. Those that are not open are passed over.
func (h *Host) Release(ids []wire.FlowID) (err error) {
	for _, id := range ids {
		if f := h.flows[id]; f != nil {
			err = errors.Join(err, f.Close())
			delete(h.flows, id)
		}
	}
	return err
}

// Packets describes a batch of the flow to a Stamper, and reports whether one can recognise it.
func (f *Flow) Packets(b *probe.Batch) (probe.Flow, bool) {
	if watchable, ok := f.Endpoint.(probe.Watchable); ok && f.connected {
		return watchable.Flow(b), true
	}
	return probe.Flow{}, false
}
