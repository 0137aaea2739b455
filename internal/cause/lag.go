package cause

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// lag is the evidence for one period.
type lag struct {
	length, width record.Stamp
	share         float64 // of the stalls that another follows after it
}

// bestLag returns the shortest lag that is about as good as any: a period's multiples are as good as itself.
func (f *periodFinder) bestLag(stalls []stall, thorough bool) (lag, bool) {
	var lengths []record.Stamp
	for _, known := range f.found {
		lengths = append(lengths, record.Stamp(known.Period))
	}
	longest := record.Stamp(0)
	for _, s := range f.sending {
		longest = max(longest, s.to-s.from)
	}
	// A window and its two neighbours must fit into one batch.
	most := min(float64(longest)/3/lagTolerance, float64(stalls[len(stalls)-1].at-stalls[0].at)/fewestRepeats)
	for length := max(4*float64(f.spacing), 20e3); thorough && length < most; length *= 1 + lagTolerance/2 {
		lengths = append(lengths, record.Stamp(length))
	}
	var good []lag
	best := 0.0
	for _, length := range lengths {
		if l, ok := f.test(stalls, length); ok {
			good, best = append(good, l), max(best, l.share)
		}
	}
	if len(good) == 0 {
		return lag{}, false
	}
	strong := slices.DeleteFunc(slices.Clone(good), func(l lag) bool { return l.share < 0.6*best })
	shortest := slices.MinFunc(strong, func(a, b lag) int { return cmp.Compare(a.length, b.length) })
	// Two periods in one band both recur at a common multiple, which is then better than either.
	parts := slices.DeleteFunc(good, func(l lag) bool {
		times := float64(shortest.length) / float64(l.length)
		return times < 1.5 || math.Abs(times/math.Round(times)-1) > lagTolerance
	})
	if len(parts) > 0 {
		shortest = slices.MaxFunc(parts, func(a, b lag) int { return cmp.Compare(a.share, b.share) })
	}
	return f.centre(stalls, f.centre(stalls, shortest)), true
}

// widthAt is a whole number of spacings, so that every window holds as many sends of a fixed schedule.
func (f *periodFinder) widthAt(length record.Stamp) record.Stamp {
	spacings := record.Stamp(math.Ceil(lagTolerance * float64(length) / float64(f.spacing)))
	if length >= 4*flanks*f.spacing {
		spacings = max(spacings, 2)
	}
	return max(spacings, 1) * f.spacing
}

// within returns the index of a stall in the window around a time, or -1.
func within(stalls []stall, at, width record.Stamp) int {
	from := at - width/2
	i, _ := slices.BinarySearchFunc(stalls, from, func(s stall, at record.Stamp) int { return cmp.Compare(s.at, at) })
	if i < len(stalls) && stalls[i].at < from+width {
		return i
	}
	return -1
}

// test compares the window at a lag with those beside it, wherever exchanges were being sent in them.
func (f *periodFinder) test(stalls []stall, length record.Stamp) (lag, bool) {
	l := lag{length: length, width: f.widthAt(length)}
	sides := min(flanks, int(length/l.width-1)/2)
	var hits, tries, besideHits, besideTries float64
	previous, next, batch := record.Missing, 0, 0
	for _, s := range stalls {
		// A burst counts once.
		if s.at-previous < 2*l.width {
			continue
		}
		previous = s.at
		middle := s.at + length - l.width/2
		for batch < len(f.sending) && f.sending[batch].to < middle+2*l.width {
			batch++
		}
		if batch == len(f.sending) || f.sending[batch].from > middle-l.width {
			continue
		}
		for next < len(stalls) && stalls[next].at < middle-record.Stamp(sides)*l.width {
			next++
		}
		for side, i := -sides, next; side <= sides; side++ {
			from := middle + record.Stamp(side)*l.width
			for i < len(stalls) && stalls[i].at < from {
				i++
			}
			hit := 0.0
			if i < len(stalls) && stalls[i].at < from+l.width {
				hit = 1
			}
			if side == 0 {
				hits, tries = hits+hit, tries+1
			} else if from >= f.sending[batch].from && from+l.width <= f.sending[batch].to {
				besideHits, besideTries = besideHits+hit, besideTries+1
			}
		}
	}
	if hits < fewestRepeats || besideTries == 0 || hits/tries < max(0.15, 2.5*besideHits/besideTries) {
		return l, false
	}
	l.share = hits/tries - besideHits/besideTries
	// Were the lag like its neighbours, each hit would fall into its window by that window's share of the tries.
	chance := distuv.Binomial{N: hits + besideHits, P: besideTries / (tries + besideTries)}.CDF(besideHits)
	return l, chance < byChance
}

// centre moves a lag to the mean of those in a slightly wider window.
func (f *periodFinder) centre(stalls []stall, l lag) lag {
	var lags []int64
	for _, s := range stalls {
		if i := within(stalls, s.at+l.length, l.width*3/2); i >= 0 {
			lags = append(lags, int64(stalls[i].at-s.at))
		}
	}
	if len(lags) == 0 {
		return l
	}
	median, sum, count := stats.Median(lags), 0.0, 0.0
	for _, one := range lags {
		if max(one-median, median-one) <= int64(f.spacing)*3/2+median/200 {
			sum, count = sum+float64(one), count+1
		}
	}
	l.length = record.Stamp(sum / count)
	return l
}
