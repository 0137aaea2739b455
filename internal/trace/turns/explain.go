package turns

import (
	"cmp"
	"slices"
	"time"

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

// involved returns when the thread that read a turn could have held it up.
func (t *turn) involved() record.Period {
	if t.reader != t.writer {
		return record.Period{From: t.socketIn, To: t.userRecv}
	}
	return record.Period{From: min(t.userSend, cmp.Or(t.devIn, t.socketIn)), To: max(t.userRecv, t.userSend, t.devOut)}
}

// happenings is what else a side's host has done lately. An event's Pair is its thread's id.
type happenings struct {
	events   []record.Event
	overflow int
	// byTracer is, by thread and in order, the waits in which rawlat itself had the thread's CPU.
	byTracer map[uint32][]record.Period
}

func (h *happenings) add(activity *record.Activity, tracer string) {
	events, _ := activity.Decode() // damaged events explain nothing
	h.events, h.overflow = append(h.events, events...), h.overflow+activity.Overflow
	if len(h.events) > maxHeld || h.byTracer == nil {
		h.events = slices.Delete(h.events, 0, max(0, len(h.events)-maxHeld/2))
		events, h.byTracer = h.events, map[uint32][]record.Period{}
	}
	for _, e := range events {
		if e.Kind == record.EventTask && e.Name == tracer && tracer != "" {
			h.byTracer[uint32(e.Pair)] = append(h.byTracer[uint32(e.Pair)], record.Period{From: e.Start, To: e.End})
		}
	}
}

// heldUpByTracer reports whether a third of a turn was spent waiting for rawlat to leave a CPU. Such a turn is not
// one of the program with nothing attached. Only the waits of the threads' own segments count.
func (d *dealer) heldUpByTracer(x *exchange, one *dealt) bool {
	var waited time.Duration
	own := [...][]stop{client: {clientSends, replyQueued}, server: {requestQueued, serverReads, serverSends}}
	for end, thread := range one.threads {
		waits := d.happenings[x.reading.sideOf(end)].byTracer[thread]
		for _, i := range own[end] {
			from, to := one.row[i], one.row[i+1]
			for k := firstEndingAfter(waits, from); from != record.Missing && k < len(waits) &&
				waits[k].From < to; k++ {
				waited += between(max(from, waits[k].From), min(to, waits[k].To))
			}
		}
	}
	return 3*waited > x.time()
}

func firstEndingAfter(periods []record.Period, at record.Stamp) int {
	i, _ := slices.BinarySearchFunc(periods, at, func(p record.Period, at record.Stamp) int {
		return cmp.Compare(p.To, at)
	})
	return i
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
	periods, byThread := make([][]record.Period, len(pairs)), map[int][]int{}
	for pair, turns := range pairs {
		periods[pair] = periodsOf(turns, end)
		whole = record.Period{
			From: min(whole.From, periods[pair][0].From), To: max(whole.To, periods[pair][len(periods[pair])-1].To),
		}
		thread := int(turns[0].threads[end])
		byThread[thread] = append(byThread[thread], pair)
		if at := turns[0].resent[end]; at != record.Missing {
			found = append(found, record.Event{Kind: record.EventRetransmission, Start: at, End: at, Pair: pair})
		}
	}
	for _, e := range h.events {
		if e.End < whole.From || e.Start > whole.To || len(found) >= maxHeld {
			continue
		}
		if e.Pair < 0 {
			found = append(found, e)
		}
		for _, pair := range byThread[e.Pair] {
			next := firstEndingAfter(periods[pair], e.Start)
			if next < len(periods[pair]) && periods[pair][next].From <= e.End {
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
func periodsOf(turns []dealt, end int) []record.Period {
	all := make([]record.Period, len(turns))
	for i := range turns {
		all[i] = turns[i].involved[end]
	}
	slices.SortFunc(all, func(a, b record.Period) int { return cmp.Compare(a.From, b.From) })
	merged := all[:1]
	for _, p := range all[1:] {
		if last := &merged[len(merged)-1]; p.From <= last.To {
			last.To = max(last.To, p.To)
		} else {
			merged = append(merged, p)
		}
	}
	return merged
}

// explain adds the hosts' activity to a batch, and sorts its turns by pair.
func (d *dealer) explain(batch *record.Batch, s *series, turns []dealt) {
	pairs := pairUp(turns)
	for _, pair := range pairs {
		batch.PairRows = append(batch.PairRows, len(pair))
	}
	batch.Activity = map[record.Role]*record.Activity{}
	for end, unseen := range [...]view{client: fromServer, server: fromClient} {
		if side := s.reading.sideOf(end); s.view != unseen && d.sources[side].header.Plan.Explain {
			batch.Activity[role(end)] = d.happenings[side].activity(end, pairs)
		}
	}
}

// explains reports whether either host recorded what else it did.
func (t *Trace) explains() bool {
	return t.sources[client].header.Plan.Explain || t.sources[server].header.Plan.Explain
}
