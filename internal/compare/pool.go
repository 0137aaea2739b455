package compare

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stage"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/timeline"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Pool combines repeats of one set-up. Each figure is the mean of the runs', with the interval
// that their spread gives, and counts are summed. What only one run can show, such as a timeline,
// is left out. It returns nil unless there are several different runs, of one set-up and one label.
func Pool(runs []*analysis.Summary) *analysis.Summary {
	sides := Sides{Notices: record.NoNotices()}
	runs = sides.admit("the repeats", runs)
	labels := list.Keys(runs, func(run *analysis.Summary) string { return run.Header.Label })
	plans := list.Keys(runs, func(run *analysis.Summary) string {
		return fmt.Sprint(slices.Sorted(slices.Values(list.Keys(run.Series, func(s *analysis.Series) string {
			return string(s.ID)
		}))))
	})
	if len(runs) < 2 || !slices.ContainsFunc(runs, hasAnswer) || len(labels) > 1 || len(plans) > 1 ||
		mixedSettings(runs) != nil {
		return nil
	}
	pooled := &analysis.Summary{
		Runs: len(runs), Header: runs[0].Header, Notices: sides.Notices, Outages: []timeline.Outage{},
	}
	for _, run := range runs {
		pooled.Rounds, pooled.Partial = pooled.Rounds+run.Rounds, pooled.Partial || run.Partial
		pooled.OutageCount += run.OutageCount
		if run.MPI != nil {
			pooled.MPI = cmp.Or(pooled.MPI, &analysis.Expectation{Expect: run.MPI.Expect})
			pooled.MPI.Add(run.MPI.Verdict, run.MPI.Advice)
		}
		pooled.Merge(record.Notices{Notes: run.Notes, Codes: run.Codes})
	}
	for _, series := range runs[0].Series {
		pooled.Series = append(pooled.Series, poolWithSilent(runs, series.ID))
	}
	pooled.Contrasts = poolContrasts(runs)
	pooled.Fits = analysis.Fits(pooled.Series)
	pooled.Notef(notice.Pooled, "Each figure is the mean of %d runs' own, and its interval comes from their spread.",
		len(runs))
	return pooled
}

// poolWithSilent pools one series. A run in which it got no answer has no figures to add, but its losses count.
func poolWithSilent(runs []*analysis.Summary, id record.SeriesID) *analysis.Series {
	var answered, silent []*analysis.Series
	for _, run := range runs {
		s := run.Series[slices.IndexFunc(run.Series, func(s *analysis.Series) bool { return s.ID == id })]
		if s.RTT != nil {
			answered = append(answered, s)
		} else {
			silent = append(silent, s)
		}
	}
	if answered == nil {
		answered, silent = silent, nil
	}
	p, all := poolSeries(answered), slices.Concat(answered, silent)
	for _, s := range silent {
		p.Count, p.Sent, p.Lost, p.Late = p.Count+s.Count, p.Sent+s.Sent, p.Lost+s.Lost, p.Late+s.Late
	}
	for _, rtt := range []*stats.Stats{p.RTT, p.InstrumentedRTT, p.BareRTT, p.AllRTT} {
		rtt.Miss(stats.Missing{Lost: p.LostShare()})
	}
	p.Explanation = cause.Pool(list.Map(all, func(s *analysis.Series) cause.Explanation { return s.Explanation }))
	p.Directions, p.Counters = poolDirections(all), poolCounters(all)
	p.Carriage = poolCarriages(answered)
	return p
}

// meanByRole returns each role's mean over the runs that have a figure for it, or nil if none has any.
func meanByRole[T ~float64](runs []*analysis.Series, of func(*analysis.Series) map[record.Role]T) map[record.Role]T {
	means, counts := map[record.Role]T{}, map[record.Role]T{}
	for _, s := range runs {
		for role, value := range of(s) {
			counts[role]++
			means[role] += (value - means[role]) / counts[role]
		}
	}
	if len(means) == 0 {
		return nil
	}
	return means
}

