package session

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// flowSet is a variant that is open at both ends, with a flow for each pair. All
// its series share those flows, so a sweep needs no more ports than one size.
type flowSet struct {
	variant
	flows     []flowID
	traits    probe.Traits  // what both ends can do
	farPoints []probe.Point // the reflector's Traits.Points
	settings  map[record.Role][]record.Fact
	boxes     []*box    // those that its probes cross, in their order
	used      time.Time // when it was opened, or its latest batch ended
	sequence  uint32    // of the next exchange
	// With Plan.Flows: the ports of those that take turns, and how many exchanges each has carried.
	ports, farPorts []uint16
	carried         []int
	// silentSince is when it last got a reply, if its latest batch ended without one.
	silentSince time.Time
	reopenings  int  // after failures
	stale       bool // its connections must be opened anew before the next batch
	broken      bool
}

func (s *session) openFlowSet(ctx context.Context, v variant) (*flowSet, error) {
	l := &flowSet{variant: v}
	if err := s.openFlows(ctx, l); err != nil {
		s.closeFlowSet(ctx, l)
		return nil, err
	}
	return l, nil
}

func (s *session) openFlows(ctx context.Context, l *flowSet) error {
	l.used = time.Now()
	for range slices.Max(s.plan.Pairs) {
		s.nextFlow++
		l.flows = append(l.flows, s.nextFlow)
		if err := s.openFlow(ctx, l, s.nextFlow); err != nil {
			return err
		}
	}
	return s.spread(ctx, l)
}

func (s *session) openFlow(ctx context.Context, l *flowSet, id flowID) error {
	open := openRequest{
		Flow: id, Layer: l.layer.Name(), Operation: l.operation, Wait: s.plan.Wait, DSCP: s.plan.DSCP,
		MaxSize: max(slices.Max(s.plan.Sizes), probe.HeaderSize), Pair: slices.Index(l.flows, id),
	}
	if err := binary.Read(rand.Reader, binary.LittleEndian, &open.Token); err != nil {
		return err
	}
	joins := s.joinedBy(l, id)
	if joins != 0 {
		open.Token, open.Pair = s.local.flows[joins].spec.Token, 0
	}
	foreign, ok := l.layer.(probe.ForeignLayer)
	if s.reflector == nil && !ok {
		return errors.New("it needs 'rawlat serve' at the far end")
	}
	near, far := s.placements(l.variant)
	open.Place = near
	address, err := s.local.open(l.layer, open)
	if err != nil {
		return err
	}
	if open.Place = far; s.sharesKernel() {
		open.Place.Taken = s.local.flows[id].cpus
	}
	var opened response
	if s.reflector == nil {
		opened.Address = foreign.ForeignAddress(s.foreign.Port())
	} else if opened, err = s.reflector.call(ctx, request{Open: &open}); err != nil {
		return err
	}
	own, err := s.local.connect(ctx, connectRequest{id, opened.Address, joins})
	if err != nil {
		return err
	}
	l.traits = *own
	if s.reflector == nil {
		return nil
	}
	connected, err := s.reflector.call(ctx, request{Connect: &connectRequest{id, address, joins}})
	if err != nil {
		return err
	}
	if connected.Traits == nil {
		return fmt.Errorf("%s did not describe its endpoint", s.reflector.name)
	}
	l.merge(*connected.Traits)
	return nil
}

func (l *flowSet) merge(far probe.Traits) {
	own := &l.traits
	l.farPoints = far.Points
	own.MinSize, own.MaxSize = max(own.MinSize, far.MinSize), min(own.MaxSize, far.MaxSize)
	own.PacketSize, own.Bypass = min(own.PacketSize, far.PacketSize), own.Bypass && far.Bypass
	if own.Caveat == "" {
		own.Caveat = far.Caveat
	}
	if len(own.Settings)+len(far.Settings) > 0 {
		l.settings = map[record.Role][]record.Fact{record.Prober: own.Settings, record.Reflector: far.Settings}
	}
}

// closeFlowSet frees a flow set that cannot be used. What made it so is the error worth reporting.
func (s *session) closeFlowSet(ctx context.Context, l *flowSet) {
	l.broken = true
	s.releaseFlows(ctx, l)
}

func (s *session) releaseFlows(ctx context.Context, l *flowSet) {
	_ = s.local.release(l.flows)
	if s.reflector != nil {
		_, _ = s.reflector.call(ctx, request{Release: l.flows})
	}
	l.flows = nil
}
