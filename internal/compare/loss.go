package compare

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
)

// Loss is the share of the exchanges that got no reply, on both sides, with those that a prober failed to send.
// More of it is Slower.
type Loss struct {
	A float64 `json:"a_share"`
	B float64 `json:"b_share"`
	// Change is B - A, as a share too.
	Change  stats.Estimate `json:"difference_share"`
	Verdict Verdict        `json:"verdict"`
}

// Any reports whether either side lost an exchange.
func (l Loss) Any() bool { return l.A+l.B > 0 }

// A side plainly loses more if it loses this many times as much as the other's worst run, and this much more.
const plainFactor, plainShare = 2, 0.001

// loss goes by the spread between the runs. A plain difference needs none, so it shows in single runs too.
func (p pair) loss(level float64) Loss {
	a, b := lostShare(level, p.a...), lostShare(level, p.b...)
	loss := Loss{A: float64(a.Value), B: float64(b.Value)}
	// What chance alone leaves open.
	byChance := stats.Estimate{Value: b.Value - a.Value, Low: b.Low - a.High, High: b.High - a.Low}
	plainlyAbove := func(share stats.Estimate, runs []*analysis.Series) bool {
		return !slices.ContainsFunc(runs, func(run *analysis.Series) bool {
			own := lostShare(level, run)
			return share.Low < max(plainFactor*own.Value, own.High, own.Value+plainShare)
		})
	}
	loss.Change = byChance
	if loss.Any() && !plainlyAbove(b, p.a) && !plainlyAbove(a, p.b) {
		shares := func(runs []*analysis.Series) []float64 { return list.Map(runs, (*analysis.Series).FailedShare) }
		spread := stats.Difference(shares(p.a), shares(p.b), level)
		loss.Change.Low, loss.Change.High = max(min(byChance.Low, spread.Low), -1),
			min(max(byChance.High, spread.High), 1)
	}
	loss.Verdict = verdictOn(loss.Change)
	return loss
}

// lostShare is that of some runs together, with Wilson's interval.
func lostShare(level float64, runs ...*analysis.Series) stats.Estimate {
	var lost, sent float64
	for _, run := range runs {
		lost, sent = lost+float64(run.Lost+run.Unsent), sent+float64(run.Sent+run.Unsent)
	}
	z := distuv.UnitNormal.Quantile((1 + level) / 2)
	share := stats.Around((lost+z*z/2)/(sent+z*z), z*math.Sqrt(lost*(sent-lost)/sent+z*z/4)/(sent+z*z))
	return stats.Estimate{Value: stats.Nanos(lost / sent), Low: max(share.Low, 0), High: min(share.High, 1)}
}
