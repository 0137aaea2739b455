package prober

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Without a count or a duration a series gets defaultCount exchanges, or as
	// many as fit in its share of the time, but at least fewestByDefault.
	defaultCount    = 60_000
	fewestByDefault = 200
	fewestOfAFlow   = 30
	seriesTime      = 2 * time.Second
	runTime         = 2 * time.Minute

	// Above scaledAbove a count shrinks with the size, down to fewestScaled.
	scaledAbove  record.Size = 64 << 10
	fewestScaled             = 1000

	longestBatch = 5 * time.Second
	// roundRoom is record.MaxRoundExchanges less what rounding may add to each series.
	roundRoom = record.MaxRoundExchanges - 2*maxSeries
	// fewestRounds are run even when the duration is just over, since intervals come from them.
	fewestRounds = 10
)

// timetable says how many exchanges each series makes in each round.
type timetable struct {
	rounds int
	bare   bool // every other round
	// timed means that rounds go on, with the same shares, until the duration is over.
	timed  bool
	counts []int
}

func newTimetable(plan Plan, all []*series) timetable {
	t := timetable{bare: !plan.NoBareRounds && plan.Stamps != record.SourceNone, timed: plan.timed()}
	total, most := 0, 0
	t.rounds = plan.Rounds
	// needed is the fewest rounds that keep every batch within its limit, and filled the most that keep every pair busy.
	needed, filled, boxes := 0, maxCount, 0
	// A run can end only between rounds, so a count that outlasts the duration needs short ones.
	batchTime := float64(longestBatch)
	if plan.Count > 0 && plan.Duration > 0 {
		batchTime = min(batchTime, float64(plan.Duration)/float64(plan.Rounds*len(all)))
	}
	if plan.Every > 0 {
		batchTime = min(batchTime, float64(plan.Every)/2/float64(len(all)))
	}
	t.fitPath(plan, all)
	for _, s := range all {
		count := countFor(plan, s, len(all))
		t.counts, total, most = append(t.counts, count), total+count, max(most, count)
		spent := float64(count) * float64(s.interval()) / float64(s.pairs())
		t.rounds = max(t.rounds, int(min(spent/batchTime, maxCount)))
		needed = max(needed, divideUp(count, wire.MaxBatch-2))
		boxes = max(boxes, len(s.set.boxes))
		// A batch with fewer exchanges than pairs would leave some idle, and still bear their number.
		if s.pairs() > 1 {
			filled = min(filled, max(count/s.pairs()&^1, 1))
		}
	}
	t.rounds = min(max(min(t.rounds, filled), needed, divideUp(total, roomWith(boxes))), most)
	if t.bare {
		t.rounds += t.rounds % 2
	}
	return t
}

// fitPath makes the rounds few where the duration holds few round trips, since each
// round spends some on the control channel. Where only one median can be had, no round is bare.
func (t *timetable) fitPath(plan Plan, all []*series) {
	const perRound, forTwoMedians = 40, 70
	quickest := slices.MinFunc(all, func(a, b *series) int { return cmp.Compare(a.roundTrip, b.roundTrip) }).roundTrip
	if plan.Duration == 0 || quickest == 0 {
		return
	}
	fit := int(plan.Duration / time.Duration(len(all)) / quickest)
	t.bare = t.bare && fit >= forTwoMedians
	if t.timed {
		t.rounds = min(t.rounds, max(fit/perRound, 1))
	}
}

// countFor returns the exchanges of a series. With a duration and no count, that is only a first guess.
func countFor(plan Plan, s *series, allSeries int) int {
	fitting := func(d time.Duration) int { return s.pairs() * int(d/s.interval()) }
	switch {
	case plan.Count > 0 && s.Size > scaledAbove:
		return max(plan.Count*int(scaledAbove)/int(s.Size), min(plan.Count, fewestScaled))
	case plan.Count > 0:
		return plan.Count
	case plan.Duration > 0:
		return max(fitting(plan.Duration*3/4/time.Duration(allSeries)), plan.Rounds*s.pairs())
	}
	fewest := max(fewestByDefault*s.pairs(), fewestOfAFlow*plan.Flows)
	return min(max(fitting(min(seriesTime, runTime/time.Duration(allSeries))), fewest), defaultCount)
}

func (t timetable) instrumented(round int) bool { return !t.bare || round%2 == 0 }

// count splits a series evenly, and evenly between instrumented and bare rounds
// even when it has fewer exchanges than there are rounds.
func (t timetable) count(series, round int) int {
	total := t.counts[series]
	round %= t.rounds
	if !t.bare {
		return share(total, t.rounds, round)
	}
	half := total / 2
	if t.instrumented(round) {
		half = total - half
	}
	// Counting from the end puts the odd exchanges into the first rounds.
	return share(half, t.rounds/2, t.rounds/2-1-round/2)
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// share is part i of total, split as evenly as whole numbers allow.
func share(total, parts, i int) int { return total*(i+1)/parts - total*i/parts }

// roomWith returns how many exchanges a round can hold if each is stamped in so many boxes.
func roomWith(boxes int) int {
	// A line of a result file holds 48 stamps for each of record.MaxRoundExchanges.
	const mostStamps, ofEnds, ofBox = 48, 24, 8
	return min(roundRoom, mostStamps*record.MaxRoundExchanges/(ofEnds+ofBox*boxes)-2*maxSeries)
}
