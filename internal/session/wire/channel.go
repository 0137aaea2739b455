package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/notice"
)

// channel is a prober's control channel to one server. It reads all the time, so
// that a server's death is noticed in mid-batch, and it dials again after an outage.
type channel struct {
	answers chan Response // closed when the server is lost
	err     error         // why it is
	close   context.CancelFunc

	patience atomic.Int64  // how long the server may be silent
	session  atomic.Uint64 // the id with which a new connection can take over; 0 if none can

	key      control.Key
	requests chan Request
	number   uint64
	events   chan event
	received atomic.Int64 // bytes, which show that a long answer is on its way
}

// event is a message or an error from a connection, or the end of an attempt to make a new one.
type event struct {
	conn    *control.Conn
	answer  Response
	err     error
	redials bool
}

// errSessionGone is the cause when a server is known to have dropped the session.
var errSessionGone = errors.New("its rawlat serve has ended")

func openChannel(name string, conn *control.Conn, key control.Key, lost context.CancelCauseFunc) *channel {
	ctx, cancel := context.WithCancel(context.Background())
	c := &channel{
		key: key, answers: make(chan Response, 1), requests: make(chan Request, 1), events: make(chan event),
	}
	c.patience.Store(int64(SilenceLimit))
	ended := make(chan struct{})
	c.close = func() {
		cancel()
		<-ended
	}
	go func() {
		defer close(ended)
		c.err = fmt.Errorf("lost %s: %w", name, c.keep(ctx, conn))
		if ctx.Err() == nil {
			lost(c.err)
		}
		cancel()
		close(c.answers)
	}()
	return c
}

// ask numbers a request, so that a server that gets it twice carries it out once.
func (c *channel) ask(q Request) {
	c.number++
	q.Number = c.number
	select {
	case c.requests <- q:
	default: // the server is lost, as the wait for its answer will show
	}
}

// keep carries requests and answers until the server is lost.
func (c *channel) keep(ctx context.Context, conn *control.Conn) error {
	defer func() { _ = conn.Close() }()
	go c.listen(ctx, conn)
	// Silence is counted in ticks, because a clock would also count the time that this process was stopped.
	const tick, redialAfter = time.Second, 3 * time.Second
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var pending *Request
	var silent time.Duration
	var lastWords string // the latest error from the server, which says why if it then hangs up
	var received int64
	broken, dialling := false, false
	for {
		redial := false
		select {
		case <-ctx.Done():
			return ctx.Err()
		case q := <-c.requests:
			pending = &q
			_ = control.Send(conn, q) // the listener meets the same error
		case <-ticker.C:
			silent += tick
			if now := c.received.Load(); now != received || pending == nil && !broken {
				silent, received = 0, now
			}
			if patience := time.Duration(c.patience.Load()); silent >= patience {
				return notice.Errorf(notice.NoReply, "it has not answered for %v; is it stopped, or the link down?", patience)
			}
			redial = broken || silent >= redialAfter
		case e := <-c.events:
			hungUp := errors.Is(e.err, io.EOF)
			switch {
			case e.redials && errors.Is(e.err, errSessionGone):
				return cmp.Or(refusalOf(lastWords), e.err)
			case e.redials:
				dialling = false
				if e.err == nil {
					conn.Abort()
					conn, broken = e.conn, false
					go c.listen(ctx, conn)
					if pending != nil {
						_ = control.Send(conn, *pending)
					}
				}
			case e.conn != conn: // of a connection that has been replaced
			case e.err == nil && pending != nil:
				pending, lastWords = nil, e.answer.Error
				c.answers <- e.answer
			case e.err == nil && e.answer.Error == "":
				return errors.New("it sent answers that were not asked for")
			case e.err == nil:
				lastWords = e.answer.Error
			// A server closes the old connection when it takes a new one.
			case c.session.Load() != 0 && (dialling || !hungUp && !errors.Is(e.err, control.ErrMalformed)):
				broken, redial = true, true
			case hungUp || errors.Is(e.err, syscall.ECONNRESET):
				return cmp.Or(refusalOf(lastWords), errSessionGone)
			default:
				return e.err
			}
		}
		if redial && !dialling && c.session.Load() != 0 {
			dialling = true
			go c.redial(ctx, conn.RemoteAddr().String())
		}
	}
}

func refusalOf(lastWords string) error {
	if lastWords == "" {
		return nil
	}
	return errors.New(lastWords)
}

func (c *channel) tell(ctx context.Context, e event) {
	select {
	case c.events <- e:
	case <-ctx.Done():
		if e.redials && e.err == nil {
			_ = e.conn.Close()
		}
	}
}

func (c *channel) listen(ctx context.Context, conn *control.Conn) {
	for err := error(nil); err == nil && ctx.Err() == nil; {
		var answer Response
		answer, err = control.Receive[Response](countedReader{conn, &c.received}, MaxResponse)
		c.tell(ctx, event{conn: conn, answer: answer, err: err})
	}
}

type countedReader struct {
	io.Reader
	bytes *atomic.Int64
}

func (r countedReader) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	r.bytes.Add(int64(n))
	return n, err
}

// redial proves the key on a new connection, and asks for the session to go on there.
func (c *channel) redial(ctx context.Context, address string) {
	conn, err := control.Dial(ctx, address, c.key, 2*time.Second)
	if errors.Is(err, syscall.ECONNREFUSED) {
		err = errSessionGone
	}
	if err == nil {
		var answer Response
		_ = conn.SetReadDeadline(time.Now().Add(SilenceLimit))
		if err = control.Send(conn, Request{Resume: c.session.Load()}); err == nil {
			answer, err = control.Receive[Response](conn, MaxRequest)
		}
		_ = conn.SetReadDeadline(time.Time{})
		if answer.Error != "" {
			err = fmt.Errorf("%w the session: %s", errSessionGone, answer.Error)
		}
		if err != nil {
			conn.Abort()
		}
	}
	c.tell(ctx, event{conn: conn, err: err, redials: true})
}
