package socket

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net"

	"github.com/mdlayher/ethernet"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	etherType       = 0x88B5 // IEEE 802's first local experimental type
	macSize         = 6
	frameHeaderSize = 2*macSize + 2
)

// Eth is the layer whose exchange is a raw Ethernet frame each way. On a VLAN
// interface the kernel adds and strips the tag.
type Eth struct{}

// Name implements probe.Layer.
func (Eth) Name() record.Layer { return record.Eth }

// Traits returns the layer's. The kernel cannot busy-poll for a packet socket.
func (Eth) Traits() probe.LayerTraits { return probe.LayerTraits{Waits: allButBusyPoll} }

const frameHint = "check whether something between the hosts drops EtherType 0x88B5, as cloud networks and Wi-Fi do"

// ethernetDevice returns the interface of a path that raw frames can take.
func ethernetDevice(path record.Path) (netlink.Link, error) {
	if path.Gateway.IsValid() {
		return nil, fmt.Errorf("raw frames cannot cross the router %s", path.Gateway)
	}
	device, err := netlink.LinkByName(path.Interface)
	if err != nil {
		return nil, fmt.Errorf("finding %s: %w", path.Interface, err)
	}
	if kind := device.Attrs().EncapType; kind != "ether" && kind != "loopback" {
		return nil, fmt.Errorf("%s carries no Ethernet frames (its link type is %s)", path.Interface, kind)
	}
	return device, nil
}

// Open implements probe.Layer.
func (Eth) Open(spec probe.Spec) (probe.Endpoint, error) {
	device, err := ethernetDevice(spec.Path)
	if err != nil {
		return nil, err
	}
	link := device.Attrs()
	// Protocol 0 receives nothing until the ring is there and the socket is bound.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|newSocketFlags, 0)
	if errors.Is(err, unix.EPERM) {
		return nil, notice.Errorf(notice.Privilege, "raw frames need root or CAP_NET_RAW")
	} else if err != nil {
		return nil, fmt.Errorf("opening a packet socket: %w", err)
	}
	own := make(net.HardwareAddr, macSize) // stays zero on loopback
	copy(own, link.HardwareAddr)
	e := &ethEndpoint{endpoint{
		spec: spec, fd: fd, match: probe.MatchFrame, address: own, title: "raw Ethernet", transport: record.OverEthernet,
		maxSize: record.Size(link.MTU), filterHint: frameHint,
	}}
	// A ring frame has room for one stamp, and hardware stamps come in addition to software ones.
	if spec.Stamps == record.SourceHardware {
		growReceiveBuffer(fd)
	} else {
		e.ring, err = newRing(fd, frameHeaderSize+int(min(spec.MaxSize, e.maxSize)))
	}
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: bits.ReverseBytes16(etherType), Ifindex: link.Index})
	}
	if err == nil {
		err = e.joinFanout()
	}
	if err != nil {
		_ = e.Close()
		return nil, fmt.Errorf("setting up the packet socket: %w", err)
	}
	return e.opened(e)
}

type ethEndpoint struct{ endpoint }

func (e *ethEndpoint) Connect(_ context.Context, peer []byte) error { return e.setPeerMAC(peer) }

func (e *endpoint) setPeerMAC(peer []byte) error {
	if len(peer) != macSize || peer[0]&1 != 0 {
		return errors.New("the peer's address is not a unicast MAC address")
	}
	e.peerMAC = [macSize]byte(peer)
	return nil
}

// frame builds the frame for a payload of the given size, padded to Ethernet's minimum.
func (e *endpoint) frame(size int) ([]byte, error) {
	frame := ethernet.Frame{Destination: e.peerMAC[:], Source: e.address, EtherType: etherType, Payload: make([]byte, size)}
	return frame.MarshalBinary()
}
