package mesh

import (
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/deputy"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Without a count or a duration a pair gets defaultCount exchanges, or as
	// many as make defaultBytes, but at least fewestByDefault.
	defaultCount    = 2000
	defaultBytes    = 128 << 20
	fewestByDefault = 100
	// defaultTime keeps one crawling link from holding up every step.
	defaultTime = 2 * time.Second

	// A node is out of a pass once it has failed with maxStrikes sound peers in a row.
	maxStrikes = 3
	// A pass is given up once its failures take in so many nodes, with no success.
	hopeless   = 6
	maxRemarks = 10
)

// pass is one layer at one size. All pairs of a step run the same pass, so that
// one pair's large messages never disturb another's small ones.
type pass struct {
	task   deputy.Task
	series []seriesKey // that it yields, as far as is known
	worked bool
	over   bool

	failures map[int]int    // of each node, since its last success
	strikes  map[int]int    // those of them against a peer that had none
	out      map[int]string // nodes that are not tried again, and why
	remarks  []string
}

type seriesKey struct {
	layer     record.Layer
	operation record.Operation
	size      record.Size
}

func (c Config) passes() (passes []*pass) {
	sizes := slices.Compact(slices.Sorted(slices.Values(c.Plan.Sizes)))
	if len(sizes) == 0 {
		sizes = []record.Size{64}
	}
	for _, layer := range c.Plan.Layers {
		for _, size := range sizes {
			p := c.newPass(layer, size)
			if !slices.ContainsFunc(passes, func(other *pass) bool { return slices.Equal(other.series, p.series) }) {
				passes = append(passes, p)
			}
		}
	}
	return passes
}

func (c Config) newPass(layer probe.Layer, size record.Size) *pass {
	plan := c.Plan
	p := &pass{failures: map[int]int{}, strikes: map[int]int{}, out: map[int]string{}, task: deputy.Task{
		Layer: layer.Name(), Size: size, Count: plan.Count, Duration: plan.Duration,
		Stamps: plan.Stamps, Timeout: plan.Timeout, DSCP: plan.DSCP, Settings: c.Settings,
	}}
	if plan.Count == 0 && plan.Duration == 0 {
		p.task.Count, p.task.Duration = min(max(defaultBytes/int(size+1), fewestByDefault), defaultCount), defaultTime
	}
	operations := []record.Operation{""}
	if operator, ok := layer.(probe.Operator); ok {
		operations = operator.Operations()
	} else if size = max(size, probe.HeaderSize); layer.Name() == record.Handshake {
		size = 0
	}
	for _, operation := range operations {
		p.series = append(p.series, seriesKey{layer.Name(), operation, size})
	}
	return p
}

// learn replaces the series that a pass was expected to yield by those of its
// first result. An operation may have a size of its own, and then only one pass keeps it.
func (c *coordinator) learn(p *pass, results []record.Pair) {
	p.series = nil
	for _, result := range results {
		key := seriesKey{p.task.Layer, result.Operation, result.Size}
		if !slices.ContainsFunc(c.passes, func(other *pass) bool { return other.worked && slices.Contains(other.series, key) }) {
			p.series = append(p.series, key)
		}
	}
	p.worked, p.over = true, len(p.series) == 0
}

// rows returns one pair's part of a step: a row for each series of the pass.
func (p *pass) rows(pair pairing, outcome deputy.Outcome) (rows []record.Pair) {
	for _, key := range p.series {
		row := record.Pair{Error: outcome.Error}
		if i := slices.IndexFunc(outcome.Pairs, func(r record.Pair) bool { return r.Operation == key.operation && r.Size == key.size }); i >= 0 {
			row = outcome.Pairs[i]
		} else if row.Error == "" {
			row.Error = "this pair ran another size or operation than the others"
		}
		row.Client, row.Server, row.Layer, row.Operation, row.Size = pair.client, pair.server, key.layer, key.operation, key.size
		rows = append(rows, row)
	}
	return rows
}

// score returns the nodes that a pair's outcome puts out of the pass. Without
// that, a node with a dead cable would cost a timeout in every step.
func (p *pass) score(pair pairing, failure string) (gaps []record.Gap) {
	ends := [2]int{pair.client, pair.server}
	sound := [2]bool{p.failures[ends[0]] == 0, p.failures[ends[1]] == 0}
	for i, n := range ends {
		if failure == "" {
			delete(p.failures, n)
			delete(p.strikes, n)
			continue
		}
		if p.failures[n]++; sound[1-i] {
			p.strikes[n]++
		}
		if p.strikes[n] == maxStrikes {
			p.out[n] = fmt.Sprintf("it failed with %d sound peers in a row, last: %s", maxStrikes, failure)
			gaps = append(gaps, record.Gap{Node: n, Reason: p.out[n], Layer: p.task.Layer, Size: p.series[0].size})
		}
	}
	return gaps
}

// giveUp ends a pass that no pair seems able to run.
func (p *pass) giveUp(failure string) []record.Skip {
	if p.worked || len(p.failures) < hopeless {
		return nil
	}
	p.over = true
	return []record.Skip{{Layer: p.task.Layer, Reason: fmt.Sprintf("at size %s no pair could run it: %s", units.Size(p.task.Size), failure)}}
}

// fresh returns the remarks that the pass has not made yet.
func (p *pass) fresh(remarks []string) (fresh []string) {
	for _, remark := range remarks {
		if remark = fmt.Sprintf("%.*s", maxReason, remark); len(p.remarks) < maxRemarks && !slices.Contains(p.remarks, remark) {
			p.remarks, fresh = append(p.remarks, remark), append(fresh, remark)
		}
	}
	return fresh
}
