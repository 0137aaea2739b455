package sampler

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Capture is the samples from one Start to its Stop. It holds kernel addresses, and gives out only names.
type Capture struct {
	symbols *symbols
	head    record.Samples // without the samples themselves
	stopped record.Stamp   // which is after head.Until if room or time ran out
	samples []rawSample    // in order of time
}

type rawSample struct {
	at            record.Stamp
	timer, thread int
	chain         []uint64 // from the innermost call outwards
}

// Stretch is a span of time, with both its ends.
type Stretch struct{ From, To record.Stamp }

// Samples returns those that lie in any of some stretches, which it sorts. threads has the id of each pair's
// measuring thread.
func (c *Capture) Samples(wanted []Stretch, threads []int) *record.Samples {
	slices.SortFunc(wanted, func(a, b Stretch) int { return cmp.Compare(a.From, b.From) })
	coded := c.head
	coded.Lost = c.lostIn(wanted)
	halt := 2 * record.Stamp(coded.Cost) // a sample just before a stretch holds its CPU up within it
	var named []record.Sample
	calls := map[record.Call]*record.Call{}
	for _, raw := range c.samples {
		for len(wanted) > 0 && wanted[0].To < raw.at {
			wanted = wanted[1:]
		}
		if len(wanted) > 0 && max(wanted[0].From-halt, coded.From) <= raw.at && raw.at <= coded.Until {
			pair := slices.Index(threads, raw.thread) // record.NoPair if it is not there
			named = append(named,
				record.Sample{At: raw.at, Timer: raw.timer, Pair: pair, Call: c.name(raw.chain, calls)})
		}
	}
	coded.Set(named)
	return &coded
}

// lostIn returns how many samples the stretches lack because the sampling ended early.
// The kernel's own count would come only with the next sample that it had room for.
func (c *Capture) lostIn(sorted []Stretch) (lost int) {
	var missed time.Duration
	reached := c.head.Until
	for _, s := range sorted {
		if to := min(s.To, c.stopped); to > max(s.From, reached) {
			missed, reached = missed+time.Duration(to-max(s.From, reached)), to
		}
	}
	for _, timer := range c.head.Timers {
		lost += int(missed / timer.Period)
	}
	return lost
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
