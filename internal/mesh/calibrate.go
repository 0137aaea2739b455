package mesh

import (
	"context"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	calibrationTrials = 3
	calibrationCount  = 4000
	calibrationTime   = time.Second
	largestStamped    = 9000 // a jumbo frame; longer messages get no stamps
)

// calibrate measures on a few pairs what the hooks of a pass cost, for all its pairs. Giving each pair bare rounds
// would take several times as long, since hooks are slow to attach. If it fails, the cost is only bounded.
func (c *coordinator) calibrate(ctx context.Context, p *pass, pairs []pairing) {
	if p.task.Stamps == record.SourceNone || p.task.Size > largestStamped {
		return
	}
	p.task.HookStep = middleTrial(pairs, func(pair pairing) *time.Duration { return c.trial(ctx, p, pair) })
}

// middleTrial returns the median of some trials, so that neither a busy moment nor an odd node sets every pair's
// figures. The pairs take turns, and one that fails gets no other. It returns nil if all fail.
func middleTrial(pairs []pairing, trial func(pairing) *time.Duration) *time.Duration {
	var steps []time.Duration
	pairs = slices.Clip(pairs)
	for i := 0; i < min(calibrationTrials, len(pairs)); i++ {
		if step := trial(pairs[i]); step != nil {
			steps, pairs = append(steps, *step), append(pairs, pairs[i])
		}
		// The median lies between any two, so a third trial could add little to two that agree.
		if len(steps) == 2 && 2*slices.Max(steps) <= 3*slices.Min(steps) {
			break
		}
	}
	if len(steps) == 0 {
		return nil
	}
	slices.Sort(steps)
	return &steps[(len(steps)-1)/2]
}

// trial returns the cost of one step of the hooks on a pair, or nil.
func (c *coordinator) trial(ctx context.Context, p *pass, pair pairing) *time.Duration {
	cacheHooks := func(on bool) {
		for _, n := range []*node{c.nodes[pair.client], c.nodes[pair.server]} {
			if !n.lost() {
				n.ask(ctx, agent.Order{CacheHooks: &on}, c.Deadline)
			}
		}
	}
	cacheHooks(false)
	defer cacheHooks(true)
	trial := pass{task: p.task, series: p.series, pace: newPace(), out: map[int]string{}}
	trial.task.Calibrate, trial.task.Count, trial.task.Duration = true, calibrationCount, calibrationTime
	return c.measureTogether(ctx, &trial, []pairing{pair})[0].HookStep
}
