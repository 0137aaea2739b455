package fabric

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestLinearOrderingAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		// Narrow ranges make ties, and wide ones use every digit.
		values, bits := make([]float64, random.IntN(200)), random.IntN(64)
		for i := range values {
			values[i] = float64(random.Int64N(math.MaxInt64>>bits | 1))
		}
		want, got := slices.Sorted(slices.Values(values)), slices.Clone(values)
		if sortByTime(got, func(value float64) float64 { return value }); !slices.Equal(got, want) {
			t.Fatalf("%v is sorted as %v", values, got)
		}
		if got := median(slices.Clone(values)); got != quantile(want, 0.5) {
			t.Fatalf("the median of %v is not %v", want, got)
		}
		if len(values) > 0 {
			n := random.IntN(len(values))
			if got := nth(values, n); got != want[n] || !slices.Equal(slices.Sorted(slices.Values(values)), want) {
				t.Fatalf("value %d of %v is not %v, or it has left %v", n, want, got, values)
			}
		}
	}
}
