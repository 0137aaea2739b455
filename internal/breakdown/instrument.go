package breakdown

import (
	"time"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Instrument measures what the hooks add to the round trips of one series. The hooks time much of that
// themselves. The rest is what an instrumented round then still takes longer than the bare ones on
// either side of it. The zero value is empty.
type Instrument struct {
	// Sums over the instrumented exchanges of batches that have hooks.
	exchanges, timed, steps float64
	// The same, of those hooks alone that time themselves and have untimed steps too.
	programTime, programSteps float64

	// A stretch is some neighbouring batches of one kind. medians has those of the current one.
	instrumented bool
	medians      []float64
	// The medians of the latest bare stretch and of the instrumented one since; nil where there was none.
	bare, pending *float64
	rest          stats.Paired
}

const (
	fewestForMedian = 5
	longestStretch  = 64 // batches
	// slowStep bounds an untimed step of hooks that time nothing, as socket timestamps do.
	slowStep = 400 * time.Nanosecond
)

// Add takes a batch.
func (m *Instrument) Add(l *Layout, batch *record.Batch, instrumented bool) {
	cost, rows := l.Cost(), float64(batch.Sent)
	if len(l.hooks) > 0 {
		m.exchanges += rows
		m.timed += rows * float64(cost.Timed)
		m.steps += rows * float64(cost.Untimed)
	}
	for _, hook := range l.hooks {
		if own := hook.Before.Plus(hook.After); own.Timed > 0 && own.Untimed > 0 {
			m.programTime += rows * float64(own.Timed)
			m.programSteps += rows * 2
		}
	}
	// From the send and not from when it was due, since a stall of the prober is no cost of the hooks.
	trip := Interval{From: l.columns.At(record.Prober, record.Request, record.UserSend), To: l.Whole.To}
	median, ok := trip.Median(batch.Sent, fewestForMedian)
	if !ok {
		return
	}
	if instrumented != m.instrumented || len(m.medians) == longestStretch {
		m.endStretch()
	}
	m.instrumented, m.medians = instrumented, append(m.medians, median-float64(cost.Timed))
}

func (m *Instrument) endStretch() {
	if len(m.medians) == 0 {
		return
	}
	median := stats.Midmean(m.medians)
	m.medians = m.medians[:0]
	switch {
	case m.instrumented:
		m.pending = &median
		return
	case m.pending != nil && m.bare != nil:
		m.rest.Add(*m.pending - (*m.bare+median)/2) // which cancels a steady drift
	case m.pending != nil:
		m.rest.Add(*m.pending - median)
	}
	m.bare, m.pending = &median, nil
}

// Cost is what the hooks add to a typical exchange.
type Cost struct {
	// Placed means that the file says where the hooks lie. Without that, only Measured is known.
	Placed bool
	// Timed is what the hooks timed of themselves.
	Timed stats.Nanos
	// Step is the cost of one of their untimed steps, and Steps how many an exchange has.
	Step  stats.Estimate
	Steps stats.Nanos
	// Measured is the whole cost as the bare rounds alone show it. On a noisy path that is vague, and may be negative.
	Measured stats.Estimate
}

// Total returns the whole cost. It is unknown unless the hooks are Placed.
func (c Cost) Total() stats.Estimate {
	if !c.Placed {
		return stats.Exactly(stats.Unknown)
	}
	return c.Step.Scaled(c.Steps, c.Timed)
}

// Deductible returns what to take out of an instrumented round trip, given the bare median. Where the hooks
// are not Placed that is what the bare rounds show, unless the path's noise could as well explain it.
func (c Cost) Deductible(bare stats.Nanos) stats.Estimate {
	switch {
	case c.Placed:
		return c.Total()
	case !c.Measured.Known() || !bare.Known() || c.Measured.Low <= 0:
		return stats.Exactly(0)
	}
	return stats.Exactly(min(max(c.Measured.Value, 0), bare))
}

// Without returns a batch's round trip with the hooks taken out, by what is known of them so far.
func (m *Instrument) Without(l *Layout) Interval {
	cost := l.Cost()
	if cost.Untimed == 0 {
		return l.Whole.Less(stats.Nanos(cost.Timed))
	}
	return l.Whole.Less(stats.Nanos(cost.Timed) + stats.Nanos(cost.Untimed)*m.Cost().Step.Value)
}

// Cost returns the cost by the batches so far.
func (m *Instrument) Cost() Cost {
	ended := *m
	ended.rest = m.rest.Clone()
	return ended.finish()
}

func (m *Instrument) finish() Cost {
	m.endStretch()
	if m.pending != nil && m.bare != nil {
		m.rest.Add(*m.pending - *m.bare)
	}
	rest := m.rest.Middle()
	if m.exchanges == 0 {
		return Cost{Measured: rest}
	}
	c := Cost{Placed: true, Timed: stats.Nanos(m.timed / m.exchanges), Steps: stats.Nanos(m.steps / m.exchanges)}
	c.Measured = rest.Scaled(1, c.Timed)
	if c.Steps == 0 {
		// The packets of a long message pass hooks that stamp none of them.
		if rest.Low > 0 {
			c.Step, c.Steps = rest, 1
		}
		return c
	}
	// A path's own noise may dwarf the hooks, and must not be taken out of the stack. Calling a program
	// and returning from it take no longer than twice its run, unless the bare rounds prove otherwise.
	most := stats.Nanos(slowStep)
	if m.programSteps > 0 {
		most = stats.Nanos(2 * m.programTime / m.programSteps)
	}
	step := rest.Scaled(1/c.Steps, 0)
	if step.Low > most/2 {
		most *= 4
	}
	c.Step = step.Within(0, most)
	return c
}
