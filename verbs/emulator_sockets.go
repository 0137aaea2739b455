package verbs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/internal/socket"
)

// sockets is an emulator's two UDP sockets.
//
// The one that sends is never connected, because only then is the IP ID always
// 0, and the ICRC covers it. The one that receives shares port 4791 with other
// flows and is connected to the peer's source port, by which the kernel sorts them.
type sockets struct {
	out, in             int
	source, destination netip.AddrPort
	to                  unix.Sockaddr
	stamps              *socket.Timestamps // during a batch that takes them
}

func sockaddr(address netip.Addr, port uint16) unix.Sockaddr {
	if address.Is4() {
		return &unix.SockaddrInet4{Addr: address.As4(), Port: int(port)}
	}
	v6 := &unix.SockaddrInet6{Addr: address.As16(), Port: int(port)}
	if link, err := net.InterfaceByName(address.Zone()); err == nil {
		v6.ZoneId = uint32(link.Index)
	}
	return v6
}

type option struct{ level, name, value int }

func openSockets(local netip.Addr) (s *sockets, err error) {
	// RoCE leaves the UDP checksum zero.
	sending := []option{
		{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}, {unix.SOL_SOCKET, unix.SO_NO_CHECK, 1},
	}
	receiving := []option{{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}}
	if local.Is6() {
		sending = []option{{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO}}
		receiving = append(receiving, option{unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1})
	}
	s = &sockets{}
	if s.in, _, err = bound(local, roce.Port, receiving); errors.Is(err, unix.EADDRINUSE) {
		return nil, fmt.Errorf("UDP port %d is taken, as it is wherever rdma_rxe is loaded: use the layer verbs, "+
			"or unload that module", roce.Port)
	} else if err != nil {
		return nil, err
	}
	if s.out, s.source, err = bound(local, 0, sending); err != nil {
		return nil, errors.Join(err, unix.Close(s.in))
	}
	return s, nil
}

func bound(local netip.Addr, port uint16, options []option) (int, netip.AddrPort, error) {
	family := unix.AF_INET
	if local.Is6() {
		family = unix.AF_INET6
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, netip.AddrPort{}, fmt.Errorf("opening a UDP socket: %w", err)
	}
	for _, o := range options {
		err = errors.Join(err, unix.SetsockoptInt(fd, o.level, o.name, o.value))
	}
	err = errors.Join(err, unix.Bind(fd, sockaddr(local, port)))
	switch name, _ := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		port = uint16(name.Port)
	case *unix.SockaddrInet6:
		port = uint16(name.Port)
	}
	if err != nil {
		return 0, netip.AddrPort{}, errors.Join(fmt.Errorf("binding a UDP socket to %s: %w", local, err), unix.Close(fd))
	}
	return fd, netip.AddrPortFrom(local, port), nil
}

// connect takes the source of the peer's packets. Port 0 stands for any.
func (s *sockets) connect(peer netip.AddrPort, trafficClass uint8) error {
	s.destination, s.to = netip.AddrPortFrom(peer.Addr(), roce.Port), sockaddr(peer.Addr(), roce.Port)
	class := option{unix.IPPROTO_IP, unix.IP_TOS, int(trafficClass)}
	if peer.Addr().Is6() {
		class.level, class.name = unix.IPPROTO_IPV6, unix.IPV6_TCLASS
	}
	err := unix.SetsockoptInt(s.out, class.level, class.name, class.value)
	if err := errors.Join(err, unix.Connect(s.in, sockaddr(peer.Addr(), peer.Port()))); err != nil {
		return fmt.Errorf("connecting to %s: %w", peer.Addr(), err)
	}
	return nil
}

func (s *sockets) send(packet []byte) error {
	err := unix.Sendto(s.out, packet, 0, s.to)
	if s.stamps != nil && !errors.Is(err, unix.EAGAIN) {
		s.stamps.Sent()
	}
	switch {
	case err == nil, errors.Is(err, unix.EAGAIN), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.EPERM):
		return nil // if a queue or a firewall dropped it, it is resent like any lost packet
	case errors.Is(err, unix.EMSGSIZE):
		return fmt.Errorf("the path to %s has a smaller MTU than its interface: lower --rdma-mtu", s.destination.Addr())
	default:
		return fmt.Errorf("sending to %s: %w", s.destination, err)
	}
}

// read makes a raw call, because telling the scheduler of every poll triples the 99th percentile.
func (s *sockets) read(into []byte) (int, unix.Errno) {
	if s.stamps != nil {
		return s.stamps.Receive(into)
	}
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(s.in), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
	return int(n), errno
}

// receive returns the next packet, or nil.
func (s *sockets) receive(into []byte) ([]byte, error) {
	n, errno := s.read(into)
	switch errno {
	case 0:
		return into[:n], nil
	case unix.EAGAIN, unix.EINTR:
		return nil, nil
	}
	return nil, fmt.Errorf("receiving from %s: %w", s.destination.Addr(), errno)
}

func (s *sockets) sleep(limit time.Duration) error {
	timeout := unix.NsecToTimespec(int64(limit))
	_, err := unix.Ppoll([]unix.PollFd{{Fd: int32(s.in), Events: unix.POLLIN}}, &timeout, nil)
	if err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("waiting for a packet: %w", err)
	}
	return nil
}

func (s *sockets) close() error { return errors.Join(unix.Close(s.in), unix.Close(s.out)) }
