package verbs

import (
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// probe is the loop that makes exchanges, closed or open.
func (l *loop) probe(p *pace.Pacer) error {
	l.batch.Ready()
	for now := probe.Now(); !p.Answered() && !l.batch.Stop.Load(); {
		if now >= p.SendAt(now) {
			// With no room in the send queue, the next iteration tries again.
			staged, err := l.stage(p.Next)
			if staged {
				err = l.send(p.Send(now))
			}
			if err != nil {
				return err
			}
		}
		polls := l.polls()
		if p.Open() || !p.Owed() {
			polls = 1 // the next send may fall due at any moment
		}
		i, at, err := l.listen(polls)
		if err != nil {
			return err
		}
		if i != none {
			now = at
			p.Reply(i, at)
			if err := l.settle(); err != nil {
				return err
			}
			continue
		}
		now = probe.Now()
		if p.Over(now) {
			return nil
		}
		if p.Silent(now) {
			return probe.ErrSilent
		}
		if err := l.idle(now, p.Rest(p.SendAt(now))); err != nil {
			return err
		}
	}
	return nil
}
