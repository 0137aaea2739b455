package turns

import (
	"cmp"
	"math"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Network is the difference of an interval on each host, so 100 ppm between their clocks moves it by 10 µs for each
// 100 ms in the server. Every packet shows the clocks' offset plus its own delay. The quickest packet of each
// stretch of time shows it best, and the offset's slope is the difference of the rates.

const (
	// Ethernet allows a clock to run this far off its rate. Ten times that is no rate, but a step or a damaged file.
	clockTolerance = 100e-6
	mostSamples    = 128
	fewestSlopes   = 6 // the extremes of fewer do not bound their median with a confidence of 95%
)

// passage is one packet's stamps on the two clocks, as the time on the first and the second's lead.
type passage struct{ at, lead record.Stamp }

// envelope keeps the quickest passage of each stretch of time, in one direction. The stretches double as time goes on.
type envelope struct {
	sign    record.Stamp // that a delay has in the lead
	shift   int          // a stretch is 2^shift nanoseconds
	samples map[record.Stamp]passage
}

func (e *envelope) add(p passage) {
	if known, found := e.samples[p.at>>e.shift]; !found || e.sign*p.lead < e.sign*known.lead {
		e.samples[p.at>>e.shift] = p
	}
	for len(e.samples) > mostSamples {
		finer := e.sorted()
		e.shift++
		clear(e.samples)
		for _, p := range finer {
			e.add(p)
		}
	}
}

func (e *envelope) sorted() (all []passage) {
	for _, p := range e.samples {
		all = append(all, p)
	}
	slices.SortFunc(all, func(a, b passage) int { return cmp.Compare(a.at, b.at) })
	return all
}

// slopes pairs each sample with the one half of them later.
func (e *envelope) slopes() (slopes []float64) {
	all := e.sorted()
	half := (len(all) + 1) / 2
	for i, later := range all[half:] {
		slopes = append(slopes, float64(later.lead-all[i].lead)/float64(later.at-all[i].at))
	}
	return slopes
}

// clocks gathers the passages of a trace.
type clocks struct{ requests, replies envelope }

func newClocks() *clocks {
	return &clocks{envelope{1, 0, map[record.Stamp]passage{}}, envelope{-1, 0, map[record.Stamp]passage{}}}
}

// add takes a turn that both hosts saw whole.
func (k *clocks) add(c, s *turn) {
	k.requests.add(passage{c.devOut, s.devIn - c.devOut})
	k.replies.add(passage{c.devIn, s.devOut - c.devIn})
}

// drift is the share by which the server's clock runs faster than the client's.
type drift struct{ rate, uncertainty float64 }

// drift returns a rate of 0 unless the turns show another beyond doubt.
func (k *clocks) drift() drift {
	slopes := slices.Concat(k.requests.slopes(), k.replies.slopes())
	if len(slopes) < fewestSlopes {
		return drift{0, clockTolerance}
	}
	slices.Sort(slopes)
	// These ranks bound the median with a confidence of 95%.
	n := len(slopes)
	rank := max(0, int(float64(n)/2-0.98*math.Sqrt(float64(n))))
	low, median, high := slopes[rank], (slopes[n/2]+slopes[(n-1)/2])/2, slopes[n-1-rank]
	if reach := max(high-median, median-low); math.Abs(median) > 3*reach && math.Abs(median) < 10*clockTolerance {
		return drift{median, reach}
	}
	return drift{0, min(max(-low, high), clockTolerance)}
}

// under returns the drift of the end that answers in a reading.
func (d drift) under(r reading) drift {
	if r == backward {
		d.rate = -d.rate
	}
	return d
}

// rescale puts the server's stamps of a turn on the client's rate. The first stays, so that they still lie among
// that host's other events.
func (d drift) rescale(r *row) {
	origin := cmp.Or(r[requestComes], r[requestQueued])
	for i := requestComes; i <= replyLeaves && d.rate != 0; i++ {
		if r[i] != record.Missing {
			r[i] -= record.Stamp(math.Round(float64(r[i]-origin) * d.rate / (1 + d.rate)))
		}
	}
}
