package analysis

import (
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Explainer gives the culprit of each exchange behind Series.Causes. That takes two
// passes over a run: every batch goes to Learn, and then in the same order to Explain.
// Unlike a Summary it keeps a few bytes for each exchange with CausePeriodic.
type Explainer struct {
	// Above, if set, takes the place of p99. Only those above p99 can have CausePeriodic.
	Above time.Duration

	header *record.Header
	tails  map[record.SeriesID]*tail
	judges map[record.SeriesID]*judge // of the second pass
}

// NewExplainer returns an Explainer for the run with a header.
func NewExplainer(header *record.Header) *Explainer {
	return &Explainer{header: header, tails: map[record.SeriesID]*tail{}, judges: map[record.SeriesID]*judge{}}
}

// Learn takes a batch of the first pass.
func (e *Explainer) Learn(series *record.Series, round *record.Round, batch *record.Batch) {
	if !e.header.Plan.Explain {
		return
	}
	if e.tails[series.ID] == nil {
		e.tails[series.ID] = newTail(e.header, series)
		e.tails[series.ID].periodic = map[record.Stamp]bool{}
	}
	e.tails[series.ID].add(newLayout(pathsOf(series), batch.Columns), batch, round.Instrumented)
}

// Explain returns the culprits of a batch's exchanges above p99, by row.
func (e *Explainer) Explain(series *record.Series, round *record.Round, batch *record.Batch) map[int]Culprit {
	t := e.tails[series.ID]
	if t == nil || !round.Instrumented {
		return nil
	}
	if e.judges[series.ID] == nil {
		t.finder.finish()
		e.judges[series.ID] = new(newJudge(e.header, series))
	}
	l := newLayout(pathsOf(series), batch.Columns)
	first, known := t.above()
	if e.Above > 0 {
		first, known = bucketOf(int64(e.Above), fineBits), true
	}
	if !known || l.whole.from == nil || l.whole.to == nil {
		return nil
	}
	culprits := map[int]Culprit{}
	isAbove := func(rtt int64) bool { return bucketOf(rtt, fineBits) >= first }
	e.judges[series.ID].open(l, batch).each(isAbove, func(row int, culprit Culprit) {
		if t.periodic[l.whole.from[row]] {
			culprit = Culprit{Cause: CausePeriodic}
		}
		culprits[row] = culprit
	})
	return culprits
}
