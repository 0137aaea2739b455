package session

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
	hooked := round.Instrumented && (len(attach.Matches) > 0 || s.plan.Explain)
	if hooked {
		if err := s.everywhere(s.grace, request{Attach: &attach}, func() error { return s.local.attach(attach) }); err != nil {
			return round, err
		}
	}
	passes := b.passes(round.Instrumented)
	var order []int
	for range passes {
		order = append(order, s.random.Perm(len(b.series))...)
	}
	for done, i := range order {
		r, pass, whole := b.series[i], done/len(b.series), b.table.count(i, b.round)
		// A series with few exchanges has its batches in the first passes.
		own, count := min(passes, max(whole/r.pairs()/shortestPass, 1)), 0
		if r.Conditions.Rate > 0 {
			own = 1
		}
		if pass < own {
			count = share(whole, own, pass)
		}
		if count == 0 || r.set.broken || r.set.stale || s.over.Err() != nil || pass > 0 && !r.set.silentSince.IsZero() {
			continue
		}
		shape := s.shapeOf(r, count, round.Instrumented)
		shape.limit = s.limitOf(r, whole, until, len(b.series)-done%len(b.series)) / time.Duration(own)
		if pass > 0 {
			shape.warmup = min(shape.warmup, shortestPass/8)
		}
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

// shortestPass is the fewest exchanges of a batch that is a part of its series' round. With fewer, starting it would take most of the time.
const shortestPass = 300

// passes returns how often a round goes through the series. Differences between series
// come from the bare rounds, and the more finely those interleave, the less drift gets in.
func (b *block) passes(instrumented bool) int {
	const most = 8
	passes := 1
	for i, r := range b.series {
		if !instrumented && len(b.series) > 1 && r.Conditions.Rate == 0 {
			passes = max(passes, min(b.table.count(i, b.round)/r.pairs()/shortestPass, most))
		}
	}
	return passes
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
	// A mesh's pair may get one round only, and on a busy node a short limit would end that within its warm-up.
	if s.plan.oneOfMany && s.rounds == 0 && limit > 0 {
		limit = max(limit, time.Second)
	}
	return limit
}
