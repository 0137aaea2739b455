package analysis

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/notice"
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
	// Doubts holds, for each compared series, those of any run on either side.
	Doubts map[record.SeriesID][]record.Doubt `json:"doubts,omitempty"`
}

// Compared names a series that both sides measured.
type Compared struct {
	ID         record.SeriesID   `json:"id"`
	Name       string            `json:"name"`
	Layer      record.Layer      `json:"layer"`
	Size       record.Size       `json:"size_bytes"`
	Conditions record.Conditions `json:"conditions"`
	Caveat     string            `json:"caveat,omitempty"`
}

type seriesKey struct {
	layer      record.Layer
	size       record.Size
	conditions record.Conditions
}

func keyOf(series *Series) seriesKey {
	key := seriesKey{series.Layer, series.Size, series.Conditions}
	key.conditions.Pairs = max(1, key.conditions.Pairs)
	return key
}

// pair is one series in every run of each side that measured it.
type pair struct {
	a, b []*Series
	// alike means that the components of all runs are cut at the same points.
	alike bool
}

func (p pair) compared() Compared {
	s := p.b[0]
	return Compared{s.ID, s.Name, s.Layer, s.Size, s.Conditions, s.Caveat}
}

// figure picks one figure from a series.
type figure func(*Series) Estimate

func (f figure) of(runs []*Series) []Estimate {
	estimates := make([]Estimate, len(runs))
	for i, series := range runs {
		estimates[i] = f(series)
	}
	return estimates
}

func roundTripAt(statistic Statistic) figure {
	return func(s *Series) Estimate { return s.Undisturbed().At(statistic) }
}

func medianOf(component Component) figure {
	return func(s *Series) Estimate { return s.Components.Of(component).At(P50) }
}

// pairUp finds the series that both sides measured.
func pairUp(a, b []*Summary) (Sides, []pair, error) {
	sides := Sides{Notices: record.NoNotices(), Doubts: map[record.SeriesID][]record.Doubt{}}
	if len(a) == 0 || len(b) == 0 {
		return sides, nil, errors.New("a comparison needs at least one run on each side")
	}
	a, b = sides.admit("A", a), sides.admit("B", b)
	sides.RunsA, sides.RunsB, sides.Settings = len(a), len(b), differingSettings(a, b)
	keysA, inA := indexSeries(a)
	keysB, inB := indexSeries(b)
	var pairs []pair
	var unlike []string
	for _, key := range keysA {
		if inB[key] == nil {
			continue
		}
		p := pair{a: inA[key], b: inB[key]}
		cuts := collect(slices.Concat(p.a, p.b), func(series *Series) string { return series.bounds })
		if p.alike = len(cuts) == 1; !p.alike {
			unlike = append(unlike, p.a[0].Name)
		}
		if id, doubts := p.compared().ID, doubtsOf(slices.Concat(p.a, p.b)...); doubts != nil {
			sides.Doubts[id] = addDoubts(sides.Doubts[id], doubts...)
		}
		pairs = append(pairs, p)
	}
	if pairs == nil {
		return sides, nil, fmt.Errorf("the sides have no series in common: %s; measure both with the same flags", mismatch(keysA, keysB))
	}
	sides.warnOfUnpaired("A", keysA, inB)
	sides.warnOfUnpaired("B", keysB, inA)
	if unlike != nil {
		sides.Warnf(notice.UnlikeStamps, "%s: the runs were not stamped alike (A: %s; B: %s), so only round trips are compared; use the same --stamps on both sides",
			listNames(unlike), sourcesOf(a), sourcesOf(b))
	}
	if sides.RunsA < 2 || sides.RunsB < 2 {
		sides.Note(notice.OneRun, "With one run on a side this is only an estimate: runs drift more than their rounds do, "+
			"so an interval and a verdict need several runs a side. Five, alternating, is a good number; --repeat 5 writes a folder.")
	}
	return sides, pairs, nil
}

