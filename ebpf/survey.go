package ebpf

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
)

// mostDevices is how often a survey may see one packet on its way in or out: at a bridge, a tunnel, a bond and so on.
const mostDevices = 8

// survey stamps on every interface at once, through a packet socket whose filter keeps nothing.
// Attaching to each by tc would take seconds on a node with a hundred containers.
func (h *hooks) survey() error {
	const everyInterface = 0
	links, err := host.Links()
	if err == nil {
		err = h.tap("rawlat_survey", everyInterface)
	}
	if err != nil {
		return err
	}
	for _, link := range links {
		h.names[link.Attrs().Index] = link.Attrs().Name
	}
	return nil
}

// tap has a program see the packets of an interface, in both directions, as the filter of a packet socket.
func (h *hooks) tap(program string, index int) error {
	filter, err := h.object.Program(program)
	if err != nil {
		return err
	}
	// With no protocol it gets no packet, until it has its filter and is bound.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return notice.Errorf(notice.Privilege, "looking for the probes with a packet socket needs CAP_NET_RAW: %w", err)
	}
	every := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, filter.FD())
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: every, Ifindex: index})
	}
	if err != nil {
		_ = unix.Close(fd)
		return fmt.Errorf("looking for the probes with a packet socket: %w", err)
	}
	h.links.Add(func() error { return unix.Close(fd) })
	return nil
}
