package socket

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// way is one way of waiting, for the length of one batch. The flows of a layer serve all its ways in turn, so that
// the ways do not differ in their ports, and with those in their route and their receive queue.
//
// A timed loop may make no call through an interface: that would cost time, and the linker could not check its
// stack. So a way that takes part in the loop also puts itself into the wires' waiter, and the loop calls it directly.
type way interface {
	// begin is called on the loop's thread, with the wire that leads all flows. If it succeeds, end follows the loop.
	begin(w *wire) error
	end()
}

// waiter is what a loop knows of its way. The zero waiter spins.
type waiter struct {
	blocks bool // it sleeps, in ppoll unless one of the others is set
	epoll  *epollWay
	uring  *uringFlow
}

// allButBusyPoll is the ways of a socket that does not know its driver's queue.
var allButBusyPoll = []record.Wait{record.Spin, record.Block, record.Epoll, record.Uring}

// plainWay needs no setting up: spinning, or sleeping in ppoll.
type plainWay struct{}

func (plainWay) begin(*wire) error { return nil }
func (plainWay) end()              {}

// waitOf returns the way of a batch.
func waitOf(spec probe.Spec, b *probe.Batch) record.Wait {
	return cmp.Or(b.Wait, spec.Wait, record.Spin)
}

// beginWaiting sets up the wires of a batch for a way.
func beginWaiting(w *wire, wait record.Wait) (way, error) {
	var chosen way
	switch wait {
	case record.Spin, record.Block:
		chosen = plainWay{}
	case record.Epoll:
		chosen = &epollWay{}
	case record.Uring:
		chosen = &uringWay{}
	case record.BusyPoll:
		chosen = &busyPollWay{}
	default:
		return nil, fmt.Errorf("%q is no way of waiting", wait)
	}
	for _, flow := range w.all() {
		flow.blocks = wait.Sleeps()
	}
	if err := chosen.begin(w); err != nil {
		return nil, notice.Errorf(notice.WaitRefused, "--wait %s is refused: %w", wait, err)
	}
	return chosen, nil
}

// ready returns a wire that may have a message, or nil.
//
//go:nosplit
func (w *wire) ready() *wire {
	switch {
	case w.uring != nil && !w.mapped():
		return w.uring.way.ready()
	case w.set != nil:
		return w.set.ready()
	}
	return w
}

// rest sleeps until there is work or the timeout is over. It is for a loop that blocks, may get a message
// on any flow, and is sending on one at most.
//
//go:nosplit
func (w *wire) rest(sender *wire, events int16, timeout time.Duration) {
	switch {
	case w.uring != nil:
		w.uring.way.rest(sender, events, timeout)
	case timeout <= 0:
	case w.set != nil && events&unix.POLLIN == 0: // the other flows' messages must not wake it
		sender.heed(sysPoll(sender.fd, events, timeout))
	case w.epoll != nil:
		w.epoll.rest(sender, events, timeout)
	case w.set != nil:
		w.set.poll(sender, events, timeout)
	default:
		w.heed(sysPoll(w.fd, events, timeout))
	}
}

// heed clears an error among the events that ended a sleep, since it would end every later one.
//
//go:nosplit
func (w *wire) heed(events int16) {
	if events&unix.POLLERR == 0 {
		return
	}
	if w.stamps != nil {
		w.stamps.drain(w)
	}
	if w.mapped() { // nothing else reads the socket
		if errno := unix.Errno(sysSocketOption(w.fd, unix.SO_ERROR)); errno != 0 {
			w.errno = errno
		}
	}
}
