package socket

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/rawlat/record"
)

// The model is a receive queue in which a segment may be joined to the one before at any moment,
// even between a read and its count of what is left.
func TestAStreamMessageGetsItsOwnStampOrNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const count = 40
		type buffer struct{ first, last int }
		var queue []buffer
		arrived, joins, everJoined := 0, rapid.Bool().Draw(t, "joins"), false
		arrive := func(least int) {
			for range min(rapid.IntRange(least, 2).Draw(t, "arrivals"), count-arrived) {
				if len(queue) > 0 && joins && rapid.Bool().Draw(t, "joined") {
					queue[len(queue)-1].last, everJoined = arrived, true
				} else {
					queue = append(queue, buffer{arrived, arrived})
				}
				arrived++
			}
		}
		stampOf := func(message int) record.Stamp { return record.Stamp(1000 + message) }
		s := &stamping{devIn: make([]record.Stamp, count)}
		for i := range count {
			arrive(max(0, 1-len(queue)))
			s.latest.software = stampOf(queue[0].last)
			queue[0].first++
			if queue[0].first > queue[0].last {
				queue = queue[1:]
			}
			arrive(0)
			s.latest.backlog = len(queue) > 0
			s.noteReceive(i)
		}
		for i, stamp := range s.devIn {
			if stamp != stampOf(i) && (stamp != record.Missing || !everJoined || !s.merged.Load()) {
				t.Fatalf("message %d has the wrong stamp: %v", i, s.devIn)
			}
		}
	})
}
