package rig

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// Chain is a Net whose path crosses several Linux bridges, each with its ProberPort towards the prober.
type Chain struct {
	*Net
	Boxes     []*netlab.Host // from the prober's side
	Addresses []string       // of the boxes
}

// NewChain builds a chain of so many boxes, with nothing running on it. It needs root.
func NewChain(t testing.TB, boxes int) *Chain {
	t.Helper()
	testenv.Root(t)
	prefix := func(host int) netip.Prefix { return netip.MustParsePrefix(fmt.Sprintf("198.18.0.%d/24", host)) }
	hosts := make([]*netlab.Host, boxes+2)
	for i := range hosts {
		host, err := netlab.NewHost()
		Must(t, err)
		t.Cleanup(func() { _ = host.Close() })
		hosts[i] = host
	}
	network := &netlab.Network{
		Prober: hosts[0], Reflector: hosts[boxes+1], ProberAddress: prefix(1).Addr(), ReflectorAddress: prefix(2).Addr(),
	}
	c := &Chain{Net: &Net{Network: network, t: t}, Boxes: hosts[1 : boxes+1]}
	for i, near := range hosts[:boxes+1] {
		nearPort, farPort := netlab.ReflectorPort, netlab.ProberPort
		if i == 0 {
			nearPort = netlab.HostInterface
		}
		if i == boxes {
			farPort = netlab.HostInterface
		}
		Must(t, netlab.Cable(near, nearPort, hosts[i+1], farPort))
	}
	for i, box := range c.Boxes {
		Must(t, box.Bridge("br0", netlab.ProberPort, netlab.ReflectorPort))
		Must(t, box.Address("br0", prefix(101+i)))
		c.Addresses = append(c.Addresses, prefix(101+i).Addr().String())
	}
	Must(t, c.Prober.Address(netlab.HostInterface, prefix(1)))
	Must(t, c.Reflector.Address(netlab.HostInterface, prefix(2)))
	return c
}

// ServeAll starts "rawlat serve" on the reflector and on every box.
func (c *Chain) ServeAll() *Chain {
	c.t.Helper()
	c.Serve(c.Reflector)
	for _, box := range c.Boxes {
		c.Serve(box)
	}
	return c
}

// Via returns the flags that name some of the boxes, by their places from 0.
func (c *Chain) Via(places ...int) (flags string) {
	for _, place := range places {
		flags += " --via " + c.Addresses[place]
	}
	return flags
}
