package rawlat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/report/code"
)

// remote is a server as its prober sees it.
type remote struct {
	name    string
	conn    *control.Conn
	answers chan response
	welcome welcome
	hooked  bool // it has attached before, so its programs are loaded
	// lost ends the whole session, which cannot go on without this server.
	lost context.CancelCauseFunc
}

// dial connects to a server and proves the key.
func dial(ctx context.Context, address string, key Key, lost context.CancelCauseFunc) (*remote, error) {
	if key == (Key{}) {
		return nil, errors.New("a target needs a key")
	}
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		name, port = strings.Trim(address, "[]"), strconv.Itoa(DefaultPort)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || name == "" {
		return nil, fmt.Errorf("%q is no address: write HOST or HOST:PORT, with a port up to 65535", address)
	}
	conn, err := control.Dial(ctx, net.JoinHostPort(name, port), key, control.HandshakeLimit)
	if err != nil {
		return nil, err
	}
	r := &remote{name: name, conn: conn, answers: make(chan response, 1), lost: lost}
	go r.listen()
	return r, nil
}

// listen reads all the time, so that a server's death is noticed in mid-batch.
func (r *remote) listen() {
	defer close(r.answers)
	for lastWords := ""; ; {
		answer, err := control.Receive[response](r.conn, maxResponse)
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			err = errors.New(cmp.Or(lastWords, "its rawlat serve has ended"))
		}
		lastWords = answer.Error
		if err != nil {
			r.lost(fmt.Errorf("lost %s: %w", r.name, err))
			return
		}
		select {
		case r.answers <- answer:
		default:
			r.lost(fmt.Errorf("%s sent answers that were not asked for", r.name))
			return
		}
	}
}

// call makes one request. An error that the server reports leaves the session
// usable; any other ends it.
func (r *remote) call(ctx context.Context, q request) (response, error) {
	if err := context.Cause(ctx); err != nil {
		return response{}, err
	}
	if err := control.Send(r.conn, q); err != nil {
		r.lost(fmt.Errorf("lost %s: %w", r.name, err))
	}
	patience := callLimit
	if q.Hello != nil || q.Open != nil || q.Attach != nil && !r.hooked {
		patience = setUpLimit
	}
	r.hooked = r.hooked || q.Attach != nil
	limit := time.NewTimer(patience)
	defer limit.Stop()
	var answer response
	var got bool
	select {
	case answer, got = <-r.answers:
	case <-limit.C:
		r.lost(fmt.Errorf("lost %s: it has not answered for %v; is it stopped, or the link down?", r.name, patience))
	case <-ctx.Done():
		select { // a server may say why before it hangs up
		case answer, got = <-r.answers:
		default:
		}
	}
	switch {
	case !got:
		return answer, context.Cause(ctx)
	case answer.Error != "":
		return answer, code.Errorf(answer.Code, "on %s: %s", r.name, answer.Error)
	}
	return answer, nil
}
