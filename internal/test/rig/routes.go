package rig

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/inject"
	"github.com/rawlat/rawlat/internal/lab/netlab"
)

// SecondRoute is the interface, on both hosts, of the second of TwoRoutes.
const SecondRoute = "lab1"

// TwoRoutes builds two hosts whose packets are hashed by port over two cables. The injector
// delays the requests that take the second, once it is set.
func TwoRoutes(t testing.TB) (*Net, *inject.Injector) {
	t.Helper()
	n := New(t, netlab.Direct, false)
	Must(t, netlab.Cable(n.Prober, SecondRoute, n.Reflector, SecondRoute))
	for own, host := range map[int]*netlab.Host{1: n.Prober, 2: n.Reflector} {
		Must(t, host.Sysctl("ipv4/fib_multipath_hash_policy", "1"))
		for _, iface := range []string{"all", netlab.HostInterface, SecondRoute} {
			Must(t, host.Sysctl("ipv4/conf/"+iface+"/rp_filter", "0"))
		}
		n.Shell(host, fmt.Sprintf("ip address add 198.18.1.%d/24 dev %s", own, SecondRoute),
			fmt.Sprintf("ip address add 198.18.9.%d/32 dev lo", own))
	}
	n.Shell(n.Prober, "ip route add 198.18.9.2 src 198.18.9.1 nexthop via 198.18.0.2 nexthop via 198.18.1.2")
	n.Shell(n.Reflector, "ip route add 198.18.9.1 src 198.18.9.2 nexthop via 198.18.0.1 nexthop via 198.18.1.1")
	n.ProberAddress, n.ReflectorAddress = netip.MustParseAddr("198.18.9.1"), netip.MustParseAddr("198.18.9.2")
	slow, err := inject.New()
	Must(t, err)
	t.Cleanup(func() { _ = slow.Close() })
	Must(t, slow.Attach(n.Reflector, SecondRoute))
	n.Serve(n.Reflector)
	return n, slow
}

// DropComingIn has a host drop what an nftables match picks, before anything else of it sees that.
func (n *Net) DropComingIn(host *netlab.Host, match string) {
	n.t.Helper()
	n.Shell(host, "nft add table inet loss", "nft add chain inet loss in { type filter hook prerouting priority 0 ; }",
		"nft flush chain inet loss in", "nft add rule inet loss in "+match+" drop")
}
