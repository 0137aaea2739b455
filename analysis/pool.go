package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Pool combines repeats of one set-up. Each figure is the mean of the runs', with the interval
// that their spread gives, and counts are summed. What only one run can show, such as a timeline,
// is left out. It returns nil unless there are several different runs, of one set-up and one label.
func Pool(runs []*Summary) *Summary {
	sides := Sides{Notices: record.NoNotices()}
	runs = sides.admit("the repeats", runs)
	keys, _ := indexSeries(runs)
	labels := collect(runs, func(run *Summary) string { return run.Header.Label })
	plans := collect(runs, func(run *Summary) string {
		return fmt.Sprint(slices.Sorted(slices.Values(collect(run.Series, func(s *Series) string { return string(s.ID) }))))
	})
	if len(runs) < 2 || len(keys) == 0 || len(labels) > 1 || len(plans) > 1 || mixedSettings(runs) != nil {
		return nil
	}
	pooled := &Summary{Runs: len(runs), Header: runs[0].Header, Notices: sides.Notices, Outages: []Outage{}}
	for _, run := range runs {
		pooled.Rounds, pooled.Partial = pooled.Rounds+run.Rounds, pooled.Partial || run.Partial
		pooled.OutageCount += run.OutageCount
		pooled.Merge(record.Notices{Notes: run.Notes, Codes: run.Codes})
	}
	for _, series := range runs[0].Series {
		pooled.Series = append(pooled.Series, poolWithSilent(runs, series.ID))
	}
	pooled.Contrasts = poolContrasts(runs)
	pooled.fit()
	pooled.Notef(notice.Pooled, "Each figure is the mean of %d runs' own, and its interval comes from their spread.", len(runs))
	return pooled
}

