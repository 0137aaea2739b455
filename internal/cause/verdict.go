package cause

import (
	"sort"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// verdict is a SlowExchange while the analysis goes on.
type verdict struct {
	SlowExchange
	start record.Stamp
	row   int // in its batch
}

// run is neighbouring rows with one culprit, whose round trips are in one bucket. A backlog has long ones.
type run struct {
	Culprit
	subtotal
	first, bucket int
}

func (r *run) continuesWith(row, bucket int, culprit Culprit) bool {
	return row == r.first+r.count && bucket == r.bucket && culprit == r.Culprit
}

// judgedBatch is the culprits of a batch's slow rows. It makes a verdict only for a row that is asked for.
type judgedBatch struct {
	inquiry  *inquiry
	runs     []run
	verdicts map[int]*verdict // by row
}

func (j judgedBatch) verdict(row int, culprit Culprit) *verdict {
	if q := j.inquiry; j.verdicts[row] == nil {
		start := q.Whole.From[row]
		j.verdicts[row] = &verdict{row: row, start: start, SlowExchange: SlowExchange{
			Culprit: culprit, RTT: time.Duration(q.Whole.At(row)), Offset: q.batch.Offset + time.Duration(start-q.first),
		}}
	}
	return j.verdicts[row]
}

// unexplained returns the verdict on a row if it was judged and has no cause, or else nil.
func (j judgedBatch) unexplained(row int) *verdict {
	i := sort.Search(len(j.runs), func(i int) bool { return j.runs[i].first+j.runs[i].count > row })
	if i == len(j.runs) || j.runs[i].first > row || j.runs[i].Cause != Unexplained {
		return nil
	}
	return j.verdict(row, j.runs[i].Culprit)
}
