package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// series is a record.Series with what it takes to run it.
type series struct {
	record.Series
	set   *flowSet
	boxes int // on its path
	// steady means that it is an open loop whose schedule goes on from round to round.
	steady bool
	// roundTrip is the latest median, and spent the latest mean time that an exchange took up, timeouts included.
	roundTrip, spent time.Duration
	expected         time.Duration // the interval that its counts were planned by
	unheard          time.Duration // how long a steady loop had gone without a reply when its last turn ended
}

// reliable reports whether every request gets its reply in the end, as long as the connection lasts.
func (r *series) reliable() bool { return r.Transport == record.OverTCP }

// connected reports whether an exchange that is given up may leave something behind that spoils the next.
func (r *series) connected() bool {
	return r.Transport != record.OverUDP && r.Transport != record.OverEthernet && r.Answerer != record.ByKernel &&
		r.Answerer != record.ByPeer
}

func (r *series) pairs() int { return max(r.Conditions.Pairs, 1) }

func (r *series) onePacket() bool { return r.Size <= r.set.traits.PacketSize }

// interval is the expected time from one exchange of a pair to its next.
func (r *series) interval() time.Duration {
	if rate := r.Conditions.Rate; r.steady {
		return max(time.Duration(float64(time.Second)/rate), 1)
	} else if rate > 0 {
		return max(time.Duration(float64(time.Second)/rate), r.roundTrip/2)
	}
	return max(r.roundTrip+r.Conditions.Pause, 100*time.Nanosecond)
}

// openSeries opens every layer of the plan that can run, and tries each of its series.
func (s *session) openSeries(ctx context.Context) error {
	if slices.Max(s.plan.Loads) > 0 {
		if s.reflector == nil {
			return errors.New("a load needs 'rawlat serve' at the far end")
		}
		answer, err := s.reflector.call(ctx, request{Sink: true})
		if err != nil {
			return err
		}
		s.sink = netip.AddrPortFrom(s.local.peer, answer.Port)
	}
	var reasons []error
	for _, v := range s.plan.variants() {
		err := s.addOnPorts(ctx, v)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			continue
		case s.plan.Required:
			return fmt.Errorf("%s cannot run: %w", v, err)
		}
		if skip := (record.Skip{Layer: v.layer.Name(), Reason: err.Error(), Code: notice.Of(err)}); !slices.Contains(s.header.Skipped, skip) {
			s.header.Skipped = append(s.header.Skipped, skip)
			reasons = append(reasons, fmt.Errorf("  %s: %w", v, err))
		}
	}
	if len(s.series) == 0 {
		return fmt.Errorf("no layer can run:\n%w", errors.Join(reasons...))
	}
	return s.pilotLoads(ctx)
}

// pilotLoads tries the closed loops again under their loads, which may make them many times slower.
func (s *session) pilotLoads(ctx context.Context) error {
	defer s.stopLoad()
	for _, load := range s.plan.Loads {
		for _, r := range s.series {
			if load == 0 || r.Conditions.Load != load || r.steady || s.plan.Duration > 0 {
				continue
			}
			if err := s.setLoad(load, time.Time{}); err != nil {
				return err
			}
			// Losing every probe to the load is a result, and no reason not to measure.
			if err := s.pilot(ctx, r); err != nil && !errors.Is(err, probe.ErrSilent) {
				return err
			}
		}
	}
	return nil
}

// keepRate decides whether an open loop can be a steady one, and warns if not.
func (s *session) keepRate(r *series) {
	if r.Conditions.Rate == 0 {
		return
	}
	r.steady = s.local.flows[r.set.flows[0]].runsSteadily()
	cause := "its layer cannot do better"
	for _, far := range s.remotes() {
		if r.steady && !far.can(runsSteadily) {
			r.steady, cause = false, fmt.Sprintf("%s lacks the ability %s: upgrade its rawlat", far.name, runsSteadily)
		}
	}
	if !r.steady {
		s.header.Warnf(notice.RateInBatches, "%s keeps its rate only within each round and rests in between, so queues drain and loss may be too low; %s",
			r.set.variant, cause)
	}
}

