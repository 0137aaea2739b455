package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/socket/bulk"
)

// block is the series that can take turns without changing a condition: the closed
// loops under one load, or one steady open loop. A run gives each block long stays.
type block struct {
	series []*series
	// The closed loops follow a timetable, of which round is the next.
	table timetable
	round int
	// left is the exchanges that a steady loop still has to send, unless it runs by the clock.
	left int
}

// longestStay is how long a block has the path while others wait. Longer
// stays would let drift pass for a difference, and shorter ones be all transition.
const longestStay = 10 * time.Second

func (b *block) load() int { return b.series[0].Conditions.Load }

func (b *block) steady() bool { return b.series[0].steady }

// weight is the block's claim on the time that is left.
func (b *block) weight(timed bool) (series int) {
	if !timed && b.left == 0 && b.round >= b.table.rounds {
		return 0
	}
	for _, r := range b.series {
		if !r.set.broken {
			series++
		}
	}
	return series
}

// planBlocks also sets each series' count, and the rounds that the header promises.
func (s *session) planBlocks() (blocks []*block) {
	for _, r := range s.series {
		i := slices.IndexFunc(blocks, func(b *block) bool { return !r.steady && !b.steady() && b.load() == r.Conditions.Load })
		if i < 0 {
			i, blocks = len(blocks), append(blocks, &block{})
		}
		blocks[i].series = append(blocks[i].series, r)
	}
	for _, b := range blocks {
		plan := s.plan
		plan.Duration = plan.Duration / time.Duration(len(s.series)) * time.Duration(len(b.series))
		counts := []int{countFor(s.plan, b.series[0], len(s.series))}
		if b.steady() {
			b.left = counts[0]
			s.header.Plan.Rounds += plan.Rounds
		} else {
			b.table = newTimetable(plan, b.series)
			counts = b.table.counts
			s.header.Plan.Rounds += b.table.rounds
		}
		for i, r := range b.series {
			r.expected = r.interval()
			if !plan.timed() {
				r.Count = counts[i]
			}
		}
	}
	return blocks
}

// stays returns how often each block is to get the path.
func (s *session) stays(blocks []*block) int {
	var longest time.Duration
	for _, b := range blocks {
		var needed time.Duration
		for _, r := range b.series {
			needed += time.Duration(min(float64(r.Count/r.pairs())*float64(r.interval()), float64(maxDuration)))
		}
		if given := s.plan.Duration / time.Duration(len(s.series)) * time.Duration(len(b.series)); given > 0 {
			needed = min(cmp.Or(needed, given), given)
		}
		longest = max(longest, needed)
	}
	if len(blocks) == 1 {
		return 1
	}
	return max(1, int((longest+longestStay-1)/longestStay))
}

// runBlocks returns the errors of the layers that failed, and of whatever ended the run.
func (s *session) runBlocks(ctx context.Context, blocks []*block) error {
	defer s.stopLoad()
	stays, timed := s.stays(blocks), s.plan.timed()
	weigh := func(blocks []*block) (weight int) {
		for _, b := range blocks {
			weight += b.weight(timed)
		}
		return weight
	}
	// A count that a share of the time has cut short gets further stays.
	for stay := 0; weigh(blocks) > 0 && (stay < stays || !timed) && (stay == 0 || !passed(s.planned)); stay++ {
		s.random.Shuffle(len(blocks), func(i, j int) { blocks[i], blocks[j] = blocks[j], blocks[i] })
		// The loads go up and then down, so that each is started as seldom as may be.
		slices.SortStableFunc(blocks, func(a, b *block) int { return (1 - stay%2*2) * cmp.Compare(a.load(), b.load()) })
		left := max(1, stays-stay)
		for i, b := range blocks {
			if b.weight(timed) == 0 || s.over.Err() != nil {
				continue
			}
			until := s.planned
			if !until.IsZero() {
				share := float64(b.weight(timed)) / float64(weigh(blocks[i:])+(left-1)*weigh(blocks))
				until = time.Now().Add(time.Duration(share * float64(time.Until(until))))
			}
			if err := s.runBlock(b, until, left); err != nil && s.over.Err() == nil || s.unwritten != nil {
				return errors.Join(append(s.failures, cmp.Or(s.unwritten, err))...)
			}
		}
		if s.over.Err() != nil {
			break
		}
	}
	return errors.Join(append(s.failures, context.Cause(ctx))...)
}

// runBlock gives a block one of the stays that it has left, which ends by until if that is set.
func (s *session) runBlock(b *block, until time.Time, stays int) error {
	if err := s.setLoad(b.load(), until); err != nil {
		return err
	}
	if !b.steady() {
		return s.runRounds(b, until, stays)
	}
	r := b.series[0]
	for again := true; again; {
		count := divideUp(b.left, stays)
		if s.plan.timed() {
			count = 0
		}
		sent, err := s.runSteadily(r, count, until)
		b.left -= min(b.left, sent)
		if err != nil {
			s.fail(r, err)
		}
		// One turn holds only so many exchanges, and one that could not start is tried again.
		again = s.plan.timed() && !r.set.broken && s.over.Err() == nil && s.unwritten == nil && time.Until(until) > time.Second
	}
	return nil
}

// fail leaves a layer out of the rest of the run, unless the run itself has ended. A run
// that outlasts outages opens a stream anew instead, unless it fails time after time.
func (s *session) fail(r *series, err error) {
	const mostReopenings = 20
	switch {
	case s.over.Err() != nil || s.unwritten != nil:
	case s.plan.outlasts() && r.reliable() && r.set.reopenings < mostReopenings:
		r.set.stale, r.set.reopenings = true, r.set.reopenings+1
		s.next.Warn(notice.Reopened, fmt.Sprintf("%s was opened anew at %s, and its unanswered messages count as lost: %v",
			r.set.variant, time.Now().Format("15:04:05 MST"), err))
	default:
		s.failures = append(s.failures, fmt.Errorf("%s failed in round %d: %w", r.set.variant, s.rounds+1, err))
		s.closeFlowSet(s.grace, r.set)
	}
}

// setLoad has so many bulk streams run, and waits until they have found their pace.
func (s *session) setLoad(streams int, until time.Time) (err error) {
	if streams == s.streams {
		return nil
	}
	s.stopLoad()
	// The answer comes when the old load has left the queues, and after any outage.
	s.reflector.ping(s.over)
	if streams == 0 {
		return nil
	}
	if s.load, err = bulk.Start(s.over, s.local.address, s.sink, streams); err != nil {
		return err
	}
	s.streams = streams
	limit := longestStay
	if !until.IsZero() {
		limit = min(limit, time.Until(until)/2)
	}
	ctx, cancel := context.WithTimeout(s.over, limit)
	defer cancel()
	if !s.load.RampUp(ctx) {
		s.next.Warn(notice.LoadRamping, "the load had not left slow start when the probes began, so the first of them met less of it: measure for longer")
	}
	s.load.Rate()
	return nil
}

func (s *session) stopLoad() {
	if s.load != nil {
		s.load.Stop()
	}
	s.load, s.streams = nil, 0
}
