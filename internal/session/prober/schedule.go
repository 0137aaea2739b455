package prober

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/steady"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// scheduler is the last step of a run. It shares out the time among the groups of series, slot by slot.
type scheduler struct {
	*batcher
	groups   []*group
	boxes    boxCheck
	failures []error // of the layers that were left out in mid-run
}

// group is the series that can alternate without a change of conditions: all closed loops under one load,
// or one steady open loop. A layer that must be alone has groups of its own. A group has the path to itself for a
// slot at a time.
type group struct {
	series []*series
	// Closed loops follow a timetable, of which round is the next.
	table timetable
	round int
	// left is the exchanges that a steady loop still has to send, unless the run is timed.
	left int
}

// longestSlot is how long a group has the path while others wait. Longer slots
// would let drift pass for a difference, and shorter ones be mostly a load ramping up.
const longestSlot = 10 * time.Second

func (g *group) load() int { return g.series[0].Conditions.Load }

func (g *group) steady() bool { return g.series[0].steady() }

// admits reports whether a series can share the group's rounds.
func (g *group) admits(s *series) bool {
	set := g.series[0].set
	together := s.set == set || !s.set.alone() && !set.alone()
	return together && !s.steady() && !g.steady() && g.load() == s.Conditions.Load
}

// newScheduler also sets each series' count, and the rounds that the header promises.
func newScheduler(b *batcher, all []*series) *scheduler {
	sc := &scheduler{batcher: b, boxes: boxCheck{}}
	for _, s := range all {
		i := slices.IndexFunc(sc.groups, func(g *group) bool { return g.admits(s) })
		if i < 0 {
			i, sc.groups = len(sc.groups), append(sc.groups, &group{})
		}
		sc.groups[i].series = append(sc.groups[i].series, s)
		if s.set != all[0].set { // a stream that is stuck must not keep other layers waiting
			b.patience.Stream = 0
		}
	}
	for _, g := range sc.groups {
		plan := *b.plan
		plan.Duration = plan.Duration / time.Duration(len(all)) * time.Duration(len(g.series))
		var counts []int
		if g.steady() {
			g.left = countFor(*b.plan, g.series[0], len(all))
			counts = []int{g.left}
			b.out.header.Plan.Rounds += plan.Rounds
		} else {
			g.table = newTimetable(plan, g.series)
			counts = g.table.counts
			b.out.header.Plan.Rounds += g.table.rounds
		}
		for i, s := range g.series {
			s.expected = s.interval()
			if !plan.timed() {
				s.Count = counts[i]
			}
		}
	}
	return sc
}

// slotsEach returns how many slots each group is planned to get.
func (sc *scheduler) slotsEach() int {
	if len(sc.groups) == 1 {
		return 1
	}
	var longest time.Duration
	for _, g := range sc.groups {
		var needed time.Duration
		for _, s := range g.series {
			needed += time.Duration(min(float64(s.Count/s.pairs())*float64(s.interval()), float64(wire.MaxDuration)))
		}
		if given := sc.plan.Duration / time.Duration(len(sc.out.header.Series)) * time.Duration(len(g.series)); given > 0 {
			needed = min(cmp.Or(needed, given), given)
		}
		longest = max(longest, needed)
	}
	return max(1, int((longest+longestSlot-1)/longestSlot))
}

// weight is the claim of some groups on the time that is left: the number of their series that have work to do.
func (sc *scheduler) weight(groups ...*group) (weight int) {
	for _, g := range groups {
		if !sc.plan.timed() && g.left == 0 && g.round >= g.table.rounds {
			continue
		}
		for _, s := range g.series {
			if s.set.state != abandoned {
				weight++
			}
		}
	}
	return weight
}

// run makes every round. It returns the errors of the layers that failed, and of whatever ended the run.
func (sc *scheduler) run(ctx context.Context) error {
	var cancel context.CancelFunc
	sc.deadline, cancel = newDeadline(ctx, sc.plan.Duration, sc.out.header.Started, sc.patience)
	defer cancel()
	for _, server := range sc.hosts.servers() {
		server.Silences() // setting up takes time for other reasons
		server.SetPatience(sc.patience.Server)
	}
	err := sc.runSlots()
	sc.load.stop()
	err = errors.Join(append(sc.failures, cmp.Or(err, context.Cause(ctx)))...)

	// An outage that lasts to the end leaves no round to carry its warning.
	for _, server := range sc.hosts.servers() {
		server.NoteOpenSilence()
	}
	sc.warnOfControl()
	if sc.out.next.Warnings != nil && sc.out.rounds > 0 {
		empty := record.Batch{Series: sc.out.header.Series[0].ID, Offset: time.Since(sc.out.header.Started)}
		err = cmp.Or(err, sc.write(record.Round{Batches: []record.Batch{empty}}))
	}
	return err
}

