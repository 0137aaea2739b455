package prober

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/rdma/counter"
	"github.com/rawlat/rawlat/internal/session/local"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// results holds what each host returned for the same rows of a batch. A host that returned nothing is absent.
type results map[record.Role]*wire.Result

// join lays every host's stamps side by side, one row an exchange. The pairs follow one another.
func join(batch *record.Batch, all results) error {
	own := all[record.Prober].Pairs
	for _, pair := range own {
		if sendsOf(pair.Own) == nil || repliesOf(pair.Own) == nil {
			return errors.New("the layer did not stamp user_send and user_recv")
		}
		batch.Sent += len(sendsOf(pair.Own))
		batch.Late += pair.Late
		batch.Duplicates += pair.Duplicates
		if len(own) > 1 {
			batch.PairRows = append(batch.PairRows, len(sendsOf(pair.Own)))
		}
	}
	for _, role := range slices.Sorted(maps.Keys(all)) {
		result := all[role]
		if len(result.Pairs) != len(own) {
			return fmt.Errorf("the %s returned stamps for %d pairs, not %d", role, len(result.Pairs), len(own))
		}
		row := 0
		for i, pair := range result.Pairs {
			rows := len(sendsOf(own[i].Own))
			for _, column := range addPair(batch, role, pair, handshakeKeys(own[i])) {
				// A far end that runs no rawlat sends its stamps in its replies.
				inReply := role == record.Prober && column.Host == record.Reflector && all[column.Host] == nil
				if column.Host != role && !inReply || len(column.Stamps) != rows {
					return fmt.Errorf("the %s returned stamps that do not fit the batch", role)
				}
				copy(columnAt(batch, column.Place)[row:], column.Stamps)
			}
			row += rows
		}
		addHost(batch, role, result)
	}
	first := 0
	for i, pair := range own {
		var far wire.PairResult
		if reflector := all[record.Reflector]; reflector != nil {
			far = reflector.Pairs[i]
		}
		placeLosses(batch, first, repliesOf(pair.Own), pair.Errnos, far.Saw)
		for _, row := range retransmitted(pair.Own, slices.Concat(pair.Resends, far.Resends)) {
			batch.Retransmitted = append(batch.Retransmitted, first+row)
		}
		first += len(sendsOf(pair.Own))
	}
	slices.Sort(batch.Warnings)
	// A point that stamped nothing is left out, so that its neighbours merge.
	batch.Columns = slices.DeleteFunc(batch.Columns, func(c record.Column) bool {
		return !local.TimesRoundTrip(c.Place) && !slices.ContainsFunc(c.Stamps, isStamped)
	})
	batch.Sources = sources(batch.Columns, all)
	return nil
}

func isStamped(stamp record.Stamp) bool { return stamp != record.Missing }

// addPair adds what a host's endpoint and stampers say of one pair, and returns their columns.
// Where two stampers stamp one place, the host's own comes last, so that its stamps stand.
func addPair(batch *record.Batch, role record.Role, pair wire.PairResult, keys []uint64) record.Columns {
	columns := pair.Own
	batch.Merge(pair.Notices)
	addOnce(&batch.Holds, pair.Holds)
	if pair.Blocked {
		addOnce(&batch.Blocked, []record.Role{role})
	}
	if pair.Transfers != nil {
		if batch.Transfers == nil {
			batch.Transfers = map[record.Role][]record.Transfer{}
		}
		batch.Transfers[role] = append(batch.Transfers[role], pair.Transfers...)
	}
	for _, watched := range append(pair.Further, pair.Watched) {
		columns = slices.Concat(columns, byExchange(watched, keys))
		batch.Merge(watched.Notices)
		addOnce(&batch.Holds, watched.Holds)
	}
	// A stamper has seen every packet, where an endpoint could only ask the kernel afterwards.
	placement, seen := pair.Placement, pair.Watched.Placement
	if len(seen.Out) > 0 {
		placement.Out = seen.Out
	}
	if len(seen.In) > 0 {
		placement.In, placement.CPUs = seen.In, seen.CPUs
	}
	batch.Placement.Add(role, placement)
	return columns
}

