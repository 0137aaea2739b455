package cause

import (
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Explainer gives the culprit of each exchange behind Series.Causes. That takes two
// passes over a run: every batch goes to Learn, and then in the same order to Explain.
// Unlike a Summary it keeps a few bytes for each exchange with Periodic.
type Explainer struct {
	// Above, if set, takes the place of p99. Only those above p99 can have Periodic.
	Above time.Duration

	header *record.Header
	tails  map[record.SeriesID]*Gatherer
	judges map[record.SeriesID]*judge // of the second pass
}

// NewExplainer returns an Explainer for the run with a header.
func NewExplainer(header *record.Header) *Explainer {
	return &Explainer{header: header, tails: map[record.SeriesID]*Gatherer{}, judges: map[record.SeriesID]*judge{}}
}

// Learn takes a batch of the first pass.
func (e *Explainer) Learn(series *record.Series, round *record.Round, batch *record.Batch) {
	if !e.header.Plan.Explain {
		return
	}
	if e.tails[series.ID] == nil {
		e.tails[series.ID] = NewGatherer(e.header, series)
		e.tails[series.ID].periodic = map[record.Stamp]bool{}
	}
	e.tails[series.ID].Add(breakdown.NewLayout(series, batch), batch, round.Instrumented)
}

// Explain returns the culprits of a batch's exchanges above p99, by row.
func (e *Explainer) Explain(series *record.Series, round *record.Round, batch *record.Batch) map[int]Culprit {
	t := e.tails[series.ID]
	if t == nil || !round.Instrumented || batch.SetAside() {
		return nil
	}
	if e.judges[series.ID] == nil {
		t.finder.finish()
		e.judges[series.ID] = new(newJudge(e.header, series))
	}
	l := breakdown.NewLayout(series, batch)
	first, known := t.above()
	if e.Above > 0 {
		first, known = stats.Bucket(int64(e.Above)), true
	}
	if !known || l.Whole.From == nil || l.Whole.To == nil {
		return nil
	}
	culprits := map[int]Culprit{}
	isAbove := func(rtt int64) bool { return stats.Bucket(rtt) >= first }
	e.judges[series.ID].open(l, batch).each(isAbove, func(row int, culprit Culprit) {
		if t.periodic[l.Whole.From[row]] {
			culprit = Culprit{Cause: Periodic}
		}
		culprits[row] = culprit
	})
	return culprits
}
