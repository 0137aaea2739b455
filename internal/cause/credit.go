package cause

import (
	"cmp"
	"slices"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

// credit is the time by which a culprit delayed an exchange.
type credit struct {
	Culprit
	time int64
}

// rest is the part of a segment's excess that no event has been credited with.
type rest struct {
	time    int64
	host    record.Role // empty between hosts
	network bool
	segment int // its index, if the exchange is split
	// from and to bound the segment on the host's clock, if its thread was at work in it.
	from, to record.Stamp
}

func (q *inquiry) credit(culprit Culprit, time int64) {
	if i := slices.IndexFunc(q.credits, func(one credit) bool { return one.Culprit == culprit }); i >= 0 {
		q.credits[i].time += time
	} else if time > 0 {
		q.credits = append(q.credits, credit{culprit, time})
	}
}

// take credits a culprit with some of a rest.
func (q *inquiry) take(r *rest, culprit Culprit, time int64) int64 {
	time = max(min(time, r.time), 0)
	r.time -= time
	q.credit(culprit, time)
	return time
}

// around returns the time on a host's clock in which an exchange lies, whatever the clocks' offset.
func (q *inquiry) around(role record.Role, row int) (from, to record.Stamp, known bool) {
	// Until the exchange ahead was sent, this one only waited.
	begin := q.behind(row, breakdown.Interval{From: q.Whole.From, To: q.flight.From})
	if role == record.Prober {
		return begin, q.Whole.To[row], true
	}
	for _, column := range q.batch.Columns {
		stamp := column.Stamps[row]
		if column.Host == role && column.Clock() == record.HostClock && stamp != record.Missing {
			from, to, known = min(cmp.Or(from, stamp), stamp), max(to, stamp), true
		}
	}
	away := q.Whole.To[row] - begin - (to - from)
	return from - away, to + away, known
}

// creditRetransmission credits the wait from a message's first sending to its last. Where
// a reply was lost, both ends send again, and the end whose wait is the longer cured it.
func (q *inquiry) creditRetransmission(row int) {
	var best credit
	sends := map[record.Role]record.Direction{record.Prober: record.Request, record.Reflector: record.Reply}
	for role, direction := range sends {
		h, sent := q.logs[role], q.batch.Columns.At(role, direction, record.UserSend)
		if h == nil || sent == nil || sent[row] == record.Missing {
			continue
		}
		_, to, _ := q.around(role, row)
		for e := range h.during(sent[row], to) {
			one := credit{h.culprit(e), int64(e.Start - sent[row])}
			if e.Kind == record.EventRetransmission && e.Pair == q.pairOf(row) &&
				cmp.Or(cmp.Compare(one.time, best.time), one.compare(best.Culprit)) > 0 {
				best = one
			}
		}
	}
	for i := range q.rests {
		if r := &q.rests[i]; r.to == 0 {
			best.time -= q.take(r, best.Culprit, best.time)
		}
	}
}

// creditSteal credits long rests to the hypervisor, if it took about as much from a CPU that mattered.
func (q *inquiry) creditSteal(row int) {
	for i := range q.rests {
		r := &q.rests[i]
		if r.time < longDelay {
			continue
		}
		var best credit
		least, most := r.time/2, 3*r.time
		if r.network {
			least, most = r.time*4/5, r.time*3/2
		}
		for _, role := range q.roles {
			from, to, known := r.from, r.to, role == r.host
			// Without a breakdown any host may be the one, and within one kernel the
			// sender's CPU runs the far side too.
			uncertain := r.to == 0 && (q.oneKernel || r.host == "" && !r.network)
			if uncertain {
				from, to, known = q.around(role, row)
			}
			if !known || to == 0 {
				continue
			}
			stolen := int64(0)
			for e := range q.logs[role].during(from, to) {
				if e.Kind == record.EventSteal && e.Pair == q.pairOf(row) {
					stolen += min(int64(e.Stolen), overlap(e, from, to))
					if uncertain && int64(e.Stolen) > most {
						stolen = 0
						break
					}
				}
			}
			if stolen > best.time && stolen >= least {
				best = credit{Culprit{Cause: Steal, Host: role}, stolen}
			}
		}
		q.take(r, best.Culprit, best.time)
	}
}

// creditDelays credits what the turns of a trace show by themselves, such as the server's own work.
// A short turnaround is left to the causes that can hide in one.
func (q *inquiry) creditDelays(row int) {
	if q.batch.Delays == nil || q.termsOf(row) == nil {
		return
	}
	for _, delay := range q.batch.Delays[row] {
		culprit, segment := Culprit{Cause: Cause(delay.Cause), Host: delay.Host}, q.SegmentAfter(delay.After)
		for i := range q.rests {
			if r := &q.rests[i]; r.segment == segment && (culprit.Cause != Turnaround || r.time >= longDelay) {
				q.take(r, culprit, int64(delay.Time))
			}
		}
	}
}

// creditLast credits what stolen time would have explained better: a slow wake-up,
// a page fault, whose end no hook shows, and what a host's counters blame.
func (q *inquiry) creditLast(row int) {
	for i := range q.rests {
		r := &q.rests[i]
		h := q.logs[r.host]
		if h == nil || r.to == 0 {
			continue
		}
		for e := range h.during(r.from, r.to) {
			if e.Pair == q.pairOf(row) && e.Kind == record.EventWakeUp {
				q.take(r, h.culprit(e), overlap(e, r.from, r.to)-h.wakeUp)
			} else if e.Pair == q.pairOf(row) && e.Kind == record.EventPageFault {
				q.take(r, h.culprit(e), r.time)
			}
		}
		if h.counted != "" && r.time >= longDelay {
			q.take(r, Culprit{Cause: h.counted, Host: r.host}, r.time)
		}
	}
}
