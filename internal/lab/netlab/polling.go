package netlab

import (
	"cmp"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// UseRings has the two ends receive through a ring that NAPI polls, as an adapter does, so that a socket can busy-poll.
// A veth has one with GRO on, and uses it only for the packets of a peer that has TSO off (veth_xmit).
func (n *Network) UseRings() error {
	groOn, tsoOff := offload{unix.ETHTOOL_SGRO, 1}, offload{unix.ETHTOOL_STSO, 0}
	err := errors.Join(n.Prober.set(HostInterface, groOn), n.Reflector.set(HostInterface, groOn))
	if n.Middle == nil {
		return errors.Join(err, n.Prober.set(HostInterface, tsoOff), n.Reflector.set(HostInterface, tsoOff))
	}
	return errors.Join(err, n.Middle.set(ProberPort, tsoOff), cmp.Or(n.FarNode, n.Middle).set(ReflectorPort, tsoOff))
}

// offload is struct ethtool_value.
type offload struct{ command, value uint32 }

// set does without the ethtool library, whose list of features comes back empty when the goroutine's stack moves.
func (h *Host) set(iface string, setting offload) error {
	return h.Do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		request := struct {
			name    [unix.IFNAMSIZ]byte
			setting *offload
			_       [16]byte
		}{setting: &setting}
		copy(request.name[:unix.IFNAMSIZ-1], iface)
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
		if errno != 0 {
			return os.NewSyscallError("ethtool "+iface, errno)
		}
		return nil
	})
}
