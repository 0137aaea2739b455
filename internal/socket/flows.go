package socket

import (
	"errors"
	"fmt"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// With several flows, one loop and one pacer serve a socket for each. The flows change
// from one exchange to the next, so whatever happens to the path happens to all of them.

func (e *endpoint) shared() *endpoint { return e }

func (e *endpoint) join(further probe.Endpoint) error {
	other, ok := further.(interface{ shared() *endpoint })
	if !ok || other.shared().match != e.match || other.shared().spec.Token != e.spec.Token ||
		other.shared().further != nil {
		return errors.New("only single flows of one layer and token can be joined")
	}
	e.further = append(e.further, other.shared())
	return nil
}

// all lists the endpoint and those that have joined it.
func (e *endpoint) all() []*endpoint { return append([]*endpoint{e}, e.further...) }

func (e *endpoint) ports() (near, far []uint16) {
	for _, flow := range e.all() {
		local, _ := unix.Getsockname(flow.fd)
		peer, _ := unix.Getpeername(flow.fd)
		near, far = append(near, addrPort(local).Port()), append(far, addrPort(peer).Port())
	}
	return near, far
}

// sockets describes every flow's socket to a Stamper.
func (e *endpoint) sockets(b *probe.Batch) *probe.Sockets {
	sockets := &probe.Sockets{Turn: b.Live.Rotation.Of}
	near, _ := e.ports()
	for k, flow := range e.all() {
		socket := probe.Socket{Port: near[k], FD: flow.fd, Interface: flow.outgoing()}
		if start := flow.start.Load(); start != nil {
			socket.Received = start.received + uint64(start.rotation.Count(k,
				int(b.First-start.sequence)))*uint64(b.Size)
		}
		sockets.List = append(sockets.List, socket)
	}
	return sockets
}

// wireSet is the wires of all flows. It waits for them as a server does, with epoll,
// which costs the same for each and does not grow with their number.
type wireSet struct {
	wires []*wire
	epoll int
	event unix.EpollEvent
	woken bool // event is that of a sleep, and has yet to be served
	polls [2]unix.PollFd

	// Only a receive polls a driver. So with busyPolls the wires get one in turn, while none has a message.
	busyPolls bool
	polled    int
}

// wireFurther gives the first flow's wire the others. If it succeeds, w.set must be closed.
func (e *endpoint) wireFurther(w *wire, b *probe.Batch) (err error) {
	if e.further == nil {
		return nil
	}
	set := &wireSet{wires: []*wire{w}, epoll: -1}
	for _, flow := range e.further {
		var other *wire
		if other, err = flow.newWire(b); err != nil {
			break
		}
		other.sent, other.received = w.sent, w.received
		set.wires = append(set.wires, other)
		if w.stamps != nil {
			if other.stamps, err = w.stamps.addSocket(other, len(e.further)+1); err != nil {
				break
			}
		}
	}
	for _, flow := range set.wires {
		flow.flows = len(set.wires)
	}
	// An io_uring tells by itself which flow has a message.
	if err == nil && waitOf(e.spec, b) != record.Uring {
		set.epoll, err = newEpoll(set.wires...)
	}
	w.set = set
	if err != nil {
		set.close()
		return fmt.Errorf("setting up several flows: %w", err)
	}
	return nil
}

// close collects the further wires' last stamps.
func (s *wireSet) close() {
	if s == nil {
		return
	}
	_ = unix.Close(s.epoll)
	for _, w := range s.wires[1:] {
		if w.stamps != nil {
			w.stamps.stop(w)
		}
	}
}

// all lists the wires of every flow.
func (w *wire) all() []*wire {
	if w.set == nil {
		return []*wire{w}
	}
	return w.set.wires
}

// lastError returns an error that any flow has met.
func (w *wire) lastError() unix.Errno {
	for _, flow := range w.all() {
		if flow.errno != 0 {
			return flow.errno
		}
	}
	return 0
}

// addSocket stamps one more of so many flows into the same columns.
func (s *stamping) addSocket(w *wire, flows int) (*stamping, error) {
	other := &stamping{
		devOut: s.devOut, devIn: s.devIn, queueOut: s.queueOut, nicOut: s.nicOut, nicIn: s.nicIn,
		exchangeOf: make([]int32, len(s.exchangeOf)/flows+4), live: s.live, flags: s.flags,
		latch: latch{single: s.latch.single},
	}
	s.further = append(s.further, other)
	return other, other.enable(w)
}

// takeMerged reports whether messages of any flow have shared a stamp since the last call.
func (s *stamping) takeMerged() bool {
	merged := s.merged.Swap(false)
	for _, other := range s.further {
		merged = other.merged.Swap(false) || merged
	}
	return merged
}

// spoiledUntil returns the first exchange from which no flow's stamps suffer from a miscount.
func (s *stamping) spoiledUntil() int {
	until := s.spoiled.Load()
	for _, other := range s.further {
		until = max(until, other.spoiled.Load())
	}
	return int(until)
}

// wireOf returns the wire of exchange i.
//
//go:nosplit
func (w *wire) wireOf(b *probe.Batch, i int) *wire {
	if w.set == nil {
		return w
	}
	return w.set.wires[b.Live.Rotation.Of(i)].followed()
}

// followed has a wire's stamps on or off as its round wants them.
//
//go:nosplit
func (w *wire) followed() *wire {
	if w.stamps != nil {
		w.stamps.follow(w)
	}
	if w.xdp != nil {
		w.xdp.follow()
	}
	return w
}

// ready returns a wire that may have a message, or nil.
//
//go:nosplit
func (s *wireSet) ready() *wire {
	if !s.woken {
		// Part of a message is read on its own wire, and epoll puts a wire last once it has returned it:
		// so none is starved.
		n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.epoll), uintptr(unsafe.Pointer(&s.event)), 1, 0,
			0, 0)
		if n != 1 && s.busyPolls {
			s.polled = (s.polled + 1) % len(s.wires)
			return s.wires[s.polled]
		} else if n != 1 {
			return nil
		}
	}
	s.woken = false
	found := s.wires[s.event.Fd]
	if s.event.Events&unix.EPOLLIN == 0 && found.stamps != nil {
		found.stamps.drain(found)
	}
	return found
}

