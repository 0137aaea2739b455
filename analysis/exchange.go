package analysis

import (
	"iter"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Outcome says how much is known of one exchange.
type Outcome string

// The outcomes.
const (
	Stamped    Outcome = "stamped"      // its segments add up to its round trip
	OutOfOrder Outcome = "out_of_order" // so do these, but one is negative
	Unstamped  Outcome = "unstamped"    // only the round trip is known
	Lost       Outcome = "lost"
)

// Exchange is one request and its reply.
type Exchange struct {
	Outcome Outcome
	// Start is the time since the batch's first send.
	Start time.Duration
	RTT   time.Duration // zero when lost
	// Segments is empty when the exchange is lost or unstamped. The next exchange overwrites it.
	Segments []time.Duration
}

// Split returns the segments that a batch's stamps allow, without Stats and in
// the order of the path, and the batch's exchanges cut into them.
func Split(series *record.Series, batch *record.Batch) ([]Segment, iter.Seq[Exchange]) {
	layout := newLayout(pathsOf(series), batch.Columns)
	whole := layout.whole
	return layout.segments, func(yield func(Exchange) bool) {
		values, segments := make([]int64, len(layout.terms)), make([]time.Duration, len(layout.terms))
		first := record.Missing
		for row := range batch.Sent {
			exchange := Exchange{Outcome: Lost}
			if whole.from != nil && whole.from[row] != record.Missing {
				if first == record.Missing {
					first = whole.from[row]
				}
				exchange.Start = time.Duration(whole.from[row] - first)
			}
			if whole.stamped(row) {
				exchange.RTT, exchange.Outcome = time.Duration(whole.at(row)), layout.split(row, values)
			}
			if exchange.Outcome == Stamped || exchange.Outcome == OutOfOrder {
				for i, value := range values {
					segments[i] = time.Duration(value)
				}
				exchange.Segments = segments
			}
			if !yield(exchange) {
				return
			}
		}
	}
}
