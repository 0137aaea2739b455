// Package list filters and groups slices, keeping the order in which items first appear.
package list

import (
	"fmt"
	"slices"
	"strings"
)

// Where returns the items that keep accepts.
func Where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// Map returns the value of each item.
func Map[T, V any](items []T, valueOf func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = valueOf(item)
	}
	return values
}

// Groups collects the items that share a key.
func Groups[T any, K comparable](items []T, keyOf func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, seen := index[key]; !seen {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], item)
	}
	return groups
}

// Keys returns each key that the items have, once.
func Keys[T any, K comparable](items []T, keyOf func(T) K) (keys []K) {
	for _, group := range Groups(items, keyOf) {
		keys = append(keys, keyOf(group[0]))
	}
	return keys
}

// Distinct returns each item once.
func Distinct[T comparable](items []T) []T { return Keys(items, func(item T) T { return item }) }

// Names joins names for a sentence, and counts those past the first few.
func Names(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	}
	return strings.Join(names, ", ")
}
