package compare

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Sides describes the two sets of runs in a comparison: their sizes, and the settings that differ.
type Sides struct {
	RunsA int `json:"runs_a"`
	RunsB int `json:"runs_b"`
	// Settings lists the settings of hosts, links and series that differ.
	Settings []Setting `json:"settings"`
	record.Notices
	// Doubts is always empty. It keeps the key for the programs that read it.
	Doubts struct{} `json:"doubts"`
}

// Compared names a series that both sides measured.
type Compared struct {
	ID         record.SeriesID   `json:"id"`
	Name       string            `json:"name"`
	Layer      record.Layer      `json:"layer"`
	Size       record.Size       `json:"size_bytes"`
	Conditions record.Conditions `json:"conditions"`
	Caveat     string            `json:"caveat,omitempty"`
	// ConditionsA is set if A's series differs in one condition. The other fields are then B's.
	ConditionsA *record.Conditions `json:"conditions_a,omitempty"`
}

type seriesKey struct {
	layer      record.Layer
	size       record.Size
	conditions record.Conditions
}

func keyOf(series *analysis.Series) seriesKey {
	key := seriesKey{series.Layer, series.Size, series.Conditions}
	key.conditions.Pairs = max(1, key.conditions.Pairs)
	return key
}

// pair is one series in every run of each side that measured it.
type pair struct {
	match match
	a, b  []*analysis.Series
	// alike means that the components of all runs are cut at the same points.
	alike bool
}

func (p pair) compared() Compared {
	s := p.b[0]
	c := Compared{ID: s.ID, Name: s.Name, Layer: s.Layer, Size: s.Size, Conditions: s.Conditions, Caveat: s.Caveat}
	if p.match.a != p.match.b {
		c.Name, c.ConditionsA = p.match.name(), &p.a[0].Conditions
	}
	return c
}

// figure picks one figure from a series.
type figure func(*analysis.Series) stats.Estimate

func (f figure) of(runs []*analysis.Series) []stats.Estimate { return list.Map(runs, f) }

// roundTripAt ranks the lost exchanges last.
func roundTripAt(statistic stats.Statistic) figure {
	return func(s *analysis.Series) stats.Estimate { return s.Ranked(statistic) }
}

func medianOf(component breakdown.Component) figure {
	return func(s *analysis.Series) stats.Estimate { return s.Components.Of(component).At(stats.P50) }
}

// pairUp finds the series to compare.
func pairUp(a, b []*analysis.Summary, choose matcher) (Sides, []pair, error) {
	sides := Sides{Notices: record.NoNotices()}
	if len(a) == 0 || len(b) == 0 {
		return sides, nil, errors.New("a comparison needs at least one run on each side")
	}
	a, b = sides.admit("A", a), sides.admit("B", b)
	sides.RunsA, sides.RunsB, sides.Settings = len(a), len(b), differingSettings(a, b)
	keysA, inA := indexSeries(a)
	keysB, inB := indexSeries(b)
	var pairs []pair
	var unlike []string
	anyAnswer := false
	matches := choose(keysA, keysB)
	for _, m := range matches {
		p := pair{match: m, a: inA[m.a], b: inB[m.b]}
		answered := list.Where(slices.Concat(p.a, p.b), func(series *analysis.Series) bool { return series.RTT != nil })
		anyAnswer = anyAnswer || len(answered) > 0
		cuts := list.Keys(answered, func(series *analysis.Series) string { return series.Bounds })
		p.alike = len(cuts) <= 1
		if !p.alike {
			unlike = append(unlike, p.compared().Name)
		}
		pairs = append(pairs, p)
	}
	if pairs == nil {
		return sides, nil, fmt.Errorf("the sides have no series in common: %s; measure both with the same flags",
			mismatch(keysA, keysB))
	}
	if !anyAnswer {
		return sides, nil, errors.New("neither side holds an answered exchange of a series that both measured")
	}
	sides.warnOfUnpaired("A", keysA, list.Map(matches, func(m match) seriesKey { return m.a }))
	sides.warnOfUnpaired("B", keysB, list.Map(matches, func(m match) seriesKey { return m.b }))
	if across := conditionsAcross(matches); across != nil {
		sides.Notef(notice.AcrossCondition,
			"The sides have no series in common, so those are compared that differ only "+
				"in their %s.", strings.Join(across, ", or only in their "))
	}
	if unlike != nil {
		sides.Warnf(notice.UnlikeStamps, "%s: the runs were not stamped alike (A: %s; B: %s), so only round trips "+
			"are compared; use the same --stamps on both sides, or eBPF where a host's software lies beyond the stamps",
			list.Names(unlike), sourcesOf(a), sourcesOf(b))
	}
	if sides.RunsA < 2 || sides.RunsB < 2 {
		sides.Note(notice.OneRun, "With one run on a side this is only an estimate: runs drift more than "+
			"their rounds do, so an interval and a verdict need several runs a side. "+
			"Five, alternating, is a good number; --repeat 5 writes a folder.")
	}
	return sides, pairs, nil
}

