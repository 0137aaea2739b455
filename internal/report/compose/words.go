// Package compose turns an analysis into a document: it chooses the findings,
// tables and figures, and words them.
package compose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const rttAxis = "round trip (µs)"

// spelled writes a known time with its unit, for a sentence.
func spelled(n analysis.Nanos) string {
	return strings.Replace(units.Time(n.Duration()), "us", "µs", 1)
}

// aside writes an interval for a sentence.
func aside(e analysis.Estimate) string {
	if !e.Bounded() {
		return ""
	}
	return fmt.Sprintf(" (95%% CI %s to %s)", spelled(e.Low), spelled(e.High))
}

func wholePercent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func bytesOf(size record.Size) string {
	return strings.NewReplacer("KB", " KiB", "MB", " MiB", "B", " B").Replace(units.Size(size) + "B")
}

// listed joins phrases as "a, b and c".
func listed(phrases []string) string {
	if last := len(phrases) - 1; last > 0 {
		return strings.Join(phrases[:last], ", ") + " and " + phrases[last]
	}
	return strings.Join(phrases, "")
}

func counted(n int, thing string) string { return units.Counted(n, thing, thing+"s") }

// nameOf marks a series whose caveat, or a doubt about whose round trip, is among the footnotes.
func nameOf(s *analysis.Series) string { return withDagger(withStar(s.Name, s.Caveat), ofRoundTrip(s)) }

func footnote(layer record.Layer, caveat string) string {
	return when(caveat != "", "* "+string(layer)+": "+caveat)
}

// caveats returns the footnotes that must go wherever these series' figures do.
func caveats(all ...*analysis.Series) []string {
	var notes []string
	for _, s := range all {
		notes = append(append(notes, footnote(s.Layer, s.Caveat)), doubtNotes(ofRoundTrip(s))...)
	}
	return distinct(notes, func(note string) string { return note })
}

// distinct returns the texts that some items have, each once and none empty.
func distinct[T any](items []T, textOf func(T) string) (texts []string) {
	for _, same := range groups(items, textOf) {
		if found := textOf(same[0]); found != "" {
			texts = append(texts, found)
		}
	}
	return texts
}

func isSet(text string) bool { return text != "" }

// where returns the items that keep accepts.
func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// groups collects the items that share a key, in order of first appearance.
func groups[T any, K comparable](items []T, keyOf func(T) K) (grouped [][]T) {
	index := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, seen := index[key]; !seen {
			index[key], grouped = len(grouped), append(grouped, nil)
		}
		grouped[index[key]] = append(grouped[index[key]], item)
	}
	return grouped
}

// spread picks at most n items at even steps, the first and the last among them.
func spread[T any](items []T, n int) []T {
	if len(items) <= n {
		return items
	}
	picked := make([]T, n)
	for i := range picked {
		picked[i] = items[i*(len(items)-1)/max(1, n-1)]
	}
	return picked
}

// balanced picks at most n items, the same from each kind, so that like stands beside like.
func balanced[T any, K comparable](items []T, n int, kindOf func(T) K) (picked []T) {
	if len(items) <= n {
		return items
	}
	kinds := spread(groups(items, kindOf), n)
	for _, kind := range kinds {
		picked = append(picked, spread(kind, n/len(kinds))...)
	}
	return picked
}

// selection says that a figure does not show everything.
func selection(shown, all int) string {
	return when(shown < all, fmt.Sprintf(" Shown: %d of %s series.", shown, units.Count(all)))
}

// withCaveat ends a finding about a series.
func withCaveat(sentence, caveat string) string {
	return sentence + "." + when(caveat != "", " Note: "+caveat+".")
}

func withStar(name, caveat string) string { return name + when(caveat != "", " *") }
