package turns

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// This file gives the batches of a trace with --explain their Activity. The analysis expects pairs, each with
// one thread on each host. Here a pair is the turns that the same two threads have read.

const (
	maxPairs = 255
	// maxHeld bounds a side's latest events, which must reach back to the start of a round.
	maxHeld = 1 << 17
)

// cast is what explaining a turn takes besides its stamps.
type cast struct {
	threads [2]uint32 // that read it, by end
	// resent is each end's last retransmission. It keeps such a turn in a pair of its own.
	resent [2]record.Stamp
}

// dealt is a turn that waits for the end of its round.
type dealt struct {
	row
	cast
	// involved is when each end's thread could have held it up.
	involved [2]period
}

type period struct{ from, to record.Stamp }

func dealtOf(c, s *turn) dealt {
	d := dealt{row: rowOf(c, s)}
	for end, t := range []*turn{c, s} {
		if t == nil {
			continue
		}
		d.threads[end], d.resent[end] = t.reader, t.resent
		d.involved[end] = period{t.socketIn, t.userRecv}
		if t.reader == t.writer {
			d.involved[end] = period{min(t.userSend, t.devIn), max(t.userRecv, t.devOut)}
		}
	}
	return d
}

// happenings is what else a side's host has done lately. An event's Pair is its thread's id.
type happenings struct {
	events   []record.Event
	overflow int
}

func (h *happenings) add(activity *record.Activity) {
	events, _ := activity.Decode() // damaged events explain nothing
	if h.events = append(h.events, events...); len(h.events) > maxHeld {
		h.events = slices.Delete(h.events, 0, len(h.events)-maxHeld/2)
	}
	h.overflow += activity.Overflow
}

// pairUp sorts turns by their pairs, and otherwise keeps their order. It returns those of each pair, the busiest first.
func pairUp(turns []dealt) [][]dealt {
	var pairs [][]dealt
	index := map[cast]int{}
	for _, d := range turns {
		if _, known := index[d.cast]; !known {
			index[d.cast], pairs = len(pairs), append(pairs, nil)
		}
		pairs[index[d.cast]] = append(pairs[index[d.cast]], d)
	}
	slices.SortStableFunc(pairs, func(a, b []dealt) int { return len(b) - len(a) })
	copy(turns, slices.Concat(pairs...))
	return pairs[:min(len(pairs), maxPairs)]
}

// activity returns one end's events for some pairs.
func (h *happenings) activity(end int, pairs [][]dealt) *record.Activity {
	var found []record.Event
	whole := pairs[0][0].involved[end]
	periods, byThread := make([][]period, len(pairs)), map[int][]int{}
	for pair, turns := range pairs {
		periods[pair] = periodsOf(turns, end)
		whole = period{min(whole.from, periods[pair][0].from), max(whole.to, periods[pair][len(periods[pair])-1].to)}
		thread := int(turns[0].threads[end])
		byThread[thread] = append(byThread[thread], pair)
		if at := turns[0].resent[end]; at != record.Missing {
			found = append(found, record.Event{Kind: record.EventRetransmission, Start: at, End: at, Pair: pair})
		}
	}
	for _, e := range h.events {
		if e.End < whole.from || e.Start > whole.to || len(found) >= maxHeld {
			continue
		}
		if e.Pair < 0 {
			found = append(found, e)
		}
		for _, pair := range byThread[e.Pair] {
			next, _ := slices.BinarySearchFunc(periods[pair], e.Start, func(p period, at record.Stamp) int { return cmp.Compare(p.to, at) })
			if next < len(periods[pair]) && periods[pair][next].from <= e.End {
				own := e
				own.Pair = pair
				found = append(found, own)
			}
		}
	}
	activity := &record.Activity{Traced: true, Overflow: h.overflow}
	h.overflow = 0
	activity.SetEvents(found)
	return activity
}

// periodsOf returns the times in which an end's thread was involved in any of some turns, in order and apart.
func periodsOf(turns []dealt, end int) []period {
	all := make([]period, len(turns))
	for i := range turns {
		all[i] = turns[i].involved[end]
	}
	slices.SortFunc(all, func(a, b period) int { return cmp.Compare(a.from, b.from) })
	merged := all[:1]
	for _, p := range all[1:] {
		if last := &merged[len(merged)-1]; p.from <= last.to {
			last.to = max(last.to, p.to)
		} else {
			merged = append(merged, p)
		}
	}
	return merged
}

// explain adds the hosts' activity to a batch, and sorts its turns by pair.
func (d *dealer) explain(batch *record.Batch, v view, turns []dealt) {
	pairs := pairUp(turns)
	for _, pair := range pairs {
		batch.PairRows = append(batch.PairRows, len(pair))
	}
	batch.Activity = map[record.Role]*record.Activity{}
	if v != fromServer && d.sources[client].header.Plan.Explain {
		batch.Activity[record.Prober] = d.happenings[client].activity(client, pairs)
	}
	if v != fromClient && d.sources[server].header.Plan.Explain {
		batch.Activity[record.Reflector] = d.happenings[server].activity(server, pairs)
	}
}

// explains reports whether either host recorded what else it did.
func (t *Trace) explains() bool {
	return t.sources[client].header.Plan.Explain || t.sources[server].header.Plan.Explain
}
