package prober

import (
	"cmp"
	"errors"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// runRounds fills one slot of a group of closed loops.
func (sc *scheduler) runRounds(g *group, until time.Time, slotsLeft int) error {
	last := g.round + divideUp(g.table.rounds-g.round, slotsLeft)
	for ; (g.table.timed || g.round < last) && sc.weight(g) > 0 && !sc.deadline.over(); g.round++ {
		// A slot ends only after a bare round. Intervals need some rounds of each kind, so the last slot
		// goes on with those until the run is over.
		enough := slotsLeft > 1 || g.round >= min(fewestRounds, g.table.rounds)
		if passed(until) && enough && g.table.instrumented(g.round) {
			break
		}
		round, err := sc.runRound(g, until)
		if err := cmp.Or(sc.write(round), err); err != nil {
			return err
		}
	}
	return nil
}

// runRound returns what was measured, even with the error that ends the run.
func (sc *scheduler) runRound(g *group, until time.Time) (round record.Round, err error) {
	round.Instrumented = g.table.instrumented(g.round) && sc.plan.Stamps != record.SourceNone
	tried := map[*flowSet]bool{}
	for _, s := range g.series {
		if tried[s.set] {
			continue
		}
		tried[s.set] = true
		// An attempt to connect that fails stands for the exchange that it was for.
		began := probe.Now()
		if err := sc.reopen(s); err != nil && !sc.deadline.over() {
			round.Batches = append(round.Batches, sc.missedBatch(s, []record.Stamp{began}, err))
		}
	}
	call, attached := sc.hosts.callWithin(sc.deadline.servers), false
	if round.Instrumented {
		if attached, err = sc.hosts.attach(call, hooksFor(g.series...), sc.plan.Explain); err != nil {
			return round, err
		}
	}
	laps := g.laps(round.Instrumented)
	for lap := range laps {
		for done, i := range sc.random.Perm(len(g.series)) {
			s, whole := g.series[i], g.table.count(i, g.round)
			// A series with few exchanges has its batches in the first laps.
			own := min(laps, s.lapsFor(whole))
			silent := lap > 0 && !s.set.silentSince.IsZero()
			if whole == 0 || lap >= own || silent || s.set.state != ready || sc.deadline.over() {
				continue
			}
			depth := wire.RoundTripOnly
			if round.Instrumented {
				depth = depthOf(s)
			}
			spec := sc.specFor(s, share(whole, own, lap), depth)
			spec.limit = sc.limitOf(s, whole, until, len(g.series)-done) / time.Duration(own)
			if lap > 0 {
				spec.warmup = min(spec.warmup, shortestLap/8)
			}
			sc.addBatches(&round, s, spec)
		}
	}
	if attached {
		sc.boxes.warn(&sc.out.next)
		err = sc.hosts.detach(call)
	}
	return round, err
}

// addBatch measures one batch of a round, and deals with its failure.
func (sc *scheduler) addBatch(round *record.Round, s *series, spec batchSpec) {
	began := probe.Now()
	batch, err := sc.measure(s, spec)
	switch {
	case batch.Sent > 0:
		round.Batches = append(round.Batches, batch)
	case errors.Is(err, probe.ErrSilent):
		// The warm-up is not recorded, so its unanswered message stands for the exchange that it held up.
		missed := sc.missedBatch(s, []record.Stamp{began}, err)
		missed.CPU = map[record.Role]record.Scheduled{
			record.Prober: {Wall: time.Duration(probe.Now()-began) * time.Duration(s.pairs())},
		}
		round.Batches = append(round.Batches, missed)
	}
	if round.Instrumented && !sc.deadline.over() {
		sc.boxes.add(s, batch)
	}
	if err == nil || errors.Is(err, probe.ErrSilent) {
		err = sc.hear(s, batch, err)
	}
	if err != nil {
		sc.fail(s, err)
	}
}

// shortestLap is the fewest exchanges that a series makes in a lap. With fewer, starting the batch would take
// most of the time.
const shortestLap = 300

// lapsFor returns the most laps over which a series can spread the exchanges of a round.
func (s *series) lapsFor(count int) int {
	if s.Conditions.Rate > 0 {
		return 1
	}
	return max(count/s.pairs()/shortestLap, 1)
}

// laps returns how often a round goes through the group's series. Differences between series
// come from the bare rounds, and the more finely those interleave, the less drift gets in.
func (g *group) laps(instrumented bool) int {
	const most = 8
	if instrumented || len(g.series) == 1 {
		return 1
	}
	laps := 1
	for i, s := range g.series {
		laps = max(laps, s.lapsFor(g.table.count(i, g.round)))
	}
	return min(laps, most)
}

// limitOf returns how long a series may go on sending its count in one round, or 0 for as long as that
// takes. Loss makes a batch slower than its trial, and that must not stretch the run.
func (sc *scheduler) limitOf(s *series, count int, until time.Time, seriesLeft int) (limit time.Duration) {
	const shortest = 250 * time.Millisecond
	if sc.plan.Count == 0 {
		limit = max(shortest, 4*time.Duration(count/s.pairs())*s.expected)
	}
	if !until.IsZero() {
		share := max(shortest/2, time.Until(until)/time.Duration(seriesLeft))
		limit = min(cmp.Or(limit, share), share)
	}
	if limit > 0 && sc.out.rounds == 0 {
		limit = max(limit, sc.patience.FirstBatch)
	}
	return limit
}
