package fabric

import (
	"math"
	"math/rand/v2"
)

// A series may have millions of pairs, so they are put in order in linear time.

// nth returns the value that would be at index n if values were sorted, and shuffles them.
// It is Hoare's selection. The pivots are random so that no file can make it slow.
func nth(values []float64, n int) float64 {
	for low, high := 0, len(values)-1; low < high; {
		pivot := values[low+rand.IntN(high-low+1)]
		i, j := low, high
		for i <= j {
			for values[i] < pivot {
				i++
			}
			for values[j] > pivot {
				j--
			}
			if i <= j {
				values[i], values[j] = values[j], values[i]
				i, j = i+1, j-1
			}
		}
		if j < n {
			low = i
		}
		if n < i {
			high = j
		}
	}
	return values[n]
}

// sortByTime is a radix sort, for times that are not negative. The bits of such floats rise as they do.
func sortByTime[T any](items []T, timeOf func(T) float64) {
	const digitBits, digits = 8, 1 << 8
	var varying uint64
	for _, item := range items {
		varying |= math.Float64bits(timeOf(item)) ^ math.Float64bits(timeOf(items[0]))
	}
	from, to := items, make([]T, len(items))
	for shift := 0; shift < 64; shift += digitBits {
		if varying>>shift%digits == 0 { // as most are, in whole nanoseconds
			continue
		}
		digit := func(item T) uint64 { return math.Float64bits(timeOf(item)) >> shift % digits }
		var next [digits + 1]int // where the next item with each digit goes
		for _, item := range from {
			next[digit(item)+1]++
		}
		for d := range digits {
			next[d+1] += next[d]
		}
		for _, item := range from {
			d := digit(item)
			to[next[d]] = item
			next[d]++
		}
		from, to = to, from
	}
	copy(items, from)
}
