package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// framer carries a batch over an emulator's connection.
type framer struct {
	*connection
	end      *emulated
	batch    *probe.Batch
	request  []byte // what a prober sends
	message  []byte // the last that came
	answered int
	latest   int // the exchange of the last message that was staged
}

func (e *emulated) Run(b *probe.Batch) error {
	if b.Size < probe.HeaderSize || b.Size > e.MTU {
		return fmt.Errorf("a message of %d bytes is not one RoCE packet", b.Size)
	}
	f := &framer{connection: e.connection, end: e, batch: b, request: payloadOf(e.spec.Token, b)}
	f.waitingSince = record.Missing // no time has passed for the resend timer since the last batch
	defer e.origin.mark(b, f.next, f.expected)()
	b.Live.KeepResends(b.Count)
	if b.Stamps == record.SourceSocket {
		out, in := directions(b.Role)
		stamps, err := socket.StartTimestamps(f.sockets.out, f.sockets.in, b, out, in)
		if err != nil {
			return err
		}
		f.sockets.stamps = stamps
		defer func() {
			stamps.Stop()
			f.sockets.stamps = nil
		}()
	}
	err := run(f, b, manner{blocks: e.spec.Wait == record.Block})
	switch {
	case errors.Is(err, probe.ErrSilent):
		err = fmt.Errorf("%w: if the peer is still running, open UDP port %d on both hosts", err, roce.Port)
	case b.Role == record.Reflector:
		err = cmp.Or(err, f.linger())
	case err == nil && f.answered == b.Count:
		err = verifyEcho(f.message, f.request)
	}
	return err
}

// linger keeps a reflector resending until its last reply is acknowledged.
func (f *framer) linger() error {
	end := probe.Now() + record.Stamp(f.batch.Patience)
	for now := probe.Now(); !f.batch.Stop.Load() && now < end; now = probe.Now() {
		if _, err := f.receive(false); err != nil || f.unacknowledged() == 0 {
			return err
		}
		if err := cmp.Or(f.tend(now), f.sleep(time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

// tend resends what has waited too long, and notes whose messages those were.
func (f *framer) tend(now record.Stamp) error {
	resent, err := f.resend(now)
	for i := max(f.latest+1-resent, 0); resent > 0 && i <= f.latest; i++ {
		f.batch.Live.Resent(i, i, 1)
	}
	return err
}

func (f *framer) stage(i int) (bool, error) {
	if f.unacknowledged() == sendWindow {
		return false, nil
	}
	message, kind := f.message, probe.KindReply
	if f.batch.Role == record.Prober {
		message, kind = f.request, probe.KindRequest
	}
	f.latest = i
	probe.PutHeader(message, f.end.spec.Token, f.batch.First+uint32(i), kind)
	if f.sockets.stamps != nil {
		f.sockets.stamps.Sending(i)
	}
	return true, f.frame(message)
}

func (f *framer) poll() (int, error) {
	// A reflector takes no request that it could not answer at once.
	message, err := f.receive(f.batch.Role == record.Prober || f.unacknowledged() < sendWindow)
	if message == nil {
		return none, err
	}
	i := exchangeOf(message, f.batch, f.end.spec.Token, f.end.expects)
	if i == none {
		return none, f.acknowledge()
	}
	if f.sockets.stamps != nil {
		f.sockets.stamps.Received(i)
	}
	f.message = message
	f.answered++
	return i, nil
}

// settle acknowledges after the reply or the stamp, so that the ACK's own system call is in no round trip.
func (f *framer) settle() error {
	err := f.acknowledge()
	if f.sockets.stamps != nil {
		f.sockets.stamps.Drain()
	}
	return err
}

func (f *framer) sleep(limit time.Duration) error { return f.sockets.sleep(limit) }
