package record

import (
	"cmp"
	"errors"
	"fmt"
)

// MaxRoundExchanges is the most exchanges that one round holds, over all its series.
const MaxRoundExchanges = 1 << 16

// The limits of one line bound the memory that reading takes. A file has no
// limit on its length. docs/reference/result-file.md states them all.
const (
	maxLine    = 32 << 20
	maxWindow  = 8 << 20
	maxString  = 1 << 20
	maxDepth   = 16
	maxMembers = 1 << 16 // of one array or object
	maxValues  = 1 << 20 // stamps apart
	maxStamps  = 48 * MaxRoundExchanges
)

// The limits on inflation bound the time that reading takes by the size of the
// file. A line's weight is its length, plus these for the work that it makes.
const (
	lineWeight      = 1024
	containerWeight = 256
	valueWeight     = 16

	// No stretch of a file may outweigh maxInflation times its own size by more
	// than allowance. Measured stamps weigh about five times their size.
	maxInflation = 100
	allowance    = 8 << 20
)

var errInflates = fmt.Errorf("it unpacks to over %d times its size, which no measurement does", maxInflation)

// check finds what no writer makes.
func (e Entry) check() error {
	switch {
	case e == Entry{}:
		return errors.New("it holds no entry that this rawlat knows")
	case e.Header != nil:
		return errors.New("it is a second header")
	case e.Round == nil:
		return nil
	}
	total := 0
	for _, batch := range e.Round.Batches {
		if batch.Sent != batch.Columns.rows() {
			return fmt.Errorf("a batch of %d exchanges has columns of %d", batch.Sent, batch.Columns.rows())
		}
		if min(batch.Late, batch.Duplicates, batch.Switching) < 0 {
			return errors.New("a batch has a negative count")
		}
		if !risesWithin(batch.LostRequests, batch.Sent) || !risesWithin(batch.LostReplies, batch.Sent) {
			return errors.New("a batch lists lost exchanges that it does not have")
		}
		if !risesWithin(batch.Retransmitted, batch.Sent) || !failuresWithin(batch.Failures, batch.Sent) {
			return errors.New("a batch lists retransmitted or failed exchanges that it does not have")
		}
		if err := cmp.Or(batch.Flows.check(batch.Sent), checkHooks(batch.Hooks)); err != nil {
			return err
		}
		if total += batch.Sent; total > MaxRoundExchanges {
			return fmt.Errorf("a round has more than %d exchanges", MaxRoundExchanges)
		}
	}
	return nil
}

func risesWithin(rows []int, count int) bool {
	last := -1
	for _, row := range rows {
		if row <= last {
			return false
		}
		last = row
	}
	return last < count
}

func failuresWithin(failures []Failure, count int) bool {
	next := 0
	for _, failure := range failures {
		if failure.From < next || failure.To <= failure.From {
			return false
		}
		next = failure.To
	}
	return next <= count
}
