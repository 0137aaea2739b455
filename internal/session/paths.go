package session

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// addPaths gives a series the paths that its stamps may lie on, with the points of every plugin.
func (s *session) addPaths(r *series) {
	var boxes []record.Role
	added := map[record.Role][]probe.Point{
		record.Prober: slices.Concat(r.set.traits.Points, s.local.points()), record.Reflector: r.set.farPoints,
	}
	for _, far := range s.remotes() {
		if role := far.welcome.Host.Role; r.set.isOn(far) {
			added[role] = slices.Concat(added[role], far.welcome.Points)
		}
	}
	for _, b := range r.set.boxes {
		boxes = append(boxes, b.role())
	}
	for _, path := range points.For(&r.Series, boxes) {
		for role, own := range added {
			for _, point := range own {
				points.Insert(path, role, point)
			}
		}
		points.AddDoubts(path, &s.header)
		id := s.listPath(path)
		r.PathIDs, r.Paths = append(r.PathIDs, id), append(r.Paths, s.header.Paths[id])
	}
}

// listPath puts a path into the header, unless an equal one is there.
func (s *session) listPath(path *record.StampPath) record.PathID {
	for id, listed := range s.header.Paths {
		if reflect.DeepEqual(listed, path) {
			return id
		}
	}
	id := record.PathID(strconv.Itoa(len(s.header.Paths) + 1))
	s.header.Paths[id] = path
	return id
}
