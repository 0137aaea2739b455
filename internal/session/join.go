package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// join lays every host's stamps side by side, one row an exchange, without the warm-up.
func join(batch *record.Batch, pairs []*probe.Batch, results map[record.Role]*batchResult) error {
	for _, pair := range pairs {
		if sentOf(pair) == nil || receivedOf(pair) == nil {
			return errors.New("the layer did not stamp user_send and user_recv")
		}
		batch.Sent += max(madeOf(pair)-pair.Warmup, 0)
		batch.Late, batch.Duplicates = batch.Late+pair.Late, batch.Duplicates+pair.Duplicates
	}
	keys := handshakeKeys(pairs, results[record.Prober])
	for _, role := range slices.Sorted(maps.Keys(results)) {
		h := results[role]
		if h == nil || len(h.Pairs) == 0 {
			continue
		}
		if len(h.Pairs) != len(pairs) {
			return fmt.Errorf("the %s returned stamps for %d pairs, not %d", role, len(h.Pairs), len(pairs))
		}
		row := 0
		for i, pair := range pairs {
			y, made := h.Pairs[i], max(madeOf(pair), pair.Warmup)
			columns := y.Own
			batch.Merge(y.Notices)
			addDoubts(batch, y.Doubts...)
			batch.Placement.Add(role, placementOf(y))
			// Where two stampers stamp one place, the usual one's stamps stand.
			for _, watched := range append(y.Further, y.Watched) {
				columns = slices.Concat(columns, byExchange(watched, keys[i]))
				batch.Merge(watched.Notices)
				addDoubts(batch, watched.Doubts...)
			}
			for _, column := range columns {
				// A far end that runs no rawlat sends its stamps in its replies.
				brought := role == record.Prober && column.Host == record.Reflector && results[column.Host] == nil
				if column.Host != role && !brought || len(column.Stamps) != pair.Count {
					return fmt.Errorf("the %s returned stamps that do not fit the batch", role)
				}
				copy(columnAt(batch, column.Place)[row:], column.Stamps[pair.Warmup:made])
			}
			row += made - pair.Warmup
		}
		addCounters(batch, role, h.Counters)
		if h.CPU != nil {
			if batch.CPU == nil {
				batch.CPU = map[record.Role]record.Scheduled{}
			}
			batch.CPU[role] = *h.CPU
		}
	}
	placeLosses(batch, pairs, results[record.Reflector])
	slices.Sort(batch.Warnings)
	// A point that stamped nothing is left out, so that its neighbours merge.
	batch.Columns = slices.DeleteFunc(batch.Columns, func(c record.Column) bool {
		lostReplies := c.Place == record.Place{Host: record.Prober, Direction: record.Reply, Point: record.UserRecv}
		return !lostReplies && !slices.ContainsFunc(c.Stamps, func(s record.Stamp) bool { return s != record.Missing })
	})
	batch.Sources = sources(batch.Columns, results)
	return nil
}

func addDoubts(batch *record.Batch, doubts ...record.Doubt) {
	for _, doubt := range doubts {
		if !slices.Contains(batch.Doubts, doubt) {
			batch.Doubts = append(batch.Doubts, doubt)
		}
	}
}

func columnAt(batch *record.Batch, place record.Place) []record.Stamp {
	stamps := batch.Columns.At(place.Host, place.Direction, place.Point)
	if stamps == nil {
		stamps = make([]record.Stamp, batch.Sent)
		batch.Columns = append(batch.Columns, record.Column{Place: place, Stamps: stamps})
	}
	return stamps
}

// handshakeKeys gives, for each pair of a handshake batch, the key of each
// exchange. Only the prober's Stamper saw both a socket and its SYN.
func handshakeKeys(pairs []*probe.Batch, own *batchResult) [][]uint64 {
	keys := make([][]uint64, len(pairs))
	for i, pair := range pairs {
		watched := own.Pairs[i].Watched
		keyOf := map[uint64]uint64{}
		for row, cookie := range watched.Cookies {
			keyOf[cookie] = watched.Keys[row]
		}
		if pair.Cookies != nil {
			keys[i] = []uint64{} // a pair may have no exchange in a round, and its rows still go by keys
		}
		for _, cookie := range pair.Cookies {
			keys[i] = append(keys[i], keyOf[cookie])
		}
	}
	return keys
}

// byExchange puts rows that are named by keys into the order of the exchanges.
func byExchange(watched probe.Stamps, keys []uint64) record.Columns {
	if keys == nil || watched.Keys == nil && len(watched.Columns) > 0 && len(watched.Columns[0].Stamps) == len(keys) {
		return watched.Columns
	}
	// NAT may rewrite the port, which is a key's upper half, and leaves the sequence number.
	rowOf, bySequence := map[uint64]int{}, map[uint32]int{}
	for row, key := range watched.Keys {
		rowOf[key], bySequence[uint32(key)] = row, row
	}
	for _, key := range keys {
		_, exact := rowOf[key]
		if row, found := bySequence[uint32(key)]; found && !exact && key != 0 {
			rowOf[key] = row
		}
	}
	var columns record.Columns
	for _, column := range watched.Columns {
		stamps := make([]record.Stamp, len(keys))
		for i, key := range keys {
			if row, found := rowOf[key]; found && row < len(column.Stamps) {
				stamps[i] = column.Stamps[row]
			}
		}
		columns = append(columns, record.Column{Place: column.Place, Stamps: stamps})
	}
	return columns
}

// elapsed is the time that a batch's exchanges took up, from which its rate is
// worked out. N paced exchanges have only N-1 gaps between them, so one is added.
func elapsed(pairs []*probe.Batch, c record.Conditions) time.Duration {
	var all []record.Stamp
	var scheduled time.Duration
	for _, pair := range pairs {
		sent := pair.Columns.At(record.Prober, record.Request, record.UserSend)[pair.Warmup:]
		received := pair.Columns.At(record.Prober, record.Reply, record.UserRecv)[pair.Warmup:]
		all, scheduled = append(append(all, sent...), received...), scheduled+max(extent(sent), extent(received))
	}
	if c.Rate == 0 {
		return extent(all) + c.Pause
	}
	// In an open loop neither the pairs' phases nor the last round trip slow the rate.
	return scheduled/time.Duration(len(pairs)) + time.Duration(float64(time.Second)/c.Rate)
}

// extent is the time from the earliest stamp to the latest.
func extent(stamps []record.Stamp) time.Duration {
	stamps = slices.DeleteFunc(slices.Clone(stamps), func(s record.Stamp) bool { return s == record.Missing })
	if len(stamps) == 0 {
		return 0
	}
	return time.Duration(slices.Max(stamps) - slices.Min(stamps))
}

// sources names what each host's columns really came from, which may be less than it has.
func sources(columns record.Columns, results map[record.Role]*batchResult) map[record.Role]record.Source {
	found := map[record.Role]record.Source{}
	for _, column := range columns {
		source := cmp.Or(results[column.Host], &batchResult{}).Source
		switch {
		case column.Clock() == record.NICClock:
			found[column.Host] = record.SourceHardware
		case found[column.Host] == record.SourceHardware:
		case points.InKernel(column.Point) && source == record.SourceHardware:
			found[column.Host] = record.SourceSocket
		case points.InKernel(column.Point):
			found[column.Host] = source
		case column.Host == record.Prober && timesRoundTrip(column.Place):
			// It has these in a bare round too.
		case found[column.Host] == "":
			found[column.Host] = record.SourceUser
		}
	}
	return found
}
