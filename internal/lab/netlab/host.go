// Package netlab makes hosts and switches out of network namespaces. They have
// no names in the file system, so they vanish with the processes that use them.
package netlab

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Host is a network namespace.
type Host struct{ ns netns.NsHandle }

// NewHost makes a namespace with nothing but loopback in it.
func NewHost() (*Host, error) {
	h := &Host{}
	err := onThread(func() (err error) {
		if h.ns, err = netns.New(); err != nil {
			return fmt.Errorf("making a network namespace: %w", err)
		}
		return up("lo")
	})
	return h, err
}

// ThisHost adopts the namespace that the process was started in, which must be
// a fresh one.
func ThisHost() (*Host, error) {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return nil, err
	}
	if lo.Attrs().Flags&net.FlagUp != 0 {
		return nil, errors.New("this network namespace is in use")
	}
	ns, err := netns.Get()
	if err != nil {
		return nil, err
	}
	return &Host{ns}, up("lo")
}

// onThread lets work change its thread's namespace, and changes it back.
func onThread(work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err == nil {
			defer home.Close()
			// A thread that cannot go home stays locked, and so ends with this goroutine.
			if err = work(); netns.Set(home) == nil {
				runtime.UnlockOSThread()
			}
		}
		result <- err
	}()
	return <-result
}

// Do runs work inside the namespace. Goroutines that it starts are outside.
func (h *Host) Do(work func() error) error {
	return onThread(func() error {
		if err := netns.Set(h.ns); err != nil {
			return fmt.Errorf("entering a network namespace: %w", err)
		}
		return work()
	})
}

// Start starts a command inside the namespace.
func (h *Host) Start(cmd *exec.Cmd) error { return h.Do(cmd.Start) }

// Close lets the namespace go once nothing runs in it.
func (h *Host) Close() error { return h.ns.Close() }

// The kernel takes up to a second to notice the carrier of a veth whose two ends have the same index.
var nextIndex atomic.Int32

// Cable joins two hosts by a veth pair, and returns when it carries traffic.
func Cable(a *Host, aName string, b *Host, bName string) error {
	veth := &netlink.Veth{
		LinkAttrs: netlink.NewLinkAttrs(), PeerName: bName, PeerNamespace: netlink.NsFd(b.ns), PeerTxQLen: -1,
	}
	veth.Name, veth.Index = aName, 10_000+1000*int(nextIndex.Add(1))
	err := a.Do(func() error {
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("making a veth pair: %w", err)
		}
		return plugIn(aName)
	})
	if err != nil {
		return err
	}
	if err := b.Do(func() error { return errors.Join(plugIn(bName), awaitCarrier(bName)) }); err != nil {
		return err
	}
	return a.Do(func() error { return awaitCarrier(aName) })
}

// Bridge makes a switch of some of the host's interfaces.
func (h *Host) Bridge(name string, ports ...string) error {
	return h.Do(func() error {
		// Bridge netfilter slows only IP frames, which would flatter raw Ethernet.
		for _, table := range []string{"iptables", "ip6tables", "arptables"} {
			if err := sysctl("bridge/bridge-nf-call-"+table, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
		bridge.Name = name
		if err := netlink.LinkAdd(bridge); err != nil {
			return fmt.Errorf("making a bridge: %w", err)
		}
		for _, port := range ports {
			link, err := netlink.LinkByName(port)
			if err != nil {
				return err
			}
			if err := netlink.LinkSetMaster(link, bridge); err != nil {
				return err
			}
		}
		return up(name)
	})
}

// Address gives an interface addresses such as 198.18.0.1/24.
func (h *Host) Address(iface string, prefixes ...netip.Prefix) error {
	return h.Do(func() error {
		link, err := netlink.LinkByName(iface)
		if err != nil {
			return err
		}
		for _, prefix := range prefixes {
			address := &netlink.Addr{Flags: unix.IFA_F_NODAD, IPNet: &net.IPNet{
				IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()),
			}}
			if err := netlink.AddrAdd(link, address); err != nil {
				return fmt.Errorf("giving %s the address %s: %w", iface, prefix, err)
			}
		}
		return nil
	})
}

// Gateway sets the host's default route.
func (h *Host) Gateway(router netip.Addr) error {
	return h.Do(func() error { return netlink.RouteAdd(&netlink.Route{Gw: router.AsSlice()}) })
}

// Sysctl sets one of the host's settings, named by its path under /proc/sys/net.
func (h *Host) Sysctl(name, value string) error {
	return h.Do(func() error { return sysctl(name, value) })
}

func sysctl(name, value string) error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }

func up(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// plugIn brings up a cable's end without duplicate address detection. That would keep its link-local address
// from use for two seconds, and a router that has none cannot ask for its neighbours.
func plugIn(name string) error {
	_ = sysctl("ipv6/conf/"+name+"/accept_dad", "0") // the kernel may lack IPv6, or /proc/sys be read-only
	return up(name)
}

func awaitCarrier(name string) error {
	for range 1000 {
		link, err := netlink.LinkByName(name)
		if err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
	return fmt.Errorf("%s has no carrier", name)
}