// poolWithSilent pools one series. A run in which it got no answer has no figures to add, but its losses count.
func poolWithSilent(runs []*Summary, id record.SeriesID) *Series {
	var answered, silent []*Series
	for _, run := range runs {
		s := run.Series[slices.IndexFunc(run.Series, func(s *Series) bool { return s.ID == id })]
		if s.Undisturbed() != nil {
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
	p.poolCauses(all)
	p.Directions, p.Counters = poolDirections(all), poolCounters(all)
	return p
}

func poolSeries(runs []*Series) *Series {
	first := runs[0]
	p := &Series{Series: first.Series, Name: first.Name, sweepName: first.sweepName, StampSource: first.StampSource}
	p.Count, p.Doubts, p.RunQueue = 0, nil, map[record.Role]float64{}
	n := float64(len(runs))
	for _, s := range runs {
		p.Count, p.Sent, p.Lost, p.Late = p.Count+s.Count, p.Sent+s.Sent, p.Lost+s.Lost, p.Late+s.Late
		p.Duplicates, p.Unstamped = p.Duplicates+s.Duplicates, p.Unstamped+s.Unstamped
		p.OutOfOrder, p.Switching = p.OutOfOrder+s.OutOfOrder, p.Switching+s.Switching
		p.StampedShare, p.Rate = p.StampedShare+s.StampedShare/n, p.Rate+s.Rate/n
		p.Bandwidth, p.Load = p.Bandwidth+s.Bandwidth/record.BitRate(n), p.Load+s.Load/record.BitRate(n)
		for _, role := range slices.Sorted(maps.Keys(s.RunQueue)) {
			p.RunQueue[role] += s.RunQueue[role] / n
		}
		for _, doubt := range s.Doubts {
			if !slices.Contains(p.Doubts, doubt) {
				p.Doubts = append(p.Doubts, doubt)
			}
		}
	}
	p.RTT = poolStats(runs, func(s *Series) *Stats { return s.RTT })
	p.BareRTT = poolStats(runs, func(s *Series) *Stats { return s.BareRTT })
	p.AllRTT, p.Schedule = poolStats(runs, func(s *Series) *Stats { return s.AllRTT }), poolSchedules(runs)
	if first.RTT == first.BareRTT {
		p.RTT = p.BareRTT
	}
	p.ProbeEffect = bySpread(figure(func(s *Series) Estimate { return s.ProbeEffect }).of(runs))
	p.Spans = poolSegments(runs, func(s *Series) Segments { return s.Spans })
	// Parts that were cut at different points are not the same parts.
	sameCut := func(s *Series) bool {
		return slices.EqualFunc(s.Segments, first.Segments, func(a, b Segment) bool { return a.Name == b.Name })
	}
	if slices.ContainsFunc(runs, func(s *Series) bool { return !sameCut(s) }) {
		p.StampedShare = 0
		return p
	}
	p.StampedRTT = poolStats(runs, func(s *Series) *Stats { return s.StampedRTT })
	p.Switch = poolStats(runs, func(s *Series) *Stats { return s.Switch })
	of := func(c Component) *Stats { return poolStats(runs, func(s *Series) *Stats { return s.Components.Of(c) }) }
	p.Components = Components{
		Network: of(Network), Stack: of(Stack), Userspace: of(Userspace), Unattributed: of(Unattributed), Transfer: of(Transfer),
	}
	p.Hops = poolHops(runs)
	p.Segments = poolSegments(runs, func(s *Series) Segments { return s.Segments })
	p.Typical = poolJourneys(runs, func(s *Series) *Journey { return s.Typical })
	p.Tail = poolJourneys(runs, func(s *Series) *Journey { return s.Tail })
	return p
}

// bySpread withholds a figure that only one of the runs has, whose interval would be that run's own.
func bySpread(runs []Estimate) Estimate {
	if len(known(runs)) < 2 {
		return unbounded(unknown)
	}
	return Across(runs)
}

func poolStats(runs []*Series, pick func(*Series) *Stats) (pooled *Stats) {
	for _, s := range runs {
		if stats := pick(s); stats != nil && pooled == nil {
			pooled = &Stats{Count: stats.Count, Min: stats.Min, Max: stats.Max}
		} else if stats != nil {
			pooled.Count, pooled.Min, pooled.Max = pooled.Count+stats.Count, min(pooled.Min, stats.Min), max(pooled.Max, stats.Max)
		}
	}
	if pooled == nil {
		return nil
	}
	across := func(statistic Statistic) Estimate {
		pooled := bySpread(figure(func(s *Series) Estimate { return pick(s).At(statistic) }).of(runs))
		pooled.Low = max(pooled.Low, 0)
		return pooled
	}
	pooled.P50, pooled.P99, pooled.P999, pooled.Mean = across(P50), across(P99), across(P999), across(Mean)
	return pooled
}

func poolHops(runs []*Series) []Hop {
	hops := slices.Clone(runs[0].Hops)
	if slices.ContainsFunc(runs, func(s *Series) bool { return len(s.Hops) != len(hops) }) {
		return nil
	}
	for i := range hops {
		pool := func(pick func(Hop) *Stats) *Stats {
			return poolStats(runs, func(s *Series) *Stats { return pick(s.Hops[i]) })
		}
		hop := &hops[i]
		hop.Request, hop.Reply = pool(func(h Hop) *Stats { return h.Request }), pool(func(h Hop) *Stats { return h.Reply })
		hop.Before, hop.After = pool(func(h Hop) *Stats { return h.Before }), pool(func(h Hop) *Stats { return h.After })
		hop.Both = pool(func(h Hop) *Stats { return h.Both })
	}
	return hops
}

func poolDirections(runs []*Series) (pooled Directions) {
	add := func(sum *Direction, one Direction) {
		if one.Lost != nil {
			sum.Lost = new(*cmp.Or(sum.Lost, new(0)) + *one.Lost)
		}
	}
	for _, s := range runs {
		add(&pooled.Request, s.Directions.Request)
		add(&pooled.Reply, s.Directions.Reply)
		pooled.Unplaced += s.Directions.Unplaced
	}
	if placed := *cmp.Or(pooled.Request.Lost, new(0)) + *cmp.Or(pooled.Reply.Lost, new(0)); placed == 0 && pooled.Unplaced > 0 {
		pooled.Request.Lost, pooled.Reply.Lost = nil, nil // the zeros of the runs that lost nothing would clear both directions
	}
	pooled.Request.Excess = poolStats(runs, func(s *Series) *Stats { return s.Directions.Request.Excess })
	pooled.Reply.Excess = poolStats(runs, func(s *Series) *Stats { return s.Directions.Reply.Excess })
	return pooled
}

func poolCounters(runs []*Series) []record.CounterChange {
	pooled := []record.CounterChange{}
	for _, s := range runs {
		for _, c := range s.Counters {
			if i := slices.IndexFunc(pooled, func(p record.CounterChange) bool { return p.Host == c.Host && p.Name == c.Name }); i >= 0 {
				pooled[i].Change += c.Change
			} else {
				pooled = append(pooled, c)
			}
		}
	}
	return pooled
}

func poolSegments(runs []*Series, pick func(*Series) Segments) Segments {
	pooled := slices.Clone(pick(runs[0]))
	for i, segment := range pooled {
		pooled[i].Stats = poolStats(runs, func(s *Series) *Stats { return pick(s).Named(segment.Name) })
	}
	return pooled
}

func poolJourneys(runs []*Series, pick func(*Series) *Journey) *Journey {
	if slices.ContainsFunc(runs, func(s *Series) bool { return pick(s) == nil }) {
		return nil
	}
	pooled := &Journey{Steps: make([]Step, len(pick(runs[0]).Steps))}
	for _, s := range runs {
		for i, step := range pick(s).Steps {
			share := step.Mean / Nanos(len(runs))
			pooled.Steps[i].Segment, pooled.Steps[i].Mean, pooled.RTT = step.Segment, pooled.Steps[i].Mean+share, pooled.RTT+share
		}
	}
	return pooled
}

func poolContrasts(runs []*Summary) []Contrast {
	estimates := map[[2]record.SeriesID][]Estimate{}
	for _, run := range runs {
		for _, c := range run.Contrasts {
			estimates[[2]record.SeriesID{c.A, c.B}] = append(estimates[[2]record.SeriesID{c.A, c.B}], c.Difference)
		}
	}
	pooled := slices.Clone(runs[0].Contrasts)
	for i, c := range pooled {
		pooled[i].Difference = bySpread(estimates[[2]record.SeriesID{c.A, c.B}])
	}
	return pooled
}
