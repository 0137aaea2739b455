package fabric

import (
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// view is one way of reading a pair's distance, in nanoseconds.
type view func(*Pair) float64

func byMedian(p *Pair) float64 { return float64(p.Median()) }

// byFastest is hardly moved by busy CPUs, which can bury a fault in the median.
func byFastest(p *Pair) float64 { return float64(p.RTT.Min) }

func byNetwork(p *Pair) float64 { return float64(p.Typical.Network) }

func (v view) of(pairs []*Pair) []float64 {
	values := make([]float64, len(pairs))
	for i, p := range pairs {
		values[i] = v(p)
	}
	return values
}

// middle is the median over some pairs.
func (v view) middle(pairs []*Pair) time.Duration { return time.Duration(median(v.of(pairs))) }

// median shuffles values. Of an even number it takes the lower middle one, and of none 0.
func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return nth(values, (len(values)-1)/2)
}

// quantile is the nearest-rank quantile of sorted values.
func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[max(int(math.Ceil(q*float64(len(sorted))-1e-9)), 1)-1]
}

// centre returns the median, and a standard deviation that outliers do not move.
func centre(values []float64) (middle, sigma float64) {
	const madToSigma = 1.4826 // for a normal distribution
	deviations := slices.Clone(values)
	middle = median(deviations)
	for i, value := range deviations {
		deviations[i] = math.Abs(value - middle)
	}
	return middle, madToSigma * median(deviations)
}

// typicalSplit is each component's median over pairs.
func typicalSplit(pairs []*Pair) record.Split {
	of := func(v view) time.Duration { return time.Duration(median(v.of(pairs))) }
	return record.Split{
		Network:      of(byNetwork),
		Stack:        of(func(p *Pair) float64 { return float64(p.Typical.Stack) }),
		Userspace:    of(func(p *Pair) float64 { return float64(p.Typical.Userspace) }),
		Unattributed: of(func(p *Pair) float64 { return float64(p.Typical.Unattributed) }),
	}
}

// Cause is the component that has grown most, and by how much. It is zero without stamps.
type Cause struct {
	Component string        `json:"component"`
	Excess    time.Duration `json:"excess_ns"`
	// Segment names what an unattributed excess lies in, where that holds the network.
	Segment string `json:"segment,omitempty"`
}

// causeOf finds the component with the largest median excess over pairs, each against its own usual one.
func causeOf(pairs, usual []*Pair) (cause Cause) {
	if typicalSplit(pairs) == (record.Split{}) || typicalSplit(usual) == (record.Split{}) {
		return cause
	}
	var excesses []*Pair
	for i, p := range pairs {
		a, b := p.Typical, usual[i].Typical
		excesses = append(excesses, &Pair{Typical: record.Split{
			Network: a.Network - b.Network, Stack: a.Stack - b.Stack,
			Userspace: a.Userspace - b.Userspace, Unattributed: a.Unattributed - b.Unattributed,
		}})
	}
	excess := typicalSplit(excesses)
	undivided := Cause{Component: "unattributed", Excess: excess.Unattributed}
	// Where only one side has its network isolated, only the sums of the two can be compared.
	bounded := keep(pairs, func(p *Pair) bool { return p.Bound() != "" })
	if 2*len(bounded) > len(pairs) || typicalSplit(usual).Network == 0 {
		undivided.Excess, excess.Network = excess.Unattributed+excess.Network, 0
	}
	if 2*len(bounded) > len(pairs) {
		undivided.Segment = bounded[0].Bound()
	}
	for _, candidate := range []Cause{
		{Component: "network", Excess: excess.Network}, {Component: "stack", Excess: excess.Stack},
		{Component: "userspace", Excess: excess.Userspace}, undivided,
	} {
		if candidate.Excess > cause.Excess {
			cause = candidate
		}
	}
	return cause
}

func keep[P *Pair | link](pairs []P, wanted func(P) bool) (kept []P) {
	for _, p := range pairs {
		if wanted(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// spaced picks at most n pairs evenly.
func spaced(pairs []*Pair, n int) (picked []*Pair) {
	n = min(n, len(pairs))
	for i := range n {
		picked = append(picked, pairs[(2*i+1)*len(pairs)/(2*n)])
	}
	return picked
}