func (s *session) addVariant(ctx context.Context, v variant) error {
	l, err := s.openFlowSet(ctx, v)
	if err != nil {
		return err
	}
	var added []*series
	for _, size := range s.sizesFor(l) {
		atSize := s.seriesAt(l, size)
		for i := 0; i < len(atSize) && err == nil; i++ {
			err = s.pilot(ctx, atSize[i])
		}
		if errors.Is(err, probe.ErrSilent) {
			err = s.explainSilence(ctx, l, size, err)
		}
		if len(added) > 0 && (notice.Of(err) == notice.MTU || errors.Is(err, probe.ErrSilent)) {
			s.header.Warnf(notice.Of(err), "%s stops after %s bytes: %v", v, units.Size(added[len(added)-1].Size), err)
			err = nil
			break
		} else if err != nil {
			break
		}
		added = append(added, atSize...)
	}
	if err == nil && len(added) == 0 {
		err = fmt.Errorf("it carries at most %d bytes here: ask for a smaller size", l.traits.MaxSize)
	}
	if err != nil {
		s.closeFlowSet(ctx, l)
		return err
	}
	for _, r := range added {
		s.keepRate(r)
		s.warnOfSlowStart(r)
	}
	s.series = append(s.series, added...)
	return nil
}

// sizesFor fits the plan's sizes to what a flow set can carry.
func (s *session) sizesFor(l *flowSet) (sizes []record.Size) {
	least, most := l.traits.MinSize, l.traits.MaxSize
	if least == most {
		return []record.Size{least}
	}
	for _, size := range s.plan.Sizes {
		if size < least {
			s.header.Notef(notice.Resized, "Sizes under %d bytes were raised to that, to hold the probe's header.", least)
		}
		if size <= most {
			sizes = append(sizes, max(size, least))
		} else if len(sizes) > 0 {
			s.header.Notef(notice.Resized, "%s carries at most %d bytes here.", l.variant, most)
		}
	}
	return slices.Compact(sizes)
}

func (s *session) seriesAt(l *flowSet, size record.Size) (all []*series) {
	for _, rate := range s.plan.Rates {
		for _, load := range s.plan.Loads {
			for _, pairs := range s.plan.Pairs {
				c := record.Conditions{Operation: l.operation, Wait: s.plan.Wait, Rate: rate, Load: load, DSCP: s.plan.DSCP}
				c.Rail = l.rail()
				if c.Poisson = s.plan.Poisson && rate > 0; rate == 0 {
					c.Pause = s.plan.Pause
				}
				if len(l.ports) > 1 {
					c.Flows = len(l.ports)
				}
				if pairs > 1 {
					c.Pairs = pairs
				}
				all = append(all, &series{set: l, Series: record.Series{
					ID: seriesID(l.variant, size, c), Layer: l.layer.Name(), Size: size, Conditions: c,
					Title: l.traits.Title, Transport: l.traits.Transport, Headers: l.traits.Headers,
					Answerer: l.traits.Answerer, OneWay: l.traits.OneWay, Bypass: l.traits.Bypass,
					Caveat: l.traits.Caveat, Settings: l.settings,
				}})
			}
		}
	}
	return all
}

func seriesID(v variant, size record.Size, c record.Conditions) record.SeriesID {
	parts := []string{v.String(), fmt.Sprint(size)}
	add := func(present bool, part string) {
		if present {
			parts = append(parts, part)
		}
	}
	add(c.Wait == record.Block, "block")
	add(c.Rate > 0, fmt.Sprint("rate=", strconv.FormatFloat(c.Rate, 'f', -1, 64)))
	add(c.Poisson, "poisson")
	add(c.Pause > 0, "pause="+strings.Replace(c.Pause.String(), "µ", "u", 1))
	add(c.Load > 0, fmt.Sprint("load=", c.Load))
	add(c.Pairs > 1, fmt.Sprint("pairs=", c.Pairs))
	add(c.Flows > 1, fmt.Sprint("flows=", c.Flows))
	add(c.DSCP > 0, fmt.Sprint("dscp=", c.DSCP))
	add(c.Rail != "", "rail="+c.Rail)
	return record.SeriesID(strings.Join(parts, "/"))
}

