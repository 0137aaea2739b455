package mesh

import (
	"context"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	calibrationCount = 4000
	calibrationTime  = time.Second
	largestStamped   = 9000 // a jumbo frame; longer messages get no stamps
)

// calibrate measures on one pair what the hooks of a pass cost, for all its pairs. Giving each pair bare rounds
// would take several times as long, since hooks are slow to attach. If it fails, the cost is only bounded.
func (c *coordinator) calibrate(ctx context.Context, p *pass, pair pairing) {
	if p.task.Stamps == record.SourceNone || p.task.Size > largestStamped {
		return
	}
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
	p.task.HookStep = c.measureTogether(ctx, &trial, []pairing{pair})[0].HookStep
}
