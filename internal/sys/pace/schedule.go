package pace

import (
	"math"
	"sync"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// schedule is the due times of an open loop: those that a batch lists, or a steady loop's endless ones.
type schedule struct {
	origin record.Stamp // missing until the warm-up is over
	offset float64      // of the next send from the origin, in nanoseconds

	listed []time.Duration
	passed int

	gap     float64
	factors *[quantiles]float64 // nil for even gaps
	random  uint64
}

// A timed loop cannot call package math, so a Poisson gap is drawn from a table.
const quantiles = 1 << 12

var exponential = sync.OnceValue(func() *[quantiles]float64 {
	var table [quantiles]float64
	// Each entry is the mean of its share of the distribution, so the table's own mean is exactly 1.
	beyond := func(share float64) float64 {
		if share == 0 {
			return 0
		}
		return share * (1 - math.Log(share))
	}
	for i := range table {
		table[i] = quantiles * (beyond(float64(i+1)/quantiles) - beyond(float64(i)/quantiles))
	}
	return &table
})

func newSchedule(b *probe.Batch) schedule {
	if len(b.Due) > 0 {
		return schedule{listed: b.Due, offset: float64(b.Due[0])}
	}
	// A random phase keeps several pairs from sending in step.
	s := schedule{gap: b.Live.Gap, random: b.Live.Seed | 1, offset: b.Live.Gap * float64(b.Live.Seed>>11) / (1 << 53)}
	if b.Live.Poisson {
		s.factors = exponential()
	}
	return s
}

//go:nosplit
func (s *schedule) advance() {
	s.passed++
	switch {
	case s.passed < len(s.listed):
		s.offset = float64(s.listed[s.passed])
	case s.factors == nil:
		s.offset += s.gap
	default:
		// Marsaglia's xorshift64.
		s.random ^= s.random << 13
		s.random ^= s.random >> 7
		s.random ^= s.random << 17
		s.offset += s.gap * s.factors[s.random>>32%quantiles]
	}
}
