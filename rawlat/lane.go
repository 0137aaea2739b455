package rawlat

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/report/units"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// lane is a variant that is open at both ends, with a flow for each pair. All
// its series share those flows, so a sweep needs no more ports than one size.
type lane struct {
	variant
	flows    []flowID
	traits   probe.Traits // what both ends can do
	settings map[record.Role][]record.Fact
	sequence uint32        // of the next exchange
	silence  time.Duration // spent in the latest batches, if none of them got a reply
	broken   bool
}

func (s *session) openLane(ctx context.Context, v variant) (*lane, error) {
	l := &lane{variant: v}
	for range slices.Max(s.plan.Pairs) {
		s.nextFlow++
		l.flows = append(l.flows, s.nextFlow)
		if err := s.openFlow(ctx, l, s.nextFlow); err != nil {
			s.closeLane(ctx, l)
			return nil, err
		}
	}
	return l, nil
}

func (s *session) openFlow(ctx context.Context, l *lane, id flowID) error {
	open := openRequest{
		Flow: id, Layer: l.layer.Name(), Operation: l.operation, Wait: s.plan.Wait, DSCP: s.plan.DSCP,
		MaxSize: max(slices.Max(s.plan.Sizes), probe.HeaderSize), Pair: slices.Index(l.flows, id),
	}
	if err := binary.Read(rand.Reader, binary.LittleEndian, &open.Token); err != nil {
		return err
	}
	if s.reflector == nil && open.Layer != record.Handshake {
		return errors.New("only handshakes can be timed against a server that is no rawlat")
	}
	address, err := s.station.open(l.layer, open)
	if err != nil {
		return err
	}
	opened := response{Address: socket.PortAddress(s.foreign.Port())}
	if s.reflector != nil {
		if opened, err = s.reflector.call(ctx, request{Open: &open}); err != nil {
			return err
		}
	}
	own, err := s.station.connect(ctx, connectRequest{id, opened.Address})
	if err != nil {
		return err
	}
	if l.traits = *own; s.reflector == nil {
		return nil
	}
	connected, err := s.reflector.call(ctx, request{Connect: &connectRequest{id, address}})
	if err != nil {
		return err
	}
	if connected.Traits == nil {
		return fmt.Errorf("%s did not describe its endpoint", s.reflector.name)
	}
	l.merge(*connected.Traits)
	return nil
}

func (l *lane) merge(far probe.Traits) {
	own := &l.traits
	own.MinSize, own.MaxSize = max(own.MinSize, far.MinSize), min(own.MaxSize, far.MaxSize)
	own.PacketSize, own.Bypass = min(own.PacketSize, far.PacketSize), own.Bypass && far.Bypass
	if own.Caveat == "" {
		own.Caveat = far.Caveat
	}
	if len(own.Settings)+len(far.Settings) > 0 {
		l.settings = map[record.Role][]record.Fact{record.Prober: own.Settings, record.Reflector: far.Settings}
	}
}

// hear notices a lane that has gone silent although each batch is over before its patience is.
func (l *lane) hear(batch record.Batch, patience time.Duration) error {
	if len(roundTrips(batch)) > 0 {
		l.silence = 0
	} else if l.silence += batch.Elapsed; l.silence > patience {
		return fmt.Errorf("%w for %s: has a firewall or a link changed?", probe.ErrSilent, units.Time(l.silence))
	}
	return nil
}

// closeLane frees a lane that cannot be used. What made it so is the error worth reporting.
func (s *session) closeLane(ctx context.Context, l *lane) {
	l.broken = true
	_ = s.station.release(l.flows)
	if s.reflector != nil {
		_, _ = s.reflector.call(ctx, request{Release: l.flows})
	}
}
