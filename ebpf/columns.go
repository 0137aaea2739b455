package ebpf

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// column is the stamps of one place, and what they cost.
type column struct {
	record.Column
	hook record.Hook
}

// The layout of a stamp; see bpf/hook.h.
const (
	timeBits = int(stampStampLayoutSTAMP_TIME_BITS)
	costBits = int(stampStampLayoutSTAMP_COST_BITS)
	runsBits = int(stampStampLayoutSTAMP_RUNS_BITS)
	costUnit = time.Duration(stampStampLayoutSTAMP_COST_UNIT)
)

// unpack makes a column of one of the stamps that each slot holds.
func (w *watch) unpack(l leg, point record.Point, slots []stampSlot, stampOf func(*stampSlot) uint64) column {
	place := record.Place{Host: w.site.Role, Direction: l.direction, Point: point}
	c := column{record.Column{Place: place, Stamps: make([]record.Stamp, len(slots))}, record.Hook{Place: place}}
	now := probe.Now()
	costs := make([]uint16, 0, len(slots))
	for row := range slots {
		word := stampOf(&slots[row])
		if word == 0 {
			continue
		}
		// The word has only the low bits of the kernel's time, which wrap in three days.
		age := int64(w.clock.Kernel(now)<<(64-timeBits)-word&^(1<<(64-timeBits)-1)) >> (64 - timeBits)
		c.Stamps[row] = now - record.Stamp(age)
		costs = append(costs, uint16(word&(1<<(costBits+runsBits)-1)))
	}
	if len(costs) > 0 {
		c.hook.Before, c.hook.After = typicalCost(costs)
	}
	return c
}

// typicalCost averages the middle half of some stamps' costs. An interrupt that falls into a program is not its cost.
func typicalCost(costs []uint16) (before, after record.Cost) {
	slices.Sort(costs)
	middle := costs[len(costs)/4 : len(costs)-len(costs)/4]
	var units time.Duration
	for _, cost := range middle {
		units += time.Duration(cost >> runsBits)
	}
	after.Timed = units * costUnit / time.Duration(len(middle))
	// Each program is called and returns. Only the first call comes before the stamp.
	if runs := int(costs[len(costs)/2] & (1<<runsBits - 1)); runs > 0 {
		before.Untimed, after.Untimed = 1, 2*runs-1
	}
	return before, after
}

// addEarlier counts the programs that served each packet before its driver_in, which lie in the network.
func (c *column) addEarlier(slots []stampSlot) {
	var costs []uint16
	for _, slot := range slots {
		if slot.Other != 0 {
			costs = append(costs, uint16(slot.Earlier))
		}
	}
	if len(costs) > 0 {
		calls, rest := typicalCost(costs)
		c.hook.Before.Timed += rest.Timed
		c.hook.Before.Untimed += calls.Untimed + rest.Untimed
	}
}

// keep adds a column to what the watch returns.
func (w *watch) keep(c column) {
	w.stamps.Columns = append(w.stamps.Columns, c.Column)
	w.stamps.Hooks = append(w.stamps.Hooks, c.hook)
}
