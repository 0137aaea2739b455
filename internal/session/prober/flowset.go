package prober

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// flowSet is a variant that is open at both ends, with a flow for each pair. All
// its series share those flows, so a sweep needs no more ports than one size.
type flowSet struct {
	variant
	hosts *hosts
	plan  *Plan

	flows     []wire.FlowID // by pair
	rotation  rotation
	traits    probe.Traits  // what both ends can do
	farPoints []probe.Point // the reflector's Traits.Points
	settings  map[record.Role][]record.Fact
	rdma      map[record.Role]record.RDMAEnd
	boxes     []*survey.Box // those that its probes cross, in their order
	sequence  uint32        // of the next exchange

	state       flowState
	used        time.Time // when it was opened, or its latest batch ended
	silentSince time.Time // when it last got a reply, if its latest batch ended without one
	failures    int       // that it was opened anew after
}

type flowState int

const (
	ready     flowState = iota
	stale               // it must be opened anew before its next batch
	abandoned           // it is left out of the rest of the run
)

// open opens a flow for each pair. connectLimit bounds this end's wait for each connection.
func (f *flowSet) open(ctx context.Context, connectLimit time.Duration) error {
	f.used = time.Now()
	for pair := range f.plan.threads() {
		var token probe.Token
		if err := binary.Read(rand.Reader, binary.LittleEndian, &token); err != nil {
			return err
		}
		if err := f.openFlow(ctx, wire.Open{Pair: pair, Token: token}, 0, connectLimit); err != nil {
			return err
		}
	}
	return f.spread(ctx, connectLimit)
}

// openFlow opens and connects both ends of a flow, which joins the rotation of another unless that is 0.
func (f *flowSet) openFlow(ctx context.Context, open wire.Open, joins wire.FlowID, connectLimit time.Duration) error {
	h := f.hosts
	h.lastFlow++
	f.flows = append(f.flows, h.lastFlow)
	open.Flow, open.Layer, open.Operation = h.lastFlow, f.layer.Name(), f.operation
	open.Wait, open.DSCP, open.MaxSize = f.waits[0], f.plan.DSCP, max(slices.Max(f.plan.Sizes), probe.HeaderSize)
	foreignAddress := probe.TraitsOf(f.layer).ForeignAddress
	if h.reflector == nil && foreignAddress == nil {
		return errors.New("it needs 'rawlat serve' at the far end")
	}
	ports := cmp.Or(f.ports, &rail.Assignment{})
	near := wire.Connect{Flow: open.Flow, Joins: joins, CPUs: ports.CPUs[0]}
	far := wire.Connect{Flow: open.Flow, Joins: joins, CPUs: ports.CPUs[1]}

	var err error
	open.Port = ports.Ends[0]
	if far.Address, err = h.local.Open(f.layer, open); err != nil {
		return err
	}
	own := h.local.Flow(open.Flow)
	if h.reflector == nil {
		near.Address = foreignAddress(h.foreign.Port())
	} else {
		open.Port = ports.Ends[1]
		opened, err := h.reflector.Call(ctx, wire.Request{Open: &open})
		if err != nil {
			return err
		}
		near.Address = opened.Address
	}

	if h.sharesKernel() {
		near.Taken = h.reflector.Host.CPUs
	}
	connecting, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	traits, err := h.local.Connect(connecting, near)
	if err != nil {
		return err
	}
	f.traits = *traits
	if h.reflector == nil {
		return nil
	}
	if h.sharesKernel() {
		far.Taken = own.CPUs
	}
	connected, err := h.reflector.Call(ctx, wire.Request{Connect: &far})
	if err != nil {
		return err
	}
	if connected.Traits == nil {
		return fmt.Errorf("%s did not describe its endpoint", h.reflector.Name)
	}
	f.merge(*connected.Traits)
	return nil
}

