// Package timeline follows a run by the clock: its outages, each series' course, and the readings of --every.
package timeline

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Exchange is an exchange on the run's clock.
type Exchange struct {
	Due, Sent time.Duration   // equal in a closed loop
	rtt       time.Duration   // from due, or noReply
	failure   *record.Failure // why there was no reply, if that is known
	disturbed bool            // by rawlat's own work, so that its time is in no percentile
}

const noReply = -1

// longestRun bounds the times of a damaged file, so that no sum of them overflows.
const longestRun = 1 << 55

// Append appends a batch's exchanges in the order of their times. whole is its round trip.
func Append(all []Exchange, batch *record.Batch, whole breakdown.Interval) []Exchange {
	first := record.Stamp(math.MaxInt64)
	for _, due := range whole.From {
		if due != record.Missing {
			first = min(first, due)
		}
	}
	sends := batch.Columns.At(record.Prober, record.Request, record.UserSend)
	inOrder, before, failures := true, len(all), batch.Failures
	for row, due := range whole.From {
		if len(failures) > 0 && row >= failures[0].To {
			failures = failures[1:]
		}
		e := Exchange{Due: batch.Offset + time.Duration(due-first), rtt: noReply, disturbed: batch.Disturbed}
		e.Sent = e.Due
		if sends != nil && sends[row] > due {
			e.Sent += time.Duration(sends[row] - due)
		}
		if whole.Stamped(row) {
			e.rtt = time.Duration(whole.At(row))
		} else if len(failures) > 0 && row >= failures[0].From {
			e.failure = &failures[0]
		}
		if due != record.Missing && min(e.Due, e.Sent, e.rtt-noReply) >= 0 && max(e.Due, e.Sent, e.rtt) < longestRun {
			inOrder = inOrder && (len(all) == before || all[len(all)-1].Due <= e.Due)
			all = append(all, e)
		}
	}
	if !inOrder { // several pairs follow one another
		slices.SortFunc(all[before:], func(a, b Exchange) int { return cmp.Compare(a.Due, b.Due) })
	}
	return all
}

// Unsent reports whether the exchange never left the prober's host, and so was not lost on the path.
func (e Exchange) Unsent() bool { return e.failure != nil && e.failure.Cause == record.Unsent }

// Gap is the mean time from one send of an open loop's pair to its next, or a closed loop's pause.
func Gap(c record.Conditions) time.Duration {
	if c.Rate > 0 {
		return time.Duration(min(1e9/c.Rate, longestRun))
	}
	return min(max(c.Pause, 0), longestRun)
}
