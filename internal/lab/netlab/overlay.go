package netlab

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
)

const (
	tunnelInterface = "vxlan0"
	vxlanPort       = 4789
	// underlayMTU leaves the pods their 1500 bytes under VXLAN's headers, of either family.
	underlayMTU = 1600
)

// ErrNoTunnel means that namespaces work, but an Overlay cannot be built.
var ErrNoTunnel = errors.New("the overlay needs VXLAN, which this kernel lacks (try 'modprobe vxlan')")

// buildOverlay joins two pods as a container network does: each has a veth pair to a bridge on its
// node, and the bridges are joined by VXLAN. On either node ProberPort faces the prober.
func (n *Network) buildOverlay(prefix func(subnet, host int) netip.Prefix) error {
	nearEnd, farEnd := prefix(1, 1), prefix(1, 2)
	n.FarNodeAddress = prefix(0, 253).Addr()
	steps := []func() error{
		func() (err error) { n.Middle, err = NewHost(); return err },
		func() (err error) { n.FarNode, err = NewHost(); return err },
		func() (err error) { n.Reflector, err = NewHost(); return err },
		func() error { return Cable(n.Middle, ProberPort, n.Prober, HostInterface) },
		func() error { return Cable(n.Middle, ReflectorPort, n.FarNode, ProberPort) },
		func() error { return Cable(n.FarNode, ReflectorPort, n.Reflector, HostInterface) },
		func() error { return n.Prober.Address(HostInterface, prefix(0, 1)) },
		func() error { return n.Reflector.Address(HostInterface, prefix(0, 2)) },
		func() error { return n.Middle.node(ProberPort, prefix(0, 254), ReflectorPort, nearEnd, farEnd.Addr()) },
		func() error { return n.FarNode.node(ReflectorPort, prefix(0, 253), ProberPort, farEnd, nearEnd.Addr()) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// node bridges a pod's port to a tunnel that runs over the uplink to another node.
func (h *Host) node(pod string, bridge netip.Prefix, uplink string, local netip.Prefix, remote netip.Addr) error {
	err := h.Do(func() error {
		link, err := netlink.LinkByName(uplink)
		if err != nil {
			return err
		}
		tunnel := &netlink.Vxlan{
			LinkAttrs: netlink.NewLinkAttrs(), VxlanId: 1, VtepDevIndex: link.Attrs().Index,
			SrcAddr: local.Addr().AsSlice(), Group: remote.AsSlice(), Port: vxlanPort,
		}
		tunnel.Name, tunnel.MTU = tunnelInterface, 1500
		if err := netlink.LinkSetMTU(link, underlayMTU); err != nil {
			return err
		}
		if err := netlink.LinkAdd(tunnel); err != nil {
			return fmt.Errorf("%w: %w", ErrNoTunnel, err)
		}
		return up(tunnelInterface)
	})
	if err != nil {
		return err
	}
	return errors.Join(h.Address(uplink, local), h.Bridge("br0", pod, tunnelInterface), h.Address("br0", bridge))
}