// admit drops copies of a run, which would pass for runs that agree perfectly,
// and passes on the runs' warnings.
func (s *Sides) admit(side string, runs []*Summary) []*Summary {
	var kept []*Summary
	var concerns []string
	for _, run := range runs {
		if !slices.ContainsFunc(kept, func(other *Summary) bool {
			return !run.Header.Started.IsZero() && run.Header.Started.Equal(other.Header.Started) && run.Header.Plan == other.Header.Plan
		}) {
			kept, concerns = append(kept, run), append(concerns, run.concerns.Warnings...)
		}
	}
	if len(kept) < len(runs) {
		s.Warnf(notice.Copies, "%s: copies of a run count once, which leaves %d of its %d files", side, len(kept), len(runs))
	}
	for _, concern := range distinct(concerns) {
		having := slices.DeleteFunc(slices.Clone(kept), func(run *Summary) bool { return !slices.Contains(run.concerns.Warnings, concern) })
		c := having[0].concerns.Codes[concern]
		if len(kept) == 1 {
			s.Warnf(c, "%s: %s", side, concern)
		} else {
			s.Warnf(c, "%s, in %d of %d runs: %s", side, len(having), len(kept), concern)
		}
	}
	if mixed := mixedSettings(kept); mixed != nil {
		s.Warnf(notice.MixedRuns, "%s: its runs are not of one set-up, as they differ in %s", side, listNames(mixed))
	}
	return kept
}

func (s *Sides) warnOfUnpaired(side string, keys []seriesKey, other map[seriesKey][]*Series) {
	alone := slices.DeleteFunc(slices.Clone(keys), func(key seriesKey) bool { return other[key] != nil })
	if len(alone) > 0 {
		s.Warnf(notice.Unpaired, "measured only in %s, and left out: %s", side, listNames(collect(alone, seriesKey.name)))
	}
}

func (k seriesKey) name() string { return nameOf(k.layer, k.size, k.conditions) }

// indexSeries lists the series with any answered exchange, in order of first appearance.
func indexSeries(runs []*Summary) ([]seriesKey, map[seriesKey][]*Series) {
	var keys []seriesKey
	index := map[seriesKey][]*Series{}
	for _, run := range runs {
		for _, series := range run.Series {
			if key := keyOf(series); series.Undisturbed() != nil {
				if index[key] == nil {
					keys = append(keys, key)
				}
				index[key] = append(index[key], series)
			}
		}
	}
	return keys, index
}

func sourcesOf(runs []*Summary) string {
	var all []*Series
	for _, run := range runs {
		all = append(all, run.Series...)
	}
	return strings.Join(collect(all, func(series *Series) string { return series.StampSource }), ", ")
}

// mismatch names the first respect in which two sets of series have nothing in common.
func mismatch(a, b []seriesKey) string {
	if len(a) == 0 || len(b) == 0 {
		return map[bool]string{true: "A", false: "B"}[len(a) == 0] + " holds no answered exchange"
	}
	for _, respect := range []struct {
		name string
		of   func(seriesKey) string
	}{
		{"layers", func(k seriesKey) string { return string(k.layer) }},
		{"sizes", func(k seriesKey) string { return units.Size(k.size) }},
	} {
		inA, inB := collect(a, respect.of), collect(b, respect.of)
		if !slices.ContainsFunc(inA, func(value string) bool { return slices.Contains(inB, value) }) {
			return fmt.Sprintf("their %s differ (A: %s; B: %s)", respect.name, listNames(inA), listNames(inB))
		}
	}
	return fmt.Sprintf("A has %s, and B has %s", listNames(collect(a, seriesKey.name)), listNames(collect(b, seriesKey.name)))
}

// collect returns the distinct texts of some items, in order of first appearance.
func collect[T any](items []T, text func(T) string) []string {
	var texts []string
	seen := map[string]bool{}
	for _, item := range items {
		if t := text(item); !seen[t] {
			seen[t], texts = true, append(texts, t)
		}
	}
	return texts
}