// poll sleeps in ppoll until any flow has a message, or the sender has the events.
//
//go:nosplit
func (s *wireSet) poll(sender *wire, events int16, timeout time.Duration) {
	s.polls[0], s.polls[1] = unix.PollFd{Fd: int32(s.epoll), Events: unix.POLLIN}, unix.PollFd{Fd: -1}
	if events&unix.POLLOUT != 0 {
		s.polls[1] = unix.PollFd{Fd: int32(sender.fd), Events: unix.POLLOUT}
	}
	sysPollAll(s.polls[:], timeout)
}

// spread gives the prober so many source ports. An idle socket holds each, so that nothing else takes it
// between two handshakes.
func (h *handshake) spread(flows int) error {
	for range flows {
		fd, err := unix.Socket(h.family.domain, unix.SOCK_STREAM|newSocketFlags, 0)
		if err != nil {
			return fmt.Errorf("opening a socket: %w", err)
		}
		h.held = append(h.held, fd)
		port, err := bind(fd, h.spec, unix.SOCK_STREAM, 0)
		if err == nil {
			err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		}
		if err != nil {
			return fmt.Errorf("binding to %s: %w", h.spec.Local, err)
		}
		h.ports, h.sources = append(h.ports, port), append(h.sources, newRawAddress(h.spec.Local, port))
	}
	return nil
}

// source readies a new socket for the address that it is to be bound to.
//
//go:nosplit
func (h *handshake) source(fd, flow int) *rawAddress {
	if h.sources == nil {
		// The port is left for connect to choose, as it is in any client.
		_ = sysSetOption(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
		return h.from
	}
	_ = sysSetOption(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	return h.sources[flow]
}
