package verbs

import (
	"cmp"
	"time"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// prober is the loop that makes exchanges, closed or open.
type prober struct {
	loop
	timeout time.Duration
	due     []record.Stamp

	next, answered int
	sendAt         record.Stamp // when exchange next may go
	opened         record.Stamp // when the open loop began
	silentSince    record.Stamp // since when a reply has been owed and none has come
}

func newProber(l loop) *prober {
	p := &prober{loop: l, timeout: cmp.Or(l.batch.Timeout, l.batch.Patience)}
	if l.batch.Due != nil {
		p.due = l.batch.Column(record.Request, record.Due)
	}
	return p
}

func (p *prober) run() error {
	b := p.batch
	b.Ready()
	for now := probe.Now(); p.answered < b.Count && !b.Stop.Load(); {
		if p.next < b.Count && now >= p.sendAt {
			if err := p.request(now); err != nil {
				return err
			}
		}
		polls := p.polls()
		if p.opened != record.Missing || p.answered == p.next {
			polls = 1 // the next send may fall due at any moment
		}
		i, again, err := p.listen(polls)
		if err != nil {
			return err
		}
		if i != none {
			now = p.reply(i, again)
			if err := p.settle(); err != nil {
				return err
			}
			continue
		}
		now = probe.Now()
		if p.silentSince != record.Missing && time.Duration(now-p.silentSince) > b.Patience {
			return probe.ErrSilent
		}
		limit := time.Duration(p.sendAt - now)
		if p.next == b.Count {
			if limit = nap; p.lossy && time.Duration(now-p.sent[p.next-1]) > p.timeout {
				return nil
			}
		}
		if err := p.idle(now, limit); err != nil {
			return err
		}
	}
	return nil
}

// request sends the next exchange's request if it can, and says when the one after may go.
func (p *prober) request(now record.Stamp) error {
	b, i := p.batch, p.next
	if p.due != nil && i == b.Warmup && p.opened == record.Missing {
		p.opened = now
		if p.sendAt = now + record.Stamp(b.Due[0]); p.sendAt > now {
			return nil
		}
	}
	if p.silentSince == record.Missing {
		p.silentSince = now
	}
	if staged, err := p.stage(i); !staged {
		return err
	}
	if err := p.send(i); err != nil {
		return err
	}
	p.next++
	if p.opened == record.Missing {
		p.sendAt = p.sent[i] + record.Stamp(p.timeout+b.Pause)
		return nil
	}
	if p.due[i] = p.sendAt; p.next < b.Count {
		p.sendAt = p.opened + record.Stamp(b.Due[p.next-b.Warmup])
	}
	return nil
}

// reply counts the reply of exchange i, and returns the time.
func (p *prober) reply(i int, again bool) record.Stamp {
	b := p.batch
	if again {
		b.Duplicates++
		return probe.Now()
	}
	now := p.received[i]
	p.answered++
	// A reliable flow still owes every other reply; on a lossy one they may be gone.
	if p.silentSince = record.Missing; !p.lossy && p.answered < p.next {
		p.silentSince = now
	}
	if i >= b.Warmup && time.Duration(now-p.sent[i]) > p.timeout {
		b.Late++
	}
	if p.opened == record.Missing && i == p.next-1 {
		p.sendAt = now + record.Stamp(b.Pause)
	}
	return now
}
