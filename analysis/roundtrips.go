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

func (g *gatherer) addRoundTrips(into roundTrips, whole breakdown.Interval, batch *record.Batch) {
	for row := range batch.Sent {
		if !whole.Stamped(row) {
			g.Lost++
		} else if rtt := whole.At(row); rtt < 0 {
			g.backwards++
		} else {
			into.coarse.Add(rtt)
			into.fine.Add(rtt)
			g.all.Add(rtt)
		}
	}
	into.coarse.EndRound(batch.Offset)
	into.fine.EndRound(batch.Offset)
	g.all.EndRound(batch.Offset)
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
		quoted = roundTrips{
			coarse: stats.Join(g.bare.coarse, g.instrumented.coarse, less.Value),
			fine:   stats.Join(g.bare.fine, g.instrumented.fine, less.Value),
		}
		share := Nanos(g.InstrumentedRTT.Count) / Nanos(g.AllRTT.Count)
		g.RTT = quoted.coarse.Stats().Less(less.Scaled(share, -share*less.Value)) // for the interval alone
	}
	g.Distribution, g.Timeline = quoted.fine.Histogram().Distribution(), quoted.fine.Timeline()
	g.Drift, g.Humps = quoted.coarse.Drift(), quoted.coarse.Histogram().Humps()
}
