package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
)

// remote is a server as its prober sees it. One goroutine at a time may use it.
type remote struct {
	*channel
	conn    *control.Conn // the first, for its addresses
	welcome welcome
	// roundTrip is that of the quickest call so far.
	roundTrip time.Duration

	asked    time.Time // when the request that has no answer yet was made, if there is one
	silence  []string  // describes the long waits that have not been reported
	reported bool      // the wait that the run ended in has been
}

// dial connects to a server and proves the key. lost is called when the session cannot go on.
func dial(ctx context.Context, address string, key Key, lost context.CancelCauseFunc) (*remote, error) {
	if key == (Key{}) {
		return nil, errors.New("a target needs a key")
	}
	name, port := control.SplitAddress(address, strconv.Itoa(DefaultPort))
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || name == "" {
		return nil, fmt.Errorf("%q is no address: write HOST or HOST:PORT, with a port up to 65535", address)
	}
	conn, err := control.Dial(ctx, net.JoinHostPort(name, port), key, control.HandshakeLimit)
	if err != nil {
		return nil, err
	}
	return &remote{channel: openChannel(name, conn, key, lost), conn: conn, roundTrip: time.Hour}, nil
}

// errUnanswered is the error of a call whose context ended first. The server may still carry the request out.
var errUnanswered = errors.New("it has not answered")

// unanswered is errUnanswered in the words of its cause, since Ctrl-C or another server's loss is no fault of this server.
type unanswered struct{ error }

func (u unanswered) Unwrap() []error { return []error{u.error, errUnanswered} }

// call makes one request, once any earlier one has its answer. An error that the server reports leaves the session usable.
func (r *remote) call(ctx context.Context, q request) (response, error) {
	if !r.asked.IsZero() {
		if _, err := r.await(ctx); err != nil {
			return response{}, err
		}
	}
	r.asked = time.Now()
	r.ask(q)
	answer, err := r.await(ctx)
	if err == nil && answer.Packed != nil {
		answer.Result, err = unpack(answer.Packed)
	}
	answer.Result.relabel(r.welcome.Host.Role)
	if answer.Host != nil && r.welcome.Host.Role.Observes() {
		answer.Host.Role = r.welcome.Host.Role
		r.welcome.Host = *answer.Host
	}
	if err == nil && answer.Error != "" {
		err = notice.Errorf(answer.Code, "on %s: %s", r.name, answer.Error)
	}
	return answer, err
}

func (r *remote) await(ctx context.Context) (response, error) {
	select {
	case answer, open := <-r.answers:
		if !open {
			return answer, r.err
		}
		r.answered()
		return answer, nil
	case <-ctx.Done():
		if len(r.answers) > 0 { // a server may say why before it hangs up
			return r.await(context.WithoutCancel(ctx))
		}
		return response{}, unanswered{context.Cause(ctx)}
	}
}

func (r *remote) answered() {
	waited := time.Since(r.asked)
	r.roundTrip = min(r.roundTrip, waited)
	if waited > longSilence+10*r.roundTrip {
		r.silence = append(r.silence, r.describeSilence())
	}
	r.asked = time.Time{}
}

// longSilence is a wait for an answer that a report mentions.
const longSilence = 2 * time.Second

func (r *remote) describeSilence() string {
	return fmt.Sprintf("%s did not answer on the control channel for %s from %s: the path was down, or an end was stopped",
		r.name, units.Time(time.Since(r.asked)), r.asked.Format("15:04:05 MST"))
}

// behind reports whether a call would first have to wait for an earlier answer.
func (r *remote) behind() bool { return !r.asked.IsZero() && len(r.answers) == 0 }

// ping returns when the server is running and within reach. An old one refuses the request, which shows as much.
func (r *remote) ping(ctx context.Context) {
	if r != nil {
		_, _ = r.call(ctx, request{Ping: true})
	}
}
