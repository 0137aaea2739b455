package turns

import (
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file tells from a thread's calls which connection it was at work for. The time before a send is that
// connection's, and otherwise the time after a read is. A thread that slept in between may have been free.

// mostThreads bounds the threads that are remembered, of a server that starts one for each connection.
const mostThreads = 1 << 16

// customer is a connection as its threads know it.
type customer struct {
	peer   netip.AddrPort
	served time.Duration // by threads that did not sleep meanwhile
}

// attention is what a thread that makes a call had been doing for other connections.
type attention struct {
	// busyUntil is when it was last at work for one.
	busyUntil record.Stamp
	// elsewhere grows by the time that it works for them.
	elsewhere time.Duration
	longest   job // of late
}

// job is a time between two calls.
type job struct {
	customer *customer
	end      record.Stamp
	length   time.Duration
}

type thread struct {
	// The first four are of its latest call.
	at       record.Stamp
	customer *customer
	wasRead  bool
	sleeps   uint16

	awake     time.Duration
	busyUntil record.Stamp
	longest   job
}

// threads is those of one host, by id.
type threads map[uint32]*thread

// called takes a call on a connection.
func (all threads) called(c *customer, e *event.Event) attention {
	if e.Signs.Has(event.ReportedLate) {
		return attention{}
	}
	t := all[e.Thread]
	if t == nil {
		if len(all) == mostThreads {
			clear(all)
		}
		t = &thread{at: e.At, customer: c}
		all[e.Thread] = t
	}
	latest := job{c, e.At, between(t.at, e.At)}
	if t.wasRead && e.Point == event.UserRecv {
		latest.customer = t.customer
	}
	slept := e.Sleeps != t.sleeps
	if !slept {
		t.awake += latest.length
		latest.customer.served += latest.length
	}
	if t.customer != c {
		t.busyUntil = t.at
		if !slept && latest.customer != c {
			t.busyUntil = e.At
		}
	}
	wasWork := !slept || e.Point == event.UserSend
	if wasWork && (latest.length >= t.longest.length || between(t.longest.end, e.At) > t.longest.length) {
		t.longest = latest
	}
	t.at, t.customer, t.wasRead, t.sleeps = e.At, c, e.Point == event.UserRecv, e.Sleeps
	seen := attention{busyUntil: t.busyUntil, elsewhere: t.awake - c.served}
	if t.longest.customer != c {
		seen.longest = t.longest
	}
	return seen
}

// noteBusy names the other connection, if one job of it makes up most of a wait.
func (t *turn) noteBusy(thread attention, waited time.Duration) {
	if other := thread.longest; waited > 0 && other.customer != nil && other.end > t.socketIn &&
		2*other.length > waited {
		t.busyWith = &other.customer.peer
	}
}
