package record

import (
	"bytes"
	"errors"
	"fmt"
)

// MaxRoundExchanges is the most exchanges that one round holds, over all its series.
const MaxRoundExchanges = 1 << 16

// The limits of one line bound the memory that reading takes. A file has no
// limit on its length. docs/result-file.md states them all.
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

// weigh checks a line against the limits before encoding/json allocates
// anything for it, which for "[{},{},...]" is a hundred times its length.
// It leaves syntax to encoding/json.
func weigh(line []byte) (weight int, err error) {
	var commas [maxDepth + 1]int // in each container that is open
	depth, containers, values, stamps := 0, 0, 0, 0
	for i := 0; i < len(line); i++ {
		switch line[i] {
		case '"':
			start := i
			for i++; i < len(line) && line[i] != '"'; i++ {
				if line[i] == '\\' {
					i++
				}
			}
			if i-start > maxString {
				return 0, fmt.Errorf("a text is over the limit of %d MiB", maxString>>20)
			}
		case '[', '{':
			if deltas := deltasAt(line, i); deltas != nil {
				i, stamps = i+len(deltas)-1, stamps+bytes.Count(deltas, []byte(","))+1
				break
			}
			if depth++; depth > maxDepth {
				return 0, fmt.Errorf("it is nested more than %d deep", maxDepth)
			}
			commas[depth], containers, values = 0, containers+1, values+1
		case ']', '}':
			depth = max(0, depth-1)
		case ',':
			if commas[depth]++; commas[depth] >= maxMembers {
				return 0, fmt.Errorf("an array or object has more than %d members", maxMembers)
			}
			values++
		}
		if values > maxValues || stamps > maxStamps {
			return 0, fmt.Errorf("it holds more than %d values or %d stamps", maxValues, maxStamps)
		}
	}
	return len(line) + lineWeight + containers*containerWeight + values*valueWeight, nil
}

// deltasAt returns a column's array of stamps, if one starts at line[i].
func deltasAt(line []byte, i int) []byte {
	if line[i] != '[' || !bytes.HasSuffix(bytes.TrimRight(line[:i], " :"), []byte(`"deltas"`)) {
		return nil
	}
	for end, c := range line[i+1:] {
		if c == ']' {
			return line[i : i+end+2]
		} else if c == '"' || c == '[' || c == '{' {
			break
		}
	}
	return nil
}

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
		if min(batch.Late, batch.Duplicates) < 0 {
			return errors.New("a batch has a negative count")
		}
		if total += batch.Sent; total > MaxRoundExchanges {
			return fmt.Errorf("a round has more than %d exchanges", MaxRoundExchanges)
		}
	}
	return nil
}
