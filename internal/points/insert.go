package points

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Insert adds a plugin's point to a path, wherever a host passes the point that it comes after.
func Insert(path *record.StampPath, host record.Role, p probe.Point) {
	for i := len(path.Stops) - 2; i >= 0; i-- {
		before := &path.Stops[i]
		place := record.Place{Host: host, Direction: before.Direction, Point: p.Name}
		known := slices.ContainsFunc(path.Stops, func(stop record.Stop) bool { return stop.Place == place })
		if before.Host != host || before.Point != p.After || known {
			continue
		}
		// Where the new point has no stamps, the stretch that it cuts keeps its name.
		if !slices.Contains(before.Within, before.Segment) {
			before.Within = append(before.Within, before.Segment)
		}
		path.Stops = slices.Insert(path.Stops, i+1, record.Stop{
			Place: place, Clock: record.HostClock, Segment: label(host) + " " + p.Segment, Component: p.Component,
			Within: slices.Clone(before.Within),
		})
	}
}
