package prober

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/survey"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// opener is the second step of a run. It finds out which series of the plan can be measured, and how long
// their exchanges take, by a trial of each. None of its exchanges is recorded.
type opener struct {
	*batcher
	series  []*series
	mtu     survey.MTU
	fabrics map[record.Layer]*fabric
}

// openSeries returns the series that work. It notes in the header the layers that do not.
func openSeries(ctx context.Context, b *batcher, options Options) ([]*series, error) {
	o := &opener{batcher: b, fabrics: map[record.Layer]*fabric{}}
	if err := o.openSink(ctx); err != nil {
		return nil, err
	}
	var reasons []error
	for _, v := range o.plan.variants() {
		if options.Operation != "" {
			v.operation = options.Operation // the layer refuses one that it lacks
		}
		v.ports = options.Ports
		same := func(s *series) bool { return s.set.String() == v.String() && slices.Equal(s.set.waits, v.waits) }
		if slices.ContainsFunc(o.series, same) {
			continue
		}
		err := o.addOnPorts(ctx, v)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil:
			o.skipMissingWaits(v.layer)
			continue
		case notice.Of(err) == notice.WaitRefused:
			return nil, err
		case o.plan.Required:
			return nil, fmt.Errorf("%s cannot run: %w", v, err)
		}
		if o.skip(v.layer, "", err) {
			reasons = append(reasons, fmt.Errorf("  %s: %w", v, err))
		}
	}
	if len(o.series) == 0 {
		return nil, fmt.Errorf("no layer can run:\n%w", errors.Join(reasons...))
	}
	if err := o.tryUnderLoad(ctx); err != nil {
		return nil, err
	}
	if err := o.findBoxes(ctx); err != nil {
		return nil, err
	}
	if o.plan.Stages {
		if err := o.hosts.beginSampling(ctx, &o.out.header.Notices); err != nil {
			return nil, err
		}
	}
	if o.plan.Explain {
		return o.series, o.hosts.beginExplaining(ctx, &o.out.header.Notices)
	}
	return o.series, nil
}

// openSink has the reflector listen for the plan's load, if it has one.
func (o *opener) openSink(ctx context.Context) error {
	if slices.Max(o.plan.Loads) == 0 {
		return nil
	}
	if o.hosts.reflector == nil {
		return errors.New("a load needs 'rawlat serve' at the far end")
	}
	answer, err := o.hosts.reflector.Call(ctx, wire.Request{Sink: true})
	o.load.sink = netip.AddrPortFrom(o.hosts.local.Peer, answer.Port)
	return err
}

// addVariant opens a variant, and adds its series at every size up to the first that gets no reply.
func (o *opener) addVariant(ctx context.Context, v variant) error {
	set := &flowSet{variant: v, hosts: o.hosts, plan: o.plan}
	err := set.open(ctx, local.ConnectLimit)
	if err != nil {
		set.abandon(ctx)
		return err
	}
	var added []*series
	waits := v.waits
	for _, size := range o.sizesFor(set) {
		var atSize []*series
		if atSize, err = o.tryAt(ctx, set, size, waits); err != nil {
			break
		}
		if added == nil { // before a larger size can leave the flow stuck
			if atSize, err = o.keepPolling(ctx, atSize); err != nil {
				break
			}
			waits = list.Keys(atSize, func(s *series) record.Wait { return s.Conditions.Wait })
		}
		added = append(added, atSize...)
	}
	switch {
	case len(added) > 0 && (notice.Of(err) == notice.MTU || errors.Is(err, probe.ErrSilent)):
		o.out.header.Warnf(notice.Of(err), "%s stops after %s bytes: %v", v, units.Size(added[len(added)-1].Size), err)
		err = nil
	case len(added) == 0 && err == nil:
		err = fmt.Errorf("it carries at most %d bytes here: ask for a smaller size", set.traits.MaxSize)
	}
	if err != nil {
		set.abandon(ctx)
		return err
	}
	o.series = append(o.series, added...)
	return nil
}

// sizesFor fits the plan's sizes to what a flow set can carry.
func (o *opener) sizesFor(set *flowSet) (sizes []record.Size) {
	least, most := set.traits.MinSize, set.traits.MaxSize
	if least == most {
		return []record.Size{least}
	}
	for _, size := range o.plan.Sizes {
		if size < least {
			o.out.header.Notef(notice.Resized, "Sizes under %d bytes were raised to that, to hold the probe's header.", least)
		}
		if size <= most {
			sizes = append(sizes, max(size, least))
		} else if len(sizes) > 0 {
			o.out.header.Notef(notice.Resized, "%s carries at most %d bytes here.", set.variant, most)
		}
	}
	return slices.Compact(sizes)
}

// tryAt returns a flow set's series at one size, if the trial of each succeeds.
func (o *opener) tryAt(ctx context.Context, set *flowSet, size record.Size, waits []record.Wait) ([]*series, error) {
	var all []*series
	var err error
	for _, rate := range o.plan.Rates {
		for _, load := range o.plan.Loads {
			for _, pairs := range o.plan.Pairs {
				for _, wait := range waits {
					all = append(all, newSeries(set, size, wait, rate, load, pairs))
				}
			}
		}
	}
	for i := 0; i < len(all) && err == nil; i++ {
		err = o.try(ctx, all[i])
	}
	if errors.Is(err, probe.ErrSilent) && o.hosts.reflector != nil {
		err = cmp.Or(o.mtu.Explain(size, set.traits, o.sizeTester(ctx, set)), err)
	}
	return all, err
}

