package rig

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/lab/netlab"
)

// LongPath builds a routed network with a server on the reflector, and the given round trip between the
// ends. This process holds each packet that the router forwards, so it works on kernels without netem.
func LongPath(t testing.TB, roundTrip time.Duration) (*Net, *Process) {
	t.Helper()
	n := New(t, netlab.Routed, false)
	tun := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: "delay0"}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	Must(t, n.Middle.Do(func() error { return netlink.LinkAdd(tun) }))
	device := tun.Fds[0]
	t.Cleanup(func() { _ = device.Close() })
	Must(t, n.Middle.Sysctl("ipv4/conf/all/rp_filter", "0"))
	Must(t, n.Middle.Sysctl("ipv4/conf/delay0/rp_filter", "0"))
	n.Shell(n.Middle, "ip link set delay0 up txqueuelen 10000", "ip route add default dev delay0 table 7",
		"ip rule add iif "+netlab.ProberPort+" lookup 7", "ip rule add iif "+netlab.ReflectorPort+" lookup 7")
	type packet struct {
		bytes []byte
		due   time.Time
	}
	line := make(chan packet, 1<<14)
	go func() {
		defer close(line)
		buffer := make([]byte, 1<<16)
		for size, err := device.Read(buffer); err == nil; size, err = device.Read(buffer) {
			line <- packet{slices.Clone(buffer[:size]), time.Now().Add(roundTrip / 2)}
		}
	}()
	go func() {
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = device.Write(p.bytes)
		}
	}()
	return n, n.Serve(n.Reflector)
}

// Drop has the box in the middle drop the prober's packets that match an nftables expression, until the result is called.
func (n *Net) Drop(match string) (restore func()) {
	n.t.Helper()
	n.Shell(n.Middle, "nft add table netdev outage { chain c { type filter hook ingress device "+netlab.ProberPort+" priority 0 ; "+match+" drop ; } ; }")
	return func() { n.Shell(n.Middle, "nft delete table netdev outage") }
}

// Together runs subtests all at once. It is for those that mostly wait, of which t.Parallel would run one a core.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