func addOnce[T comparable](list *[]T, more []T) {
	for _, item := range more {
		if !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
}

// addHost adds what a host says of all its pairs together, under its role whatever it calls itself.
func addHost(batch *record.Batch, role record.Role, result *wire.Result) {
	for _, change := range result.Counters {
		change.Host = role
		batch.Counters = counter.Add(batch.Counters, change)
	}
	if result.Usage != (record.Usage{}) {
		if batch.Usage == nil {
			batch.Usage = map[record.Role]record.Usage{}
		}
		batch.Usage[role] = result.Usage
	}
	if result.CPU != nil {
		if batch.CPU == nil {
			batch.CPU = map[record.Role]record.Scheduled{}
		}
		batch.CPU[role] = *result.CPU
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

// handshakeKeys returns the key of each of a pair's handshakes, or nil for another layer. Hooks know a handshake
// by its key, the loop by its socket's cookie, and only the prober's hooks see both.
func handshakeKeys(own wire.PairResult) []uint64 {
	if own.Cookies == nil {
		return nil
	}
	keyOf := map[uint64]uint64{}
	for row, cookie := range own.Watched.Cookies {
		keyOf[cookie] = own.Watched.Keys[row]
	}
	keys := make([]uint64, len(own.Cookies))
	for row, cookie := range own.Cookies {
		keys[row] = keyOf[cookie]
	}
	return keys
}

// byExchange puts rows that are named by keys into the order of the exchanges.
func byExchange(watched probe.Stamps, keys []uint64) record.Columns {
	if keys == nil || watched.Keys == nil {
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
func elapsed(pairs []wire.PairResult, c record.Conditions) time.Duration {
	var all []record.Stamp
	var scheduled time.Duration
	for _, pair := range pairs {
		sends, replies := sendsOf(pair.Own), repliesOf(pair.Own)
		all = append(append(all, sends...), replies...)
		scheduled += max(extent(sends), extent(replies))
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
func sources(columns record.Columns, all results) map[record.Role]record.Source {
	found := map[record.Role]record.Source{}
	for _, column := range columns {
		source := cmp.Or(all[column.Host], &wire.Result{}).Source
		switch {
		case column.Clock() == record.NICClock:
			found[column.Host] = record.SourceHardware
		case found[column.Host] == record.SourceHardware:
		case points.InKernel(column.Point) && source == record.SourceHardware:
			found[column.Host] = record.SourceSocket
		case points.InKernel(column.Point):
			found[column.Host] = source
		case local.TimesRoundTrip(column.Place):
			// The prober has these in a bare round too.
		case found[column.Host] == "":
			found[column.Host] = record.SourceUser
		}
	}
	return found
}

// checkSYNsLeft refuses handshakes that were answered although the prober's hooks saw no SYN leave, unless the
// reflector vouches for them. Other layers need no such check, because only the far end can answer their messages.
func checkSYNsLeft(batch record.Batch, all results) error {
	if batch.Sent == 0 || all[record.Reflector] != nil {
		return nil
	}
	watched := slices.ContainsFunc(all[record.Prober].Pairs, func(p wire.PairResult) bool { return p.Watched.Cookies != nil })
	left := slices.ContainsFunc(batch.Columns, func(c record.Column) bool {
		return c.Host == record.Prober && (c.Point == record.QueueOut || c.Point == record.DevOut)
	})
	if !watched || left || len(roundTrips(batch)) <= batch.Switching {
		return nil
	}
	return notice.Errorf(notice.NeverLeft, "no probe was seen to leave by the route's interface, so something on this "+
		"host may have answered: look for a redirection or a policy route; under IPsec use --stamps socket")
}

func sendsOf(columns record.Columns) []record.Stamp {
	return columns.At(record.Prober, record.Request, record.UserSend)
}

func repliesOf(columns record.Columns) []record.Stamp {
	return columns.At(record.Prober, record.Reply, record.UserRecv)
}

// roundTrips returns those of a batch's answered exchanges.
func roundTrips(batch record.Batch) (times []time.Duration) {
	sends := sendsOf(batch.Columns)
	for i, reply := range repliesOf(batch.Columns) {
		if reply != record.Missing {
			times = append(times, time.Duration(reply-sends[i]))
		}
	}
	return times
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}