func poolSeries(runs []*analysis.Series) *analysis.Series {
	runs = withWaits(runs)
	first := runs[0]
	p := &analysis.Series{Series: first.Series, Name: first.Name, Sweep: first.Sweep, StampSource: first.StampSource}
	p.Count, p.RunQueue = 0, map[record.Role]float64{}
	n := float64(len(runs))
	for _, s := range runs {
		p.Count, p.Sent, p.Lost, p.Late = p.Count+s.Count, p.Sent+s.Sent, p.Lost+s.Lost, p.Late+s.Late
		p.Duplicates, p.Unstamped = p.Duplicates+s.Duplicates, p.Unstamped+s.Unstamped
		p.Retransmitted, p.Unsent = p.Retransmitted+s.Retransmitted, p.Unsent+s.Unsent
		p.OutOfOrder, p.Switching = p.OutOfOrder+s.OutOfOrder, p.Switching+s.Switching
		p.Stragglers = append(p.Stragglers, s.Stragglers...)
		p.Sampled, p.Disturbed = p.Sampled+s.Sampled, p.Disturbed+s.Disturbed
		p.StampedShare, p.Rate = p.StampedShare+s.StampedShare/n, p.Rate+s.Rate/n
		p.Bandwidth, p.Load = p.Bandwidth+s.Bandwidth/record.BitRate(n), p.Load+s.Load/record.BitRate(n)
		for _, role := range slices.Sorted(maps.Keys(s.RunQueue)) {
			p.RunQueue[role] += s.RunQueue[role] / n
		}
	}
	p.RTT = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.RTT })
	p.BareRTT = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.BareRTT })
	p.AllRTT = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.AllRTT })
	p.Schedule = poolSchedules(runs)
	p.CPU = meanByRole(runs, func(s *analysis.Series) map[record.Role]stats.Nanos { return s.CPU })
	p.Polled = meanByRole(runs, func(s *analysis.Series) map[record.Role]float64 { return s.Polled })
	p.CPUWithHooks = slices.ContainsFunc(runs, func(s *analysis.Series) bool { return s.CPUWithHooks })
	p.InstrumentedRTT = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.InstrumentedRTT })
	p.Instrument = stats.BySpread(figure(func(s *analysis.Series) stats.Estimate { return s.Instrument }).of(runs))
	p.ProbeEffect = stats.BySpread(figure(func(s *analysis.Series) stats.Estimate { return s.ProbeEffect }).of(runs))
	p.Spans = poolSegments(runs, func(s *analysis.Series) breakdown.Segments { return s.Spans })
	// Parts that were cut at different points are not the same parts.
	sameCut := func(s *analysis.Series) bool {
		return s.Instrument.Known() == first.Instrument.Known() &&
			slices.EqualFunc(s.Segments, first.Segments, func(a, b breakdown.Segment) bool {
				return a.Name == b.Name
			})
	}
	if slices.ContainsFunc(runs, func(s *analysis.Series) bool { return !sameCut(s) }) {
		p.StampedShare = 0
		return p
	}
	p.StampedRTT = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.StampedRTT })
	p.Switch = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.Switch })
	of := func(c breakdown.Component) *stats.Stats {
		return stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.Components.Of(c) })
	}
	p.Components = breakdown.ComponentsOf(of)
	p.AtMost = map[breakdown.Component]*stats.Stats{}
	for _, s := range runs {
		for c := range s.AtMost {
			p.AtMost[c] = stats.Pool(runs, func(s *analysis.Series) *stats.Stats {
				return cmp.Or(s.AtMost[c], s.Part(c))
			})
		}
	}
	p.Hops = poolHops(runs)
	p.Segments = poolSegments(runs, func(s *analysis.Series) breakdown.Segments { return s.Segments })
	p.Typical = poolJourneys(runs, func(s *analysis.Series) *breakdown.Journey { return s.Typical })
	p.Profile = stage.Pool(list.Map(runs, func(s *analysis.Series) stage.Profile { return s.Profile }))
	p.Tail = poolJourneys(runs, func(s *analysis.Series) *breakdown.Journey { return s.Tail })
	return p
}

func poolHops(runs []*analysis.Series) []breakdown.Hop {
	hops := slices.Clone(runs[0].Hops)
	if slices.ContainsFunc(runs, func(s *analysis.Series) bool { return len(s.Hops) != len(hops) }) {
		return nil
	}
	for i := range hops {
		pool := func(pick func(breakdown.Hop) *stats.Stats) *stats.Stats {
			return stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return pick(s.Hops[i]) })
		}
		hop := &hops[i]
		hop.Request = pool(func(h breakdown.Hop) *stats.Stats { return h.Request })
		hop.Reply = pool(func(h breakdown.Hop) *stats.Stats { return h.Reply })
		hop.Before = pool(func(h breakdown.Hop) *stats.Stats { return h.Before })
		hop.After = pool(func(h breakdown.Hop) *stats.Stats { return h.After })
		hop.Both = pool(func(h breakdown.Hop) *stats.Stats { return h.Both })
	}
	return hops
}

