package turns

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// lastIn is the arrival of the last segment that a message waited for.
const lastIn record.Point = "last_in"

// stops is the path of a turn. The client is the prober and the server the reflector.
var stops = func() (all []record.Stop) {
	add := func(host record.Role, d record.Direction, point record.Point, segment string, c record.Component) {
		place := record.Place{Host: host, Direction: d, Point: point}
		all = append(all, record.Stop{Place: place, Clock: record.HostClock, Segment: segment, Component: c})
	}
	travel := func(d record.Direction, from, to record.Role) {
		add(from, d, record.UserSend, string(from)+" send stack", record.Stack)
		add(from, d, record.DevOut, "network", record.Network)
		add(to, d, record.DevIn, string(d)+" transfer", record.Component(analysis.Transfer))
		add(to, d, lastIn, string(to)+" receive stack", record.Stack)
		add(to, d, record.SocketIn, string(to)+" wake-up", record.Userspace)
		add(to, d, record.UserRecv, string(to)+" "+points.Turnaround, record.Userspace)
	}
	travel(record.Request, record.Prober, record.Reflector)
	travel(record.Reply, record.Reflector, record.Prober)
	all[len(all)-1].Segment, all[len(all)-1].Component = "", ""
	for i := 1; i < serverEnd; i++ {
		all[i].Within = []string{"network + far host"}
	}
	return all
}()

// The server's stops are stops[serverStart:serverEnd].
const serverStart, serverEnd = 2, 8

// row is a turn's stamps, one for each of stops.
type row [12]record.Stamp

func rowOf(c, s *turn) row {
	var none turn
	if c == nil {
		c = &none
	} else if s == nil {
		s = &none
	}
	return row{
		c.userSend, c.devOut, s.devIn, s.lastIn, s.socketIn, s.userRecv,
		s.userSend, s.devOut, c.devIn, c.lastIn, c.socketIn, c.userRecv,
	}
}

func (v view) has(stop int) bool {
	onServer := serverStart <= stop && stop < serverEnd
	return v == fromBoth || onServer == (v == fromServer)
}

// ends returns the stops at which a view's turns begin and end.
func (v view) ends() (first, last int) {
	if v == fromServer {
		return serverStart, serverEnd - 1
	}
	return 0, len(stops) - 1
}

func pathOf(v view) *record.StampPath {
	first, last := v.ends()
	path := &record.StampPath{Stops: slices.Clone(stops[first : last+1])}
	if v == fromServer { // a part of the far host must not take the name of all of it
		for i := range path.Stops {
			path.Stops[i].Within = nil
		}
	}
	const userRecv, userSend = 5, 6
	path.Spans = []record.Span{{Name: points.Turnaround, From: stops[userRecv].Place, To: stops[userSend].Place}}
	return path
}
