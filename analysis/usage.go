package analysis

import (
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// usage sums what one host's threads used, in the batches of one kind that say so.
type usage struct {
	// counted is of the batches whose exchanges were counted beside the time, and shared of the others.
	counted, shared  record.Usage
	sent, sharedSent int
	sharedElapsed    time.Duration
}

func (u usage) plus(used record.Usage, batch *record.Batch) usage {
	u.sent += batch.Sent
	if used.Exchanges > 0 {
		u.counted = u.counted.Plus(used)
	} else {
		u.shared = u.shared.Plus(used)
		u.sharedSent += batch.Sent
		u.sharedElapsed += batch.Elapsed
	}
	return u
}

// usageGatherer works out what an exchange costs each host.
type usageGatherer struct {
	bare, instrumented map[record.Role]usage
}

func (g *usageGatherer) add(batch *record.Batch, instrumented bool) {
	if g.bare == nil {
		g.bare, g.instrumented = map[record.Role]usage{}, map[record.Role]usage{}
	}
	sums := g.bare
	if instrumented {
		sums = g.instrumented
	}
	for _, role := range []record.Role{record.Prober, record.Reflector} {
		if used := batch.Usage[role]; used.Wall > 0 && used.CPU >= 0 {
			sums[role] = sums[role].plus(used, batch)
		}
	}
}

// finish sets a series' CPU time. It is that of the bare rounds, since hooks run on the measuring threads.
func (g *usageGatherer) finish(s *Series) {
	sums := g.bare
	if sums[record.Prober].sent == 0 {
		sums = g.instrumented
	}
	for role, sum := range sums {
		if sum.sent == 0 {
			continue
		}
		if s.CPU == nil {
			s.CPU, s.CPUWithHooks = map[record.Role]Nanos{}, g.bare[record.Prober].sent == 0
		}
		s.CPU[role] = sum.perExchange(max(s.Conditions.Pairs, 1))
		if s.Conditions.Wait == record.BusyPoll {
			if s.Polled == nil {
				s.Polled = map[record.Role]float64{}
			}
			all := sum.counted.Plus(sum.shared)
			s.Polled[role] = float64(all.Polled) / float64(sum.sent+max(all.Warmup, 0))
		}
	}
}

// perExchange gives exchanges that were not counted the threads' usual share of the time that they took up.
func (u usage) perExchange(pairs int) Nanos {
	cpu := float64(u.counted.CPU)
	if u.shared.Wall > 0 {
		cpu += float64(u.shared.CPU) / float64(u.shared.Wall) * float64(u.sharedElapsed) * float64(pairs)
	}
	return Nanos(cpu / float64(u.counted.Exchanges+u.sharedSent))
}
