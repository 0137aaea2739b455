package timeline

import (
	"time"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Stretch is the exchanges of a series that were due within some time, in rounds of either kind.
type Stretch struct {
	From, To   time.Duration // of the first and the last of them, from the start of the run
	Answered   time.Duration // when the first was due that got a reply, which is never within an outage
	Sent, Lost int
	Disturbed  int // answered, but not in the times
	// P50 and P99 are within 3%, and only an open loop has them. Each figure is unknown without enough replies.
	P50, P99, Max stats.Nanos
}

// Course cuts a series into a bounded number of stretches of equal length, which doubles as the run goes on.
type Course struct {
	width     time.Duration
	limit     int
	open      bool // an open loop
	stretches []stretch
}

type stretch struct {
	Stretch
	end  time.Duration // of its width
	rtts stats.CoarseHistogram
}

// NewCourse returns the course of one of so many series.
func NewCourse(c record.Conditions, seriesInRun int) Course {
	const overAllSeries, fewest, most = 8000, 4, 200
	width := max(time.Millisecond, 5*min(Gap(c), time.Hour))
	return Course{width: width, limit: min(most, max(fewest, overAllSeries/seriesInRun)), open: c.Rate > 0}
}

// Add takes a batch's exchanges.
func (c *Course) Add(exchanges []Exchange) {
	for _, e := range exchanges {
		if e.Unsent() {
			continue
		}
		if len(c.stretches) == 0 || e.Due >= c.stretches[len(c.stretches)-1].end {
			c.begin(e.Due)
		}
		s := &c.stretches[len(c.stretches)-1]
		s.Sent, s.To = s.Sent+1, max(s.To, e.Due)
		if e.rtt == noReply {
			s.Lost++
			continue
		}
		if s.Sent-s.Lost == 1 {
			s.Answered = e.Due
		}
		if e.disturbed {
			s.Disturbed++
			continue
		}
		if stats.Nanos(e.rtt) > s.Max {
			s.Max = stats.Nanos(e.rtt)
		}
		if c.open {
			s.rtts.Add(e.rtt)
		}
	}
}

func (c *Course) begin(at time.Duration) {
	c.stretches = append(c.stretches, stretch{Stretch: Stretch{From: at, To: at}, end: (at/c.width + 1) * c.width})
	for len(c.stretches) > c.limit {
		c.width *= 2
		joined := c.stretches[:0]
		for _, s := range c.stretches {
			s.end = (s.From/c.width + 1) * c.width
			if len(joined) == 0 || joined[len(joined)-1].end != s.end {
				joined = append(joined, s)
				continue
			}
			into := &joined[len(joined)-1]
			if into.Sent == into.Lost {
				into.Answered = s.Answered
			}
			into.To, into.Sent, into.Lost, into.Max = s.To, into.Sent+s.Sent, into.Lost+s.Lost, max(into.Max, s.Max)
			into.Disturbed += s.Disturbed
			into.rtts.Merge(&s.rtts)
		}
		c.stretches = joined
	}
}

// Finish returns the stretches in order.
func (c *Course) Finish() []Stretch {
	all := make([]Stretch, len(c.stretches))
	for i, s := range c.stretches {
		answered := s.Sent - s.Lost - s.Disturbed
		s.P50, s.P99 = stats.Unknown, stats.Unknown
		if answered == 0 {
			s.Max = stats.Unknown
		} else if c.open {
			s.P50 = min(s.rtts.Quantile(0.5), s.Max)
		}
		if c.open && answered >= stats.P99.Needs() && !stats.P99.ReachedBy(float64(s.Lost)/float64(s.Sent)) {
			s.P99 = min(s.rtts.Quantile(0.99), s.Max)
		}
		all[i] = s.Stretch
	}
	return all
}