// runSlots goes through the groups in cycles, in each of which every group gets one slot.
func (sc *scheduler) runSlots() error {
	groups, planned := sc.groups, sc.slotsEach()
	for cycle := 0; sc.weight(groups...) > 0 && !sc.deadline.over(); cycle++ {
		// A count that its share of the time has cut short gets further cycles, while there is time.
		if cycle >= planned && sc.plan.timed() || cycle > 0 && passed(sc.deadline.planned) {
			break
		}
		sc.random.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
		// The loads go up in one cycle and down in the next, so that each is started as seldom as may be.
		slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(a.load(), b.load()) })
		if cycle%2 == 1 {
			slices.Reverse(groups)
		}
		cyclesLeft := max(1, planned-cycle)
		for i, g := range groups {
			if sc.weight(g) == 0 || sc.deadline.over() {
				continue
			}
			until := sc.deadline.planned
			if !until.IsZero() {
				claims := sc.weight(groups[i:]...) + (cyclesLeft-1)*sc.weight(groups...)
				until = time.Now().Add(time.Until(until) / time.Duration(claims) * time.Duration(sc.weight(g)))
			}
			err := sc.runSlot(g, until, cyclesLeft)
			if sc.out.err != nil || err != nil && !sc.deadline.over() {
				return cmp.Or(sc.out.err, err)
			}
		}
	}
	return nil
}

// runSlot gives a group one of the slots that it has left, which ends by until if that is set.
func (sc *scheduler) runSlot(g *group, until time.Time, slotsLeft int) error {
	sc.switchTo(g)
	if err := sc.setLoad(g.load(), until); err != nil {
		return err
	}
	if g.steady() {
		sc.runSteadySlot(g, until, slotsLeft)
		return nil
	}
	return sc.runRounds(g, until, slotsLeft)
}

// switchTo opens a group's flows if they must be alone on the path, and closes any others of that kind.
// That may restart a port. Each of those steps ends with a call across the path, so the path is back when this returns.
func (sc *scheduler) switchTo(g *group) {
	sc.warnOfControl()
	own := g.series[0].set
	for _, other := range sc.groups {
		if set := other.series[0].set; set != own && set.alone() && set.flows != nil {
			set.release(sc.deadline.servers)
			set.state = stale
		}
	}
	if own.alone() {
		_ = own.refresh(sc.deadline.sending, local.ConnectLimit) // the slot tries again, and deals with the error
	}
	for _, server := range sc.hosts.servers() {
		server.Silences() // a restart of rawlat's own making is no fault of the path
	}
}

// runSteadySlot keeps a steady series' schedule for one slot. That takes one batch, unless its connection fails.
func (sc *scheduler) runSteadySlot(g *group, until time.Time, slotsLeft int) {
	s, left := g.series[0], divideUp(g.left, slotsLeft)
	if sc.plan.timed() {
		left = math.MaxInt
	}
	spend := func(exchanges int) { left, g.left = left-exchanges, max(g.left-exchanges, 0) }
	// A last moment of the slot is not worth a batch.
	goesOn := func() bool {
		return left > 0 && s.set.state != abandoned && sc.out.err == nil && !sc.deadline.over() &&
			(until.IsZero() || time.Until(until) > time.Second)
	}
	var down downtime
	for first := true; first || goesOn(); first = false {
		if err := sc.reopen(s); err != nil {
			down.begin(err)
			spend(sc.writeMissed(s, &down, until, left))
			continue
		}
		spend(sc.writeMissed(s, &down, until, left))
		down = downtime{}
		if first || goesOn() {
			spend(sc.runSteadyBatches(s, left, until, &down))
		}
	}
	if s.set.state == stale {
		spend(sc.writeMissed(s, &down, until, left))
	}
}

// runSteadyBatches sends up to count exchanges by until, and returns how many it wrote.
// If the connection fails or is stuck, it stops and begins a downtime.
func (sc *scheduler) runSteadyBatches(s *series, count int, until time.Time, down *downtime) (written int) {
	for _, spec := range sc.planSteady(s, count, until) {
		outcome, lastDue, err := sc.runSteady(s, spec, sc.boxes)
		written += outcome.Written
		switch outcome.Ending {
		case steady.GaveUp:
			err = sc.silenceError(outcome.Silence)
		case steady.Reopen:
			sc.out.next.Warnf(notice.Reopened,
				"%s was silent for so long that its flow may have died, so it was opened "+
					"anew: the outage may have been shorter than its losses show", s.set)
		}
		if err != nil {
			sc.fail(s, err)
		}
		stuck := outcome.Silence > time.Second+10*s.roundTrip+s.interval()
		if s.set.state == stale && outcome.Written < spec.count && (err != nil || stuck) {
			*down = downtime{lastDue: lastDue, cause: err}
		}
		if s.set.state != ready || sc.deadline.over() || sc.out.err != nil {
			break
		}
	}
	return written
}
