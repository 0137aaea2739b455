package analysis

import (
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

const maxMoments = 200 // of a series' timeline

// roundTrips keeps two samples, because a timeline wants more sections than an interval does.
type roundTrips struct{ coarse, fine *stats.Sample }

func newRoundTrips() roundTrips { return roundTrips{&stats.Sample{}, new(stats.NewSample(maxMoments))} }

func (r roundTrips) add(whole breakdown.Interval, batch *record.Batch) {
	for row := range batch.Sent {
		if whole.Stamped(row) && whole.At(row) >= 0 {
			r.coarse.Add(whole.At(row))
			r.fine.Add(whole.At(row))
		}
	}
	r.coarse.EndRound(batch.Offset)
	r.fine.EndRound(batch.Offset)
}

// join ends two samples, and returns them as one. Each value of the other counts less a constant.
func (r roundTrips) join(other roundTrips, constant Nanos) roundTrips {
	return roundTrips{stats.Join(r.coarse, other.coarse, constant), stats.Join(r.fine, other.fine, constant)}
}

// addToAll takes a batch of any kind: its losses, and its round trips as they ran.
func (g *gatherer) addToAll(whole breakdown.Interval, batch *record.Batch) {
	for row := range batch.Sent {
		if !whole.Stamped(row) {
			g.Lost++
		} else if rtt := whole.At(row); rtt < 0 {
			g.backwards++
		} else {
			g.all.Add(rtt)
		}
	}
	g.all.EndRound(batch.Offset)
}

// withDisturbedIfNeeded takes the disturbed exchanges back in if stalls would otherwise weigh too much: none is ever
// set aside, so their share has grown. A disturbance only adds time, so the p99 of all exchanges bounds the true one.
func (g *gatherer) withDisturbedIfNeeded(kept roundTrips) roundTrips {
	own := kept.coarse.Histogram()
	if g.Disturbed == 0 || own.Max <= int64(record.Stall) {
		return kept
	}
	all := kept.join(g.disturbed, 0)
	if own.Quantile(0.99) < all.coarse.Histogram().Quantile(0.99) {
		return kept
	}
	g.Disturbed = 0
	return all
}

// finishRoundTrips sets the round trips to quote, which are those of the path with nothing attached.
func (g *gatherer) finishRoundTrips(cost breakdown.Cost) {
	g.InstrumentedRTT, g.BareRTT, g.AllRTT = g.instrumented.coarse.Stats(), g.bare.coarse.Stats(), g.all.Stats()
	g.Instrument, g.ProbeEffect = cost.Total(), cost.Measured
	if g.InstrumentedRTT == nil {
		g.Instrument = stats.Exactly(0)
	}
	quoted := g.bare
	g.RTT = g.BareRTT
	// A stall of an open loop may fall in a round of either kind, so it needs them all.
	if g.InstrumentedRTT != nil && (g.Conditions.Rate > 0 || g.bare.coarse.Count() < stats.Few) {
		less := cost.Deductible(g.BareRTT.At(P50).Value)
		quoted = g.withDisturbedIfNeeded(quoted.join(g.instrumented, less.Value))
		share := Nanos(g.InstrumentedRTT.Count) / Nanos(g.AllRTT.Count)
		g.RTT = quoted.coarse.Stats().Less(less.Scaled(share, -share*less.Value)) // for the interval alone
	} else if g.Disturbed > 0 {
		quoted = g.withDisturbedIfNeeded(quoted)
		g.RTT = quoted.coarse.Stats()
	}
	g.Distribution, g.Timeline = quoted.fine.Histogram().Distribution(), quoted.fine.Timeline()
	g.Drift, g.Humps = quoted.coarse.Drift(), quoted.coarse.Histogram().Humps()
}
