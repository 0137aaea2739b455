package analysis

import (
	"math"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Contrast is the difference between two series of a run that differ only in layer, or in one condition.
type Contrast struct {
	A record.SeriesID `json:"a"`
	B record.SeriesID `json:"b"`
	// Difference is B's median less A's.
	Difference Estimate `json:"difference_ns"`
	// Paired means that it is taken between neighbouring batches, so drift that moves both cancels out.
	Paired bool `json:"paired"`
}

const (
	// maxContrasts is far more than anybody reads, and bounds the work on a file of thousands of series.
	maxContrasts = 2000
	// Two sockets of one layer differ by up to this share of a round trip for as long as they
	// last, by where their memory lies. No interval from within one run can see that.
	socketBias = 0.01
	// The mean of tiny batches' medians is no median.
	fewestForMedian = 9
)

// contrast gathers the differences between two series, round by round.
type contrast struct {
	a, b        *gatherer
	differences stats.Paired
}

// contrastsOf pairs each series with those before it.
func contrastsOf(header *record.Header, gatherers map[record.SeriesID]*gatherer) (all []*contrast) {
	if header.Trace != nil { // a program's series differ in more than anyone set, and none is without stamps
		return nil
	}
	bySize := map[record.Size][]record.Series{}
	for _, b := range header.Series {
		for _, a := range bySize[b.Size] {
			if len(all) < maxContrasts && differences(a, b) == 1 {
				all = append(all, &contrast{a: gatherers[a.ID], b: gatherers[b.ID]})
			}
		}
		bySize[b.Size] = append(bySize[b.Size], b)
	}
	return all
}

// differences counts the respects in which two series differ. An operation is a part of
// the layer, and a schedule is one condition.
func differences(a, b record.Series) int {
	x, y := a.Conditions, b.Conditions
	x.Flows = y.Flows // a run has one number, and a layer without ports has none
	if a.Layer == b.Layer {
		return len(x.Differences(y))
	}
	x.Operation, x.Rail = y.Operation, y.Rail // another layer has neither
	return 1 + len(x.Differences(y))
}

// addContrasts takes the differences within one bare round.
func addContrasts(all []*contrast, round *record.Round, gatherers map[record.SeriesID]*gatherer) {
	if len(all) == 0 || len(round.Batches) < 2 {
		return
	}
	medians := map[*gatherer][]float64{}
	for i := range round.Batches {
		batch := &round.Batches[i]
		g := gatherers[batch.Series]
		if median, ok := breakdown.NewLayout(&g.Series.Series, batch).Whole.Median(batch.Sent, fewestForMedian); ok {
			medians[g] = append(medians[g], median)
		}
	}
	for _, c := range all {
		a, b := medians[c.a], medians[c.b]
		switch {
		case a == nil || b == nil:
		case len(a) == len(b):
			gaps := make([]float64, len(a))
			for i := range gaps {
				gaps[i] = b[i] - a[i]
			}
			c.differences.Add(stats.Midmean(gaps)) // without those between which the host changed pace
		default:
			c.differences.Add(stats.Midmean(b) - stats.Midmean(a))
		}
	}
}

// finish needs the series' own figures, which are what is left where they shared too few rounds.
func (c *contrast) finish() Contrast {
	a, b := c.a.RTT.At(P50), c.b.RTT.At(P50)
	apart := difference(b, a)
	if mean := c.differences.Mean(); mean.Known() && apart.Known() {
		paired := stats.Around(float64(mean.Value), math.Hypot(mean.Reach(), socketBias*float64(min(a.Value, b.Value))))
		// On a starved host some batches are slow throughout. They leave the medians alone, and would swamp the pairs.
		if !apart.Bounded() || mean.Reach() <= 2*apart.Reach() {
			return Contrast{A: c.a.ID, B: c.b.ID, Difference: paired, Paired: true}
		}
	}
	return Contrast{A: c.a.ID, B: c.b.ID, Difference: apart}
}

// difference returns b less a, for figures that were measured apart.
func difference(b, a Estimate) Estimate {
	gap := b.Value - a.Value
	both := func(x, y Nanos) Nanos { return Nanos(math.Hypot(float64(x), float64(y))) }
	return Estimate{
		Value: gap, Low: gap - both(b.Value-b.Low, a.High-a.Value), High: gap + both(b.High-b.Value, a.Value-a.Low),
	}
}
