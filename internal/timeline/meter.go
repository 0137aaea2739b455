package timeline

import (
	"maps"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Meter cuts a run into intervals of equal length as its rounds come in. The first begins
// with the first exchange, and an exchange belongs to the one in which it was due.
type Meter struct {
	every   time.Duration
	series  []record.Series
	origin  time.Duration
	begun   bool
	next    int                      // the first interval that has not been returned
	pending map[int]map[int]*reading // by interval, and by index into series
	scratch []Exchange
	hooks   []breakdown.Instrument // of each series
}

// Reading is one series in one interval. Its percentiles are those of its
// replies by nearest rank, however few, and unknown without any. So is a P99 that the loss reaches.
type Reading struct {
	Series record.SeriesID // empty for an interval in which no probe was due
	Stretch
}

type reading struct {
	stats.Histogram
	lost, disturbed int
}

// NewMeter returns a Meter for a run with this header. every must be positive.
func NewMeter(header *record.Header, every time.Duration) *Meter {
	return &Meter{
		every: every, series: header.Series, pending: map[int]map[int]*reading{},
		hooks: make([]breakdown.Instrument, len(header.Series)),
	}
}

// Add takes the next round, and returns the intervals that it shows to be over.
func (m *Meter) Add(round *record.Round) []Reading {
	latest := m.next
	for i := range round.Batches {
		batch := &round.Batches[i]
		index := slices.IndexFunc(m.series, func(s record.Series) bool { return s.ID == batch.Series })
		if index < 0 {
			continue
		}
		layout := breakdown.NewLayout(&m.series[index], batch)
		m.hooks[index].Add(layout, batch, round.Instrumented)
		m.scratch = Append(m.scratch[:0], batch, m.hooks[index].Without(layout))
		var into *reading
		current := -1
		for _, e := range m.scratch {
			if !m.begun {
				m.origin, m.begun = e.Due, true
			}
			// One pair of several may be a little behind the others.
			if n := max(m.next, int((e.Due-m.origin)/m.every)); n != current {
				into, current, latest = m.readingOf(n, index), n, max(latest, n)
			}
			switch {
			case e.Unsent():
			case e.rtt == noReply:
				into.lost++
			case e.disturbed:
				into.disturbed++
			default:
				into.Add(int64(e.rtt))
			}
		}
	}
	return m.readBefore(latest)
}

// Rest returns the interval that the run ended in.
func (m *Meter) Rest() []Reading { return m.readBefore(m.next + len(m.pending)) }

func (m *Meter) readingOf(interval, series int) *reading {
	if m.pending[interval] == nil {
		m.pending[interval] = map[int]*reading{}
	}
	if m.pending[interval][series] == nil {
		m.pending[interval][series] = &reading{}
	}
	return m.pending[interval][series]
}

func (m *Meter) readBefore(end int) (readings []Reading) {
	for ; m.next < end; m.next++ {
		from := m.origin + time.Duration(m.next)*m.every
		empty := Stretch{From: from, To: from + m.every, P50: stats.Unknown, P99: stats.Unknown, Max: stats.Unknown}
		bySeries := m.pending[m.next]
		if bySeries == nil {
			readings = append(readings, Reading{Stretch: empty})
		}
		for _, index := range slices.Sorted(maps.Keys(bySeries)) {
			r, s := bySeries[index], empty
			s.Sent, s.Lost, s.Disturbed = r.Count+r.lost+r.disturbed, r.lost, r.disturbed
			if r.Count > 0 {
				s.P50, s.P99 = stats.Nanos(r.Statistic(stats.P50)), stats.Nanos(r.Statistic(stats.P99))
				s.Max = stats.Nanos(r.Max)
			}
			if stats.P99.ReachedBy(float64(s.Lost) / float64(s.Sent)) {
				s.P99 = stats.Unknown
			}
			readings = append(readings, Reading{m.series[index].ID, s})
		}
		delete(m.pending, m.next)
	}
	return readings
}
