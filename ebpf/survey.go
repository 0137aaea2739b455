package ebpf

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
)

// mostDevices is how often a survey may see one packet on its way in or out: at a bridge, a tunnel, a bond and so on.
const mostDevices = 8

// survey stamps on every interface at once, through a packet socket whose filter keeps nothing.
// Attaching to each by tc would take seconds on a node with a hundred containers.
func (h *hooks) survey() error {
	filter, err := h.object.Program("rawlat_survey")
	if err != nil {
		return err
	}
	links, err := host.Links()
	if err != nil {
		return err
	}
	// With no protocol it gets no packet, until it has its filter and is bound.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return notice.Errorf(notice.Privilege, "looking for the probes on every interface needs CAP_NET_RAW: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "survey")
	every := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, filter.FD()); err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: every})
	}
	if err != nil {
		_ = socket.Close()
		return fmt.Errorf("looking for the probes on every interface: %w", err)
	}
	for _, link := range links {
		h.names[link.Attrs().Index] = link.Attrs().Name
	}
	h.links.Add(socket.Close)
	return nil
}
