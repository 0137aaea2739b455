package mesh

import (
	"slices"
	"testing"
	"time"
)

func TestNoOneTrialSetsTheCostOfTheHooks(t *testing.T) {
	const failed = 0
	for name, c := range map[string]struct {
		pairs   int
		results []time.Duration
		clients []int
		want    time.Duration
	}{
		"two that agree":     {1, []time.Duration{90, 80}, []int{0, 0}, 80},
		"a busy moment":      {1, []time.Duration{340, 80, 90}, []int{0, 0, 0}, 90},
		"an odd node":        {4, []time.Duration{900, 80, 90}, []int{0, 2, 4}, 90},
		"a dead first pair":  {2, []time.Duration{failed, 340, 80}, []int{0, 2, 2}, 80},
		"the only pair dead": {1, []time.Duration{failed}, []int{0}, failed},
	} {
		pairs := []pairing{{0, 1}, {2, 3}, {4, 5}, {6, 7}}
		var clients []int
		step := middleTrial(pairs[:c.pairs], func(pair pairing) *time.Duration {
			clients = append(clients, pair.client)
			if result := c.results[len(clients)-1]; result != failed {
				return &result
			}
			return nil
		})
		if (step == nil) != (c.want == failed) || step != nil && *step != c.want || !slices.Equal(clients, c.clients) {
			t.Errorf("%s: the trials of %v give %v, want %v", name, clients, step, c.want)
		}
		if pairs[c.pairs%4].client != 2*(c.pairs%4) {
			t.Errorf("%s: the schedule has become %v", name, pairs)
		}
	}
}
