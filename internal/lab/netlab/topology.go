package netlab

import (
	"errors"
	"fmt"
	"net/netip"
)

// Topology is what lies between the prober and the reflector.
type Topology string

// The topologies.
const (
	Switched Topology = "switched" // a Linux bridge
	Direct   Topology = "direct"   // one veth pair
	Routed   Topology = "routed"   // a Linux router
	Overlay  Topology = "overlay"  // two nodes, and a VXLAN tunnel between their bridges
)

// The interfaces of a Network.
const (
	HostInterface = "lab0"
	ProberPort    = "port0"
	ReflectorPort = "port1"
)

// Network is two hosts and what joins them. There is no route out of it.
type Network struct {
	Prober, Middle, Reflector *Host // Middle is nil in a Direct network

	ProberAddress, MiddleAddress, ReflectorAddress netip.Addr

	// FarNode is the reflector's node in an Overlay, where Middle is the prober's.
	FarNode        *Host
	FarNodeAddress netip.Addr
}

// Build makes a network around a prober, on addresses that are set aside for benchmarks.
func Build(topology Topology, prober *Host, ipv6 bool) (*Network, error) {
	prefix := func(subnet, host int) netip.Prefix {
		if ipv6 {
			return netip.MustParsePrefix(fmt.Sprintf("2001:2:0:%d::%d/64", subnet, host))
		}
		return netip.MustParsePrefix(fmt.Sprintf("198.18.%d.%d/24", subnet, host))
	}
	farSubnet := 0
	if topology == Routed {
		farSubnet = 1
	}
	near, far, nearGate, farGate := prefix(0, 1), prefix(farSubnet, 2), prefix(0, 254), prefix(farSubnet, 254)
	n := &Network{
		Prober: prober, ProberAddress: near.Addr(), ReflectorAddress: far.Addr(), MiddleAddress: nearGate.Addr(),
	}
	if topology == Overlay {
		return n, n.buildOverlay(prefix)
	}
	steps := []func() error{func() (err error) { n.Reflector, err = NewHost(); return err }}
	if topology == Direct {
		steps = append(steps, func() error { return Cable(n.Prober, HostInterface, n.Reflector, HostInterface) })
	} else {
		steps = append(steps,
			func() (err error) { n.Middle, err = NewHost(); return err },
			func() error { return Cable(n.Middle, ProberPort, n.Prober, HostInterface) },
			func() error { return Cable(n.Middle, ReflectorPort, n.Reflector, HostInterface) })
	}
	steps = append(steps,
		func() error { return n.Prober.Address(HostInterface, near) },
		func() error { return n.Reflector.Address(HostInterface, far) })
	switch topology {
	case Switched:
		steps = append(steps,
			func() error { return n.Middle.Bridge("br0", ProberPort, ReflectorPort) },
			func() error { return n.Middle.Address("br0", nearGate) })
	case Routed:
		forwarding := "ipv4/ip_forward"
		if ipv6 {
			forwarding = "ipv6/conf/all/forwarding"
		}
		steps = append(steps,
			func() error { return n.Middle.Sysctl(forwarding, "1") },
			func() error { return n.Middle.Address(ProberPort, nearGate) },
			func() error { return n.Middle.Address(ReflectorPort, farGate) },
			func() error { return n.Prober.Gateway(nearGate.Addr()) },
			func() error { return n.Reflector.Gateway(farGate.Addr()) })
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// Close lets all the network's hosts go.
func (n *Network) Close() error {
	errs := []error{n.Prober.Close(), n.Reflector.Close()}
	for _, box := range []*Host{n.Middle, n.FarNode} {
		if box != nil {
			errs = append(errs, box.Close())
		}
	}
	return errors.Join(errs...)
}
