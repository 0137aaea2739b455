package record

import (
	"errors"
	"slices"
	"time"
)

// Hook is what stamping one place cost a typical exchange of a batch. The analysis takes
// Before out of the segment that ends at the place, and After out of the one that begins there.
type Hook struct {
	Place
	Before Cost `json:"before,omitzero"`
	After  Cost `json:"after,omitzero"`
}

// Cost is the part of a hook that lies on one side of its stamp.
type Cost struct {
	// Timed is what the host measured directly, such as the time within a BPF program.
	Timed time.Duration `json:"timed_ns,omitempty"`
	// Untimed counts the steps that nothing can time from within, such as the kernel's call of a BPF
	// program and its return. They share what the bare rounds show to be left of the hooks' cost.
	Untimed int `json:"untimed,omitempty"`
}

// Plus returns the sum of two costs.
func (c Cost) Plus(other Cost) Cost { return Cost{c.Timed + other.Timed, c.Untimed + other.Untimed} }

// Limits far above any real hook, which keep the sums of a damaged file in range.
const (
	maxHooks   = 512
	maxTimed   = time.Second
	maxUntimed = 1 << 16
)

// Possible reports whether a hook's costs are within the limits of a result file.
func (h Hook) Possible() bool { return h.Before.possible() && h.After.possible() }

func (c Cost) possible() bool {
	return 0 <= c.Timed && c.Timed <= maxTimed && 0 <= c.Untimed && c.Untimed <= maxUntimed
}

func checkHooks(hooks []Hook) error {
	if len(hooks) > maxHooks || slices.ContainsFunc(hooks, func(h Hook) bool { return !h.Possible() }) {
		return errors.New("its hooks have costs that no run has")
	}
	return nil
}
