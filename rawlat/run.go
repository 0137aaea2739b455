package rawlat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/internal/sys/version"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Target is what a prober measures against.
type Target struct {
	// Address is a Server's, as HOST or HOST:PORT.
	Address string
	Key     Key
	// Via is a Server on a Linux bridge or router on the way. It stamps each
	// packet in and out, which tells its own time from that of the links.
	Via string
	// Foreign means that Address, with its port, is any TCP server. Only
	// handshakes can be timed against it, and only this host stamps them.
	Foreign bool
}

// Run measures a plan against a target. It hands each entry of the result to
// handle: the header, every finished round, and the trailer. If the run ends
// early, because ctx ended, a peer died or handle returned an error, the
// trailer says why and Run returns that error. A layer that fails in mid-run is
// left out from then on, and its error is returned at the end.
func Run(ctx context.Context, target Target, plan Plan, handle func(record.Entry) error) (err error) {
	if err := plan.Check(); err != nil {
		return err
	}
	plan = plan.withDefaults()
	switch {
	case target.Via != "" && plan.Stamps == record.SourceNone:
		return errors.New("a box in the middle is of no use without stamps")
	case target.Foreign && slices.Max(plan.Pairs) > 1:
		return errors.New("a server that is no rawlat gets one handshake at a time")
	}
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	seed := rand.Uint64()
	s := &session{plan: plan, random: rand.New(rand.NewPCG(seed, 0)), header: record.Header{
		Format: record.FormatVersion, Kind: record.KindRun, Version: version.String(), Started: time.Now(),
		Plan: record.Plan{Duration: plan.Duration, Stamps: plan.Stamps, Seed: seed}, Paths: map[record.PathID]*record.StampPath{},
	}}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.meet(ctx, target, lost); err != nil {
		return err
	}
	if err := s.warnOfRestarts(ctx); err != nil {
		return err
	}
	if err := s.openSeries(ctx); err != nil {
		return err
	}
	s.warnOfPath()
	notePlainBuild(&s.header)
	table := newTimetable(plan, s.series)
	s.header.Plan.Rounds = table.rounds
	for i, r := range s.series {
		if !table.timed {
			r.Count = table.counts[i]
		}
		if r.Count < plan.Count {
			s.note(code.Resized, "Above 64K the count shrinks with the size.")
		}
		s.addPaths(r)
		s.header.Series = append(s.header.Series, r.Series)
	}
	if err := handle(record.Entry{Header: &s.header}); err != nil {
		return err
	}
	err = s.runRounds(ctx, table, handle)
	trailer := record.Trailer{Ended: time.Now()}
	if err != nil {
		trailer.Stopped, trailer.Code = err.Error(), code.Of(err)
	}
	if unwritten := handle(record.Entry{Trailer: &trailer}); err == nil {
		err = unwritten
	}
	return err
}

func (s *session) runRounds(ctx context.Context, table timetable, handle func(record.Entry) error) error {
	var failures []error
	began := time.Now()
	for index := 0; table.timed || index < table.rounds; index++ {
		overtime := s.plan.Duration > 0 && time.Since(began) >= s.plan.Duration
		if overtime && index >= min(fewestRounds, s.plan.Rounds) && table.instrumented(index) {
			break
		}
		round, failed, err := s.runRound(ctx, table, index)
		if failures = append(failures, failed...); err == nil && len(round.Batches) > 0 {
			err = handle(record.Entry{Round: &round})
		}
		if err != nil || !slices.ContainsFunc(s.series, func(r *series) bool { return !r.set.broken }) {
			return errors.Join(append(failures, err)...)
		}
	}
	return errors.Join(failures...)
}

// runRound returns the errors of the layers that failed in it apart from one that ends the run.
func (s *session) runRound(ctx context.Context, table timetable, index int) (round record.Round, failed []error, err error) {
	round = record.Round{Index: index, Instrumented: table.instrumented(index) && s.plan.Stamps != record.SourceNone}
	matches := s.matches()
	hooked := round.Instrumented && len(matches) > 0
	if hooked {
		attach := attachRequest{Matches: matches, Queued: s.plan.queued()}
		if err := s.everywhere(ctx, request{Attach: &attach}, func() error { return s.local.attach(attach) }); err != nil {
			return round, nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	for _, i := range s.random.Perm(len(s.series)) {
		r, count := s.series[i], table.count(i, index)
		if count == 0 || r.set.broken {
			continue
		}
		shape := s.shapeOf(r, count, round.Instrumented)
		batch, err := s.measure(ctx, r, shape)
		if err == nil {
			err = r.set.hear(batch, shape.patience)
		}
		switch {
		case ctx.Err() != nil:
			return round, failed, context.Cause(ctx)
		case err != nil:
			failed = append(failed, fmt.Errorf("%s failed in round %d: %w", r.set.variant, index+1, err))
			s.closeFlowSet(ctx, r.set)
		default:
			round.Batches = append(round.Batches, batch)
		}
	}
	if hooked {
		s.checkObserver(round.Batches)
		if err := s.everywhere(ctx, request{Detach: true}, s.local.detach); err != nil {
			return round, failed, cmp.Or(context.Cause(ctx), err)
		}
	}
	return round, failed, nil
}

// checkObserver warns of a box in the middle that the round's probes did not cross both ways.
func (s *session) checkObserver(batches []record.Batch) {
	crossed := func(b record.Batch) bool {
		return b.Columns.At(record.Observer, record.Request, record.QueueOut) != nil && b.Columns.At(record.Observer, record.Request, record.DevIn) != nil &&
			b.Columns.At(record.Observer, record.Reply, record.QueueOut) != nil && b.Columns.At(record.Observer, record.Reply, record.DevIn) != nil
	}
	if s.observer != nil && !s.observed && len(batches) > 0 {
		if s.observed = slices.ContainsFunc(batches, crossed); !s.observed {
			batches[0].Warnings = append(batches[0].Warnings, batches[0].Codes.Add(code.NotCrossed,
				s.observer.name+" stamped no exchange in both directions, so the switch is not isolated: "+
					"--via must name a bridge or router that forwards the probes in its kernel"))
		}
	}
}

// matches lists how a Stamper can recognise the series that it is to stamp.
func (s *session) matches() (matches []probe.Match) {
	for _, r := range s.series {
		if r.set.broken || !r.onePacket() {
			continue
		}
		if watchable, ok := s.local.flows[r.set.flows[0]].Endpoint.(probe.Watchable); ok {
			matches = append(matches, watchable.Flow(&probe.Batch{Role: record.Prober}).Match)
		}
	}
	slices.Sort(matches)
	return slices.Compact(matches)
}

func (s *session) shapeOf(r *series, count int, instrumented bool) shape {
	const warmupTime, shortestTimeout = 5 * time.Millisecond, 20 * time.Millisecond
	shape := shape{count: count, timeout: cmp.Or(s.plan.Timeout, min(max(10*r.roundTrip, shortestTimeout), maxTimeout))}
	shape.warmup = min(max(int(warmupTime/(r.roundTrip+r.Conditions.Pause+1)), 1), max(count, 20), maxWarmup)
	// Enough for TCP to retransmit four times, and for the longest gap of a slow schedule.
	shape.patience = 4*time.Second + 4*shape.timeout + 20*r.interval()
	if s.reflector == nil {
		shape.warmup = 0 // somebody else's server is spared it
	}
	if instrumented {
		if shape.stamps = userPoints; r.onePacket() {
			shape.stamps = everyPoint
		}
	}
	return shape
}
