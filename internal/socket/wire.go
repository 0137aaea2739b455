package socket

import (
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// wire moves one batch's messages through a socket, never waiting inside a call.
type wire struct {
	fd     int
	token  probe.Token
	stream bool
	waiter

	packet  []byte // what is sent: out, in a frame for eth
	out, in []byte // the payloads
	written int    // of packet; all of it when nothing is being sent
	unsent  uint32 // bytes of a stream that were unacknowledged at the last look
	read    int    // of in, on a stream

	frame   []byte // eth only: where a frame is received when there is no ring
	ring    *ring
	xdp     *xdpWire
	peerMAC [macSize]byte

	set   *wireSet // of the first flow's wire, where there are several
	flows int      // in the rotation
	place int      // of this one among them
	peerWire
	resends resendCounter

	sent, received []record.Stamp // of a reflector
	stamps         *stamping
	errno          unix.Errno // the latest error
	live           *live.Loop
	latest         int // the exchange of the latest message sent, or -1
}

// outcome is how a step or a loop ended.
type outcome int

const (
	finished outcome = iota // the step moved a whole message, or the loop is done
	idle                    // nothing to do yet
	partly                  // some bytes moved
	silent
	garbled
	closed
	failed // see errno
)

//go:nosplit
func (w *wire) sending() bool { return w.written < len(w.packet) }

// send starts or continues sending the packet of exchange index.
//
//go:nosplit
func (w *wire) send(index int) outcome {
	n, errno := w.transmit(w.packet[w.written:])
	if !w.stream && FromICMP(errno) {
		// That may be about an earlier datagram, and has kept this one from being sent. If it is this host's own
		// error, it comes again.
		w.noteICMP(errno)
		n, errno = w.transmit(w.packet)
	}
	w.latest = index
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return idle
	case errno != 0:
		w.noteError(errno)
		if w.stream || errno == unix.EMSGSIZE {
			return failed
		}
		// A datagram that this host does not send is an exchange without a reply.
		w.written = len(w.packet)
		// Dropped by a firewall or the qdisc, it has been given its stamp id already.
		if errno != unix.EPERM && errno != unix.ENOBUFS {
			return finished
		}
	default:
		w.written += n
		if w.sending() {
			return partly
		}
	}
	if w.stamps != nil {
		w.stamps.noteSend(index)
	}
	return finished
}

//go:nosplit
func (w *wire) transmit(data []byte) (int, unix.Errno) {
	switch {
	case w.xdp != nil:
		return w.xdp.send(data)
	case w.uring != nil:
		return w.uring.send(data)
	}
	return sysSend(w.fd, data)
}

// mapped reports whether messages arrive in memory that the kernel shares, and need no system call.
//
//go:nosplit
func (w *wire) mapped() bool { return w.ring != nil || w.xdp != nil }

// receiveBuffer returns where the next receive goes, and its flags.
//
//go:nosplit
func (w *wire) receiveBuffer() (into []byte, flags uintptr) {
	switch {
	case w.frame != nil:
		return w.frame, 0
	case w.stream:
		return w.in[w.read:], 0
	}
	return w.in, unix.MSG_TRUNC // to learn the real length
}

// noteError puts an error down to the latest message sent.
//
//go:nosplit
func (w *wire) noteError(errno unix.Errno) {
	w.errno = errno
	w.live.Fail(w.latest, errno)
}

// FromICMP reports whether an error is one that an ICMP message can leave on a socket.
// Some of them a host also gives of itself, as when it has no route.
//
//go:nosplit
func FromICMP(errno unix.Errno) bool {
	switch errno {
	case unix.ECONNREFUSED, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.EHOSTDOWN, unix.ENONET, unix.ENOPROTOOPT,
		unix.EACCES, unix.EPROTO:
		return true
	}
	return false
}

// noteICMP takes an error about an earlier datagram. Unless that was refused, it is the path that lost it.
//
//go:nosplit
func (w *wire) noteICMP(errno unix.Errno) {
	w.errno = errno
	if errno == unix.ECONNREFUSED {
		w.noteError(errno)
	}
}

// receive returns finished when w.in holds a message of the batch's size.
//
//go:nosplit
func (w *wire) receive() outcome {
	if w.xdp != nil {
		return w.receiveXDP()
	}
	if w.ring != nil {
		frame, arrived := w.ring.peek()
		if frame == nil {
			return idle
		}
		if w.stamps != nil {
			w.stamps.latest.software = arrived
		}
		result := w.unframe(frame)
		w.ring.release()
		return result
	}
	into, flags := w.receiveBuffer()
	var n int
	var control []byte
	var errno unix.Errno
	switch {
	case w.uring != nil:
		n, control, errno = w.uring.receive()
	case w.stamps != nil:
		n, control, errno = sysRecvmsg(w.fd, &w.stamps.message, into, flags)
	default:
		n, errno = sysRecv(w.fd, into, flags)
	}
	if w.stamps != nil && errno == 0 {
		w.stamps.latest.decode(control)
	}
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return idle
	case errno != 0:
		if w.stream {
			w.errno = errno
			return failed
		}
		w.noteICMP(errno)
		return idle
	case w.frame != nil:
		return w.unframe(into[:n])
	case w.format != ownFormat:
		w.length = min(n, len(w.in))
		return finished
	case !w.stream && n != len(w.in):
		return idle
	case n == 0:
		return closed
	}
	w.read += n
	if w.read < len(w.in) {
		return partly
	}
	w.read = 0
	return finished
}

//go:nosplit
func (w *wire) unframe(frame []byte) outcome {
	if len(frame) < frameHeaderSize+len(w.in) {
		return idle
	}
	for i := range w.peerMAC {
		if frame[macSize+i] != w.peerMAC[i] {
			return idle
		}
	}
	copy(w.in, frame[frameHeaderSize:])
	return finished
}
