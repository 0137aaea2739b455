package breakdown

import (
	"math"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// Ethernet allows each clock 100 ppm. Far beyond that, something else than a rate is at work.
	maxRateError = 1000e-6
	// A rate is taken from at least the first and at most the second of these numbers of slopes.
	fewestSlopes, mostSlopes = 20, 1000
)

// alignRates puts every clock on the prober's rate, as far as the stamps show the rates. Adapters'
// clocks run free, and the wire is the difference of two intervals that may each be far longer than
// it: 100 ppm of a reflector's 4 ms stall is 400 ns, which could make the wire negative.
func (l *Layout) alignRates(domains []domain) {
	ofAdapter := func(d domain) bool { return l.Path.Stops[d.request[0].Index].Clock == record.NICClock }
	if !slices.ContainsFunc(domains, ofAdapter) {
		return
	}
	rates := make([]float64, len(domains))
	rates[0] = 1
	for i, inner := range domains[1:] {
		outer := domains[i]
		rates[i+1] = rates[i] * (1 + rateError(slices.Concat(
			rateSlopes(outer.request[len(outer.request)-1].Stamps, inner.request[0].Stamps),
			rateSlopes(outer.reply[0].Stamps, inner.reply[len(inner.reply)-1].Stamps))))
	}
	for i, d := range domains {
		if rates[i] != 1 {
			d.rescale(rates[i])
		}
	}
}

// rescale replaces the stamps of a clock that runs at some rate, and leaves the batch's own alone.
func (d domain) rescale(rate float64) {
	origin := slices.Max(d.request[0].Stamps) // any will do that keeps the differences small
	for _, marks := range [][]Mark{d.request, d.reply} {
		for i := range marks {
			stamps := slices.Clone(marks[i].Stamps)
			for row, stamp := range stamps {
				if stamp != record.Missing {
					stamps[row] -= record.Stamp(math.Round(float64(stamp-origin) * (1 - 1/rate)))
				}
			}
			marks[i].Stamps = stamps
		}
	}
}

// rateSlopes compares the time between two packets, half a batch apart, on two clocks that
// both stamped them. Each slope is the share by which the far clock's time is longer.
func rateSlopes(near, far []record.Stamp) (all []float64) {
	half := len(near) / 2
	for a := 0; a < half; a += 1 + 2*half/mostSlopes {
		b := a + half
		if !slices.Contains([]record.Stamp{near[a], near[b], far[a], far[b]}, record.Missing) && near[b] > near[a] {
			all = append(all, float64(far[b]-far[a])/float64(near[b]-near[a])-1)
		}
	}
	return all
}

// rateError returns the median slope if the others bear it out, or else 0. A path whose delay
// varies scatters them, and a queue that builds up tilts those of one direction alone.
func rateError(slopes []float64) float64 {
	if len(slopes) < fewestSlopes {
		return 0
	}
	slices.Sort(slopes)
	tenth := len(slopes) / 10
	low, median, high := slopes[tenth], slopes[len(slopes)/2], slopes[len(slopes)-1-tenth]
	if high-low >= math.Abs(median)/2 || math.Abs(median) > maxRateError {
		return 0
	}
	return median
}
