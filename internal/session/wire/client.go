package wire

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
	"github.com/rawlat/rawlat/rawlat/record"
)

// Client is a server as its prober sees it. One goroutine at a time may use it.
type Client struct {
	Name string        // as it was dialled
	Conn *control.Conn // the first connection, for its addresses
	Welcome
	// RoundTrip is that of the quickest call so far.
	RoundTrip time.Duration

	channel  *channel
	asked    time.Time // when the request that has no answer yet was made; zero if there is none
	silences []string  // the long waits that have not been reported
}

// Dial connects to a server and proves the key. lost is called when the session cannot go on.
func Dial(ctx context.Context, address string, key control.Key, lost context.CancelCauseFunc) (*Client, error) {
	if key == (control.Key{}) {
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
	return &Client{Name: name, Conn: conn, RoundTrip: time.Hour, channel: openChannel(name, conn, key, lost)}, nil
}

// Greet has the server take its role.
func (c *Client) Greet(ctx context.Context, hello Hello) error {
	answer, err := c.Call(ctx, Request{Hello: &hello})
	if err != nil {
		return err
	}
	if answer.Welcome == nil {
		return fmt.Errorf("%s did not answer hello", c.Name)
	}
	c.Welcome = *answer.Welcome
	c.Host.Role = hello.Role
	c.channel.session.Store(c.Session)
	return nil
}

// Role returns the server's. That of a box has its number on the path.
func (c *Client) Role() record.Role { return c.Host.Role }

// SetPatience sets how long the server may be silent before it is lost. At first that is SilenceLimit.
func (c *Client) SetPatience(patience time.Duration) { c.channel.patience.Store(int64(patience)) }

// Close ends the session.
func (c *Client) Close() { c.channel.close() }

// ErrUnanswered is the error of a call whose context ended first. The server may still carry the request out.
var ErrUnanswered = errors.New("it has not answered")

// unanswered is ErrUnanswered in the words of its cause, since Ctrl-C or another server's loss is not this one's fault.
type unanswered struct{ error }

func (u unanswered) Unwrap() []error { return []error{u.error, ErrUnanswered} }

// Call makes one request, once any earlier one has its answer.
// An error that the server reports leaves the session usable.
func (c *Client) Call(ctx context.Context, request Request) (Response, error) {
	if !c.asked.IsZero() {
		if _, err := c.await(ctx); err != nil {
			return Response{}, err
		}
	}
	c.asked = time.Now()
	c.channel.ask(request)
	answer, err := c.await(ctx)
	if answer.Host != nil && c.Role().Observes() {
		answer.Host.Role = c.Role()
		c.Host = *answer.Host
	}
	if err == nil && answer.Error != "" {
		err = notice.Errorf(answer.Code, "on %s: %s", c.Name, answer.Error)
	}
	return answer, err
}

// Result returns the rows in an answer to Collect, or nil.
func (c *Client) Result(answer Response) (*Result, error) {
	if answer.Packed != nil {
		if err := answer.unpack(); err != nil {
			return nil, err
		}
	}
	if answer.Result != nil && c.Role().Observes() {
		answer.Result.relabel(c.Role())
	}
	return answer.Result, nil
}

func (c *Client) await(ctx context.Context) (Response, error) {
	select {
	case answer, open := <-c.channel.answers:
		if !open {
			return answer, c.channel.err
		}
		c.RoundTrip = min(c.RoundTrip, time.Since(c.asked))
		c.noteSilence(longSilence + 10*c.RoundTrip)
		c.asked = time.Time{}
		return answer, nil
	case <-ctx.Done():
		if len(c.channel.answers) > 0 { // a server may say why before it hangs up
			return c.await(context.WithoutCancel(ctx))
		}
		return Response{}, unanswered{context.Cause(ctx)}
	}
}

// Behind reports whether a call would first have to wait for an earlier answer.
func (c *Client) Behind() bool { return !c.asked.IsZero() && len(c.channel.answers) == 0 }

// Ping returns when the server is running and within reach, or ctx has ended.
func (c *Client) Ping(ctx context.Context) { _, _ = c.Call(ctx, Request{Ping: true}) }

// longSilence is a wait for an answer that a report mentions.
const longSilence = 2 * time.Second

func (c *Client) noteSilence(longerThan time.Duration) {
	if waited := time.Since(c.asked); waited > longerThan {
		c.silences = append(c.silences, fmt.Sprintf(
			"%s did not answer on the control channel for %s from %s: the path was down, or an end was stopped",
			c.Name, units.Time(waited), c.asked.Format("15:04:05 MST")))
	}
}

// NoteOpenSilence is for the end of a run, and adds to Silences a long wait that has not ended.
func (c *Client) NoteOpenSilence() {
	if c.Behind() {
		c.noteSilence(longSilence)
	}
}

// Silences describes the long waits for the server since the last call.
func (c *Client) Silences() (sentences []string) {
	sentences, c.silences = c.silences, nil
	return sentences
}
