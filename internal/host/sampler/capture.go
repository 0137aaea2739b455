package sampler

import (
	"github.com/rawlat/rawlat/rawlat/record"
)

// Capture is the samples from one Start to its Stop. It holds kernel addresses, and gives out only names.
type Capture struct {
	symbols *symbols
	head    record.Samples // without the samples themselves
	samples []rawSample    // in order of time
}

type rawSample struct {
	at          record.Stamp
	cpu, thread int
	chain       []uint64 // from the innermost call outwards
}

// Samples returns those that were taken at the wanted times. pairs has the measuring threads, by their ids.
func (c *Capture) Samples(wanted func(record.Stamp) bool, pairs map[int]int) *record.Samples {
	var named []record.Sample
	calls := map[record.Call]*record.Call{}
	for _, raw := range c.samples {
		if raw.at < c.head.From || raw.at > c.head.Until || !wanted(raw.at) {
			continue
		}
		pair, measuring := pairs[raw.thread]
		if !measuring {
			pair = record.NoPair
		}
		named = append(named, record.Sample{At: raw.at, CPU: raw.cpu, Pair: pair, Call: c.name(raw.chain, calls)})
	}
	samples := c.head
	samples.Set(named)
	c.head.Lost = 0 // they are counted once
	return &samples
}

// name returns a chain's innermost call. Equal calls are shared through known.
func (c *Capture) name(chain []uint64, known map[record.Call]*record.Call) (innermost *record.Call) {
	// A chain in the kernel begins with a marker that says so.
	const marker = 1
	for i := min(len(chain), marker+record.MaxCallDepth) - 1; i >= marker; i-- {
		address := chain[i]
		if i > marker {
			address-- // it is where the call returns to, which may lie in the next function
		}
		call := record.Call{Function: c.symbols.name(address), Caller: innermost}
		if known[call] == nil {
			known[call] = &call
		}
		innermost = known[call]
	}
	return innermost
}
