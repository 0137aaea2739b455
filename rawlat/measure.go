package rawlat

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/report/code"
	"github.com/rawlat/rawlat/internal/socket/bulk"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// shape is how one batch of a series is run.
type shape struct {
	count    int // over all pairs, without warm-up
	warmup   int // for each pair
	stamps   depth
	timeout  time.Duration
	patience time.Duration
}

// measure runs one batch on every host and joins their stamps.
func (s *session) measure(ctx context.Context, r *series, shape shape) (record.Batch, error) {
	o := s.order(r, shape)
	own, err := s.local.newJob(o)
	if err != nil {
		return record.Batch{}, err
	}
	for _, b := range own.batches {
		b.Timeout, b.Pause = shape.timeout, r.Conditions.Pause
		b.Due = dueTimes(r.Conditions, b.Count-b.Warmup, s.random)
	}
	batch := record.Batch{Series: r.ID}
	var load *bulk.Load
	if r.Conditions.Load > 0 {
		if load, err = bulk.Start(ctx, s.local.address, s.sink, r.Conditions.Load); err != nil {
			return batch, err
		}
	}
	// The prober sets up first, so that no reflector spins while it does.
	var started []*remote
	if err = own.prepare(o); err == nil {
		started, err = s.startRemotes(ctx, o, own.describe(o))
	}
	if err == nil {
		if load != nil {
			load.Mark()
		}
		batch.Offset = time.Since(s.header.Started)
		cancel := context.AfterFunc(ctx, own.stop)
		own.begin()
		own.loops.Wait()
		cancel()
	}
	if load != nil {
		batch.Load = load.Stop()
	}
	// The reflector is stopped before this host does any more work, which it would spin beside.
	results := map[record.Role]*batchResult{}
	var farErr, ownErr error
	for _, far := range started {
		answer, err := far.call(ctx, request{Collect: true})
		results[far.welcome.Host.Role], farErr = answer.Result, errors.Join(farErr, err)
	}
	results[record.Prober], ownErr = own.finish()
	// What this side saw of a failure is the nearest to its cause, unless it saw only silence.
	if errors.Is(ownErr, probe.ErrSilent) && farErr != nil && code.Of(farErr) != code.NoReply && started[0].can(sendsCodes) {
		ownErr = nil
	}
	if err := cmp.Or(context.Cause(ctx), err, ownErr, farErr); err != nil {
		return batch, err
	}
	if err := join(&batch, own.batches, results); err != nil {
		return batch, err
	}
	batch.Elapsed = elapsed(own.batches, r.Conditions)
	return batch, nil
}

func (s *session) order(r *series, shape shape) order {
	o := order{Stamps: shape.stamps}
	pairs := min(r.pairs(), shape.count)
	for i, id := range r.set.flows[:pairs] {
		o.Tasks = append(o.Tasks, task{id, probe.Schedule{
			Size: r.Size, First: r.set.sequence, Count: shape.warmup + share(shape.count, pairs, i), Warmup: shape.warmup,
			Patience: min(shape.patience, maxPatience/2), Delay: s.plan.Delay,
		}})
	}
	r.set.sequence += uint32(shape.warmup + shape.count)
	return o
}

// startRemotes returns those that did start, which must be collected.
func (s *session) startRemotes(ctx context.Context, o order, flows []probe.Flow) (started []*remote, err error) {
	if s.observer != nil {
		if _, err := s.observer.call(ctx, request{Start: &order{Stamps: o.Stamps, Flows: flows}}); err != nil {
			return nil, err
		}
		started = append(started, s.observer)
	}
	if s.reflector == nil {
		return started, nil
	}
	// The reflector outwaits the prober, whose account of a silence is the better one.
	patient := order{Stamps: o.Stamps, Tasks: slices.Clone(o.Tasks)}
	for i := range patient.Tasks {
		patient.Tasks[i].Patience *= 2
	}
	if _, err := s.reflector.call(ctx, request{Start: &patient}); err != nil {
		return started, err
	}
	return append([]*remote{s.reflector}, started...), nil
}

// share is part i of total split as evenly as whole numbers allow.
func share(total, parts, i int) int { return total*(i+1)/parts - total*i/parts }

// dueTimes is an open loop's schedule, or nil for a closed loop.
func dueTimes(c record.Conditions, count int, random *rand.Rand) []time.Duration {
	if c.Rate == 0 {
		return nil
	}
	due := make([]time.Duration, count)
	gap := float64(time.Second) / c.Rate
	// A random phase keeps several pairs from sending in step.
	at := gap * random.Float64()
	for i := range due {
		if due[i] = time.Duration(at); c.Poisson {
			at += gap * random.ExpFloat64()
		} else {
			at += gap
		}
	}
	return due
}
