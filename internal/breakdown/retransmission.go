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

// stall is the round trip of an exchange that was sent again.
type stall struct{ began, ended record.Stamp }

// heldUp reports whether an exchange began during the stall, and was not answered before its end.
func (s stall) heldUp(from, to record.Stamp) bool {
	return s.began <= from && from < s.ended && s.ended <= to
}

// findWaiting marks the exchanges that were sent again, and those that were under way behind one.
func (l *Layout) findWaiting(batch *record.Batch) {
	if len(batch.Retransmitted) == 0 {
		return
	}
	l.waiting = make([]waiting, batch.Sent)
	var latest stall
	for row := range batch.Sent {
		if !l.Whole.Stamped(row) {
			continue
		}
		from, to := l.Whole.From[row], l.Whole.To[row]
		if latest.heldUp(from, to) {
			l.waiting[row] = heldUp
		} else {
			latest = stall{} // so another pair's rows are not taken for this one's
		}
		if _, again := slices.BinarySearch(batch.Retransmitted, row); again {
			l.waiting[row], latest = max(l.waiting[row], resent), stall{from, to}
			l.stalls = append(l.stalls, latest)
		}
	}
}

// Stalls follows the waits for retransmission from batch to batch of one series. An open loop's rounds are cut
// by count, so one wait may hold up several of them. The zero value is empty.
type Stalls struct {
	open  []stall // those that outlast the latest batch
	usual []int64 // of the latest batch that had such
	key   string  // of that batch's layout
}

// maxOpenStalls is more than a series has pairs.
const maxOpenStalls = 256

// Carry marks the exchanges of the series' next batch that waited for a retransmission in an earlier one.
func (s *Stalls) Carry(l *Layout) {
	var last record.Stamp
	for row := range l.Whole.To {
		if !l.Whole.Stamped(row) {
			continue
		}
		from, to := l.Whole.From[row], l.Whole.To[row]
		last = max(last, from)
		if slices.ContainsFunc(s.open, func(earlier stall) bool { return earlier.heldUp(from, to) }) {
			if l.waiting == nil {
				l.waiting = make([]waiting, len(l.Whole.To))
			}
			l.waiting[row] = heldUp
		}
	}
	s.open = list.Where(append(s.open, l.stalls...), func(one stall) bool { return one.ended > last })
	s.open = s.open[max(0, len(s.open)-maxOpenStalls):]
	if l.waiting == nil || len(l.Terms) == 0 {
		return
	}
	if usual := l.usualSegments(); usual != nil {
		s.usual, s.key = usual, l.Key
	} else if s.key == l.Key { // every exchange waited
		*l.usual = s.usual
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
