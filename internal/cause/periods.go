package cause

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A period is found from the lags between slow exchanges, and not from their phases, since a task
// that sleeps between turns keeps no phase. A lag counts if a slow exchange follows another after
// it far more often than after the lags beside it. That comparison is what keeps bursts, the
// rounds and an open loop's own schedule from passing for periods.

// Period is one at which slow exchanges recur.
type Period struct {
	Period    stats.Nanos `json:"period_ns"`
	Exchanges int         `json:"exchanges"` // the slow ones that keep to it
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

// add takes a batch's stalls. open returns the verdict on a row that has no cause yet, or nil.
func (f *periodFinder) add(whole breakdown.Interval, rows int, open func(row int) *verdict) {
	var rtts, gaps []int64
	for row := 1; row < rows; row += 1 + rows/sampleRows {
		if whole.Stamped(row) && whole.From[row-1] != record.Missing {
			rtts, gaps = append(rtts, whole.At(row)), append(gaps, int64(whole.From[row]-whole.From[row-1]))
		}
	}
	if len(rtts) < 8 {
		return
	}
	median := stats.Median(rtts)
	slow := median + max(6*(median-rtts[len(rtts)/4]), median/50, min(median/2, 20e3))
	f.spacing = record.Stamp(max(stats.Median(gaps), 1))
	sending := sendingTime{from: math.MaxInt64}
	for row := 0; row < rows; row++ {
		if at := whole.From[row]; at > 0 {
			sending = sendingTime{min(sending.from, at), max(sending.to, at)}
		}
	}
	// Only a damaged file goes back in time, or has stamps whose sums overflow.
	last := len(f.sending) - 1
	if sending.to > 1<<60 || sending.from >= sending.to || last >= 0 && sending.to <= f.sending[last].to {
		return
	}
	if last >= 0 {
		sending.from = max(sending.from, f.sending[last].to)
	}
	f.sending = append(f.sending[max(0, len(f.sending)-maxStretches):], sending)
	isSlow := func(row int) bool {
		return row < rows && whole.Stamped(row) && whole.At(row) > slow && whole.From[row] > 0
	}
	for row := 0; row < rows; row++ {
		if !isSlow(row) {
			continue
		}
		first, slowest := row, row
		for ; isSlow(row + 1); row++ {
			if whole.At(row+1) > whole.At(slowest) {
				slowest = row + 1
			}
		}
		// The bands end at 8 us, 64 us and so on.
		band := min(max(bits.Len64(uint64(whole.At(slowest)-median)/1000)-1, 0)/3, bands-1)
		f.stalls[band] = append(f.stalls[band], stall{whole.From[first], row - first + 1, open(slowest)})
	}
	for band := range bands {
		if len(f.stalls[band]) >= stallsAtOnce {
			f.search(band)
		}
	}
}

// sampleRows is how many of a batch's exchanges its medians are taken from.
const sampleRows = 256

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
		exchanges += s.exchanges
		if s.open != nil {
			f.periodic(s.open)
		}
	}
	f.found = addPeriod(f.found, Period{stats.Nanos(l.length), exchanges}, float64(l.width)/2)
	return rest
}
