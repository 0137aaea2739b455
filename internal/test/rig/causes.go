package rig

import (
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Explained is an exchange of an instrumented round. Only a slow one has a Culprit.
type Explained struct {
	cause.Culprit
	Start   record.Stamp
	RTT     time.Duration
	Network time.Duration
}

// Explain returns the answered exchanges of a run's instrumented rounds. Slow is above a time, or if that is 0 above p99.
func Explain(header *record.Header, rounds []*record.Round, above time.Duration) (all []Explained) {
	each := func(visit func(*record.Series, *record.Round, *record.Batch)) {
		for _, round := range rounds {
			for i := range round.Batches {
				for k := range header.Series {
					if header.Series[k].ID == round.Batches[i].Series {
						visit(&header.Series[k], round, &round.Batches[i])
					}
				}
			}
		}
	}
	explainer := cause.NewExplainer(header)
	explainer.Above = above
	each(explainer.Learn)
	each(func(series *record.Series, round *record.Round, batch *record.Batch) {
		culprits, row := explainer.Explain(series, round, batch), 0
		segments, exchanges := breakdown.Split(series, batch, nil)
		received := batch.Columns.At(record.Prober, record.Reply, record.UserRecv)
		for exchange := range exchanges {
			e := Explained{Culprit: culprits[row], Start: received[row] - record.Stamp(exchange.RTT), RTT: exchange.RTT}
			for i, took := range exchange.Segments {
				if segments[i].Component == analysis.Network {
					e.Network += took
				}
			}
			if row++; round.Instrumented && exchange.Outcome != breakdown.Lost {
				all = append(all, e)
			}
		}
	})
	return all
}
