package verbs

import (
	"time"

	"github.com/rawlat/rawlat/internal/sys/hot"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// carrier moves the messages of one batch. None of its methods allocates.
type carrier interface {
	// stage readies this end's message of exchange i, or reports that there is no room for it yet.
	stage(i int) (bool, error)
	post() error
	// poll returns the exchange whose message has come, none, or unread.
	poll() (int, error)
	// settle does the work that a polled message leaves, once that can delay no stamp.
	settle() error
	// tend is called now and then while nothing comes.
	tend(now record.Stamp) error
	sleep(limit time.Duration) error
}

// reader is a carrier whose poll returns unread, and leaves the message alone until it is stamped. The adapter
// has just written those bytes, so reading them misses the cache, and perftest's figures hold no such read.
type reader interface {
	// read returns the exchange of the message that poll found, or none for a stray.
	read() (int, error)
}

const none, unread = -1, -2

const (
	// burst is how many polls a spinning loop makes between looks at the clock.
	burst = 64
	// nap is the longest that a blocking loop sleeps.
	nap = 20 * time.Millisecond
)

// manner is how a loop runs and what it stamps besides user_send and user_recv.
type manner struct {
	blocks bool
	lossy  bool // a reply may never come
	calls  bool // send_done and poll_start
	found  bool // socket_in, as the return of the poll that found the message
}

// loop is what the prober's and the reflector's timed loops share. A column that is nil is not stamped.
type loop struct {
	carrier
	manner
	reader                    reader
	batch                     *probe.Batch
	sent, posted              []record.Stamp
	polled, arrived, received []record.Stamp
}

// run makes or answers a batch.
func run(c carrier, b *probe.Batch, m manner) error {
	l := loop{carrier: c, manner: m, batch: b}
	l.reader, _ = c.(reader)
	out, in := directions(b.Role)
	instrumented := b.Stamps != record.SourceNone
	var pacer *pace.Pacer
	if b.Role == record.Prober {
		pacer = pace.New(b, !m.lossy)
		l.sent, l.received = pacer.Sent, pacer.Received
	} else if instrumented {
		l.sent, l.received = b.Column(out, record.UserSend), b.Column(in, record.UserRecv)
	}
	if instrumented && m.calls {
		l.posted, l.polled = b.Column(out, record.SendDone), b.Column(in, record.PollStart)
	}
	if instrumented && m.found {
		l.arrived = b.Column(in, record.SocketIn)
	}
	if b.Role == record.Prober {
		return l.probe(pacer)
	}
	return l.reflect()
}

// directions returns the half of an exchange that a role sends, and the half that it receives.
func directions(role record.Role) (out, in record.Direction) {
	if role == record.Prober {
		return record.Request, record.Reply
	}
	return record.Reply, record.Request
}

// kindFor returns the kind of the messages that come to a role.
func kindFor(role record.Role) probe.Kind {
	if role == record.Prober {
		return probe.KindReply
	}
	return probe.KindRequest
}

// stamping reports whether more than the prober's round trip is stamped. A steady loop's bare periods go without.
func (l *loop) stamping() bool { return l.batch.Live.Window == 0 || l.batch.Live.Stamping.Load() }

// blank reports whether exchange i has its row in a column, and no stamp there yet.
func (l *loop) blank(column []record.Stamp, i int) bool {
	return column != nil && l.batch.Live.Holds(i) && column[l.batch.Live.Row(i)] == record.Missing
}

// send posts the staged message of exchange i.
func (l *loop) send(i int) error {
	stamping := l.stamping()
	if !l.blank(l.sent, i) || !stamping && l.batch.Role == record.Reflector {
		return l.post()
	}
	row := l.batch.Live.Row(i)
	l.sent[row] = probe.Now()
	err := l.post()
	if l.posted != nil && stamping {
		l.posted[row] = probe.Now()
	}
	return err
}

// listen polls up to so many times. It returns the exchange that came and, if it
// is stamped, its user_recv, which the caller stores unless that had come before.
func (l *loop) listen(polls int) (i int, at record.Stamp, err error) {
	var start, found record.Stamp
	stamping, reflects := l.stamping(), l.batch.Role == record.Reflector
	stampsPolls, stampsFinds := l.polled != nil && stamping, l.arrived != nil && stamping
	stampsMessages := l.received != nil && (stamping || !reflects)
	for i = none; i == none; polls-- {
		if polls == 0 {
			return none, at, nil
		}
		if stampsPolls {
			start = probe.Now()
		}
		if i, err = l.poll(); err != nil {
			return none, at, err
		} else if i == none {
			continue
		}
		if stampsFinds {
			found = probe.Now()
		}
		hot.Spin(l.batch.Delay)
		if stampsMessages {
			at = probe.Now()
		}
		if i != unread {
			break
		}
		if i, err = l.reader.read(); err != nil {
			return none, at, err
		}
		polls++ // another message may wait behind a stray one, and would raise no event
	}
	if reflects {
		l.batch.Live.Claim(i, l.batch.Columns)
	}
	if !l.blank(l.received, i) {
		return i, at, nil
	}
	if stampsPolls {
		l.polled[l.batch.Live.Row(i)] = start
	}
	if stampsFinds {
		l.arrived[l.batch.Live.Row(i)] = found
	}
	return i, at, nil
}

// idle passes the time until the next poll, which must be within limit.
func (l *loop) idle(now record.Stamp, limit time.Duration) error {
	if err := l.tend(now); err != nil || !l.blocks || limit <= 0 {
		return err
	}
	return l.sleep(min(limit, nap))
}

func (l *loop) polls() int {
	if l.blocks {
		return 1
	}
	return burst
}

func (l *loop) reflect() error {
	b := l.batch
	b.Ready()
	silentSince := record.Missing
	for !b.Stop.Load() {
		i, at, err := l.listen(l.polls())
		if err != nil {
			return err
		}
		if i != none {
			if l.blank(l.received, i) {
				l.received[b.Live.Row(i)] = at
			}
			if err := l.answer(i); err != nil || i == b.Count-1 {
				return err
			}
			if i == b.Warmup-1 {
				b.Live.Warm.Mark()
			}
			b.Live.Claim(i+1, b.Columns) // now, so that the next turnaround need not
			silentSince = record.Missing
			continue
		}
		now := probe.Now()
		if silentSince == record.Missing {
			silentSince = now
		} else if time.Duration(now-silentSince) > b.Patience && b.Live.Window == 0 {
			return probe.ErrSilent
		}
		if err := l.idle(now, nap); err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) answer(i int) (err error) {
	for staged := false; !staged; {
		if staged, err = l.stage(i); err != nil || !staged && l.batch.Stop.Load() {
			return err
		}
	}
	if err := l.send(i); err != nil {
		return err
	}
	return l.settle()
}
