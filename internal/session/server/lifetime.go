package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/session/wire"
)

const (
	// batchLimit is the longest that a batch may run without a request.
	batchLimit = 10 * time.Minute
	// resetLimit is the wait after a reset. A prober that is alive sees the reset too, and dials at once.
	resetLimit = 5 * time.Second
)

// idleLimit is how long other probers are kept waiting for a silent one. Tests shorten it.
var idleLimit = 30 * time.Second

// lifetime is how a session outlives a connection, and how it ends when its prober is gone.
type lifetime struct {
	id uint64 // which a prober shows, besides the key, to resume
	// hold is how long the session waits for a silent prober. It is 0 for one that cannot be resumed.
	hold      time.Duration
	overdue   *time.Timer     // ends the session
	batchDone <-chan struct{} // of a batch during which no request is owed; nil if there is none
	arrived   chan arrival
	wanted    chan struct{} // another prober is waiting
	ended     chan struct{}
}

// arrival is a request or an error from a connection, or a connection that resumes the session.
type arrival struct {
	conn *control.Conn
	wire.Request
	err error
}

func newLifetime(hold time.Duration) lifetime {
	l := lifetime{
		id: rand.Uint64() | 1, overdue: time.NewTimer(batchLimit),
		arrived: make(chan arrival), wanted: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	if hold > 0 {
		l.hold = min(max(hold, idleLimit*3/2), wire.MaxHold)
	}
	return l
}

func (l *lifetime) patience() time.Duration { return cmp.Or(l.hold, idleLimit) }

// awaitBatch expects no request until a batch's loops have ended.
func (l *lifetime) awaitBatch(done <-chan struct{}) {
	l.batchDone = done
	l.overdue.Reset(batchLimit)
}

func (l *lifetime) end() {
	close(l.ended)
	l.overdue.Stop()
}

// serve answers requests until the prober hangs up, or has been silent for too long.
func (s *session) serve(ctx context.Context, conn *control.Conn, welcome *wire.Welcome) error {
	s.overdue.Reset(s.patience())
	go s.read(conn)
	send := func(message wire.Response) {
		if control.Send(conn, message) != nil {
			conn.Abort() // its reader will say so
		}
	}
	var (
		answer = wire.Response{Welcome: welcome} // the latest, in case its request comes again
		number uint64                            // of that request
		heard  = time.Now()
		broken bool // the connection has failed
		// A prober may give up on a new connection before it has used it, which does not end the session.
		unused bool
	)
	send(answer)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.batchDone:
			s.batchDone = nil
			s.overdue.Reset(s.patience())
		case <-s.overdue.C:
			return fmt.Errorf("it ended the session, as the prober was silent for %v or took %v over one batch: "+
				"was it suspended?", s.patience(), batchLimit)
		case <-s.wanted:
			if time.Since(heard) >= idleLimit && (broken || !s.gettingProbes()) {
				return fmt.Errorf("it took another prober, as the prober was silent for %v: was it suspended?", idleLimit)
			}
		case in := <-s.arrived:
			switch {
			case in.Resume != 0:
				conn.Abort()
				conn, broken, unused = in.conn, false, true
				s.overdue.Reset(s.patience())
				send(wire.Response{})
			case in.conn != conn: // of a connection that has been replaced
			case in.err == nil:
				heard, unused = time.Now(), false
				if in.Number == 0 || in.Number != number {
					s.overdue.Reset(s.patience())
					answer = s.answer(ctx, in.Request)
				}
				number = in.Number
				conn.Pace(cmp.Or(in.Collect, &wire.Collect{}).Pace)
				send(answer)
			case s.hold == 0 || errors.Is(in.err, control.ErrMalformed) || errors.Is(in.err, io.EOF) && !unused:
				return in.err
			case errors.Is(in.err, syscall.ECONNRESET) && !unused:
				broken = true
				s.overdue.Reset(resetLimit)
			default:
				broken = true
				s.overdue.Reset(max(s.hold-time.Since(heard), resetLimit))
			}
		}
	}
}

// read passes on a connection's requests until it fails or the session ends.
func (l *lifetime) read(conn *control.Conn) {
	_ = conn.SetReadDeadline(time.Time{})
	for {
		request, err := control.Receive[wire.Request](conn, wire.MaxRequest)
		request.Resume = 0 // only a connection's first message may resume
		if !l.pass(arrival{conn, request, err}) || err != nil {
			return
		}
	}
}

// pass hands an arrival to serve, and reports false if the session has ended.
func (l *lifetime) pass(in arrival) bool {
	select {
	case l.arrived <- in:
		return true
	case <-l.ended:
		return false
	}
}

// resume moves a session, which may be nil, to a connection that has proved the key.
// It returns when that connection is of no more use.
func (s *session) resume(conn *control.Conn, id uint64) error {
	if s == nil || s.id != id || s.hold == 0 || !s.pass(arrival{conn: conn, Request: wire.Request{Resume: id}}) {
		return errors.New("it was restarted, or gave up waiting")
	}
	s.read(conn)
	return nil
}

// want tells a session, which may be nil, that another prober is waiting.
func (s *session) want() {
	if s != nil {
		select {
		case s.wanted <- struct{}{}:
		default:
		}
	}
}
