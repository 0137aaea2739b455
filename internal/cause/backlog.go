package cause

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// An exchange of an open loop that waits behind a slow one shares the causes of that one's delay, in the same
// proportions. So each event is weighed once, however many exchanges queue behind it.

// queued is the latest exchange of one pair that was judged.
type queued struct {
	verdict Culprit
	row     int // -1 once its batch is over
	end     record.Stamp
	excess  int64
	credits []credit // all of its excess, what is unexplained too
}

// maxInherited bounds the credits that one exchange passes on to the next. The smallest become unexplained.
const maxInherited = 8

// findAhead sets q.ahead to the exchange that a row waited behind, or to nil.
func (q *inquiry) findAhead(row int) {
	q.ahead, q.inherited = q.previous[q.pairOf(row)], 0
	if q.ahead != nil && (q.ahead.end <= q.Whole.From[row] || q.ahead.excess <= 0) {
		q.ahead = nil
	}
}

// follows reports whether a row is so close behind the exchange ahead, deep in a backlog, that it must have the same
// verdict. It is then not weighed. Its events go to the next row that is, which waited through them too.
func (q *inquiry) follows(row int) bool {
	const closeBehind, longestStride = 50, int64(time.Millisecond) // a fiftieth of the delay
	if q.ahead == nil || q.ahead.row < 0 {
		return false
	}
	near := min(q.ahead.excess/closeBehind, longestStride)
	later, longer := int64(q.Whole.To[row]-q.ahead.end), q.Whole.At(row)-q.Whole.At(q.ahead.row)
	return max(later, -later, longer, -longer) < near
}

// remember makes a row, whose credits are final, the one that the next may wait behind.
func (q *inquiry) remember(row int, verdict Culprit) {
	slices.SortStableFunc(q.credits, func(a, b credit) int { return cmp.Compare(b.time, a.time) })
	latest := &queued{
		verdict: verdict, row: row, end: q.Whole.To[row], credits: slices.Clone(q.credits[:min(len(q.credits), maxInherited)]),
	}
	for _, one := range q.credits {
		latest.excess += one.time
	}
	q.previous[q.pairOf(row)] = latest
}

// behind returns when the exchange ahead left an interval, or else when the row entered it.
func (q *inquiry) behind(row int, in breakdown.Interval) record.Stamp {
	if q.ahead == nil || q.ahead.row < 0 {
		return in.From[row]
	}
	return min(max(in.From[row], in.To[q.ahead.row]), in.To[row])
}

// inherit puts some of a rest down to the causes of the exchange ahead.
func (q *inquiry) inherit(r *rest, time int64) {
	if q.ahead == nil {
		return
	}
	time = max(min(time, r.time, q.ahead.excess-q.inherited), 0)
	for _, one := range q.ahead.credits {
		q.inherited += q.take(r, one.Culprit, int64(float64(time)*float64(one.time)/float64(q.ahead.excess)))
	}
}

// creditBacklog gives the exchange ahead what no event explains, up to the time for which both were under way.
func (q *inquiry) creditBacklog(row int) {
	if q.ahead == nil {
		return
	}
	// Only a stream makes a message wait in the network for the one before.
	inNetwork := q.ahead.credits[0].Cause == Retransmission
	for i := range q.rests {
		if r := &q.rests[i]; !r.network || inNetwork {
			q.inherit(r, int64(q.ahead.end-q.Whole.From[row])-q.inherited)
		}
	}
}
