// Package compose turns an analysis into a document: it chooses the findings,
// tables and figures, and words them.
package compose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const rttAxis = "round trip (µs)"

// spelled writes a known time with its unit, for a sentence.
func spelled(n analysis.Nanos) string {
	if n == stats.Endless {
		return "no reply"
	}
	return strings.Replace(units.Time(n.Duration()), "us", "µs", 1)
}

// intervalName calls an interval a confidence interval only if it comes from several runs.
func intervalName(runs int) string { return cmp.Or(when(runs > 1, "95% CI"), "this run's precision") }

// aside writes an interval from so many runs for a sentence.
func aside(runs int, e analysis.Estimate) string {
	if !e.Bounded() {
		return ""
	}
	return fmt.Sprintf(" (%s: %s to %s)", intervalName(runs), spelled(e.Low), spelled(e.High))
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

// nameOf marks a series whose caveat is among the footnotes.
func nameOf(s *analysis.Series) string { return withStar(s.Name, s.Caveat) }

func footnote(layer record.Layer, caveat string) string {
	return when(caveat != "", "* "+string(layer)+": "+caveat)
}

// caveats returns the footnotes that must go wherever these series' figures do.
func caveats(all ...*analysis.Series) []string {
	return distinct(all, func(s *analysis.Series) string { return footnote(s.Layer, s.Caveat) })
}

// distinct returns the texts that some items have, each once and none empty.
func distinct[T any](items []T, textOf func(T) string) []string {
	return list.Where(list.Keys(items, textOf), isSet)
}

func isSet(text string) bool { return text != "" }

func where[T any](items []T, keep func(T) bool) []T { return list.Where(items, keep) }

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
	kinds := spread(list.Groups(items, kindOf), n)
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

// interval is what a caption calls the intervals of a document.
func interval(d *document.Document) string {
	return cmp.Or(when(d.Repeated, "the 95% confidence interval"), intervalName(1))
}
