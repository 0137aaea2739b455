package analysis

import (
	"iter"
	"math"
	"math/bits"
)

const (
	// With 512 buckets an octave, a bucket's middle is within 0.1% of all it holds.
	fineBits   = 9
	resolution = 1.0 / (2 << fineBits)
	pageSize   = 32
)

// histogram counts times that are not negative in log-linear buckets. A sweep
// needs thousands of them, so it allocates only the pages that it touches: a
// dense HdrHistogram of this precision takes 230 KB. The zero value is empty.
type histogram struct {
	pages    []*[pageSize]uint32
	count    int
	min, max int64
	sum      float64
}

// bucketOf numbers the buckets of a scale with 1<<subBits of them an octave.
func bucketOf(value int64, subBits int) int {
	shift := max(0, bits.Len64(uint64(value))-subBits-1)
	return shift<<subBits + int(value>>shift)
}

func middleOf(bucket int) float64 {
	shift := max(0, bucket>>fineBits-1)
	return float64(int64(bucket-shift<<fineBits)<<shift) + float64(int64(1)<<shift-1)/2
}

func (h *histogram) add(value int64) {
	if h.count == 0 || value < h.min {
		h.min = value
	}
	h.max = max(h.max, value)
	h.count++
	h.sum += float64(value)
	*h.counter(bucketOf(value, fineBits))++
}

func (h *histogram) counter(bucket int) *uint32 {
	page := bucket / pageSize
	if page >= len(h.pages) {
		h.pages = append(h.pages, make([]*[pageSize]uint32, page+1-len(h.pages))...)
	}
	if h.pages[page] == nil {
		h.pages[page] = new([pageSize]uint32)
	}
	return &h.pages[page][bucket%pageSize]
}

func (h *histogram) merge(other *histogram) {
	if other.count == 0 {
		return
	}
	if h.count == 0 || other.min < h.min {
		h.min = other.min
	}
	h.max = max(h.max, other.max)
	h.count += other.count
	h.sum += other.sum
	for bucket, count := range other.buckets() {
		*h.counter(bucket) += uint32(count)
	}
}

// buckets yields the occupied buckets in rising order, with their counts.
func (h *histogram) buckets() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i, page := range h.pages {
			if page == nil {
				continue
			}
			for j, count := range page {
				if count > 0 && !yield(i*pageSize+j, int(count)) {
					return
				}
			}
		}
	}
}

// quantile is the nearest-rank quantile of a histogram that is not empty.
func (h *histogram) quantile(q float64) float64 {
	// The small term keeps 0.99*1000 from rounding up to rank 991.
	rank := int(math.Ceil(q*float64(h.count) - 1e-6))
	for bucket, count := range h.buckets() {
		if rank -= count; rank <= 0 {
			return min(max(middleOf(bucket), float64(h.min)), float64(h.max))
		}
	}
	return float64(h.max)
}

func (h *histogram) statistic(s Statistic) float64 {
	if s == Mean {
		return h.sum / float64(h.count)
	}
	return h.quantile(s.quantile())
}
