package mpi

import (
	"net"
	"net/netip"
	"slices"

	"github.com/rawlat/rawlat/internal/mpi/carrier"
)

// address is one of a host's, with its subnet.
type address struct {
	Interface string
	Prefix    netip.Prefix
}

// ownAddresses lists those that another host might reach.
func ownAddresses() (all []address) {
	interfaces, _ := net.Interfaces()
	for _, iface := range interfaces {
		addresses, _ := iface.Addrs()
		for _, a := range addresses {
			prefix, err := netip.ParsePrefix(a.String())
			if err == nil && iface.Flags&net.FlagUp != 0 && prefix.Addr().IsGlobalUnicast() {
				all = append(all, address{iface.Name, prefix})
			}
		}
	}
	return all
}

// mostWays bounds the addresses that are tried, so that rank 0 gives up before rank 1 does.
const mostWays = 8

// waysTo orders the addresses at which rank 0 may find rank 1, that of MPI's link first.
// The session's other layers go the way that its control channel does.
func waysTo(ranks [2]carrier.Rank, found carrier.Finding, far, own []address) (ways []netip.Addr) {
	if ranks[0].Host.BootID == ranks[1].Host.BootID && ranks[0].Watch.Namespace == ranks[1].Watch.Namespace {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	if near := found.Carriers[0]; len(near) > 0 && near[0].Peer.IsGlobalUnicast() {
		ways = append(ways, near[0].Peer)
	}
	add := func(wanted func(address) bool) {
		for _, a := range far {
			// Both hosts may have the same address on a bridge for containers.
			ours := slices.ContainsFunc(own, func(o address) bool { return o.Prefix.Addr() == a.Prefix.Addr() })
			if wanted(a) && !ours && !slices.Contains(ways, a.Prefix.Addr()) {
				ways = append(ways, a.Prefix.Addr())
			}
		}
	}
	if carriers := found.Carriers[1]; len(carriers) > 0 {
		add(func(a address) bool {
			return a.Interface == carriers[0].Via || slices.Contains(carriers[0].Link.Over, a.Interface)
		})
	}
	add(func(a address) bool {
		return slices.ContainsFunc(own, func(o address) bool { return o.Prefix.Contains(a.Prefix.Addr()) })
	})
	add(func(address) bool { return true })
	return ways[:min(len(ways), mostWays)]
}
