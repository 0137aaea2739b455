package turns

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/cause"
)

// Two requests come together. The server takes one, and the other waits in its socket or in the server.
func TestTheTimeForAnotherConnectionIsThatOnes(t *testing.T) {
	for name, c := range map[string]struct {
		readsBoth, sleeps bool
		want              cause.Cause
	}{
		"one after the other":            {want: cause.OtherConnection},
		"reads both, and then works":     {readsBoth: true, want: cause.OtherConnection},
		"reads both, and waits for both": {readsBoth: true, sleeps: true, want: cause.Turnaround},
	} {
		w := newWorld(1)
		victim, slow := w.connect(0), w.connect(0)
		on := func(p *pipe) *pipe {
			p.now = max(victim.now, slow.now)
			return p
		}
		for i := range 30 {
			on(victim).send(client, 10)
			victim.deliver(client)
			on(slow).send(client, 1000)
			slow.deliver(client)
			if c.readsBoth {
				on(victim).take(server, 10)
			}
			on(slow).take(server, 1000)
			slow.rest(work)
			if c.sleeps {
				w.sleeps = uint16(i + 1)
			}
			slow.send(server, 1000)
			slow.deliver(server)
			if !c.readsBoth {
				on(victim).take(server, 10)
			}
			on(victim).send(server, 10)
			victim.deliver(server)
			victim.take(client, 10)
		}
		victim.close()
		// Only the victim is the traced client's.
		w.opened[client] = w.opened[client][:1]
		got := summarize(t, w.save(t, 0)...).Causes[0]
		if got.Cause != c.want || (got.Mean-work).Abs() > time.Millisecond ||
			(got.With.Port() == 2) != (c.want == cause.OtherConnection) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
