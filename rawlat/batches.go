package rawlat

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// runRounds runs a block's rounds for one of its stays.
func (s *session) runRounds(b *block, until time.Time, stays int) error {
	last := b.round + divideUp(b.table.rounds-b.round, stays)
	for ; (b.table.timed || b.round < last) && b.weight(true) > 0 && s.over.Err() == nil; b.round++ {
		// Intervals need some rounds of each kind, so those are made until the run is over.
		if passed(until) && (stays > 1 || b.round >= min(fewestRounds, b.table.rounds)) && b.table.instrumented(b.round) {
			break
		}
		round, err := s.runRound(b, until)
		if err := cmp.Or(s.write(round), err); err != nil {
			return err
		}
	}
	return nil
}

// runRound returns what was measured, even with the error that ends the run.
func (s *session) runRound(b *block, until time.Time) (round record.Round, err error) {
	round.Instrumented = b.table.instrumented(b.round) && s.plan.Stamps != record.SourceNone
	for _, r := range b.series {
		s.refresh(r)
	}
	attach := s.attachFor(b.series...)
	hooked := round.Instrumented && len(attach.Matches) > 0
	if hooked {
		if err := s.everywhere(s.grace, request{Attach: &attach}, func() error { return s.local.attach(attach) }); err != nil {
			return round, err
		}
	}
	for done, i := range s.random.Perm(len(b.series)) {
		r, count := b.series[i], b.table.count(i, b.round)
		if count == 0 || r.set.broken || r.set.stale || s.over.Err() != nil {
			continue
		}
		shape := s.shapeOf(r, count, round.Instrumented)
		shape.limit = s.limitOf(r, count, until, len(b.series)-done)
		batch, err := s.measure(r, shape)
		if batch.Sent > 0 {
			round.Batches = append(round.Batches, batch)
		}
		if err == nil || errors.Is(err, probe.ErrSilent) {
			err = s.hear(r, batch, err)
		}
		if err != nil {
			s.fail(r, err)
		}
	}
	if hooked {
		s.checkBoxes(round.Batches)
		err = s.everywhere(s.grace, request{Detach: true}, s.local.detach)
	}
	return round, err
}

// attachFor lists how a Stamper can recognise those of some series that it is to stamp.
func (s *session) attachFor(all ...*series) attachRequest {
	var matches []probe.Match
	for _, r := range all {
		if r.set.broken || r.set.stale || !r.onePacket() {
			continue
		}
		if watchable, ok := s.local.flows[r.set.flows[0]].Endpoint.(probe.Watchable); ok {
			matches = append(matches, watchable.Flow(&probe.Batch{Role: record.Prober}).Match)
		}
	}
	slices.Sort(matches)
	return attachRequest{Matches: slices.Compact(matches), Queued: true}
}

// shapeOf follows the path as the series has lately found it.
func (s *session) shapeOf(r *series, count int, instrumented bool) shape {
	const warmupTime, shortestTimeout = 5 * time.Millisecond, 20 * time.Millisecond
	// A SYN is sent again after 1, 3 and 7 seconds, and like TCP's other retransmissions that is latency.
	const handshakeTimeout = 7500 * time.Millisecond
	shape := shape{count: count, timeout: min(max(10*r.roundTrip, shortestTimeout), maxTimeout)}
	if r.Answerer == record.ByKernel {
		shape.timeout = max(shape.timeout, handshakeTimeout)
	}
	shape.timeout = cmp.Or(s.plan.Timeout, shape.timeout)
	shape.warmup = min(max(int(warmupTime/(max(r.roundTrip+r.Conditions.Pause, r.spent)+1)), 1), max(count, 20), maxWarmup)
	// Somebody else's server is spared a warm-up, and a long path gains nothing by one.
	if s.reflector == nil || r.onePacket() && r.roundTrip > warmupTime {
		shape.warmup = 0
	}
	// Enough for the longest gap of a slow schedule. A stream is given as long as it may take.
	shape.patience = 4*time.Second + 4*min(shape.timeout, time.Second+10*r.roundTrip) + 20*r.interval()
	if r.reliable() && !s.plan.oneOfMany {
		shape.patience = max(shape.patience, silenceLimit)
	}
	if instrumented {
		shape.stamps = userPoints
	}
	if instrumented && r.onePacket() {
		shape.stamps = everyPoint
	}
	return shape
}

// limitOf returns how long a batch may go on sending, or 0 for as long as it
// takes. Loss makes a batch slower than its pilot, and that must not stretch the run.
func (s *session) limitOf(r *series, count int, until time.Time, batchesLeft int) (limit time.Duration) {
	const shortest = 250 * time.Millisecond
	if s.plan.Count == 0 {
		limit = max(shortest, 4*time.Duration(count/r.pairs())*r.expected)
	}
	if !until.IsZero() {
		share := max(shortest/2, time.Until(until)/time.Duration(batchesLeft))
		limit = min(cmp.Or(limit, share), share)
	}
	return limit
}
