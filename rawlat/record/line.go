package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
)

// line is one line of a file that is within the limits. Its arrays of stamps,
// which are nearly all of it, are kept from encoding/json, which would pass over them four times.
type line struct {
	weight int
	rest   []byte // has, in the place of each array, its index
	arrays [][]byte
}

// scanLine checks the limits before encoding/json allocates anything, which
// for "[{},{},...]" is a hundred times the length. It leaves syntax to others.
func scanLine(text []byte) (l line, err error) {
	var commas [maxDepth + 1]int // in each container that is open
	depth, containers, values, stamps, copied := 0, 0, 0, 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			start := i
			if i = closingQuote(text, i); i-start > maxString {
				return l, fmt.Errorf("a text is over the limit of %d MiB", maxString>>20)
			}
		case '[', '{':
			if startsDeltas(text, i) {
				// What is in the array is for parseDeltas to judge.
				array := text[i : i+bytes.IndexByte(text[i:], ']')+1]
				if len(array) == 0 {
					return l, errNoDeltas
				}
				l.rest = strconv.AppendInt(append(l.rest, text[copied:i]...), int64(len(l.arrays)), 10)
				l.rest, l.arrays = append(l.rest, ' '), append(l.arrays, array)
				stamps, values, copied = stamps+bytes.Count(array, []byte(","))+1, values+1, i+len(array)
				i = copied - 1
				break
			}
			if depth++; depth > maxDepth {
				return l, fmt.Errorf("it is nested more than %d deep", maxDepth)
			}
			commas[depth], containers, values = 0, containers+1, values+1
		case ']', '}':
			depth = max(0, depth-1)
		case ',':
			if commas[depth]++; commas[depth] >= maxMembers {
				return l, fmt.Errorf("an array or object has more than %d members", maxMembers)
			}
			values++
		}
		if values > maxValues || stamps > maxStamps {
			return l, fmt.Errorf("it holds more than %d values or %d stamps", maxValues, maxStamps)
		}
	}
	if copied == 0 {
		l.rest = text
	} else {
		l.rest = append(l.rest, text[copied:]...)
	}
	l.weight = len(text) + lineWeight + containers*containerWeight + values*valueWeight
	return l, nil
}

// closingQuote finds the end of the string that opens at i, or else that of the text.
// It leaps from quote to quote, because a trace's lines are nearly all one string.
func closingQuote(text []byte, i int) int {
	for {
		inside, _, closed := bytes.Cut(text[i+1:], []byte(`"`))
		backslashes := len(inside) - len(bytes.TrimRight(inside, `\`))
		if i += 1 + len(inside); !closed || backslashes%2 == 0 {
			return i
		}
	}
}

func startsDeltas(text []byte, i int) bool {
	return text[i] == '[' && bytes.HasSuffix(bytes.TrimRight(text[:i], " :"), []byte(`"deltas"`))
}

func (l line) entry() (Entry, error) {
	// The outer fields hide the embedded ones of the same name.
	var decoded struct {
		Entry
		Round *struct {
			Round
			Batches []struct {
				Batch
				Columns []struct {
					Place
					Deltas *int `json:"deltas"`
				} `json:"columns"`
			} `json:"batches"`
		} `json:"round"`
	}
	if err := json.Unmarshal(l.rest, &decoded); err != nil || decoded.Round == nil {
		return decoded.Entry, err
	}
	round := &decoded.Round.Round
	for _, batch := range decoded.Round.Batches {
		coded := make([]codedColumn, len(batch.Columns))
		for i, column := range batch.Columns {
			if column.Deltas == nil || uint(*column.Deltas) >= uint(len(l.arrays)) {
				return Entry{}, errNoDeltas
			}
			// Each array serves one column, whatever numbers the file itself has there.
			coded[i], l.arrays[*column.Deltas] = codedColumn{Place: column.Place, Deltas: l.arrays[*column.Deltas]}, nil
		}
		var err error
		if batch.Batch.Columns, err = decodeColumns(coded); err != nil {
			return Entry{}, err
		}
		round.Batches = append(round.Batches, batch.Batch)
	}
	decoded.Entry.Round = round
	return decoded.Entry, nil
}

var errNoDeltas = errors.New("a column has no array of deltas")
