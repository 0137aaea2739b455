// Package socket holds the layers that run on kernel sockets: eth, udp, tcp
// and handshake. Their timed loops run between hot.Enter and hot.Exit, so all
// that a loop calls is nosplit and stores no pointer.
package socket

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sendFlags mark the end of a record, which only TCP heeds. In spite of TCP_NODELAY it would otherwise
// hold messages back while an earlier one is in the driver (tcp_should_autocork), and send them as
// one packet with one stamp.
const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL | unix.MSG_EOR

// addressOf is for buffers on the heap, which do not move.
//
//go:nosplit
func addressOf(buffer []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) }

//go:nosplit
func sysSend(fd int, data []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))),
		uintptr(len(data)), sendFlags, 0, 0)
	return int(n), errno
}

//go:nosplit
func sysRecv(fd int, into []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(into))),
		uintptr(len(into)), flags|unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

// message is struct msghdr and its one iovec. Addresses are integers, so that
// filling them in needs no write barrier; the buffers are on the heap and do not move.
type message struct {
	name, nameLen       uintptr
	iov, iovLen         uintptr
	control, controlLen uintptr
	flags               uintptr
	base, length        uintptr
	space               [256]byte
}

// aimAt readies the message for a receive.
//
//go:nosplit
func (m *message) aimAt(into []byte) {
	m.base, m.length = addressOf(into), uintptr(len(into))
	m.iov, m.iovLen = uintptr(unsafe.Pointer(&m.base)), 1
	m.control, m.controlLen = uintptr(unsafe.Pointer(&m.space)), uintptr(len(m.space))
}

// sysRecvmsg also returns the control messages, which are valid until the next call.
//
//go:nosplit
func sysRecvmsg(fd int, m *message, into []byte, flags uintptr) (int, []byte, unix.Errno) {
	m.aimAt(into)
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(m)), flags|unix.MSG_DONTWAIT, 0, 0, 0)
	return int(n), m.space[:m.controlLen], errno
}

// longestSleep bounds a wait, so that a loop sees its stop flag in time.
const longestSleep = 20 * time.Millisecond

// sysPoll waits for events and returns those that happened.
//
//go:nosplit
func sysPoll(fd int, events int16, timeout time.Duration) int16 {
	poll := unix.PollFd{Fd: int32(fd), Events: events}
	limit := unix.Timespec{Nsec: int64(min(max(timeout, 0), longestSleep))}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
	return poll.Revents
}

// sysPollAll is sysPoll for any number of sockets.
//
//go:nosplit
func sysPollAll(polls []unix.PollFd, timeout time.Duration) {
	limit := unix.Timespec{Nsec: int64(min(max(timeout, 0), longestSleep))}
	if len(polls) > 0 || timeout > 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(unsafe.SliceData(polls))), uintptr(len(polls)),
			uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
	}
}

// sysUnsent returns the bytes of a stream that its peer has not acknowledged.
//
//go:nosplit
func sysUnsent(fd int) (bytes uint32) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_IOCTL, uintptr(fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&bytes)), 0, 0, 0)
	return bytes
}

//go:nosplit
func sysYield() { _, _, _ = syscall.RawSyscall6(unix.SYS_SCHED_YIELD, 0, 0, 0, 0, 0, 0) }

//go:nosplit
func sysSocket(family int) (int, unix.Errno) {
	fd, _, errno := syscall.RawSyscall6(unix.SYS_SOCKET, uintptr(family), unix.SOCK_STREAM|newSocketFlags, 0, 0, 0, 0)
	return int(fd), errno
}

//go:nosplit
func sysAccept(listener int) (int, unix.Errno) {
	fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, newSocketFlags, 0, 0)
	return int(fd), errno
}

//go:nosplit
func sysClose(fd int) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, uintptr(fd), 0, 0, 0, 0, 0)
}

// sysAddress calls bind or connect.
//
//go:nosplit
func sysAddress(call uintptr, fd int, address *rawAddress) unix.Errno {
	_, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(address)), unsafe.Sizeof(*address), 0, 0, 0)
	return errno
}

// sysSetOption sets an option that is an int, or a struct linger of {value, 0}.
//
//go:nosplit
func sysSetOption(fd, level, option, value int) unix.Errno {
	words := [2]int32{int32(value)}
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&words)), unsafe.Sizeof(words), 0)
	return errno
}

// sysSocketOption reads an integer option of up to 64 bits, or 0.
//
//go:nosplit
func sysSocketOption(fd, option int) (value uint64) {
	length := uint32(unsafe.Sizeof(value))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, uintptr(option),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&length)), 0)
	return value
}

//go:nosplit
func sysTCPInfo(fd int, info *unix.TCPInfo) {
	length := uint32(unsafe.Sizeof(*info))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO,
		uintptr(unsafe.Pointer(info)), uintptr(unsafe.Pointer(&length)), 0)
}

// socketDrops reads the socket's count of dropped packets, or 0.
func socketDrops(fd int) uint32 {
	var info [unix.SK_MEMINFO_VARS]uint32
	length := uint32(unsafe.Sizeof(info))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&length)), 0)
	return info[unix.SK_MEMINFO_DROPS]
}

//go:nosplit
func frameHeader(frame []byte) *unix.Tpacket2Hdr {
	return (*unix.Tpacket2Hdr)(unsafe.Pointer(unsafe.SliceData(frame)))
}
