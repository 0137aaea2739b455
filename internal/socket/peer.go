package socket

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// format is how a wire's messages are laid out.
type format uint8

const (
	ownFormat format = iota // probe.PutHeader
	echoFormat
	stampFormat
)

// peerWire is what a wire needs for a far end that runs no rawlat.
type peerWire struct {
	format format
	length int // of the datagram in the wire's buffer

	echo echoWire

	wallClock         record.Stamp   // CLOCK_REALTIME less record.HostClock
	farRecv, farReply []record.Stamp // a STAMP reflector's own stamps; nil in a bare batch
}

// putRequest lays out the request of exchange i.
//
//go:nosplit
func (w *wire) putRequest(b *probe.Batch, i int, now record.Stamp) {
	switch sequence := b.First + uint32(i); w.format {
	case ownFormat:
		probe.PutHeader(w.out, w.token, sequence, probe.KindRequest)
	case echoFormat:
		w.echo.put(w.packet, w.token, sequence, b.Live.Rotation.Of(i))
	case stampFormat:
		putStampRequest(w.packet, sequence, now+w.wallClock)
	}
}

// replySequence returns the sequence number that the message just received answers, if it is a reply.
//
//go:nosplit
func (w *wire) replySequence() (uint32, bool) {
	switch w.format {
	case echoFormat:
		return w.echo.parse(w.in[:w.length], w.token)
	case stampFormat:
		return stampSequence(w.in[:w.length])
	default:
		return probe.Sequence(w.in, w.token, probe.KindReply)
	}
}

// peerEndpoint is what the layers for such far ends share. They have no reflector of their own.
type peerEndpoint struct {
	endpoint
	least    record.Size
	caveat   string
	answered bool
	// unanswered explains an error that came back in place of the first replies.
	unanswered func(unix.Errno) string
}

func refuseReflector(spec probe.Spec, layer record.Layer) error {
	if spec.Role != record.Prober {
		return fmt.Errorf("rawlat sends %s probes but does not answer them, as anyone could then use it", layer)
	}
	return nil
}

func (e *peerEndpoint) Traits() probe.Traits {
	traits := e.endpoint.Traits()
	traits.MinSize, traits.Answerer, traits.Caveat = e.least, record.ByPeer, e.caveat
	return traits
}

func (e *peerEndpoint) Run(b *probe.Batch) error {
	e.refusal = 0
	err := e.endpoint.Run(b)
	if !e.answered && b.Live.Window == 0 {
		received := b.Columns.At(record.Prober, record.Reply, record.UserRecv)
		e.answered = slices.ContainsFunc(received, func(at record.Stamp) bool { return at != record.Missing })
		if !e.answered && err == nil && !b.Stop.Load() {
			err = fmt.Errorf("%w from %s: %s", probe.ErrSilent, e.spec.Peer, e.unanswered(e.refusal))
		}
	}
	return err
}

func (e *peerEndpoint) connect(port uint16) error {
	if errno := sysAddress(unix.SYS_CONNECT, e.fd, newRawAddress(e.spec.Peer, port)); errno != 0 {
		return fmt.Errorf("connecting to %s: %w", e.spec.Peer, errno)
	}
	return nil
}

// withErrno puts an error, if there was one, before a hint.
func withErrno(errno unix.Errno, hint string) string {
	if errno == 0 {
		return hint
	}
	return errno.Error() + "; " + hint
}
