package socket

import (
	"errors"
	"fmt"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// epollWay sleeps as an event loop does: it reads until there is nothing, and then waits in epoll.
// It uses epoll_pwait2, since a timeout in milliseconds could not keep a schedule.
type epollWay struct {
	fd    int
	set   *wireSet // if there are several flows, whose epoll it then shares
	event unix.EpollEvent
}

func (e *epollWay) begin(w *wire) (err error) {
	if e.set = w.set; e.set != nil {
		e.fd = e.set.epoll
	} else if e.fd, err = newEpoll(w); err != nil {
		return fmt.Errorf("making an epoll: %w", err)
	}
	if _, errno := e.wait(0); errno != 0 && errno != unix.EINTR {
		e.end()
		if errno == unix.ENOSYS {
			return errors.New("it needs epoll_pwait2 of Linux 5.11, which this kernel or its sandbox lacks")
		}
		return fmt.Errorf("a sandbox forbids epoll_pwait2 (%w): allow that call", errno)
	}
	w.epoll = e
	return nil
}

func (e *epollWay) end() {
	if e.set == nil {
		_ = unix.Close(e.fd)
	}
}

// newEpoll watches some wires for messages. An event has its wire's place in the list.
func newEpoll(wires ...*wire) (int, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return -1, err
	}
	for place, w := range wires {
		w.place = place
		event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(place)}
		if err := unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, w.fd, &event); err != nil {
			_ = unix.Close(fd)
			return -1, err
		}
	}
	return fd, nil
}

//go:nosplit
func (e *epollWay) rest(sender *wire, events int16, timeout time.Duration) {
	if events != unix.POLLIN {
		e.watch(sender, events)
	}
	woken, _ := e.wait(timeout)
	switch {
	case woken && e.set != nil:
		e.set.event, e.set.woken = e.event, true
	case woken:
		sender.heed(int16(e.event.Events))
	}
	if events != unix.POLLIN {
		e.watch(sender, unix.POLLIN)
	}
}

// watch changes the events that a wire is watched for. Those of poll and of epoll have the same numbers.
//
//go:nosplit
func (e *epollWay) watch(w *wire, events int16) {
	e.event.Events, e.event.Fd = uint32(events), int32(w.place)
	_, _, _ = syscall.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(e.fd), unix.EPOLL_CTL_MOD, uintptr(w.fd),
		uintptr(unsafe.Pointer(&e.event)), 0, 0)
}

//go:nosplit
func (e *epollWay) wait(timeout time.Duration) (woken bool, errno unix.Errno) {
	limit := unix.Timespec{Nsec: int64(min(timeout, longestSleep))}
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT2, uintptr(e.fd), uintptr(unsafe.Pointer(&e.event)), 1,
		uintptr(unsafe.Pointer(&limit)), 0, 0)
	return n == 1, errno
}
