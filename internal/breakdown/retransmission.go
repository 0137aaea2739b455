package breakdown

import (
	"slices"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Retransmission is the segment that follows those of the path, in a series that sent a message again.
var Retransmission = Segment{Name: "wait for retransmission", Component: Unattributed}

// waiting says whether an exchange waited for a retransmission.
type waiting uint8

const (
	resent waiting = iota + 1 // its own
	heldUp                    // that of an earlier one, since a stream delivers in order
)

// findWaiting marks the exchanges that were sent again, and those that were under way behind one.
func (l *Layout) findWaiting(batch *record.Batch) {
	if len(batch.Retransmitted) == 0 {
		return
	}
	l.waiting = make([]waiting, batch.Sent)
	var began, ended record.Stamp // of the latest that was sent again
	for row := range batch.Sent {
		if !l.Whole.Stamped(row) {
			continue
		}
		from, to := l.Whole.From[row], l.Whole.To[row]
		if began <= from && from < ended && ended <= to {
			l.waiting[row] = heldUp
		} else {
			ended = record.Missing // so another pair's rows are not taken for this one's
		}
		if _, again := slices.BinarySearch(batch.Retransmitted, row); again {
			l.waiting[row], began, ended = max(l.waiting[row], resent), from, to
		}
	}
}

// splitWithWait is Split for a slice with one more segment, the wait for a retransmission.
//
// Such an exchange has stamps of either sending, or lacks some, so the wait could show in any segment. Each
// segment therefore gets no more than its usual time in the batch, and the wait is the rest of the round trip.
func (l *Layout) splitWithWait(row int, segments []int64) Outcome {
	wait := len(l.Terms)
	outcome := l.Split(row, segments)
	segments[wait] = 0
	if l.waiting == nil || l.waiting[row] == 0 || wait == 0 {
		return outcome
	}
	if l.delays != nil { // a trace saw each sending, and its turns have no usual time
		for _, delay := range l.delays[row] {
			if i := l.SegmentAfter(delay.After); i >= 0 && delay.Cause == record.RetransmissionDelay {
				moved := max(min(int64(delay.Time), segments[i]), 0)
				segments[i], segments[wait] = segments[i]-moved, segments[wait]+moved
			}
		}
		return outcome
	}
	usual := l.usualSegments()
	if usual == nil {
		return Unstamped
	}
	segments[wait] = l.Whole.At(row)
	for i, term := range l.Terms {
		switch {
		case l.Path.Stops[term.Ends[0].Index].Point == record.Due && l.waiting[row] == resent && term.Outer.Stamped(row):
			segments[i] = max(term.Outer.At(row), 0) // an open loop's lag came before it
		case outcome == Stamped:
			segments[i] = min(segments[i], usual[i])
		default:
			segments[i] = usual[i]
		}
		segments[wait] -= segments[i]
	}
	if segments[wait] < 0 {
		return Unstamped
	}
	return Stamped
}

// usualSegments returns each segment's median over the exchanges that did not wait, or nil without any.
func (l *Layout) usualSegments() []int64 {
	if l.usual != nil {
		return *l.usual
	}
	all, values := make([][]int64, len(l.Terms)), make([]int64, len(l.Terms))
	for row := range l.Whole.To {
		if l.waiting[row] == 0 && l.Split(row, values) == Stamped {
			for i, value := range values {
				all[i] = append(all[i], value)
			}
		}
	}
	l.usual = new([]int64)
	if all[0] != nil {
		*l.usual = list.Map(all, stats.Median)
	}
	return *l.usual
}
