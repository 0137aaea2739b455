package turns

import (
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

const work = 20 * time.Millisecond

// tlsScripts returns what the two ends of TLS 1.3 do for one request: send so many bytes, read as many if the
// number is negative, or work if it is 0.
func tlsScripts(readsAhead, earlyTickets bool) [2][]int64 {
	const hello, flight, finished, ticket, request, reply, goodbye = 500, 1500, 80, 250, 100, 3000, 24
	serving := []int64{-hello, flight, -finished, ticket, ticket, -request, 0, reply, goodbye}
	if readsAhead {
		serving = []int64{-hello, flight, -finished - request, ticket, ticket, 0, reply, goodbye}
	} else if earlyTickets {
		serving = []int64{-hello, flight, ticket, ticket, -finished, -request, 0, reply, goodbye}
	}
	return [2][]int64{{hello, -flight, finished, request, -ticket, -ticket, -reply, goodbye}, serving}
}

// play runs two scripts, and the network between them, in a random order.
func (p *pipe) play(scripts [2][]int64) {
	for len(scripts[client])+len(scripts[server]) > 0 {
		end := p.IntN(2)
		if p.IntN(2) == 0 && len(p.inFlight[end]) > 0 {
			p.deliver(end)
			continue
		}
		if len(scripts[end]) == 0 {
			continue
		}
		switch step := scripts[end][0]; {
		case step > 0:
			p.send(end, step)
		case step == 0:
			for len(p.inFlight[end]) > 0 {
				p.deliver(end)
			}
			p.rest(work)
		case p.read[end]-step > p.queued[end]:
			continue
		default:
			p.take(end, -step)
		}
		scripts[end] = scripts[end][1:]
	}
	p.close()
}

func TestTheRequestAfterAHandshakeIsFoundInAnyOrderOfEvents(t *testing.T) {
	for name, scripts := range map[string][2][]int64{
		"plain": tlsScripts(false, false), "read ahead": tlsScripts(true, false),
		"early tickets": tlsScripts(false, true),
	} {
		const connections = 300
		w := newWorld(1)
		for range connections {
			w.connect(0).play(scripts)
		}
		paths := w.save(t, 0)
		for _, files := range [][]string{paths, paths[:1], paths[1:]} {
			r, found := summarize(t, files...), 0
			for _, s := range r.Series {
				if s.RTT.Max < analysis.Nanos(work) {
					continue
				}
				found += s.Sent
				inServer := s.Segments.Named("reflector turnaround")
				if inServer == nil {
					inServer = s.Segments.Named(farSide)
				}
				if inServer.Min < analysis.Nanos(work) || s.RTT.Max > analysis.Nanos(work+time.Millisecond) {
					t.Errorf("%s, %d files: %s takes %+v, and in the server %+v", name, len(files), s.Name, s.RTT,
						inServer)
				}
			}
			if found != connections {
				t.Errorf("%s, %d files: %d of %d requests; %q %q", name, len(files), found, connections, r.Warnings,
					r.Notes)
			}
		}
	}
}

func TestTheCloseOfAnIdleConnectionIsNoPartOfItsLastTurn(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0)
	p.emit(client, event.Event{Point: event.Established})
	p.turns(10).rest(time.Minute)
	p.message(server, 1, 24)
	p.message(client, 1, 24)
	p.close()
	w.command = &record.Period{From: origins[client], To: origins[client] + p.now}
	paths := w.save(t, 0)
	for _, files := range [][]string{paths, paths[:1], paths[1:]} {
		r, count := w.check(t, files...)
		paused := slices.ContainsFunc(r.Causes, func(c Cause) bool { return c.Mean > time.Second })
		if count != 10 || paused || r.Elapsed != nil && r.Elapsed.InTurns > time.Second {
			t.Errorf("%d turns; %+v; %+v", count, r.Causes, r.Elapsed)
		}
	}
}
