package mesh

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/rdma/counter"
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
	// defaultTime ends a pair on a crawling link after its first round.
	defaultTime = 2 * time.Second

	// A node is left out of a pass once it has failed with maxStrikes peers in a row that were not failing themselves.
	maxStrikes = 3
	// A pass that has never worked is given up once this many nodes have failed in it.
	giveUpAfter = 6
	maxReported = 10 // warnings and notes of a pass
)

// pass is one series. All pairs of a step run the same pass, so that one pair's
// large messages never disturb another's small ones.
type pass struct {
	task       agent.Task
	series     seriesKey // under which its results are filed
	worked     bool      // some pair has been measured
	over       bool      // it was given up, or repeats another pass
	calibrated bool      // the cost of its hooks has been measured, or tried

	failures map[int]int    // of each node, since its last success
	strikes  map[int]int    // those failures in which the peer had no failure of its own
	out      map[int]string // nodes that are not tried again, and why
	unfit    []record.Gap   // those of out that had no port from the start, until a step has them
	pace     pace
	reported []string // warnings and notes
}

type seriesKey struct {
	layer     record.Layer
	operation record.Operation
	size      record.Size
	rail      string
}

func (c Config) passes() (passes []*pass) {
	sizes := slices.Compact(slices.Sorted(slices.Values(c.Plan.Sizes)))
	if len(sizes) == 0 {
		sizes = []record.Size{64}
	}
	for _, layer := range c.Plan.Layers {
		for _, operation := range probe.TraitsOf(layer).Operations {
			for _, size := range sizes {
				p := c.newPass(layer, operation, size)
				if !slices.ContainsFunc(passes, func(other *pass) bool { return other.series == p.series }) {
					passes = append(passes, p)
				}
			}
		}
	}
	return passes
}

// byDefault reports whether the mesh is free to choose how long a pair runs.
func (c Config) byDefault() bool { return c.Plan.Count == 0 && c.Plan.Duration == 0 }

func (c Config) newPass(layer probe.Layer, operation record.Operation, size record.Size) *pass {
	plan := c.Plan
	p := &pass{failures: map[int]int{}, strikes: map[int]int{}, out: map[int]string{}, pace: newPace(), task: agent.Task{
		Layer: layer.Name(), Operation: operation, Size: size, Count: plan.Count, Duration: plan.Duration,
		Stamps: plan.Stamps, Timeout: plan.Timeout, DSCP: plan.DSCP, Settings: c.Settings,
	}}
	if c.byDefault() {
		p.task.Count, p.task.Duration = min(max(defaultBytes/int(size+1), fewestByDefault), defaultCount), defaultTime
	}
	// Only an open flow knows its sizes. This forecast holds until learn has a result.
	if probe.TraitsOf(layer).NoMessage {
		size = 0
	} else if operation == "" {
		size = max(size, probe.HeaderSize)
	}
	p.series = seriesKey{layer: layer.Name(), operation: operation, size: size}
	return p
}

// learn takes a pass's size from its first result. A layer may round the
// size that was asked for, as an RDMA atomic does. Two passes can then turn out
// to be one series, and the later of them ends.
func (c *coordinator) learn(p *pass, size record.Size) {
	p.series.size = size
	p.over = c.passOf(p.series) != nil
	p.worked = !p.over
}

// passOf returns the pass that has yielded a series, or nil.
func (c *coordinator) passOf(series seriesKey) *pass {
	if i := slices.IndexFunc(c.passes, func(p *pass) bool { return p.worked && p.series == series }); i >= 0 {
		return c.passes[i]
	}
	return nil
}

// row returns a pair's entry in a step. What an agent sent is clipped, and cannot choose its own series.
func (p *pass) row(pair pairing, outcome agent.Outcome) record.Pair {
	row, key := record.Pair{Error: outcome.Error}, p.series
	if outcome.Pair != nil && outcome.Pair.Size == key.size {
		row = *outcome.Pair
		row.Error, row.Stamps = clip(row.Error), record.Source(clip(string(row.Stamps)))
	} else if outcome.Pair != nil {
		row.Error = "this pair ran another size than the others"
	}
	row.Rail = key.rail
	if row.Counters != nil {
		row.Counters = new(counter.Add(nil, *row.Counters...))
	}
	row.Client, row.Server = pair.client, pair.server
	row.Layer, row.Operation, row.Size = key.layer, key.operation, key.size
	return row
}

// score counts a pair's success or failure, and adds to the step's gaps a node that has failed
// too often. Otherwise a node with a dead cable would cost a timeout in every step.
func (p *pass) score(step *record.Step, pair pairing, failure string) {
	ends := [2]int{pair.client, pair.server}
	sound := [2]bool{p.failures[ends[0]] == 0, p.failures[ends[1]] == 0}
	for i, n := range ends {
		if failure == "" {
			delete(p.failures, n)
			delete(p.strikes, n)
			continue
		}
		p.failures[n]++
		if sound[1-i] {
			p.strikes[n]++
		}
		if p.strikes[n] == maxStrikes {
			p.out[n] = fmt.Sprintf("it failed with %d sound peers in a row, last: %s", maxStrikes, failure)
			step.Gaps = append(step.Gaps, record.Gap{
				Node: n, Reason: step.Codes.Add(notice.NodeFailing, p.out[n]),
				Layer: p.series.layer, Operation: p.series.operation, Size: p.series.size, Rail: p.series.rail,
			})
		}
	}
}

// giveUp ends a pass that no pair seems able to run.
func (p *pass) giveUp(failure string) []record.Skip {
	if p.worked || len(p.failures) < giveUpAfter {
		return nil
	}
	p.over = true
	what := cmp.Or(string(p.task.Operation), "it")
	if p.series.rail != "" {
		what += " on rail " + p.series.rail
	}
	reason := fmt.Sprintf("no pair could run %s at size %s: %s", what, units.Size(p.task.Size), failure)
	return []record.Skip{{Layer: p.task.Layer, Reason: reason}}
}

// passOn returns those of a pair's warnings or notes that the pass has not reported yet, and adds their
// codes to the step.
func (p *pass) passOn(step *record.Step, sentences []string, codes record.Codes) (fresh []string) {
	for _, sentence := range sentences {
		if clipped := clip(sentence); len(p.reported) < maxReported && !slices.Contains(p.reported, clipped) {
			p.reported = append(p.reported, clipped)
			fresh = append(fresh, step.Codes.Add(record.Code(clip(string(codes[sentence]))), clipped))
		}
	}
	return fresh
}