func poolDirections(runs []*analysis.Series) (pooled breakdown.Directions) {
	add := func(sum *breakdown.Direction, one breakdown.Direction) {
		if one.Lost != nil {
			sum.Lost = new(*cmp.Or(sum.Lost, new(0)) + *one.Lost)
		}
	}
	for _, s := range runs {
		add(&pooled.Request, s.Directions.Request)
		add(&pooled.Reply, s.Directions.Reply)
		pooled.Unplaced += s.Directions.Unplaced
	}
	placed := *cmp.Or(pooled.Request.Lost, new(0)) + *cmp.Or(pooled.Reply.Lost, new(0))
	if placed == 0 && pooled.Unplaced > 0 {
		// the zeros of the runs that lost nothing would clear both directions
		pooled.Request.Lost, pooled.Reply.Lost = nil, nil
	}
	pooled.Request.Excess = stats.Pool(runs, func(s *analysis.Series) *stats.Stats {
		return s.Directions.Request.Excess
	})
	pooled.Reply.Excess = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return s.Directions.Reply.Excess })
	return pooled
}

func poolCounters(runs []*analysis.Series) []record.CounterChange {
	pooled := []record.CounterChange{}
	for _, s := range runs {
		for _, c := range s.Counters {
			i := slices.IndexFunc(pooled, func(p record.CounterChange) bool {
				return p.Host == c.Host && p.Name == c.Name
			})
			if i >= 0 {
				pooled[i].Change += c.Change
			} else {
				pooled = append(pooled, c)
			}
		}
	}
	return pooled
}

func poolSegments(runs []*analysis.Series, pick func(*analysis.Series) breakdown.Segments) breakdown.Segments {
	pooled := slices.Clone(pick(runs[0]))
	for i, segment := range pooled {
		pooled[i].Stats = stats.Pool(runs, func(s *analysis.Series) *stats.Stats { return pick(s).Named(segment.Name) })
	}
	return pooled
}

func poolJourneys(runs []*analysis.Series, pick func(*analysis.Series) *breakdown.Journey) *breakdown.Journey {
	if slices.ContainsFunc(runs, func(s *analysis.Series) bool { return pick(s) == nil }) {
		return nil
	}
	pooled := &breakdown.Journey{Steps: make([]breakdown.Step, len(pick(runs[0]).Steps))}
	for _, s := range runs {
		for i, step := range pick(s).Steps {
			share := step.Mean / stats.Nanos(len(runs))
			pooled.Steps[i].Segment = step.Segment
			pooled.Steps[i].Mean += share
			pooled.RTT += share
		}
	}
	return pooled
}

func poolContrasts(runs []*analysis.Summary) []analysis.Contrast {
	estimates := map[[2]record.SeriesID][]stats.Estimate{}
	for _, run := range runs {
		for _, c := range run.Contrasts {
			estimates[[2]record.SeriesID{c.A, c.B}] = append(estimates[[2]record.SeriesID{c.A, c.B}], c.Difference)
		}
	}
	pooled := slices.Clone(runs[0].Contrasts)
	for i, c := range pooled {
		pooled[i].Difference = stats.BySpread(estimates[[2]record.SeriesID{c.A, c.B}])
	}
	return pooled
}

func poolSchedules(runs []*analysis.Series) *analysis.Schedule {
	if slices.ContainsFunc(runs, func(s *analysis.Series) bool { return s.Schedule == nil }) {
		return nil
	}
	pooled := &analysis.Schedule{
		Asked: runs[0].Schedule.Asked, Lag: stats.Pool(runs, func(s *analysis.Series) *stats.Stats {
			return s.Schedule.Lag
		}),
	}
	for _, s := range runs {
		pooled.Sent += s.Schedule.Sent / float64(len(runs))
		pooled.OnTime += s.Schedule.OnTime / float64(len(runs))
	}
	return pooled
}

// withWaits gives every run the segment of the wait for a retransmission, if any run has it.
func withWaits(runs []*analysis.Series) []*analysis.Series {
	waited := func(s *analysis.Series) bool { return s.Segments.Named(breakdown.Retransmission.Name) != nil }
	if !slices.ContainsFunc(runs, waited) {
		return runs
	}
	return list.Map(runs, func(run *analysis.Series) *analysis.Series {
		if waited(run) || run.Segments == nil {
			return run
		}
		padded, wait := *run, breakdown.Retransmission
		wait.Stats = run.StampedRTT.Less(stats.Exactly(math.MaxInt64)) // as many exchanges, each of no time
		padded.Segments = append(slices.Clip(run.Segments), wait)
		padded.Components.Unattributed = cmp.Or(run.Components.Unattributed, wait.Stats)
		for _, journey := range []**breakdown.Journey{&padded.Typical, &padded.Tail} {
			if j := *journey; j != nil {
				*journey = &breakdown.Journey{
					RTT: j.RTT, Steps: append(slices.Clip(j.Steps), breakdown.Step{Segment: wait}),
				}
			}
		}
		return &padded
	})
}
