package compare

import (
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/list"
)

// match is a series of A, and the one of B that it is set against.
type match struct{ a, b seriesKey }

// matcher chooses which series to compare.
type matcher func(a, b []seriesKey) []match

// sameSeries matches those that both sides measured.
func sameSeries(a, b []seriesKey) (matches []match) {
	for _, key := range a {
		if slices.Contains(b, key) {
			matches = append(matches, match{key, key})
		}
	}
	return matches
}

// mostAcross bounds the matches of two sweeps that have no value in common, where each would meet each.
const mostAcross = 200

// sameOrAcross is sameSeries, unless the sides have no series in common. They must then have been
// made to show a condition, so it matches the series of one layer and size that differ in just one.
func sameOrAcross(a, b []seriesKey) []match {
	matches := sameSeries(a, b)
	if matches != nil {
		return matches
	}
	for _, x := range a {
		for _, y := range b {
			if x.layer == y.layer && x.size == y.size && len(x.conditions.Differences(y.conditions)) == 1 {
				matches = append(matches, match{x, y})
			}
		}
	}
	return matches[:min(len(matches), mostAcross)]
}

// name is that of A's series, and what B's has instead: "udp 64 spin → block".
func (m match) name() string {
	x, y := m.a, m.b
	if x.conditions.Wait == y.conditions.Wait {
		x.conditions.Wait, y.conditions.Wait = "", ""
	}
	inA, inB := strings.Fields(x.name()), strings.Fields(y.name())
	instead := list.Where(inB, func(word string) bool { return !slices.Contains(inA, word) })
	if len(instead) == 0 {
		instead = inB
	}
	return x.name() + " → " + strings.Join(instead, " ")
}

// conditionsAcross names the conditions in which some matches differ.
func conditionsAcross(matches []match) (names []string) {
	for _, m := range matches {
		names = append(names, m.a.conditions.Differences(m.b.conditions)...)
	}
	return list.Distinct(names)
}
