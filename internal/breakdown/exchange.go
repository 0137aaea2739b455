package breakdown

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
	layout := NewLayout(series, batch)
	whole := layout.Whole
	return layout.Segments, func(yield func(Exchange) bool) {
		values, segments := make([]int64, len(layout.Terms)), make([]time.Duration, len(layout.Terms))
		first := record.Missing
		for row := range batch.Sent {
			exchange := Exchange{Outcome: Lost}
			if whole.From != nil && whole.From[row] != record.Missing {
				if first == record.Missing {
					first = whole.From[row]
				}
				exchange.Start = time.Duration(whole.From[row] - first)
			}
			if whole.Stamped(row) {
				exchange.RTT, exchange.Outcome = time.Duration(whole.At(row)), layout.Split(row, values)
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
