package agent

import (
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// hookCost follows the entries of one task. It measures what a step of the hooks costs, and
// applies what an earlier task measured, since a pair of a mesh has no bare rounds of its own.
type hookCost struct {
	known      *time.Duration
	series     record.Series
	instrument breakdown.Instrument
}

func (h *hookCost) handle(entry record.Entry) {
	if entry.Header != nil && len(entry.Header.Series) > 0 {
		h.series = entry.Header.Series[0]
	}
	if entry.Round == nil {
		return
	}
	for i := range entry.Round.Batches {
		batch := &entry.Round.Batches[i]
		if h.known == nil {
			h.instrument.Add(breakdown.NewLayout(&h.series, batch), batch, entry.Round.Instrumented)
			continue
		}
		step := *h.known
		if disproves(breakdown.NewLayout(&h.series, batch), batch.Sent, step) {
			step = 0
		}
		timed := func(c record.Cost) record.Cost {
			return record.Cost{Timed: c.Timed + time.Duration(c.Untimed)*step}
		}
		for k, hook := range batch.Hooks {
			batch.Hooks[k].Before, batch.Hooks[k].After = timed(hook.Before), timed(hook.After)
		}
	}
}

// disproves reports whether some exchange took no longer than its hooks alone would, if each step cost so much.
// The trial that measured the step then met a busy moment.
func disproves(l *breakdown.Layout, rows int, step time.Duration) bool {
	cost := l.Cost()
	hooks := cost.Timed + time.Duration(cost.Untimed)*step
	for row := range rows {
		if l.Whole.Stamped(row) && time.Duration(l.Whole.At(row)) <= hooks {
			return true
		}
	}
	return false
}

// step returns what the task's bare rounds showed, or nil if it had none.
func (h *hookCost) step() *time.Duration {
	cost := h.instrument.Cost()
	if !cost.Placed || !cost.Measured.Known() {
		return nil
	}
	return new(cost.Step.Value.Duration())
}
