package mesh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/mesh/fabric"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// measureAll runs every pass over the whole schedule.
func (c *coordinator) measureAll(ctx context.Context, plan schedule) error {
	var failure string
	for pairs := range plan.steps(c.Isolated) {
		for _, p := range c.passes {
			if p.over {
				continue
			}
			if !p.calibrated && len(pairs) > 0 {
				p.calibrated = true
				c.calibrate(ctx, p, pairs)
			}
			step, err := c.step(ctx, p, pairs, false)
			if err != nil {
				return err
			}
			if i := slices.IndexFunc(step.Pairs, func(pair record.Pair) bool { return pair.Error != "" }); i >= 0 {
				failure = step.Pairs[i].Error
			}
			if err := c.canGoOn(ctx); err != nil {
				return err
			}
		}
	}
	if !slices.ContainsFunc(c.passes, func(p *pass) bool { return p.worked }) {
		return errors.New("no pair could be measured: " + failure)
	}
	return nil
}

// recheck measures suspects and some ordinary pairs alone, and then once more those that are still slow.
func (c *coordinator) recheck(ctx context.Context) error {
	for _, p := range c.passes {
		p.pace = newPace() // undo any cut in a node's count: a verdict needs all the exchanges
	}
	for range fabric.MaxTries {
		for _, again := range c.results.Rechecks() {
			p := c.passOf(seriesKey{again.Layer, again.Operation, again.Size, again.Rail})
			if c.nodes[again.Client].lost() || c.nodes[again.Server].lost() {
				continue
			}
			if _, err := c.step(ctx, p, []pairing{{again.Client, again.Server}}, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// step measures disjoint pairs and hands over the result. An interrupted step is dropped.
func (c *coordinator) step(ctx context.Context, p *pass, pairs []pairing, recheck bool) (*record.Step, error) {
	began := time.Now()
	step := &record.Step{Offset: began.Sub(c.header.Started), Recheck: recheck}
	skipped := make([]string, len(pairs)) // why a pair is not tried
	var tried []pairing
	for i, pair := range pairs {
		for _, n := range []int{pair.client, pair.server} {
			if reason, out := p.out[n]; out {
				skipped[i] = fmt.Sprintf("%s: %s", c.nodes[n].name, reason)
			}
		}
		if skipped[i] == "" {
			tried = append(tried, pair)
		}
	}
	outcomes := c.measureTogether(ctx, p, tried)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if i := slices.IndexFunc(outcomes, func(o agent.Outcome) bool { return o.Pair != nil }); i >= 0 && !p.worked {
		c.learn(p, outcomes[i].Pair.Size)
		if p.over {
			return step, nil
		}
	}
	if c.byDefault() {
		p.pace.observe(tried, outcomes)
	}
	var failure string
	for i, pair := range pairs {
		outcome := agent.Outcome{Error: skipped[i]}
		if skipped[i] == "" {
			outcome, outcomes = outcomes[0], outcomes[1:]
			if !recheck && !c.nodes[pair.client].lost() && !c.nodes[pair.server].lost() {
				failure = outcome.Error
				p.score(step, pair, failure)
			}
		}
		step.Pairs = append(step.Pairs, p.row(pair, outcome))
		step.Warnings = append(step.Warnings, p.passOn(step, outcome.Warnings, outcome.Codes)...)
		step.Notes = append(step.Notes, p.passOn(step, outcome.Notes, outcome.Codes)...)
	}
	for i, n := range c.nodes {
		if cause := context.Cause(n.alive); cause != nil && !n.gapSaved {
			n.gapSaved = true
			step.Gaps = append(step.Gaps, record.Gap{Node: i, Reason: step.Codes.Add(notice.Of(cause), cause.Error())})
		}
	}
	p.addUnfit(step)
	step.Skipped, step.Elapsed = p.giveUp(failure), time.Since(began)
	if err := c.results.Add(step); err != nil {
		return nil, err
	}
	return step, c.handle(record.Entry{Step: step})
}
