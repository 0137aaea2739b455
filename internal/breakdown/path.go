package breakdown

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// PathsOf returns the paths that a series lists, or rawlat's own for a file that has none.
func PathsOf(series *record.Series) []*record.StampPath {
	if series.Paths != nil {
		return series.Paths
	}
	return points.For(series, []record.Role{record.Observer})
}

// choosePath takes the first path on which an end host stamped a place that is on no other.
func choosePath(paths []*record.StampPath, columns record.Columns) *record.StampPath {
	for _, column := range columns {
		if !column.Host.Observes() && stopAt(paths[0], column.Place) >= 0 &&
			stopAt(paths[len(paths)-1], column.Place) < 0 {
			return paths[0]
		}
	}
	for _, path := range paths[1:] {
		onlyHere := func(c record.Column) bool { return stopAt(path, c.Place) >= 0 && stopAt(paths[0], c.Place) < 0 }
		if slices.ContainsFunc(columns, onlyHere) {
			return path
		}
	}
	return paths[0]
}

func stopAt(path *record.StampPath, place record.Place) int {
	return slices.IndexFunc(path.Stops, func(stop record.Stop) bool { return stop.Place == place })
}

// describe names the segment that covers the stretches after some stops, and finds whose time it is.
func describe(path []record.Stop, covered []int) Segment {
	// A stretch that ends on another host lies in neither.
	hostOf := func(i int) record.Role {
		if path[i].Host != path[i+1].Host {
			return ""
		}
		return path[i].Host
	}
	segment := Segment{Host: hostOf(covered[0]), Component: Component(path[covered[0]].Component)}
	longer := longerNames(path, covered)
	var seen, parts []string
	owner := ""
	for _, i := range covered {
		if hostOf(i) != segment.Host {
			segment.Host = ""
		}
		c := Component(path[i].Component)
		if c != segment.Component || setOf(c) == 0 {
			segment.Component = Unattributed
		}
		switch {
		case c == "" || c == Unattributed: // some work of a host
			segment.holds |= setOf(Stack, Userspace)
		case setOf(c) == 0: // a later release's
			segment.holds |= setOf(AllComponents[:]...)
		default:
			segment.holds |= setOf(c)
		}
		if name := cmp.Or(longer[i], path[i].Segment); !slices.Contains(seen, name) {
			// "prober receive stack" and "prober wake-up" make "prober receive stack + wake-up".
			seen, parts = append(seen, name), append(parts, strings.TrimPrefix(name, owner+" "))
			owner, _, _ = strings.Cut(name, " ")
		}
	}
	segment.Name = strings.Join(parts, " + ")
	return segment
}

// longerNames gives the covered stretches the names of the longest named stretches that they fill.
func longerNames(path []record.Stop, covered []int) map[int]string {
	members := map[string][]int{}
	for i, stop := range path {
		for _, name := range stop.Within {
			members[name] = append(members[name], i)
		}
	}
	longestFirst := func(a, b string) int { return cmp.Or(len(members[b])-len(members[a]), cmp.Compare(a, b)) }
	names := map[int]string{}
	unavailable := func(i int) bool { return names[i] != "" || !slices.Contains(covered, i) }
	for _, name := range slices.SortedFunc(maps.Keys(members), longestFirst) {
		if !slices.ContainsFunc(members[name], unavailable) {
			for _, i := range members[name] {
				names[i] = name
			}
		}
	}
	return names
}

// Knows reports whether one of the paths has a place's host, and its point on any host.
func Knows(paths []*record.StampPath, place record.Place) bool {
	return slices.ContainsFunc(paths, func(path *record.StampPath) bool {
		return slices.ContainsFunc(path.Stops, func(stop record.Stop) bool { return stop.Host == place.Host }) &&
			slices.ContainsFunc(path.Stops, func(stop record.Stop) bool { return stop.Point == place.Point })
	})
}
