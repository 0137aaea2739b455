package agent

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Address is one of this host's addresses.
type Address struct {
	netip.Addr
	Interface string
}

// Addresses lists those that another host could call, IPv4 before IPv6, and then loopback.
func Addresses() ([]Address, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var all []Address
	for _, link := range links {
		prefixes, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, text := range prefixes {
			prefix, err := netip.ParsePrefix(text.String())
			if a := prefix.Addr(); err == nil && link.Flags&net.FlagUp != 0 && (a.Is4() || !a.IsLinkLocalUnicast()) {
				all = append(all, Address{a, link.Name})
			}
		}
	}
	rank := func(a Address) int {
		if a.IsLoopback() {
			return 1000 + a.BitLen()
		}
		return a.BitLen()
	}
	slices.SortStableFunc(all, func(a, b Address) int { return cmp.Compare(rank(a), rank(b)) })
	return all, nil
}

// Locate finds this host's address on a network, which is an interface's name
// or a prefix. Without one it finds the interface of the given address.
func Locate(network string, otherwise netip.Addr) (Address, error) {
	all, err := Addresses()
	if err != nil {
		return Address{}, err
	}
	prefix, _ := netip.ParsePrefix(network)
	var names []string
	for _, a := range all {
		switch {
		case network == "" && (a.Addr == otherwise || a.IsLoopback() && otherwise.IsLoopback()):
			return Address{otherwise, a.Interface}, nil
		case a.Interface == network || prefix.Contains(a.Addr):
			return a, nil
		case !slices.Contains(names, a.Interface):
			names = append(names, a.Interface)
		}
	}
	return Address{}, fmt.Errorf("it has no address on %.64s: choose one of %s with --interface",
		cmp.Or(network, otherwise.String()), strings.Join(names, ", "))
}
