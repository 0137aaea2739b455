package analysis

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/rawlat/rawlat/rawlat/record"
)

// A period is found from the lags between slow exchanges, and not from their phases, since a task
// that sleeps between turns keeps no phase. A lag counts if a slow exchange follows another after
// it far more often than after the lags beside it. That comparison is what keeps bursts, the
// rounds and an open loop's own schedule from passing for periods.

// Period is one at which slow exchanges recur.
type Period struct {
	Period    Nanos `json:"period_ns"`
	Exchanges int   `json:"exchanges"` // the slow ones that keep to it
}

const (
	bands         = 6   // of stalls by their length, so that frequent short ones hide no rare long ones
	stallsAtOnce  = 512 // of one band
	maxStretches  = 4096
	maxPeriods    = 8
	lagTolerance  = 0.04 // the width of a lag's window, as a share of the lag
	flanks        = 4    // windows on each side
	fewestRepeats = 6
	// byChance is how unlikely a lag's count must be. A search tries some hundreds of lags.
	byChance = 1e-7
)

// stall is a slow exchange, or several in a row.
type stall struct {
	at        record.Stamp
	exchanges int
	// open is the slowest of them, if a period would be its only explanation.
	open *verdict
}

// sendingTime is a time in which exchanges were being sent.
type sendingTime struct{ from, to record.Stamp }

// periodFinder looks through one series' stalls, a bounded number at a time.
type periodFinder struct {
	stalls   [bands][]stall
	searches [bands]int
	sending  []sendingTime // in order
	spacing  record.Stamp  // between one pair's sends
	found    []Period
	periodic func(*verdict) // is told of each open verdict that keeps to a period
}

// add takes a batch's stalls. Its open verdicts are by row.
func (f *periodFinder) add(whole interval, rows int, open map[int]*verdict) {
	var rtts, gaps []int64
	for row := 1; row < rows; row += 1 + rows/sampleRows {
		if whole.stamped(row) && whole.from[row-1] != record.Missing {
			rtts, gaps = append(rtts, whole.at(row)), append(gaps, int64(whole.from[row]-whole.from[row-1]))
		}
	}
	if len(rtts) < 8 {
		return
	}
	median := sortedMedian(rtts)
	slow := median + max(6*(median-rtts[len(rtts)/4]), median/50, min(median/2, 20e3))
	f.spacing = record.Stamp(max(sortedMedian(gaps), 1))
	sending := sendingTime{from: math.MaxInt64}
	for row := 0; row < rows; row++ {
		if at := whole.from[row]; at > 0 {
			sending = sendingTime{min(sending.from, at), max(sending.to, at)}
		}
	}
	// Only a damaged file goes back in time, or has stamps whose sums overflow.
	if last := len(f.sending) - 1; sending.to > 1<<60 || sending.from >= sending.to || last >= 0 && sending.to <= f.sending[last].to {
		return
	} else if last >= 0 {
		sending.from = max(sending.from, f.sending[last].to)
	}
	f.sending = append(f.sending[max(0, len(f.sending)-maxStretches):], sending)
	isSlow := func(row int) bool {
		return row < rows && whole.stamped(row) && whole.at(row) > slow && whole.from[row] > 0
	}
	for row := 0; row < rows; row++ {
		if !isSlow(row) {
			continue
		}
		first, slowest := row, row
		for ; isSlow(row + 1); row++ {
			if whole.at(row+1) > whole.at(slowest) {
				slowest = row + 1
			}
		}
		// The bands end at 8 us, 64 us and so on.
		band := min(max(bits.Len64(uint64(whole.at(slowest)-median)/1000)-1, 0)/3, bands-1)
		f.stalls[band] = append(f.stalls[band], stall{whole.from[first], row - first + 1, open[slowest]})
	}
	for band := range bands {
		if len(f.stalls[band]) >= stallsAtOnce {
			f.search(band)
		}
	}
}

// sampleRows is how many of a batch's exchanges its medians are taken from.
const sampleRows = 256

// sortedMedian sorts the values.
func sortedMedian(values []int64) int64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func (f *periodFinder) finish() []Period {
	for band := range bands {
		f.search(band)
	}
	return append([]Period{}, f.found...)
}

// search takes one period after another out of a band's stalls, and empties the band.
func (f *periodFinder) search(band int) {
	stalls := f.stalls[band]
	slices.SortStableFunc(stalls, func(a, b stall) int { return cmp.Compare(a.at, b.at) })
	// A long run mostly meets the same periods again, and trying those takes a hundredth of the time.
	thorough := f.searches[band] < 4 || f.searches[band]%32 == 0
	for range 3 {
		if len(stalls) <= fewestRepeats {
			break
		}
		best, ok := f.bestLag(stalls, thorough)
		if !ok {
			break
		}
		stalls = f.take(stalls, best)
	}
	f.stalls[band], f.searches[band] = nil, f.searches[band]+1
}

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
	median, sum, count := sortedMedian(lags), 0.0, 0.0
	for _, one := range lags {
		if max(one-median, median-one) <= int64(f.spacing)*3/2+median/200 {
			sum, count = sum+float64(one), count+1
		}
	}
	l.length = record.Stamp(sum / count)
	return l
}

// take counts the stalls that keep to a lag, and returns the others.
func (f *periodFinder) take(stalls []stall, l lag) (rest []stall) {
	exchanges := 0
	width := min(l.width*3/2, l.length/4)
	for _, s := range stalls {
		// A turn may fall between two exchanges, or into another band. One neighbour that is further off may be chance.
		score := 0
		for turns, weight := range []int{1, 1, 2, 0, 2, 1, 1} {
			if weight > 0 && within(stalls, s.at+record.Stamp(turns-3)*l.length, width) >= 0 {
				score += weight
			}
		}
		if score < 2 {
			rest = append(rest, s)
			continue
		}
		if exchanges += s.exchanges; s.open != nil {
			f.periodic(s.open)
		}
	}
	f.found = addPeriod(f.found, Period{Nanos(l.length), exchanges}, float64(l.width)/2)
	return rest
}
