package stats

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

const (
	fineBits = 9 // 512 buckets an octave
	pageSize = 32
)

// Resolution is how far a bucket's middle may be from a time that it holds, as a share: 0.1%.
const Resolution = 1.0 / (2 << fineBits)

// Histogram counts times that are not negative in log-linear buckets. A sweep
// needs thousands of them, so it allocates only the pages that it touches: a
// dense HdrHistogram of this precision takes 230 KB. The zero value is empty.
type Histogram struct {
	pages    []*[pageSize]uint32
	Count    int
	min, Max int64
	sum      float64
}

// bucketOn numbers the buckets of a scale with 1<<subBits of them an octave.
func bucketOn(value int64, subBits int) int {
	shift := max(0, bits.Len64(uint64(value))-subBits-1)
	return shift<<subBits + int(value>>shift)
}

// Bucket returns the bucket of a Histogram in which a time is counted.
func Bucket(value int64) int { return bucketOn(value, fineBits) }

// BucketMiddle returns the time that stands for all those in a bucket.
func BucketMiddle(bucket int) float64 {
	shift := max(0, bucket>>fineBits-1)
	return float64(int64(bucket-shift<<fineBits)<<shift) + float64(int64(1)<<shift-1)/2
}

// Add counts one time.
func (h *Histogram) Add(value int64) {
	if h.Count == 0 || value < h.min {
		h.min = value
	}
	h.Max = max(h.Max, value)
	h.Count++
	h.sum += float64(value)
	*h.counter(Bucket(value))++
}

func (h *Histogram) counter(bucket int) *uint32 {
	page := bucket / pageSize
	if page >= len(h.pages) {
		h.pages = append(h.pages, make([]*[pageSize]uint32, page+1-len(h.pages))...)
	}
	if h.pages[page] == nil {
		h.pages[page] = new([pageSize]uint32)
	}
	return &h.pages[page][bucket%pageSize]
}

// Merge adds the counts of another histogram.
func (h *Histogram) Merge(other *Histogram) {
	if other.Count == 0 {
		return
	}
	if h.Count == 0 || other.min < h.min {
		h.min = other.min
	}
	h.Max = max(h.Max, other.Max)
	h.Count += other.Count
	h.sum += other.sum
	for bucket, count := range other.Buckets() {
		*h.counter(bucket) += uint32(count)
	}
}

// Buckets yields the occupied buckets in rising order, with their counts.
func (h *Histogram) Buckets() iter.Seq2[int, int] {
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

// Quantile is the nearest-rank quantile of a histogram that is not empty.
func (h *Histogram) Quantile(q float64) float64 {
	// The small term keeps 0.99*1000 from rounding up to rank 991.
	rank := int(math.Ceil(q*float64(h.Count) - 1e-6))
	for bucket, count := range h.Buckets() {
		if rank -= count; rank <= 0 {
			return min(max(BucketMiddle(bucket), float64(h.min)), float64(h.Max))
		}
	}
	return float64(h.Max)
}

// Statistic returns one statistic of a histogram that is not empty, however few times it holds.
func (h *Histogram) Statistic(s Statistic) float64 {
	if s == Mean {
		return h.sum / float64(h.Count)
	}
	return h.Quantile(s.Quantile())
}

// CountBelow returns how many of the times are under a limit.
func (h *Histogram) CountBelow(limit float64) (below int) {
	for bucket, count := range h.Buckets() {
		if BucketMiddle(bucket) >= limit {
			break
		}
		below += count
	}
	return below
}

// Median returns the median of some values, and leaves them sorted.
func Median(values []int64) int64 {
	slices.Sort(values)
	return values[len(values)/2]
}
