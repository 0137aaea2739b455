package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// On disk a stamp is its distance from the stamp before it on the same host
// and clock, reading a batch exchange by exchange and column by column. Those
// distances are small and alike, which is what makes the file compress.

// maxColumns has room for eight boxes with eight points each. The first release reads 64.
const maxColumns = 128

type codedColumn struct {
	Place
	Clock  Clock           `json:"clock"`
	Deltas json.RawMessage `json:"deltas"`
}

// MarshalJSON delta-codes the columns, each clock's in the order in which they were stamped.
func (c Columns) MarshalJSON() ([]byte, error) {
	if slices.ContainsFunc(c, func(column Column) bool { return len(column.Stamps) != c.rows() }) {
		return nil, errUneven
	}
	c = c.inOrder()
	coded := make([]codedColumn, len(c))
	for i, column := range c {
		coded[i] = codedColumn{column.Place, column.Clock(), append(make([]byte, 0, 2+6*len(column.Stamps)), '[')}
	}
	clockOf := c.clocks()
	last := make([]Stamp, len(c))
	for row := range c.rows() {
		for i := range c {
			text := coded[i].Deltas
			if row > 0 {
				text = append(text, ',')
			}
			if stamp := c[i].Stamps[row]; stamp == Missing {
				text = append(text, "null"...)
			} else {
				text = strconv.AppendInt(text, int64(stamp-last[clockOf[i]]), 10)
				last[clockOf[i]] = stamp
			}
			coded[i].Deltas = text
		}
	}
	for i := range coded {
		coded[i].Deltas = append(coded[i].Deltas, ']')
	}
	return json.Marshal(coded)
}

// UnmarshalJSON undoes MarshalJSON.
func (c *Columns) UnmarshalJSON(data []byte) (err error) {
	if bytes.Count(data, []byte("{")) > maxColumns {
		return errTooWide
	}
	var coded []codedColumn
	if err := json.Unmarshal(data, &coded); err != nil {
		return err
	}
	*c, err = decodeColumns(coded)
	return err
}

func decodeColumns(coded []codedColumn) (Columns, error) {
	if len(coded) > maxColumns {
		return nil, errTooWide
	}
	columns := make(Columns, len(coded))
	for i, column := range coded {
		deltas, err := parseDeltas(column.Deltas)
		if err != nil {
			return nil, err
		}
		if i > 0 && len(deltas) != len(columns[0].Stamps) {
			return nil, errUneven
		}
		columns[i] = Column{column.Place, deltas}
	}
	clockOf := columns.clocks()
	last := make([]Stamp, len(columns))
	for row := range columns.rows() {
		for i := range columns {
			stamp := &columns[i].Stamps[row]
			if *stamp == nullDelta {
				*stamp = Missing
				continue
			}
			*stamp += last[clockOf[i]]
			last[clockOf[i]] = *stamp
		}
	}
	return columns, nil
}

var (
	errUneven  = errors.New("the columns of a batch differ in length")
	errTooWide = fmt.Errorf("a batch has more than %d columns", maxColumns)
)

const nullDelta Stamp = -1 << 63

// parseDeltas reads an array of integers and nulls, several times as fast as encoding/json.
func parseDeltas(text []byte) ([]Stamp, error) {
	if len(text) < 2 || text[0] != '[' {
		return nil, errNoDeltas
	}
	text = bytes.TrimSpace(text[1 : len(text)-1])
	if len(text) == 0 {
		return nil, nil
	}
	count := bytes.Count(text, []byte(",")) + 1
	if count > MaxRoundExchanges {
		return nil, fmt.Errorf("a column has more than %d stamps", MaxRoundExchanges)
	}
	deltas := make([]Stamp, count)
	for i := range deltas {
		// Nearly every field is a few digits.
		const mostDigits = 18
		n := 0
		for ; n < len(text) && n < mostDigits && text[n]-'0' <= 9; n++ {
			deltas[i] = 10*deltas[i] + Stamp(text[n]-'0')
		}
		if n > 0 && n < len(text) && text[n] == ',' {
			text = text[n+1:]
			continue
		}
		var field []byte
		field, text, _ = bytes.Cut(text, []byte(","))
		if field = bytes.TrimSpace(field); string(field) == "null" {
			deltas[i] = nullDelta
			continue
		}
		delta, err := strconv.ParseInt(string(field), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("a column holds %.20q, which is no whole number", field)
		}
		deltas[i] = Stamp(delta)
	}
	return deltas, nil
}

func (c Columns) rows() int {
	if len(c) == 0 {
		return 0
	}
	return len(c[0].Stamps)
}

// clocks gives each column the index of the first one that shares its host and clock.
func (c Columns) clocks() []int {
	first := make([]int, len(c))
	for i, column := range c {
		first[i] = slices.IndexFunc(c, func(other Column) bool {
			return other.Host == column.Host && other.Clock() == column.Clock()
		})
	}
	return first
}

// inOrder sorts the columns by host, and by the times of the exchange that has the most stamps.
func (c Columns) inOrder() Columns {
	best, most := 0, 0
	for row := 0; row < c.rows() && most < len(c); row++ {
		stamped := 0
		for _, column := range c {
			if column.Stamps[row] != Missing {
				stamped++
			}
		}
		if stamped > most {
			best, most = row, stamped
		}
	}
	if most == 0 {
		return c
	}
	return slices.SortedStableFunc(slices.Values(c), func(a, b Column) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Stamps[best], b.Stamps[best]))
	})
}
