package turns

import (
	"slices"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/rawlat/record"
)

// The points that only a trace has: the last segment of a message leaves, and the last that it waited for comes in.
const (
	lastOut record.Point = "last_out"
	lastIn  record.Point = "last_in"
)

// betweenTurns is the span from a client's read to its next send.
const betweenTurns = "between turns"

// stop is a place on the path of a turn, and the stretch from there to the next.
type stop int

const (
	clientSends stop = iota
	requestLeaves
	requestHasLeft // only for a client alone, whose own sending is no part of the far side
	requestComes
	requestHasCome
	requestQueued
	serverReads
	serverSends
	replyLeaves
	replyComes
	replyHasCome
	replyQueued
	clientReads
	clientSendsAgain // which is off the path
	stopCount
)

// stops describes them. The client is the prober and the server the reflector.
var stops = func() (all [stopCount]record.Stop) {
	const prober, reflector, transfer = record.Prober, record.Reflector, record.Component(analysis.Transfer)
	add := func(i stop, host record.Role, point record.Point, segment string, c record.Component) {
		place := record.Place{Host: host, Direction: record.Request, Point: point}
		if i >= serverSends {
			place.Direction = record.Reply
		}
		all[i] = record.Stop{Place: place, Clock: record.HostClock, Segment: segment, Component: c}
	}
	add(clientSends, prober, record.UserSend, "prober send stack", record.Stack)
	add(requestLeaves, prober, record.DevOut, "network", record.Network)
	add(requestHasLeft, prober, lastOut, "network", record.Network)
	add(requestComes, reflector, record.DevIn, "request transfer", transfer)
	add(requestHasCome, reflector, lastIn, "reflector receive stack", record.Stack)
	add(requestQueued, reflector, record.SocketIn, "reflector wake-up", record.Userspace)
	add(serverReads, reflector, record.UserRecv, "reflector "+points.Turnaround, record.Userspace)
	add(serverSends, reflector, record.UserSend, "reflector send stack", record.Stack)
	add(replyLeaves, reflector, record.DevOut, "network", record.Network)
	add(replyComes, prober, record.DevIn, "reply transfer", transfer)
	add(replyHasCome, prober, lastIn, "prober receive stack", record.Stack)
	add(replyQueued, prober, record.SocketIn, "prober wake-up", record.Userspace)
	add(clientReads, prober, record.UserRecv, "", "")
	add(clientSendsAgain, prober, record.UserSend, "", "")
	return all
}()

const farSide = "network + far host"

func (i stop) onServer() bool { return requestComes <= i && i <= replyLeaves }

// row is a turn's stamps, one for each stop.
type row [stopCount]record.Stamp

func rowOf(x *exchange) (r row) {
	if c := x.c; c != nil {
		r[clientSends], r[requestLeaves], r[clientSendsAgain] = c.userSend, c.devOut, c.nextSend
		r[replyComes], r[replyHasCome], r[replyQueued], r[clientReads] = c.devIn, c.lastIn, c.socketIn, c.userRecv
		if x.view == fromClient && c.devOut != record.Missing {
			r[requestHasLeft] = max(c.devOut, min(c.lastOut, c.devIn))
		}
	}
	if s := x.s; s != nil {
		r[requestComes], r[requestHasCome], r[requestQueued], r[serverReads] = s.devIn, s.lastIn, s.socketIn, s.userRecv
		r[serverSends], r[replyLeaves] = s.userSend, s.devOut
	}
	return r
}

// shape is what decides the path of a series.
type shape struct {
	view
	// longRequests means that some take more than one segment. A client alone then has a stop for the last.
	longRequests bool
}

// stamps reports whether the turns have a stamp at a stop.
func (s shape) stamps(i stop) bool {
	if i == requestHasLeft {
		return s.view == fromClient && s.longRequests
	}
	return s.view == fromBoth || i.onServer() == (s.view == fromServer)
}

// ends returns the stops at which a view's turns begin and end.
func (v view) ends() (first, last stop) {
	if v == fromServer {
		return requestComes, replyLeaves
	}
	return clientSends, clientReads
}

func (s shape) path() *record.StampPath {
	path := &record.StampPath{}
	first, last := s.ends()
	for i := first; i <= last; i++ {
		next := stops[i]
		switch {
		case i == requestHasLeft && !s.stamps(i):
			continue
		case i == requestLeaves && s.stamps(requestHasLeft):
			next.Segment, next.Component = stops[requestComes].Segment, stops[requestComes].Component
		case s.view != fromServer && requestLeaves <= i && i <= replyLeaves:
			next.Within = []string{farSide}
		}
		path.Stops = append(path.Stops, next)
	}
	path.Stops = slices.Clip(path.Stops)
	path.Spans = []record.Span{
		{Name: points.Turnaround, From: stops[serverReads].Place, To: stops[serverSends].Place},
		{Name: betweenTurns, From: stops[clientReads].Place, To: stops[clientSendsAgain].Place},
	}
	return path
}
