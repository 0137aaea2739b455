package synth

import (
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Through returns a UDP run through boxes named "box1" and so on, each with a clock of its own. A request takes
// the given time in each and a reply twice that. Every link takes 150 ns each way, and a link to an end 300 or 400 more.
func Through(crossings ...time.Duration) Run {
	run := Run{Header: record.Header{Hosts: Hosts()}, Ahead: map[record.Role]time.Duration{}, PerRound: 200}
	roles := make([]record.Role, len(crossings))
	var requests, replies []Leg
	for i, takes := range crossings {
		if roles[i] = record.Observer; i > 0 {
			roles[i] += record.Role(fmt.Sprint(i + 1))
		}
		name := fmt.Sprint("box", i+1)
		run.Header.Hosts = append(run.Header.Hosts, record.Host{Role: roles[i], Name: name + ".example", Via: name})
		run.Ahead[roles[i]] = time.Duration(i*i-3) * time.Minute
		cross := func(d record.Direction, takes time.Duration) []Leg {
			at := func(point record.Point) record.Place { return record.Place{Host: roles[i], Direction: d, Point: point} }
			return []Leg{{To: at(record.DevIn), Takes: 150}, {To: at(record.QueueOut), Takes: takes - 100}, {To: at(record.DevOut), Takes: 100}}
		}
		requests, replies = append(requests, cross(record.Request, takes)...), append(cross(record.Reply, 2*takes), replies...)
	}
	series := Layer(record.UDP, 64)
	for _, leg := range Observed() {
		switch {
		case leg.To.Host != record.Observer:
			series.Path = append(series.Path, leg)
		case leg.To.Point == record.DevIn && leg.To.Direction == record.Request:
			series.Path = slices.Concat(series.Path, requests)
		case leg.To.Point == record.DevIn:
			series.Path = slices.Concat(series.Path, replies)
		}
	}
	series.Vary, series.PathIDs = Exact, []record.PathID{"1"}
	run.Header.Paths = map[record.PathID]*record.StampPath{"1": points.For(&series.Series, roles)[0]}
	run.Series = []Series{series}
	return run
}