// pilot makes a few exchanges, to learn whether a series works and how long they take.
func (s *session) pilot(ctx context.Context, r *series) error {
	path := s.controlRoundTrip()
	shape := shape{count: 9 * r.pairs(), warmup: 3, timeout: max(s.plan.Timeout, 200*time.Millisecond, 3*path), patience: 1500 * time.Millisecond}
	if r.Size > scaledAbove || r.Conditions.Pause > 0 || s.reflector == nil || path > 5*time.Millisecond || s.load != nil {
		shape.count, shape.warmup = 3*r.pairs(), 1
	}
	// A stream that is still moving is not silent, however slow it is. Other layers get time for the message at 10 Mbit/s.
	shape.patience += shape.timeout + time.Duration(r.Size)*800*time.Nanosecond
	if r.reliable() {
		shape.patience += 4 * path
	}
	if r.Answerer == record.ByKernel {
		shape.timeout = max(shape.timeout, 900*time.Millisecond)
	}
	if r.Answerer == record.ByPeer { // no control connection has resolved the neighbours on the way
		shape.count, shape.timeout, shape.patience = 5, max(shape.timeout, 600*time.Millisecond), 5*time.Second
	}
	if len(r.set.ports) > 1 { // a dead route must not pass for a dead layer
		shape.count = max(shape.count, min(len(r.set.ports), 12))
		shape.patience += time.Duration(shape.count) * shape.timeout
	}
	checksNIC := s.plan.Stamps == record.SourceHardware && r.onePacket() && r.Answerer == record.ByProgram && !r.Bypass
	if checksNIC {
		shape.stamps = everyPoint
	}
	closed := *r
	closed.Conditions.Rate = 0
	s.refresh(r)
	if r.set.stale {
		return errors.Join(s.failures...)
	}
	batch, err := s.measure(&closed, shape)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	times := roundTrips(batch)
	if len(times) == 0 {
		return fmt.Errorf("%w to any of %d probes", probe.ErrSilent, batch.Sent)
	}
	// A router may just have told this host of a smaller MTU.
	r.set.traits.PacketSize = min(r.set.traits.PacketSize, s.local.flows[r.set.flows[0]].Traits().PacketSize)
	if checksNIC && r.onePacket() {
		if err := checkNICs(s.header.Hosts, batch.Columns); err != nil {
			return err
		}
	}
	slices.Sort(times)
	r.roundTrip = times[len(times)/2]
	clear(r.set.carried)
	return nil
}

// checkNICs names an end whose adapter did not stamp both directions.
func checkNICs(hosts []record.Host, columns record.Columns) error {
	for _, h := range hosts {
		out, in := record.Request, record.Reply
		if h.Role == record.Reflector {
			out, in = in, out
		}
		if !h.Role.Observes() && (columns.At(h.Role, out, record.NICOut) == nil || columns.At(h.Role, in, record.NICIn) == nil) {
			return fmt.Errorf("%s of %s offers hardware timestamps but put none on the probes: use --stamps auto", h.Path.Interface, h.Name)
		}
	}
	return nil
}

func roundTrips(batch record.Batch) (times []time.Duration) {
	sent := batch.Columns.At(record.Prober, record.Request, record.UserSend)
	for i, received := range batch.Columns.At(record.Prober, record.Reply, record.UserRecv) {
		if received != record.Missing {
			times = append(times, time.Duration(received-sent[i]))
		}
	}
	return times
}
