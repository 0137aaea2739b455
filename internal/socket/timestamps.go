package socket

import (
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Timestamps takes one batch's software timestamps for a layer of another
// package, which sends on one UDP socket and receives on another.
type Timestamps struct {
	stamping *stamping
	out      wire
	in       int
	exchange int
	batch    *probe.Batch
}

// StartTimestamps adds the columns queue_out, dev_out and dev_in to a batch.
func StartTimestamps(outFD, inFD int, b *probe.Batch, out, in record.Direction) (t *Timestamps, err error) {
	t = &Timestamps{out: wire{fd: outFD}, in: inFD, batch: b}
	const receiving = unix.SOF_TIMESTAMPING_SOFTWARE | unix.SOF_TIMESTAMPING_RX_SOFTWARE
	if err := unix.SetsockoptInt(inFD, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, receiving); err != nil {
		return nil, err
	}
	if t.stamping, err = startStamping(&t.out, b, out, in, stampNeeds{queueOut: true}); err != nil {
		return nil, err
	}
	b.Live.Settle = t.stamping.settle
	return t, nil
}

// Sending says that the next datagram is the message of an exchange.
func (t *Timestamps) Sending(exchange int) {
	t.exchange = exchange
	t.stamping.follow(&t.out)
}

// Sent counts a datagram. Those that follow an exchange's message get no stamp.
func (t *Timestamps) Sent() { t.stamping.noteSend(t.exchange) }

// Receive reads a datagram without waiting.
func (t *Timestamps) Receive(into []byte) (int, unix.Errno) {
	n, control, errno := sysRecvmsg(t.in, &t.stamping.message, into, 0)
	if errno == 0 {
		t.stamping.latest.decode(control)
	}
	return n, errno
}

// Received says that the datagram just read is the message of an exchange.
func (t *Timestamps) Received(exchange int) {
	if l := &t.batch.Live; l.Claim(exchange, t.batch.Columns) {
		t.stamping.noteReceive(l.Row(exchange))
	}
}

// Drain collects the stamps of what was sent, before they overflow the socket.
func (t *Timestamps) Drain() {
	if t.stamping.expected() {
		t.stamping.drain(&t.out)
	}
}

// Stop collects the last timestamps, and turns them off.
func (t *Timestamps) Stop() {
	t.stamping.stop(&t.out)
	_ = unix.SetsockoptInt(t.in, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, 0)
}
