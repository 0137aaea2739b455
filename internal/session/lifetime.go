package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/control"
)

// lifetime is how a server's session outlives a connection, and how it ends when its prober is gone.
type lifetime struct {
	id uint64 // which a prober shows, besides the key, to resume
	// hold is how long the session waits for a silent prober. It is 0 for one that cannot resume.
	hold    time.Duration
	overdue *time.Timer
	arrived chan arrival
	wanted  chan struct{} // another prober is waiting
	ended   chan struct{}
}

// arrival is a request or an error from a connection, or a connection that resumes the session.
type arrival struct {
	conn *control.Conn
	request
	err error
}

// resetLimit is the wait after a reset. A prober that is alive sees the reset too, and dials at once.
const resetLimit = 5 * time.Second

// serve answers requests until the prober hangs up, or has been silent for too long.
func (h *serverSession) serve(ctx context.Context, conn *control.Conn, greeting *hello) error {
	welcome, err := h.greet(conn, greeting)
	if err != nil {
		return err
	}
	h.overdue = time.NewTimer(h.patience())
	go h.read(conn)
	var number uint64
	answer, heard := response{Welcome: welcome}, time.Now()
	send := func(message response) {
		if control.Send(conn, message) != nil {
			conn.Abort() // its reader will say so
		}
	}
	send(answer)
	// A prober may give up on a new connection before it has used it, and that is no goodbye.
	for broken, unused := false, false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-h.overdue.C:
			return fmt.Errorf("it ended the session, as the prober was silent for %v or took %v over one batch: was it suspended?",
				h.patience(), batchLimit)
		case <-h.wanted:
			if time.Since(heard) >= idleLimit && (broken || !h.job.looping()) {
				return fmt.Errorf("it took another prober, as the prober was silent for %v: was it suspended?", idleLimit)
			}
		case in := <-h.arrived:
			switch {
			case in.Resume != 0:
				conn.Abort()
				conn, broken, unused = in.conn, false, true
				h.overdue.Reset(h.patience())
				send(response{})
			case in.conn != conn:
			case in.err == nil:
				heard, unused = time.Now(), false
				if in.Number == 0 || in.Number != number {
					h.overdue.Reset(h.patience())
					if answer, err = h.answer(ctx, in.request); err != nil {
						answer = refusal(err)
					}
				}
				number = in.Number
				conn.Pace(cmp.Or(in.Fetch, &fetchRequest{}).Pace)
				send(answer)
			case h.hold == 0 || errors.Is(in.err, control.ErrMalformed) || errors.Is(in.err, io.EOF) && !unused:
				return in.err
			case errors.Is(in.err, syscall.ECONNRESET) && !unused:
				broken = true
				h.overdue.Reset(resetLimit)
			default:
				broken = true
				h.overdue.Reset(max(h.hold-time.Since(heard), resetLimit))
			}
		}
	}
}

func (l *lifetime) patience() time.Duration { return cmp.Or(l.hold, idleLimit) }

// read passes on a connection's requests until it fails or the session ends.
func (l *lifetime) read(conn *control.Conn) {
	_ = conn.SetReadDeadline(time.Time{})
	for {
		q, err := control.Receive[request](conn, maxRequest)
		q.Resume = 0
		if !l.pass(arrival{conn, q, err}) || err != nil {
			return
		}
	}
}

func (l *lifetime) pass(in arrival) bool {
	select {
	case l.arrived <- in:
		return true
	case <-l.ended:
		return false
	}
}

// resume moves a session to a connection that has proved the key, and returns when that is of no more use.
func (h *serverSession) resume(conn *control.Conn, id uint64) error {
	if h == nil || h.id != id || h.hold == 0 || !h.pass(arrival{conn: conn, request: request{Resume: id}}) {
		return errors.New("it was restarted, or gave up waiting")
	}
	h.read(conn)
	return nil
}

// want tells a session that another prober is waiting, to which a silent one gives way.
func (h *serverSession) want() {
	if h != nil {
		select {
		case h.wanted <- struct{}{}:
		default:
		}
	}
}