// try is a series' trial: a few exchanges that show whether it works, and how long they take.
func (o *opener) try(ctx context.Context, s *series) error {
	spec := o.trialSpec(s)
	checksNICs := o.plan.Stamps == record.SourceHardware && s.onePacket() && s.Answerer == record.ByProgram && !s.Bypass
	if checksNICs {
		spec.depth = wire.EveryPoint
	}
	if err := s.set.refresh(ctx, local.ConnectLimit); err != nil {
		return err
	}
	batch, err := o.measure(s.closedLoop(), spec)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	times := roundTrips(batch)
	if len(times) == 0 {
		return fmt.Errorf("%w to any of %d probes", probe.ErrSilent, batch.Sent)
	}
	// A router may just have told this host of a smaller MTU.
	s.set.traits.PacketSize = min(s.set.traits.PacketSize, s.set.first().Traits().PacketSize)
	if checksNICs && s.onePacket() {
		if err := checkNICs(o.out.header.Hosts, batch.Columns); err != nil {
			return err
		}
	}
	s.roundTrip = median(times)
	clear(s.set.rotation.carried)
	return nil
}

// trialSpec allows for a path of which only the control channel's round trip is known.
func (o *opener) trialSpec(s *series) batchSpec {
	path := o.hosts.controlRoundTrip()
	spec := batchSpec{count: 9 * s.pairs(), warmup: 3, timeout: max(o.plan.Timeout, 200*time.Millisecond, 3*path)}
	slow := s.Size > scaledAbove || s.Conditions.Pause > 0 || path > 5*time.Millisecond || o.load.streams > 0
	if slow || o.hosts.reflector == nil {
		spec.count, spec.warmup = 3*s.pairs(), 1
	}
	// A stream that is still moving is not silent, however slow. Other layers get time for the message at 10 Mbit/s.
	spec.patience = 1500*time.Millisecond + spec.timeout + time.Duration(s.Size)*800*time.Nanosecond
	if s.reliable() {
		spec.patience += 4 * path
	}
	switch s.Answerer {
	case record.ByKernel:
		spec.timeout = max(spec.timeout, 900*time.Millisecond)
	case record.ByPeer: // no control connection has resolved the neighbours on the way
		spec.count, spec.timeout, spec.patience = 5, max(spec.timeout, 600*time.Millisecond), 5*time.Second
	}
	if flows := len(s.set.rotation.ports); flows > 1 { // a dead route must not pass for a dead layer
		spec.count = max(spec.count, min(flows, 12))
		spec.patience += time.Duration(spec.count) * spec.timeout
	}
	return spec
}

// tryUnderLoad tries the closed loops again under their loads, which may make them many times slower.
// Only a run without a duration plans its counts by that.
func (o *opener) tryUnderLoad(ctx context.Context) error {
	defer o.load.stop()
	for _, streams := range o.plan.Loads {
		for _, s := range o.series {
			if streams == 0 || s.Conditions.Load != streams || s.steady() || o.plan.Duration > 0 {
				continue
			}
			if err := o.setLoad(streams, time.Time{}); err != nil {
				return err
			}
			// Losing every probe to the load is a result, and no reason not to measure.
			if err := o.try(ctx, s); err != nil && !errors.Is(err, probe.ErrSilent) {
				return err
			}
		}
	}
	return nil
}

// sizeTester returns a function that reports whether messages of a size get replies.
// After an error other than silence, none does.
func (o *opener) sizeTester(ctx context.Context, set *flowSet) func(record.Size) bool {
	roundTrip := o.hosts.controlRoundTrip() // and then that of the latest size to pass
	var failure error
	return func(size record.Size) bool {
		if failure = cmp.Or(failure, context.Cause(ctx)); failure == nil {
			failure = set.refresh(ctx, local.ConnectLimit) // a stream is stuck behind a message that does not fit
		}
		if failure != nil {
			return false
		}
		s := newSeries(set, size, set.waits[0], 0, 0, 1)
		s.Conditions.Pause = 0
		// That allows for the message at 1 Mbit/s, each way.
		timeout := 30*time.Millisecond + 2*roundTrip + time.Duration(size)*16*time.Microsecond
		batch, err := o.measure(s, batchSpec{count: 4, timeout: timeout / 2, patience: 50*time.Millisecond + timeout})
		if !errors.Is(err, probe.ErrSilent) {
			failure = err
		}
		times := roundTrips(batch)
		if len(times) > 0 {
			roundTrip = times[len(times)-1]
		}
		return len(times) > 0
	}
}

// checkNICs names an end whose adapter did not stamp both directions.
func checkNICs(hosts []record.Host, columns record.Columns) error {
	for _, h := range hosts {
		out, in := record.Request, record.Reply
		if h.Role == record.Reflector {
			out, in = in, out
		}
		stamped := columns.At(h.Role, out, record.NICOut) != nil && columns.At(h.Role, in, record.NICIn) != nil
		if !stamped && !h.Role.Observes() {
			return fmt.Errorf("%s of %s offers hardware timestamps but put none on the probes: use --stamps auto",
				h.Path.Interface, h.Name)
		}
	}
	return nil
}
