package socket

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/uring"
	"github.com/rawlat/rawlat/rawlat/record"
)

// uringWay sends and receives through an io_uring, and sleeps in io_uring_enter. Every flow has a receive waiting
// in the ring, except while the loop handles its message. Frames that arrive in mapped memory are only polled for.
type uringWay struct {
	ring     *uring.Ring
	flows    []*uringFlow
	underWay int // requests that have no completion yet

	taken       int // the flow whose receive is to be renewed, or noFlow
	arrived     [record.MaxFlows]uint8
	first, next uint // of arrived, which queues the flows whose receive is complete

	sending    bool
	sendResult int32
}

// uringFlow is one wire's part of a uringWay.
type uringFlow struct {
	way        *uringWay
	wire       *wire
	received   int32   // the result of its latest receive
	message    message // of that receive, with socket stamps
	awaitsRoom bool    // a poll for room to send is under way
}

const noFlow = -1

// A request's tag is one of these, plus its flow.
const (
	tagReceive = iota * record.MaxFlows
	tagSend
	tagRoom
	tagCancel
)

func (u *uringWay) begin(w *wire) (err error) {
	wires := w.all()
	if u.ring, err = uring.Open(2*len(wires) + 2); err != nil {
		return explainUring(err)
	}
	for place, flow := range wires {
		flow.place, flow.uring = place, &uringFlow{way: u, wire: flow}
		u.flows, u.taken = append(u.flows, flow.uring), place
		u.renew()
	}
	return nil
}

func explainUring(err error) error {
	disabled, _ := os.ReadFile("/proc/sys/kernel/io_uring_disabled")
	switch setting := strings.TrimSpace(string(disabled)); {
	case errors.Is(err, unix.EPERM) && setting == "1":
		return errors.New("the sysctl kernel.io_uring_disabled keeps io_uring for root and kernel.io_uring_group")
	case errors.Is(err, unix.EPERM) && setting == "2":
		return errors.New("io_uring is turned off: set the sysctl kernel.io_uring_disabled to 0")
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return errors.New("a sandbox or security policy forbids io_uring, as Docker's seccomp profile does: " +
			"allow io_uring_setup and io_uring_enter")
	case errors.Is(err, unix.ENOSYS):
		return errors.New("this kernel has no io_uring, or a sandbox hides it")
	case errors.Is(err, unix.EINVAL):
		return errors.New("it needs the io_uring of Linux 6.1, with IORING_SETUP_DEFER_TASKRUN")
	case errors.Is(err, unix.ENOMEM):
		return errors.New("io_uring's rings count as locked memory: raise ulimit -l")
	}
	return fmt.Errorf("making an io_uring: %w", err)
}

// end waits until nothing is under way. A receive that was left would take the next batch's first message.
func (u *uringWay) end() {
	u.add(uring.Cancel, -1, tagCancel).Options = uring.CancelAll
	for u.underWay > 0 && u.enter(longestSleep) == 0 {
		continue
	}
	_ = u.ring.Close()
}

//go:nosplit
func (u *uringWay) add(operation uring.Operation, fd, tag int) *uring.Request {
	u.underWay++
	return u.ring.Add(operation, fd, uint64(tag))
}

// renew adds the receive of the flow whose last one was taken. The next enter submits it.
//
//go:nosplit
func (u *uringWay) renew() {
	if u.taken == noFlow {
		return
	}
	flow, tag := u.flows[u.taken], tagReceive+u.taken
	w := flow.wire
	into, flags := w.receiveBuffer()
	u.taken = noFlow
	switch {
	case w.mapped():
		u.add(uring.Poll, w.fd, tag).Options = unix.POLLIN
	case w.stamps == nil:
		request := u.add(uring.Recv, w.fd, tag)
		request.Address, request.Length, request.Options = addressOf(into), uint32(len(into)), uint32(flags)
	default:
		// A transmit stamp wakes a waiting receive, again and again until it is read, and the kernel then hands the
		// receive to a worker thread. One that may not wait, behind a poll, comes back to the loop instead.
		poll := u.ring.Add(uring.Poll, w.fd, uint64(tag))
		poll.Flags, poll.Options = uring.Link, unix.POLLIN
		flow.message.aimAt(into)
		request := u.add(uring.Recvmsg, w.fd, tag)
		request.Address, request.Options = uintptr(unsafe.Pointer(&flow.message)), uint32(flags|unix.MSG_DONTWAIT)
	}
}

// enter submits, sleeps for at most timeout, and notes the completions.
//
//go:nosplit
func (u *uringWay) enter(timeout time.Duration) unix.Errno {
	errno := u.ring.Enter(min(timeout, longestSleep))
	for {
		tag, result, found := u.ring.Next()
		if !found {
			return errno
		}
		u.underWay--
		switch place := tag % record.MaxFlows; tag - place {
		case tagReceive:
			u.flows[place].received, u.arrived[u.next%record.MaxFlows] = result, uint8(place)
			u.next++
		case tagSend:
			u.sending, u.sendResult = false, result
		case tagRoom:
			u.flows[place].awaitsRoom = false
		}
	}
}

// ready returns the next wire whose receive is complete, or nil. It makes no system call.
//
//go:nosplit
func (u *uringWay) ready() *wire {
	u.renew()
	if u.first == u.next {
		return nil
	}
	u.taken = int(u.arrived[u.first%record.MaxFlows])
	u.first++
	return u.flows[u.taken].wire
}

// rest enters the kernel even with no time to sleep, since only that completes a receive.
//
//go:nosplit
func (u *uringWay) rest(sender *wire, events int16, timeout time.Duration) {
	if events&unix.POLLOUT != 0 {
		sender.drain() // a transmit stamp would end the poll at once
		if !sender.uring.awaitsRoom {
			u.add(uring.Poll, sender.fd, tagRoom+sender.place).Options = unix.POLLOUT
			sender.uring.awaitsRoom = true
		}
	}
	// Until its reply is sent, a reflector's buffer is not free for the next request.
	if events&unix.POLLIN != 0 {
		u.renew()
		if u.first != u.next {
			timeout = 0
		}
	}
	u.enter(timeout)
	if sender.mapped() && u.ready() != nil {
		sender.heed(int16(max(sender.uring.received, 0)))
	}
}

// send is sysSend.
//
//go:nosplit
func (f *uringFlow) send(data []byte) (int, unix.Errno) {
	u, w := f.way, f.wire
	request := u.add(uring.Send, w.fd, tagSend)
	request.Address, request.Length, request.Options = addressOf(data), uint32(len(data)), sendFlags
	// A prober has a buffer for each direction. If it falls behind it never rests, and must still receive.
	if addressOf(w.in) != addressOf(w.out) {
		u.renew()
	}
	for u.sending = true; u.sending; { // a send that may not wait completes within the first call
		if errno := u.enter(0); errno != 0 {
			return 0, errno
		}
	}
	return resultOf(u.sendResult)
}

// receive is sysRecvmsg, for the wire that ready has returned.
//
//go:nosplit
func (f *uringFlow) receive() (n int, control []byte, errno unix.Errno) {
	n, errno = resultOf(f.received)
	if errno == unix.EAGAIN && f.wire.stamps != nil {
		f.wire.stamps.drain(f.wire)
	}
	return n, f.message.space[:f.message.controlLen], errno
}

//go:nosplit
func resultOf(result int32) (int, unix.Errno) {
	return int(max(result, 0)), unix.Errno(max(-result, 0))
}
