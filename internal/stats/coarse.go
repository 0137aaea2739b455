package stats

import (
	"math"
	"time"
)

const coarseBits = 5 // 32 buckets an octave

// CoarseBucket numbers times by buckets that are 2 to 3% wide.
func CoarseBucket(value int64) int { return bucketOn(value, coarseBits) }

// CoarseHistogram counts times by CoarseBucket, in so little memory that a series can have hundreds.
type CoarseHistogram struct {
	first  int // the bucket of counts[0]
	counts []uint32
	total  int
}

// Add counts one time. Times over an hour count as an hour.
func (h *CoarseHistogram) Add(t time.Duration) { h.add(CoarseBucket(int64(min(t, time.Hour))), 1) }

// Merge adds the counts of another histogram.
func (h *CoarseHistogram) Merge(other *CoarseHistogram) {
	for i, count := range other.counts {
		h.add(other.first+i, count)
	}
}

func (h *CoarseHistogram) add(bucket int, count uint32) {
	switch {
	case h.counts == nil:
		h.first, h.counts = bucket, []uint32{0}
	case bucket < h.first:
		h.first, h.counts = bucket, append(make([]uint32, h.first-bucket), h.counts...)
	case bucket >= h.first+len(h.counts):
		h.counts = append(h.counts, make([]uint32, bucket+1-h.first-len(h.counts))...)
	}
	h.counts[bucket-h.first] += count
	h.total += int(count)
}

// Quantile takes the times in a bucket to be spread evenly over it.
func (h *CoarseHistogram) Quantile(q float64) Nanos {
	rank := q * float64(h.total)
	for i, count := range h.counts {
		if count > 0 && rank <= float64(count) {
			bucket := h.first + i
			shift := max(0, bucket>>coarseBits-1)
			return Nanos(math.Ldexp(float64(bucket-shift<<coarseBits)+rank/float64(count), shift))
		}
		rank -= float64(count)
	}
	return Unknown
}
