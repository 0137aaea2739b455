package turns

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// commandOf returns the result of a command that is the client of one connection, and does nothing else.
func commandOf(t *testing.T, talk func(*pipe)) *Result {
	w := newWorld(1)
	p := w.connect(0)
	p.emit(client, event.Event{Point: event.Established})
	talk(p)
	p.close()
	w.command = &record.Period{From: origins[client], To: origins[client] + p.now}
	return summarize(t, w.save(t, 0)[client])
}

func TestOnlyWaitingForAReplyIsTimeInTurns(t *testing.T) {
	const step = 100 * time.Millisecond
	for name, c := range map[string]struct {
		talk                         func(*pipe)
		inTurns, unanswered, between time.Duration
	}{
		"a rest after TLS's handshake": {func(p *pipe) {
			p.turns(1).send(client, 80)
			p.deliver(client)
			p.send(server, 500) // session tickets
			p.deliver(server)
			p.rest(5 * step)
			p.send(client, 100)
			p.take(client, 500)
			p.rest(step)
			p.message(server, 1, 100)
		}, step, 0, 5 * step},
		"a program that only sends": {func(p *pipe) {
			for range 5 {
				p.rest(step)
				p.message(client, 1, 100)
			}
		}, 0, 0, 5 * step},
		"a request that times out": {func(p *pipe) {
			p.turns(1).message(client, 1, 100)
			p.rest(3 * step)
		}, 3 * step, 3 * step, 0},
	} {
		e := commandOf(t, c.talk).Elapsed
		if off := max((e.InTurns - c.inTurns).Abs(), (e.unanswered - c.unanswered).Abs(),
			(e.Between - c.between).Abs()); off > 2*time.Millisecond {
			t.Errorf("%s: %+v", name, e)
		}
	}
}

func TestARefusedConnectionIsNotTakenForAnotherProtocol(t *testing.T) {
	w := newWorld(1)
	p := &pipe{world: w, id: 1}
	for _, point := range []event.Point{event.Connecting, event.Shut} {
		p.emit(client, event.Event{Point: point})
	}
	p.close()
	w.command = &record.Period{From: origins[client], To: origins[client] + p.now}
	if r := summarize(t, w.save(t, 0)[client]); !r.Has(notice.NotConnected) || r.Has(notice.NoTurns) {
		t.Errorf("%q", r.Warnings)
	}
}
