package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file spreads a series over several source ports. Each further flow is opened like any
// other and then joins the first, whose loop sends each exchange on the flow whose turn it is.

// longestOrder bounds the turns that are drawn for one batch. A longer batch repeats them.
const longestOrder = 2048

// spread gives a flow set, whose first flow is open, the plan's further ones.
func (s *session) spread(ctx context.Context, l *flowSet) error {
	if s.plan.Flows == 0 {
		return nil
	}
	first := s.local.flows[l.flows[0]].Endpoint
	ported, ok := first.(live.Ported)
	spreader, alone := first.(live.Spreader)
	switch {
	case !ok && s.plan.Flows == 1:
		return nil
	case !ok:
		return errors.New("it has no source port for --flows to vary")
	case alone && slices.Max(s.plan.Rates) > 0:
		return errors.New("a port makes one handshake at a time, so --flows cannot keep a --rate: use --pause")
	case alone:
		if err := spreader.Spread(s.plan.Flows); err != nil {
			return err
		}
	case s.plan.Flows > 1 && s.reflector != nil && !s.reflector.can(takesTurns):
		return fmt.Errorf("%s lacks the ability %s: upgrade its rawlat", s.reflector.name, takesTurns)
	default:
		for n := 2; n <= s.plan.Flows; n++ {
			if err := s.openFurther(ctx, l); err != nil {
				return fmt.Errorf("flow %d of %d: %w", n, s.plan.Flows, err)
			}
		}
	}
	l.ports, l.farPorts = ported.Ports()
	l.carried = make([]int, len(l.ports))
	if len(l.ports) > 1 && l.farPorts == nil {
		s.header.Notef(notice.Flows, "The flows of %s differ in the echo's identifier, which most routers do not hash: they may all take one route.", l.variant)
	}
	return nil
}

func (s *session) openFurther(ctx context.Context, l *flowSet) error {
	s.nextFlow++
	id, traits := s.nextFlow, l.traits
	// Until it has joined, it must be released with the set.
	l.flows = append(l.flows, id)
	if err := s.openFlow(ctx, l, id); err != nil {
		return err
	}
	l.flows = l.flows[:1]
	l.traits.PacketSize = min(l.traits.PacketSize, traits.PacketSize)
	return nil
}

// joinedBy returns the flow that one of the set's is to join, or 0 if it is a pair's own.
func (s *session) joinedBy(l *flowSet, id flowID) flowID {
	if s.plan.Flows > 1 && id != l.flows[0] {
		return l.flows[0]
	}
	return 0
}

// joinFlow hands a connected flow over to the one that it takes turns with.
func (s *localHost) joinFlow(id, to flowID) error {
	first := s.flows[to]
	if first == nil || !first.connected || id == to {
		return fmt.Errorf("flow %d is not connected", to)
	}
	joiner, ok := first.Endpoint.(live.Joiner)
	if !ok || first.width() >= record.MaxFlows {
		return fmt.Errorf("flow %d takes no further one", to)
	}
	if err := joiner.Join(s.flows[id].Endpoint); err != nil {
		return err
	}
	delete(s.flows, id)
	return nil
}

// width is the number of flows that take turns under this one's id.
func (f *flow) width() int {
	if ported, ok := f.Endpoint.(live.Ported); ok {
		ports, _ := ported.Ports()
		return max(len(ports), 1)
	}
	return 1
}

// admitTurns checks what comes off the network.
func (f *flow) admitTurns(t live.Turns) error {
	width := f.width()
	if len(t.Order) > longestOrder || t.Start < 0 || t.Start > longestOrder ||
		slices.ContainsFunc(t.Order, func(flow byte) bool { return int(flow) >= width }) {
		return errors.New("the turns are past this host's limits, or name a flow that is not open")
	}
	return nil
}

// drawTurns gives every flow one exchange in each cycle, in an order that is shuffled anew for each.
// In a fixed order something periodic, or the wake of a slow flow, would always hit the same one.
func (s *session) drawTurns(l *flowSet, shape shape) (turns live.Turns) {
	flows := len(l.ports)
	if flows < 2 {
		return turns
	}
	for cycle := range min(shape.count/flows+1, longestOrder/flows) {
		order := s.random.Perm(flows)
		if cycle == shape.count/flows { // the batch ends within it, so those that have carried least go first
			slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(l.carried[a], l.carried[b]) })
		}
		for _, flow := range order {
			turns.Order = append(turns.Order, byte(flow))
		}
	}
	turns.Start = len(turns.Order) - shape.warmup%len(turns.Order) // a cycle begins where the warm-up ends
	return turns
}

// noteFlows records the flow of each exchange of a batch, whose first is exchange first of the loop's.
func (l *flowSet) noteFlows(batch *record.Batch, loop *probe.Batch, first int) {
	if l.ports == nil {
		return
	}
	batch.Flows = &record.Flows{Ports: l.ports, FarPorts: l.farPorts, Turns: make([]byte, batch.Sent)}
	for row := range batch.Flows.Turns {
		flow := loop.Live.Turns.Of(first + row)
		batch.Flows.Turns[row] = byte(flow)
		l.carried[flow]++
	}
}

// warnOfNextHops says when a run sees only one of several routes. Handshakes alone would take them all.
func (s *session) warnOfNextHops() {
	oneFlow := slices.ContainsFunc(s.series, func(r *series) bool { return r.Answerer != record.ByKernel && !r.set.traits.OwnPath })
	for _, h := range s.header.Hosts {
		switch {
		case h.Path.NextHops == 0 || s.plan.Flows > 1:
		case oneFlow:
			s.header.Warnf(notice.NextHops, "the %s's route has %d next hops, and a flow takes only one, so the next run may measure another path: "+
				"--flows 16 measures them side by side", h.Role, h.Path.NextHops)
		default:
			s.header.Warnf(notice.NextHops, "the %s's route has %d next hops, which the figures may mix: --flows 16 tells them apart", h.Role, h.Path.NextHops)
		}
	}
}

// interfacesOf names the interfaces that a flow's sockets send by. A name may be empty.
func interfacesOf(flow probe.Flow) []string {
	names := []string{flow.Interface}
	if flow.Sockets != nil {
		for _, socket := range flow.Sockets.List {
			names = append(names, socket.Interface)
		}
	}
	return names
}

// leftUnderWay reports whether a stopped loop still waits for a reply on a flow other than its latest.
func leftUnderWay(b *probe.Batch, from, to int) bool {
	return b.Live.Turns.Order != nil && slices.Contains(live.Copy(&b.Live, receivedOf(b), min(from, to), to), record.Missing)
}