// merge narrows the set's traits to what the far end can do too.
func (f *flowSet) merge(far probe.Traits) {
	own := &f.traits
	f.farPoints = far.Points
	own.MinSize, own.MaxSize = max(own.MinSize, far.MinSize), min(own.MaxSize, far.MaxSize)
	own.PacketSize, own.Caveat = min(own.PacketSize, far.PacketSize), cmp.Or(own.Caveat, far.Caveat)
	own.Bypass, own.Steady = own.Bypass && far.Bypass, own.Steady && far.Steady
	if len(own.Settings)+len(far.Settings) > 0 {
		f.settings = map[record.Role][]record.Fact{record.Prober: own.Settings, record.Reflector: far.Settings}
	}
	if own.RDMA != nil && far.RDMA != nil {
		f.rdma = map[record.Role]record.RDMAEnd{record.Prober: *own.RDMA, record.Reflector: *far.RDMA}
	}
}

// spread gives the set, whose one flow is open, the further flows of Plan.Flows.
func (f *flowSet) spread(ctx context.Context, connectLimit time.Duration) error {
	first, traits := f.flows[0], f.traits
	switch flows := f.plan.Flows; {
	case flows == 0, flows == 1 && traits.Spread == nil && traits.Join == nil:
		return nil
	case traits.Spread != nil && slices.Max(f.plan.Rates) > 0:
		return errors.New("a port makes one handshake at a time, so --flows cannot keep a --rate: use --pause")
	case traits.Spread != nil:
		if err := traits.Spread(flows); err != nil {
			return err
		}
	case traits.Join == nil:
		return errors.New("it has no source port for --flows to vary")
	default:
		for n := 2; n <= flows; n++ {
			packetSize := f.traits.PacketSize
			if err := f.openFlow(ctx, wire.Open{Token: f.first().Spec.Token}, first, connectLimit); err != nil {
				return fmt.Errorf("flow %d of %d: %w", n, flows, err)
			}
			f.flows = f.flows[:1] // the first flow has taken it over
			f.traits.PacketSize = min(f.traits.PacketSize, packetSize)
		}
	}
	traits = f.first().Traits()
	f.rotation = rotation{ports: traits.Ports, farPorts: traits.FarPorts, carried: make([]int, len(traits.Ports))}
	return nil
}

// first returns this host's end of the first pair's flow.
func (f *flowSet) first() *local.Flow { return f.hosts.local.Flow(f.flows[0]) }

// release closes the flows at both ends. It follows some failure, which is the error worth reporting.
func (f *flowSet) release(ctx context.Context) {
	_ = f.hosts.local.Release(f.flows)
	if f.hosts.reflector != nil && f.flows != nil {
		_, _ = f.hosts.reflector.Call(ctx, wire.Request{Release: f.flows})
	}
	f.flows = nil
}

// abandon leaves the set out of the rest of the run.
func (f *flowSet) abandon(ctx context.Context) {
	f.state = abandoned
	f.release(ctx)
}

// natMemory is less than the 30 s for which Linux's NAT remembers a short UDP flow. Once it has forgotten one,
// it gives the next probe another port, which the reflector does not answer.
const natMemory = 20 * time.Second

// behindNAT reports whether the flows last only as long as a NAT remembers them.
func (f *flowSet) behindNAT() bool {
	return f.hosts.local.Translated && f.traits.Transport == record.OverUDP
}

// refresh opens the flows anew if they are stale, or a NAT may have forgotten them.
func (f *flowSet) refresh(ctx context.Context, connectLimit time.Duration) error {
	if f.state == ready && f.behindNAT() && (time.Since(f.used) > natMemory || !f.silentSince.IsZero()) {
		f.state = stale
	}
	if f.state != stale {
		return nil
	}
	f.release(ctx)
	if err := f.open(ctx, connectLimit); err != nil {
		return err
	}
	f.state = ready
	return nil
}

// crosses reports whether a server is on the set's path.
func (f *flowSet) crosses(server *wire.Client) bool {
	return server == f.hosts.reflector || slices.ContainsFunc(f.boxes, func(b *survey.Box) bool { return b.Client == server })
}
