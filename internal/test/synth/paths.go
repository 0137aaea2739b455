package synth

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Leg is the way to one place of a path from the place before it.
type Leg struct {
	To     record.Place
	Takes  time.Duration
	Hidden bool // the place is passed but not stamped
}

// Full returns a path stamped at every kernel, adapter and observer point. Its
// round trip is 10 us: 4 of network (2 in the switch), 4.5 of stack, 1.5 of userspace.
func Full() []Leg {
	var path []Leg
	for _, way := range []struct {
		from, to   record.Role
		direction  record.Direction
		turnaround time.Duration
	}{{record.Prober, record.Reflector, record.Request, 0}, {record.Reflector, record.Prober, record.Reply, 100}} {
		add := func(host record.Role, point record.Point, takes time.Duration) {
			path = append(path, Leg{To: record.Place{Host: host, Direction: way.direction, Point: point}, Takes: takes})
		}
		add(way.from, record.UserSend, way.turnaround)
		add(way.from, record.QueueOut, 1250)
		add(way.from, record.DevOut, 200)
		add(way.from, record.NICOut, 300)
		add(record.Observer, record.DevIn, 150)
		add(record.Observer, record.QueueOut, 900)
		add(record.Observer, record.DevOut, 100)
		add(way.to, record.NICIn, 150)
		add(way.to, record.DevIn, 400)
		add(way.to, record.SocketIn, 800)
		add(way.to, record.UserRecv, 700)
	}
	return path
}

// Observed returns Full without the adapters' stamps.
func Observed() []Leg { return Without(Full(), record.NICIn, record.NICOut) }

// Software returns Full as two hosts see it with software stamps.
func Software() []Leg {
	path := Observed()
	for i := range path {
		path[i].Hidden = path[i].Hidden || path[i].To.Host == record.Observer
	}
	return path
}

// Without returns a path that is not stamped at some points, on any host.
func Without(path []Leg, points ...record.Point) []Leg {
	path = slices.Clone(path)
	for i := range path {
		path[i].Hidden = path[i].Hidden || slices.Contains(points, path[i].To.Point)
	}
	return path
}

// Delayed returns a path on which the legs to one point of one host take longer.
func Delayed(path []Leg, host record.Role, point record.Point, delay time.Duration) []Leg {
	path = slices.Clone(path)
	for i := range path {
		if path[i].To.Host == host && path[i].To.Point == point {
			path[i].Takes += delay
		}
	}
	return path
}