// admit drops copies of a run, which would pass for runs that agree perfectly,
// and passes on the runs' warnings.
func (s *Sides) admit(side string, runs []*analysis.Summary) []*analysis.Summary {
	var kept []*analysis.Summary
	var concerns []string
	for _, run := range runs {
		if !slices.ContainsFunc(kept, run.IsCopyOf) {
			kept, concerns = append(kept, run), append(concerns, run.Concerns.Warnings...)
		}
	}
	if len(kept) < len(runs) {
		s.Warnf(notice.Copies, "%s: copies of a run count once, which leaves %d of its %d files", side, len(kept),
			len(runs))
	}
	for _, concern := range list.Distinct(concerns) {
		having := slices.DeleteFunc(slices.Clone(kept), func(run *analysis.Summary) bool {
			return !slices.Contains(run.Concerns.Warnings, concern)
		})
		c := having[0].Concerns.Codes[concern]
		if len(kept) == 1 {
			s.Warnf(c, "%s: %s", side, concern)
		} else {
			s.Warnf(c, "%s, in %d of %d runs: %s", side, len(having), len(kept), concern)
		}
	}
	if mixed := mixedSettings(kept); mixed != nil {
		s.Warnf(notice.MixedRuns, "%s: its runs are not of one set-up, as they differ in %s", side, list.Names(mixed))
	}
	return kept
}

func (s *Sides) warnOfUnpaired(side string, keys, matched []seriesKey) {
	alone := slices.DeleteFunc(slices.Clone(keys), func(key seriesKey) bool { return slices.Contains(matched, key) })
	if len(alone) > 0 {
		s.Warnf(notice.Unpaired, "measured only in %s, and left out: %s", side,
			list.Names(list.Keys(alone, seriesKey.name)))
	}
}

func (k seriesKey) name() string { return units.SeriesName(k.layer, k.size, k.conditions) }

// indexSeries lists the series that sent any probe, in order of first appearance.
func indexSeries(runs []*analysis.Summary) ([]seriesKey, map[seriesKey][]*analysis.Series) {
	var keys []seriesKey
	index := map[seriesKey][]*analysis.Series{}
	for _, run := range runs {
		for _, series := range run.Series {
			if key := keyOf(series); series.Sent > 0 {
				if index[key] == nil {
					keys = append(keys, key)
				}
				index[key] = append(index[key], series)
			}
		}
	}
	// A run that lacks a series because its trial got no reply would have lost all of it.
	for _, run := range runs {
		silences := run.Silences()
		for _, key := range keys {
			like := index[key][0]
			if slices.ContainsFunc(silences, func(s analysis.Silence) bool { return s.Covers(&like.Series) }) &&
				!slices.ContainsFunc(run.Series, func(s *analysis.Series) bool { return keyOf(s) == key }) {
				lost := &analysis.Series{Series: like.Series, Name: like.Name, Sent: like.Sent, Lost: like.Sent}
				index[key] = append(index[key], lost)
			}
		}
	}
	return keys, index
}

func sourcesOf(runs []*analysis.Summary) string {
	var all []*analysis.Series
	for _, run := range runs {
		all = append(all, run.Series...)
	}
	return strings.Join(list.Keys(all, func(series *analysis.Series) string { return series.StampSource }), ", ")
}

// mismatch names the first respect in which two sets of series have nothing in common.
func mismatch(a, b []seriesKey) string {
	if len(a) == 0 || len(b) == 0 {
		return map[bool]string{true: "A", false: "B"}[len(a) == 0] + " holds no exchange"
	}
	for _, respect := range []struct {
		name string
		of   func(seriesKey) string
	}{
		{"layers", func(k seriesKey) string { return string(k.layer) }},
		{"sizes", func(k seriesKey) string { return units.Size(k.size) }},
	} {
		inA, inB := list.Keys(a, respect.of), list.Keys(b, respect.of)
		if !slices.ContainsFunc(inA, func(value string) bool { return slices.Contains(inB, value) }) {
			return fmt.Sprintf("their %s differ (A: %s; B: %s)", respect.name, list.Names(inA), list.Names(inB))
		}
	}
	return fmt.Sprintf("A has %s, and B has %s", list.Names(list.Keys(a, seriesKey.name)),
		list.Names(list.Keys(b, seriesKey.name)))
}

func hasAnswer(run *analysis.Summary) bool {
	return slices.ContainsFunc(run.Series, func(series *analysis.Series) bool { return series.RTT != nil })
}
