package breakdown

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Outcome says how much is known of one exchange.
type Outcome string

// The outcomes.
const (
	Stamped    Outcome = "stamped"      // its segments add up to its round trip
	OutOfOrder Outcome = "out_of_order" // so do these, but one is negative
	Unstamped  Outcome = "unstamped"    // only the round trip is known
	Sampled    Outcome = "sampled"      // only the round trip is given, which the sampler may have slowed
	Disturbed  Outcome = "disturbed"    // likewise, and rawlat's own work may have slowed it
	Lost       Outcome = "lost"
)

// Exchange is one request and its reply.
type Exchange struct {
	Outcome Outcome
	// Start is the time since the batch's first send.
	Start time.Duration
	RTT   time.Duration // zero when lost
	// Hooks is what has been taken out of RTT.
	Hooks time.Duration
	// Segments is empty when the exchange is lost or unstamped. The next exchange overwrites it.
	Segments []time.Duration
}

// Correction is what the analysis of a whole series takes out of its instrumented exchanges.
type Correction struct {
	Total    stats.Nanos // of one that is not split; may be unknown
	Segments Segments
	// KeepsDisturbed means that the round trips of disturbed batches are in the figures after all.
	KeepsDisturbed bool
}

// Split returns the segments that a batch's stamps allow, without Stats and in the order of the
// path, and the batch's exchanges cut into them. Without a Correction they are as they ran.
func Split(series *record.Series, batch *record.Batch, correction *Correction) ([]Segment, iter.Seq[Exchange]) {
	layout := NewLayout(series, batch)
	whole, corrected := layout.Whole, layout.Whole
	if correction == nil || len(layout.hooks) == 0 || !correction.Total.Known() {
		layout.timed = nil
	} else {
		corrected = whole.Less(correction.Total)
		for i, segment := range layout.Segments {
			k := slices.IndexFunc(correction.Segments, func(s Segment) bool { return s.Name == segment.Name })
			if k >= 0 {
				layout.timed[i] += int64(correction.Segments[k].Untimed.Duration())
			}
		}
	}
	ofDisturbed := Disturbed
	if correction != nil && correction.KeepsDisturbed {
		ofDisturbed = Unstamped
	}
	all := layout.Segments
	if all != nil && len(batch.Retransmitted) > 0 {
		all = append(all, Retransmission)
	}
	return all, func(yield func(Exchange) bool) {
		values, segments := make([]int64, len(layout.Terms)+1), make([]time.Duration, len(all))
		first := record.Missing
		for row := range batch.Sent {
			exchange := Exchange{Outcome: Lost}
			if whole.From != nil && whole.From[row] != record.Missing {
				first = cmp.Or(first, whole.From[row])
				exchange.Start = time.Duration(whole.From[row] - first)
			}
			if whole.Stamped(row) {
				exchange.RTT, exchange.Outcome = time.Duration(corrected.At(row)), layout.splitWithWait(row, values)
			}
			if batch.Sampled && exchange.Outcome != Lost {
				exchange.Outcome = Sampled
			} else if batch.Disturbed && exchange.Outcome != Lost {
				exchange.Outcome = ofDisturbed
			}
			if exchange.Outcome == Stamped || exchange.Outcome == OutOfOrder {
				layout.takeOutTimed(values)
				exchange.RTT, exchange.Segments = 0, segments
				for i, value := range values[:len(all)] {
					segments[i] = time.Duration(value)
					exchange.RTT += segments[i]
				}
			}
			if exchange.Outcome != Lost {
				exchange.Hooks = time.Duration(whole.At(row)) - exchange.RTT
			}
			if !yield(exchange) {
				return
			}
		}
	}
}
