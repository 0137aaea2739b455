package analysis

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Stretch is the exchanges of a series that were due within some time, in rounds of either kind.
type Stretch struct {
	From, To   time.Duration // of the first and the last of them, from the start of the run
	Answered   time.Duration // when the first was due that got a reply, which is never within an outage
	Sent, Lost int
	// P50 and P99 are within 3%, and only an open loop has them. Each figure is unknown without enough replies.
	P50, P99, Max Nanos
}

// timed is an exchange on the run's clock.
type timed struct {
	due, sent time.Duration // equal in a closed loop
	rtt       time.Duration // from due, or noReply
}

const noReply = -1

// longestRun bounds the times of a damaged file, so that no sum of them overflows.
const longestRun = 1 << 55

// appendTimed appends a batch's exchanges in the order of their times. whole is its round trip.
func appendTimed(all []timed, batch *record.Batch, whole interval) []timed {
	first := record.Stamp(math.MaxInt64)
	for _, due := range whole.from {
		if due != record.Missing {
			first = min(first, due)
		}
	}
	sends := batch.Columns.At(record.Prober, record.Request, record.UserSend)
	inOrder, before := true, len(all)
	for row, due := range whole.from {
		e := timed{due: batch.Offset + time.Duration(due-first), rtt: noReply}
		if e.sent = e.due; sends != nil && sends[row] > due {
			e.sent += time.Duration(sends[row] - due)
		}
		if whole.stamped(row) {
			e.rtt = time.Duration(whole.at(row))
		}
		if due != record.Missing && min(e.due, e.sent, e.rtt-noReply) >= 0 && max(e.due, e.sent, e.rtt) < longestRun {
			inOrder = inOrder && (len(all) == before || all[len(all)-1].due <= e.due)
			all = append(all, e)
		}
	}
	if !inOrder { // several pairs follow one another
		slices.SortFunc(all[before:], func(a, b timed) int { return cmp.Compare(a.due, b.due) })
	}
	return all
}

// course cuts a series into a bounded number of stretches of equal length, which doubles as the run goes on.
type course struct {
	width     time.Duration
	limit     int
	open      bool // an open loop
	stretches []stretch
}

type stretch struct {
	Stretch
	end   time.Duration // of its width
	tally tally
}

func newCourse(c record.Conditions, seriesInRun int) course {
	const overAllSeries, fewest = 8000, 4
	width := max(time.Millisecond, 5*min(gapOf(c), time.Hour))
	return course{width: width, limit: min(maxMoments, max(fewest, overAllSeries/seriesInRun)), open: c.Rate > 0}
}

// gapOf is the mean time from one send of an open loop's pair to its next, or a closed loop's pause.
func gapOf(c record.Conditions) time.Duration {
	if c.Rate > 0 {
		return time.Duration(min(1e9/c.Rate, longestRun))
	}
	return min(max(c.Pause, 0), longestRun)
}

func (c *course) add(exchanges []timed) {
	for _, e := range exchanges {
		if len(c.stretches) == 0 || e.due >= c.stretches[len(c.stretches)-1].end {
			c.begin(e.due)
		}
		s := &c.stretches[len(c.stretches)-1]
		if s.Sent, s.To = s.Sent+1, max(s.To, e.due); e.rtt == noReply {
			s.Lost++
			continue
		}
		if s.Sent-s.Lost == 1 {
			s.Answered = e.due
		}
		if Nanos(e.rtt) > s.Max {
			s.Max = Nanos(e.rtt)
		}
		if c.open {
			s.tally.add(tallyBin(e.rtt), 1)
		}
	}
}

func (c *course) begin(at time.Duration) {
	c.stretches = append(c.stretches, stretch{Stretch: Stretch{From: at, To: at}, end: (at/c.width + 1) * c.width})
	for len(c.stretches) > c.limit {
		c.width *= 2
		joined := c.stretches[:0]
		for _, s := range c.stretches {
			if s.end = (s.From/c.width + 1) * c.width; len(joined) == 0 || joined[len(joined)-1].end != s.end {
				joined = append(joined, s)
				continue
			}
			into := &joined[len(joined)-1]
			if into.Sent == into.Lost {
				into.Answered = s.Answered
			}
			into.To, into.Sent, into.Lost, into.Max = s.To, into.Sent+s.Sent, into.Lost+s.Lost, max(into.Max, s.Max)
			for i, count := range s.tally.counts {
				into.tally.add(s.tally.first+i, count)
			}
		}
		c.stretches = joined
	}
}

func (c *course) finish() []Stretch {
	all := make([]Stretch, len(c.stretches))
	for i, s := range c.stretches {
		answered := s.Sent - s.Lost
		if s.P50, s.P99 = unknown, unknown; answered == 0 {
			s.Max = unknown
		} else if c.open {
			s.P50 = min(s.tally.quantile(0.5, answered), s.Max)
		}
		if c.open && answered >= P99.Needs() {
			s.P99 = min(s.tally.quantile(0.99, answered), s.Max)
		}
		all[i] = s.Stretch
	}
	return all
}

// tally is a coarse histogram. Unlike sections, two can be joined exactly, and hundreds take little memory.
type tally struct {
	first  int // the bin of counts[0]
	counts []uint32
}

const tallyBits = 5

func tallyBin(rtt time.Duration) int { return bucketOf(int64(min(rtt, time.Hour)), tallyBits) }

func (t *tally) add(bin int, count uint32) {
	switch {
	case t.counts == nil:
		t.first, t.counts = bin, []uint32{0}
	case bin < t.first:
		t.first, t.counts = bin, append(make([]uint32, t.first-bin), t.counts...)
	case bin >= t.first+len(t.counts):
		t.counts = append(t.counts, make([]uint32, bin+1-t.first-len(t.counts))...)
	}
	t.counts[bin-t.first] += count
}

// quantile takes the counts of a bin to be spread evenly over it.
func (t *tally) quantile(q float64, total int) Nanos {
	rank := q * float64(total)
	for i, count := range t.counts {
		if count > 0 && rank <= float64(count) {
			bin := t.first + i
			shift := max(0, bin>>tallyBits-1)
			return Nanos(math.Ldexp(float64(bin-shift<<tallyBits)+rank/float64(count), shift))
		}
		rank -= float64(count)
	}
	return unknown
}
