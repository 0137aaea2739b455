package acceptance

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/rawlat"
	"github.com/rawlat/rawlat/rawlat/record"
)

var bothSources = []string{"--stamps ebpf", "--stamps socket"}

func sentOn(t *testing.T, host *netlab.Host, iface string) (packets uint64) {
	t.Helper()
	rig.Must(t, host.Do(func() error {
		link, err := netlink.LinkByName(iface)
		if err == nil {
			packets = link.Attrs().Statistics.TxPackets
		}
		return err
	}))
	return packets
}

func TestTheInterfaceThatASeriesUsedIsReported(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	rig.Must(t, netlab.Cable(n.Prober, "lab1", n.Reflector, "lab1"))
	for own, host := range map[int]*netlab.Host{1: n.Prober, 2: n.Reflector} {
		rig.Must(t, host.Sysctl("ipv4/fib_multipath_hash_policy", "1"))
		n.Shell(host, fmt.Sprintf("ip address add 198.18.1.%d/24 dev lab1", own), fmt.Sprintf("ip address add 198.18.9.%d/32 dev lo", own),
			fmt.Sprintf("ip route add 198.18.9.%d src 198.18.9.%d nexthop via 198.18.0.%[1]d nexthop via 198.18.1.%[1]d", 3-own, own))
	}
	n.ReflectorAddress = netip.MustParseAddr("198.18.9.2")
	n.Serve(n.Reflector)
	for _, stamps := range bothSources {
		// Each run draws new ports, so half of them leave by another interface than the route's first.
		for tries, surprised := 30, false; !surprised; tries-- {
			if tries == 0 {
				t.Fatalf("%s: every run is reported on the route's own interface", stamps)
			}
			before := sentOn(t, n.Prober, "lab0")
			run := n.Run("--wait block --rounds 2 --count 1000 --layers udp --detail", stamps).Expect(0)
			used := map[bool]string{true: "lab0", false: "lab1"}[sentOn(t, n.Prober, "lab0")-before >= 1000]
			summary := run.Summary()
			s, prober := summary.Series[0], summary.Header.Host(record.Prober)
			if placement := s.Placement[record.Prober]; !slices.Equal(placement.Out, []string{used}) || s.StampedShare < 0.9 {
				t.Fatalf("%s: the probes left by %s, but the placement is %+v and %v are split", stamps, used, placement, s.StampedShare)
			}
			run.Expect(0, "prober "+prober.Name+" on "+used)
			surprised = used != prober.Path.Interface
		}
	}
}

func TestTheCPUThatReceivedASeriesIsReported(t *testing.T) {
	n, _ := rig.Serving(t)
	n.InSysfs(n.Reflector, "lab0", "for q in queues/rx-*; do echo 1 >$q/rps_cpus; done")
	for _, stamps := range bothSources {
		for _, s := range n.Measure(few, "--layers udp,tcp", stamps).Series {
			if cpus := s.Placement[record.Reflector].CPUs; !slices.Equal(cpus, []int{0}) {
				t.Errorf("%s, %s: steered to CPU 0, and reported on %v", s.ID, stamps, cpus)
			}
		}
	}
}

// listen has a host hand each connection on an address to a function, and then close it.
func listen(t *testing.T, host *netlab.Host, address string, handle func(net.Conn)) {
	t.Helper()
	var listener net.Listener
	rig.Must(t, host.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func TestARedirectionOnTheProberIsNoticed(t *testing.T) {
	n := rig.New(t, netlab.Direct, false)
	hold := func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }
	listen(t, n.Reflector, ":8080", hold)
	listen(t, n.Prober, ":3128", hold)
	peer := func(stamps string) *rig.Process {
		return rig.Start(t, n.Prober, rig.Rawlat(t, "run --peer tcp", n.ReflectorAddress.String()+":8080",
			"--wait block --rounds 8 --count 200", stamps))
	}
	closedLoops := []string{"--stamps ebpf --pause 1ms", "--stamps socket --pause 1ms"}
	for _, stamps := range append(closedLoops, "--stamps ebpf --rate 500") {
		checkClaim(t, peer(stamps).Expect(0), "rtt <= 1s").Expect(0, "confirmed")
	}
	n.Shell(n.Prober, "nft add table ip t", "nft add chain ip t c { type nat hook output priority 0 ; }",
		"nft add rule ip t c tcp dport 8080 redirect to :3128")
	for _, stamps := range append(closedLoops, "--stamps none --rate 500") {
		if run := peer(stamps).Expect(1, "the probes never left this host"); strings.Contains(run.Out(), "p50") {
			t.Errorf("%s gives figures:\n%s", stamps, run.Out())
		}
	}
}

func TestARelayInFrontOfTheReflectorIsNoticedAndNATIsNot(t *testing.T) {
	n := rig.New(t, netlab.Routed, false)
	n.Serve(n.Reflector, "--ports 19001-19001")
	behind := n.ReflectorAddress
	for _, port := range []uint16{rawlat.DefaultPort, 19001} {
		listen(t, n.Middle, fmt.Sprint(":", port), func(near net.Conn) {
			var far net.Conn
			if n.Middle.Do(func() (err error) {
				far, err = net.Dial("tcp", netip.AddrPortFrom(behind, port).String())
				return err
			}) != nil {
				return
			}
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near)
			_ = far.Close()
		})
	}
	n.ReflectorAddress = n.MiddleAddress
	for _, stamps := range bothSources {
		n.Run("--wait block --rounds 8 --count 200 --layers handshake", stamps).Expect(1, "something else answered")
	}
	n.Shell(n.Middle, "nft add table ip t", "nft add chain ip t c { type nat hook prerouting priority 0 ; }",
		"nft add rule ip t c iifname port0 meta l4proto tcp dnat to "+behind.String())
	for _, stamps := range bothSources {
		if run := n.Measure(few, "--layers handshake", stamps); len(run.Series) == 0 {
			t.Errorf("%s: the reflector answered through NAT, yet it is skipped: %v", stamps, run.Header.Skipped)
		}
	}
}
