package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Socket is a TCP or UDP socket as sock_diag(7) describes it. The netlink
// library has no close events, so both those and dumps are decoded here.
type Socket struct {
	Flow
	cookie    uint64
	inode     uint64 // 0 before accept and after close
	listening bool
	bytes     record.Volume
	unsent    bool
	lost      bool // stands for close events that the kernel dropped
}

// message is struct inet_diag_msg.
type message struct {
	Family, State       uint8
	_                   [2]uint8
	LocalPort, PeerPort [2]byte
	Local, Peer         [16]byte
	Device              uint32
	Cookie              [2]uint32
	_                   [4]uint32
	Inode               uint32
}

// request is struct inet_diag_req_v2.
type request struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	_                               [48]byte
}

func decode(data []byte, protocol uint8) (s Socket, ok bool) {
	var m message
	size := copy(unsafe.Slice((*byte)(unsafe.Pointer(&m)), unsafe.Sizeof(m)), data)
	attrs, err := nl.ParseRouteAttr(data[size:])
	if err != nil || size < int(unsafe.Sizeof(m)) {
		return s, false
	}
	endpoint := func(address [16]byte, port [2]byte) netip.AddrPort {
		addr := netip.AddrFrom16(address).Unmap()
		if m.Family == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(address[:4]))
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port[:]))
	}
	s.Local, s.Peer, s.Device = endpoint(m.Local, m.LocalPort), endpoint(m.Peer, m.PeerPort), int(m.Device)
	s.cookie, s.inode = uint64(m.Cookie[1])<<32|uint64(m.Cookie[0]), uint64(m.Inode)
	s.listening = m.State == netlink.TCP_LISTEN
	var info unix.TCPInfo
	for _, attr := range attrs {
		switch {
		case attr.Attr.Type == netlink.INET_DIAG_INFO:
			copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), attr.Value)
		case attr.Attr.Type == netlink.INET_DIAG_PROTOCOL && len(attr.Value) == 1:
			protocol = attr.Value[0]
		}
	}
	s.Protocol = record.ProtocolUDP
	if protocol == unix.IPPROTO_TCP {
		s.Protocol, s.unsent = record.ProtocolTCP, info.Notsent_bytes > 1 // a FIN takes one
		// Bytes_sent counts again what this host's own queue dropped, and Bytes_acked counts SYN and FIN.
		s.bytes.Sent = min(info.Bytes_sent-min(info.Bytes_retrans, info.Bytes_sent),
			info.Bytes_acked+uint64(info.Unacked)*uint64(info.Snd_mss))
		if info.Data_segs_in > 0 {
			s.bytes.Received = info.Bytes_received
		}
	}
	return s, true
}

// Available reports why sockets cannot be counted on this host, if they cannot.
func Available() error {
	if err := dump(func(Socket) {}); err != nil {
		return fmt.Errorf("the kernel gives no socket diagnostics (%w): modprobe tcp_diag", err)
	}
	return nil
}

// dump visits every TCP and UDP socket of this network namespace.
func dump(visit func(Socket)) error {
	for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			query, _ := binary.Append(nil, binary.NativeEndian, request{
				Family: family, Protocol: protocol, Extensions: 1 << (netlink.INET_DIAG_INFO - 1),
				States: 0xfff &^ (1<<netlink.TCP_TIME_WAIT | 1<<netlink.TCP_SYN_RECV),
			})
			req := nl.NewNetlinkRequest(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
			req.AddRawData(query)
			err := req.ExecuteIter(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY, func(data []byte) bool {
				if s, ok := decode(data, protocol); ok {
					visit(s)
				}
				return true
			})
			if err != nil && protocol == unix.IPPROTO_TCP && family == unix.AF_INET {
				return err // a kernel may lack the others
			}
		}
	}
	return nil
}

// subscribe sends the final state of every socket that closes in this network
// namespace, whoever owned it, until the returned file is closed.
func subscribe(closed chan<- Socket) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "sock_diag")
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 8<<20) // the kernel caps it at rmem_max
	const groups = 1<<unix.SKNLGRP_INET6_UDP_DESTROY - 1               // TCP and UDP, over IPv4 and IPv6
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		file.Close()
		return nil, err
	}
	go func() {
		defer close(closed)
		buffer := make([]byte, 8192)
		for {
			n, err := file.Read(buffer)
			if errors.Is(err, unix.ENOBUFS) {
				closed <- Socket{lost: true}
				continue
			} else if err != nil {
				return
			}
			messages, _ := syscall.ParseNetlinkMessage(buffer[:n])
			for _, m := range messages {
				if s, ok := decode(m.Data, 0); ok {
					closed <- s
				}
			}
		}
	}()
	return file, nil
}
