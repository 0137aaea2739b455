// Package xdp is an AF_XDP socket, and the XDP program that steers one flow's frames into it.
// See the kernel's Documentation/networking/af_xdp.rst. What a timed loop calls is nosplit and stores no pointer.
package xdp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

//go:generate ../../../scripts/bpf2go xdp

// Program is bpf/xdp.c on one interface. It is attached by a link, which cannot take the place of
// another program, and which the kernel takes off when this process ends, however it does.
type Program struct {
	// Native means that it runs in the driver, and not after the kernel has made a socket buffer.
	Native bool

	object   *bpf.Object
	link     link.Link
	flow     *xdpFlow
	clock    bpf.Clock
	token    probe.Token
	stamping bool
}

// Attach puts the program for a flow on an interface. Until Steer is called it drops that flow's frames.
func Attach(device netlink.Link, token probe.Token) (*Program, error) {
	if present := device.Attrs().Xdp; present != nil && present.Attached {
		return nil, occupied(device)
	}
	spec, err := loadXdp()
	if err != nil {
		return nil, err
	}
	p := &Program{token: token}
	if p.object, err = bpf.Load(spec); err != nil {
		return nil, err
	}
	if err := p.attach(device); err != nil {
		_ = p.Close()
		return nil, err
	}
	return p, nil
}

func occupied(device netlink.Link) error {
	return fmt.Errorf("%s has an XDP program already, which rawlat never replaces: remove it, or use the layer eth",
		device.Attrs().Name)
}

func (p *Program) attach(device netlink.Link) error {
	program, err := p.object.Program("rawlat_steer")
	if err != nil {
		return err
	}
	if p.clock, err = bpf.NewClock(); err != nil {
		return err
	}
	shared, err := bpf.Mapped[xdpFlow](p.object.Maps["shared"])
	if err != nil {
		return err
	}
	p.flow = &shared[0]
	p.flow.Token = uint64(p.token)

	options := link.XDPOptions{Program: program, Interface: device.Attrs().Index, Flags: link.XDPDriverMode}
	// A bond would hand the program to its ports, whose frames a socket on the bond cannot take.
	if device.Type() != "bond" {
		if p.link, err = link.AttachXDP(options); err == nil {
			p.Native = true
			return nil
		}
	}
	// The driver has no XDP, or none with its present MTU, queues or offloads.
	options.Flags = link.XDPGenericMode
	switch p.link, err = link.AttachXDP(options); {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return occupied(device)
	case errors.Is(err, unix.EPERM):
		return notice.Errorf(notice.Privilege, "attaching an XDP program needs root or CAP_NET_ADMIN")
	case errors.Is(err, link.ErrNotSupported), errors.Is(err, unix.EINVAL):
		return fmt.Errorf("an XDP program that ends with its process needs Linux 5.9: %w", err)
	}
	return fmt.Errorf("attaching an XDP program to %s: %w", device.Attrs().Name, err)
}

// Steer sends the flow's frames to a socket.
func (p *Program) Steer(s *Socket) error { return p.object.Maps["socket"].Put(uint32(0), uint32(s.FD)) }

// Queue returns the receive queue of the flow's latest frame, or 0.
func (p *Program) Queue() int { return int(atomic.LoadUint32(&p.flow.Queue)) }

// Stamp turns the program's stamps on or off.
//
//go:nosplit
func (p *Program) Stamp(on bool) {
	if on == p.stamping {
		return
	}
	p.stamping = on
	if on {
		atomic.StoreUint32(&p.flow.Stamping, 1)
	} else {
		atomic.StoreUint32(&p.flow.Stamping, 0)
	}
}

// TakeStamp returns when the program saw a message, or record.Missing, and gives the message its token back.
//
//go:nosplit
func (p *Program) TakeStamp(message []byte) record.Stamp {
	seen := binary.LittleEndian.Uint64(message)
	binary.LittleEndian.PutUint64(message, uint64(p.token))
	if seen == 0 {
		return record.Missing
	}
	return record.Stamp(seen) + p.clock.Offset
}

// Close takes the program off.
func (p *Program) Close() (err error) {
	if p.link != nil {
		err = p.link.Close()
	}
	if p.flow != nil {
		err = errors.Join(err, unix.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(p.flow)), unsafe.Sizeof(*p.flow))))
	}
	p.object.Close()
	return err
}
