package analysis

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// LostShare is the share of the exchanges that got no reply.
func (s *Series) LostShare() float64 { return float64(s.Lost) / float64(max(s.Sent, 1)) }

// FailedShare is the share of the probes that fell due and got no reply, whether or not they left the prober's host.
func (s *Series) FailedShare() float64 {
	return float64(s.Lost+s.Unsent) / float64(max(s.Sent+s.Unsent, 1))
}

// Part returns the Stats of a component or of Switch, or nil.
func (s *Series) Part(part Component) *Stats {
	if part == Switch {
		return s.Switch
	}
	return s.Components.Of(part)
}

// Ranked returns a statistic of the round trips with the lost exchanges ranked last, as a verdict needs it.
// Where it lies among them, it is infinite.
func (s *Series) Ranked(statistic Statistic) Estimate {
	if s.Lost == s.Sent && s.Sent >= P50.Needs() {
		return stats.Exactly(stats.Endless)
	}
	_, last := s.RTT.Range(statistic)
	return last
}

// Range returns the least and the most that a statistic of a part can be, given the exchanges
// that are missing from it and the time that is unattributed. They are equal if there is neither.
func (s *Series) Range(part Component, statistic Statistic) (least, most Estimate) {
	least, most = s.Part(part).Range(statistic)
	if bound := s.AtMost[part]; bound != nil {
		_, most = bound.Range(statistic)
		if s.Part(part) == nil {
			least = stats.Exactly(0)
		}
	}
	if most.Value == stats.Endless {
		most = s.Ranked(statistic)
	}
	// The parts in an old file include the hooks, all of whose cost might lie in this one.
	if !s.Instrument.Known() && least.Known() {
		hooks := least.High
		if s.ProbeEffect.Bounded() {
			hooks = max(s.ProbeEffect.High, 0)
		}
		least = least.Less(stats.Exactly(hooks))
	}
	return least, most
}

// countFailures takes from a series' counts the probes that never left.
func (g *gatherer) countFailures(whole breakdown.Interval, batch *record.Batch) {
	for _, failure := range batch.Failures {
		for row := failure.From; row < failure.To && failure.Cause == record.Unsent; row++ {
			if !whole.Stamped(row) {
				g.Sent, g.Lost, g.Unsent = g.Sent-1, g.Lost-1, g.Unsent+1
				g.sendError = cmp.Or(g.sendError, failure.Error)
			}
		}
	}
}

// withhold removes the figures that the lost and the unsplit exchanges could change.
func (s *Series) withhold(slowUnsplit bool) {
	lost := stats.Missing{Lost: s.LostShare()}
	for _, rtt := range []*Stats{s.RTT, s.InstrumentedRTT, s.BareRTT, s.AllRTT} {
		rtt.Miss(lost)
	}
	for _, span := range s.Spans {
		span.Stats.Miss(stats.Missing{}) // a lost exchange may have its spans
	}
	s.Distribution = list.Where(s.Distribution, func(q Quantile) bool { return q.Beyond > lost.Lost })
	for i := range s.Timeline {
		if P99.ReachedBy(lost.Lost) {
			s.Timeline[i].P99 = stats.Unknown
		}
	}
	missing := stats.Missing{Lost: lost.Lost, Unsplit: (1 - lost.Lost) * (1 - s.StampedShare), Slow: slowUnsplit}
	parts := []*Stats{s.Switch, s.Directions.Request.Excess, s.Directions.Reply.Excess}
	for _, component := range breakdown.AllComponents {
		parts = append(parts, s.Components.Of(component), s.AtMost[component])
	}
	for _, segment := range s.Segments {
		parts = append(parts, segment.Stats)
	}
	for _, hop := range s.Hops {
		parts = append(parts, hop.Request, hop.Reply, hop.Both, hop.Before, hop.After)
	}
	parts = append(parts, s.StampedRTT)
	for _, part := range parts {
		part.Miss(missing)
	}
	if !s.StampedRTT.At(P99).Known() {
		s.Tail = nil
	}
	if !s.StampedRTT.At(P50).Known() {
		s.Typical = nil
	}
	if s.Conditions.Rate > 0 {
		s.withholdUnlike(parts)
	}
}

// withholdUnlike removes the figures of an open loop's parts that are not those of the round trips it is quoted by.
// Only its instrumented periods are split, and a stall or a growing queue may lie mostly in those or in the others.
func (s *Series) withholdUnlike(parts []*Stats) {
	// A host's own noise makes two periods differ by less.
	const factor, least = 2, Nanos(time.Millisecond)
	unlike := func(statistic Statistic, split Nanos) bool {
		quoted := s.RTT.At(statistic).Value
		return max(quoted, split) > max(factor*min(quoted, split), min(quoted, split)+least)
	}
	for _, statistic := range []Statistic{P50, P99, P999, Mean} {
		if unlike(statistic, s.StampedRTT.At(statistic).Value) {
			for _, part := range parts {
				part.Disown(statistic)
			}
		}
	}
	// These are taken at whatever rank has the quoted figure, so they stand unless none has.
	if s.Typical != nil && unlike(P50, s.Typical.RTT) {
		s.Typical = nil
	}
	if s.Tail != nil && unlike(P99, s.Tail.RTT) {
		s.Tail = nil
	}
}

// leaveOutImpostors gives no figures for a series of an old file in which something else answered for the far end.
func (s *Summary) leaveOutImpostors() {
	for _, series := range s.Series {
		if doubt := series.impostor; doubt != nil {
			skip := record.Skip{Layer: series.Layer, Reason: doubt.Text, Code: doubt.Code}
			s.Header.Skipped = list.Distinct(append(slices.Clip(s.Header.Skipped), skip))
			s.Warnf(doubt.Code, "%s has no figures: %s", series.Name, doubt.Text)
			s.Contrasts = slices.DeleteFunc(s.Contrasts, func(c Contrast) bool {
				return c.A == series.ID || c.B == series.ID
			})
		}
	}
	s.Series = slices.DeleteFunc(s.Series, func(series *Series) bool { return series.impostor != nil })
}
