package rig

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/testenv"
)

// Driver is that of two adapters on one cable, in a guest of testenv.RunWithNICs.
type Driver string

// The drivers. QEMU emulates the adapters of the first three, and scripts/stampnic is the last.
const (
	Virtio   Driver = "virtio_net"
	E1000e   Driver = "e1000e"
	Vmxnet3  Driver = "vmxnet3" // only beside the real-time kernel
	Stampnic Driver = "stampnic"
)

// cables holds the last but one byte of each driver's MAC addresses. The last is the cable's end.
var cables = map[Driver]int{Virtio: 0, E1000e: 1, Vmxnet3: 2, Stampnic: 9}

// wired holds the networks made so far. They last as long as the guest, because a link takes seconds to come up.
var wired = map[Driver]*netlab.Network{}

// OnDriver returns a direct network whose hosts' interfaces have a driver, with nothing running on it.
// Tests share it, so each must undo what it changes. They are named TestOnRealDrivers..., and are
// skipped outside the guest.
func OnDriver(t testing.TB, driver Driver) *Net {
	t.Helper()
	testenv.OnlyInGuest(t)
	if !testenv.HasNICs() {
		t.Fatalf("this guest has no adapters: name the test %s...", testenv.DriverTests)
	}
	if len(wired) == 0 {
		keepTimestampsOn(t)
	}
	if wired[driver] == nil {
		wired[driver] = wire(t, driver)
	}
	return &Net{Network: wired[driver], t: t}
}

// keepTimestampsOn leaves a socket open. The first socket to want timestamps patches
// the kernel's code and the last undoes it, which now and then crashes an emulated guest.
func keepTimestampsOn(t testing.TB) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	Must(t, err)
	Must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1))
}

func wire(t testing.TB, driver Driver) *netlab.Network {
	load := "modprobe " + string(driver) // a guest has no udev to do it
	if driver == Stampnic {
		load = "insmod " + testenv.Stampnic()
	}
	Start(t, nil, Command(t, load)).Expect(0)
	var hosts [2]*netlab.Host
	var addresses [2]netip.Addr
	for end := range hosts {
		host, err := netlab.NewHost()
		Must(t, err)
		hosts[end], addresses[end] = host, netip.AddrFrom4([4]byte{198, 18, 0, byte(end + 1)})
		moveInto(t, host, fmt.Sprintf("52:54:00:00:%02d:%02d", cables[driver], end))
		Must(t, host.Address(netlab.HostInterface, netip.PrefixFrom(addresses[end], 24)))
	}
	for _, host := range hosts {
		Eventually(t, "a carrier on "+string(driver), func() (carrier bool) {
			Must(t, host.Do(func() error {
				link, err := netlink.LinkByName(netlab.HostInterface)
				carrier = err == nil && link.Attrs().RawFlags&unix.IFF_RUNNING != 0
				return err
			}))
			return carrier
		})
	}
	return &netlab.Network{Prober: hosts[0], Reflector: hosts[1], ProberAddress: addresses[0], ReflectorAddress: addresses[1]}
}

// moveInto makes the adapter with a MAC address a host's interface, and brings it up.
func moveInto(t testing.TB, host *netlab.Host, mac string) {
	links, err := netlink.LinkList()
	Must(t, err)
	i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().HardwareAddr.String() == mac })
	if i < 0 {
		t.Fatalf("the guest has no adapter with the address %s", mac)
	}
	var namespace netns.NsHandle
	Must(t, host.Do(func() (err error) { namespace, err = netns.Get(); return err }))
	defer namespace.Close()
	Must(t, netlink.LinkSetName(links[i], netlab.HostInterface))
	Must(t, netlink.LinkSetNsFd(links[i], int(namespace)))
	Must(t, host.Do(func() error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: netlab.HostInterface}})
	}))
}

const stampnicParameters = "/sys/module/stampnic/parameters/"

// SetStampnic sets one of the test driver's parameters until the test ends.
func SetStampnic(t testing.TB, name string, value int) {
	t.Helper()
	set := func(value int) { Must(t, os.WriteFile(stampnicParameters+name, []byte(strconv.Itoa(value)), 0)) }
	was := StampnicValue(t, name)
	t.Cleanup(func() { set(was) })
	set(value)
}

// StampnicValue reads one of the test driver's parameters.
func StampnicValue(t testing.TB, name string) (value int) {
	t.Helper()
	text, err := os.ReadFile(stampnicParameters + name)
	Must(t, err)
	_, err = fmt.Sscan(string(text), &value)
	Must(t, err)
	return value
}

// Siblings returns two new hosts, each with a macvlan on the prober's interface, as containers have.
func (n *Net) Siblings() *Net {
	n.t.Helper()
	var hosts [2]*netlab.Host
	var addresses [2]netip.Addr
	for end := range hosts {
		host, err := netlab.NewHost()
		Must(n.t, err)
		n.t.Cleanup(func() { _ = host.Close() })
		hosts[end], addresses[end] = host, netip.AddrFrom4([4]byte{198, 18, 8, byte(end + 1)})
		var namespace netns.NsHandle
		Must(n.t, host.Do(func() (err error) { namespace, err = netns.Get(); return err }))
		n.t.Cleanup(func() { _ = namespace.Close() })
		Must(n.t, n.Prober.Do(func() error {
			parent, err := netlink.LinkByName(netlab.HostInterface)
			if err != nil {
				return err
			}
			attrs := netlink.NewLinkAttrs()
			attrs.Name, attrs.ParentIndex, attrs.Namespace = "top0", parent.Attrs().Index, netlink.NsFd(namespace)
			return netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE})
		}))
		n.Shell(host, "ip link set top0 up")
		Must(n.t, host.Address("top0", netip.PrefixFrom(addresses[end], 24)))
	}
	network := netlab.Network{Prober: hosts[0], Reflector: hosts[1], ProberAddress: addresses[0], ReflectorAddress: addresses[1]}
	return &Net{Network: &network, t: n.t}
}
