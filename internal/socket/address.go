package socket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const newSocketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// rawAddress is a struct sockaddr_in or sockaddr_in6.
type rawAddress [unix.SizeofSockaddrInet6]byte

func newRawAddress(address netip.Addr, port uint16) *rawAddress {
	raw := new(rawAddress)
	binary.NativeEndian.PutUint16(raw[:], uint16(familyOf(address).domain))
	binary.BigEndian.PutUint16(raw[2:], port)
	if address.Is4() {
		copy(raw[4:], address.AsSlice())
		return raw
	}
	copy(raw[8:], address.AsSlice())
	if zone := address.Zone(); zone != "" {
		if link, err := net.InterfaceByName(zone); err == nil {
			binary.NativeEndian.PutUint32(raw[24:], uint32(link.Index))
		}
	}
	return raw
}

// family holds what differs between IPv4 and IPv6.
type family struct {
	domain, level, trafficClass, mtu int
	headerSize, sourceOffset         int
}

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return family{unix.AF_INET, unix.IPPROTO_IP, unix.IP_TOS, unix.IP_MTU, 20, 12}
	}
	return family{unix.AF_INET6, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, unix.IPV6_MTU, 40, 8}
}

// IPHeader is the size of the IP header of packets to or from an address.
func IPHeader(address netip.Addr) record.Size {
	return record.Size(familyOf(address.Unmap()).headerSize)
}

// PortAddress is the Endpoint address of a UDP or TCP port.
func PortAddress(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

func parsePort(address []byte) (uint16, error) {
	if len(address) != 2 {
		return 0, errors.New("the peer's address is not a port")
	}
	return binary.BigEndian.Uint16(address), nil
}

// openPort makes a bound socket: a reflector's on the first free port of its
// range, a prober's on any. A reflector's stream socket is listening.
func openPort(spec probe.Spec, kind int) (fd int, port uint16, err error) {
	ports := spec.Ports
	if spec.Role == record.Prober {
		ports = probe.Ports{}
	}
	for candidate := int(ports.First); candidate <= int(ports.Last); candidate++ {
		if fd, err = unix.Socket(familyOf(spec.Local).domain, kind|newSocketFlags, 0); err != nil {
			return 0, 0, fmt.Errorf("opening a socket: %w", err)
		}
		if port, err = bind(fd, spec, kind, uint16(candidate)); err == nil {
			return fd, port, nil
		}
		_ = unix.Close(fd)
		if !errors.Is(err, unix.EADDRINUSE) {
			return 0, 0, fmt.Errorf("binding to %s: %w", spec.Local, err)
		}
	}
	return 0, 0, fmt.Errorf("ports %d-%d are all in use: widen the range with 'serve --ports'", ports.First, ports.Last)
}

func bind(fd int, spec probe.Spec, kind int, port uint16) (uint16, error) {
	family := familyOf(spec.Local)
	if err := unix.SetsockoptInt(fd, family.level, family.trafficClass, int(spec.DSCP)<<2); err != nil {
		return 0, err
	}
	listens := kind == unix.SOCK_STREAM && spec.Role == record.Reflector
	if listens {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return 0, err
		}
		// Recent kernels let only CAP_NET_ADMIN filter a TCP socket. A stranger is then closed on after its handshake.
		if err := acceptOnly(fd, spec.Peer); err != nil && !errors.Is(err, unix.EPERM) {
			return 0, err
		}
	}
	if errno := sysAddress(unix.SYS_BIND, fd, newRawAddress(spec.Local, port)); errno != 0 {
		return 0, errno
	}
	if listens {
		if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
			return 0, err
		}
	}
	bound, err := unix.Getsockname(fd)
	return addrPort(bound).Port(), err
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(address.Addr), uint16(address.Port))
	}
	return netip.AddrPort{}
}

// acceptOnly has the kernel drop packets from any other source, so that a
// stranger's SYN gets no answer.
func acceptOnly(fd int, peer netip.Addr) error {
	const networkHeader = 1<<32 - 0x100000 // SKF_NET_OFF
	var program []unix.SockFilter
	for i, source := 0, peer.AsSlice(); i < len(source); i += 4 {
		offset := uint32(networkHeader + familyOf(peer).sourceOffset + i)
		program = append(program,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(source[i:]), Jt: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1<<32 - 1})
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// growReceiveBuffer makes room for the requests that an open loop sends while
// its reflector is stalled. Without privilege the kernel caps it at rmem_max.
func growReceiveBuffer(fd int) {
	const size = 4 << 20
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	}
}
