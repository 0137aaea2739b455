package watch

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Although there is always news, the polls stay within the budget.
func TestPaceKeepsItsBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cost := time.Duration(rapid.IntRange(100, 5000).Draw(t, "microseconds")) * time.Microsecond
		began := time.Unix(0, 0)
		now, used := began, time.Duration(0)
		p := newPace(now, used)
		for now.Sub(began) < 5*time.Minute {
			now, used = now.Add(cost), used+cost
			p.changed = now
			p.polled(now, used-cost, used)
			now = p.next()
		}
		if share := used.Seconds() / now.Sub(began).Seconds(); share < 0.015 || share > 0.021 {
			t.Fatalf("polling took %.3f of a CPU", share)
		}
	})
}
