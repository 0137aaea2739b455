package tc

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A clsact filter outlives its process. So each is named after an abstract
// socket that its owner holds: like the interface, that name belongs to the
// network namespace, and the kernel frees it however the owner dies.

const (
	namePrefix = "rawlat-"
	// ownQdisc ends the name of a filter whose qdisc some rawlat added.
	ownQdisc = "+qdisc"
	// noPacket is a protocol that no packet has.
	noPacket = unix.ETH_P_LOOP
)

type clsactFilter struct {
	link  netlink.Link
	owner io.Closer
}

func attachClsact(hook Hook, program *ebpf.Program) (io.Closer, error) {
	link, err := netlink.LinkByIndex(hook.Interface)
	if err != nil {
		return nil, err
	}
	defer lock(link)()
	ours, err := sweep(link)
	if err != nil {
		return nil, err
	}
	added, err := ensureQdisc(link, hook)
	if err != nil {
		return nil, err
	}
	filter := netlink.FilterAttrs{Parent: netlink.HANDLE_MIN_INGRESS, Protocol: unix.ETH_P_ALL, Priority: 1}
	if hook.Egress {
		filter.Parent = netlink.HANDLE_MIN_EGRESS
	}
	if hook.Last {
		filter.Priority = 0xff00
	}
	attached, err := addFilter(link, filter, program, ours || added)
	if err != nil && added {
		_ = netlink.QdiscDel(clsactOn(link))
	}
	return attached, err
}

// KeepQdisc keeps a qdisc that Attach has added from going with its filters, until the result is closed. That is nil
// if there is none. The kernel stops an interface to add or remove a qdisc, and drops what is sent meanwhile, so
// hooks that go on and off would make loss. The program never runs.
func KeepQdisc(index int, program *ebpf.Program) (io.Closer, error) {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return nil, err
	}
	defer lock(link)()
	if ours, err := sweep(link); err != nil || !ours {
		return nil, err
	}
	idle := netlink.FilterAttrs{Parent: netlink.HANDLE_MIN_INGRESS, Protocol: noPacket, Priority: 0xff80}
	return addFilter(link, idle, program, true)
}

// IsIdle reports whether KeepQdisc made a filter, which then sees no packet.
func IsIdle(filter netlink.Filter) bool { return IsOwn(filter) && filter.Attrs().Protocol == noPacket }

func addFilter(link netlink.Link, attrs netlink.FilterAttrs, program *ebpf.Program, onOwnQdisc bool) (io.Closer, error) {
	name := namePrefix + rand.Text()
	owner, err := claim(name)
	if err != nil {
		return nil, err
	}
	if onOwnQdisc {
		name += ownQdisc
	}
	attrs.LinkIndex = link.Attrs().Index
	filter := &netlink.BpfFilter{FilterAttrs: attrs, Fd: program.FD(), Name: name, DirectAction: true}
	// A priority that another kind of classifier holds is refused with EINVAL.
	for range 64 {
		if err = netlink.FilterAdd(filter); !errors.Is(err, unix.EINVAL) {
			break
		}
		filter.Priority++
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("adding a clsact filter: %w", err), owner.Close())
	}
	return &clsactFilter{link, owner}, nil
}

func (f *clsactFilter) Close() error {
	defer lock(f.link)()
	_ = f.owner.Close()
	_, err := sweep(f.link)
	return err
}

// sweep removes every rawlat filter that has no owner, and rawlat's qdisc once
// it is empty. It reports whether a qdisc of rawlat's remains.
func sweep(link netlink.Link) (ours bool, err error) {
	remaining := 0
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		filters, err := netlink.FilterList(link, parent)
		if err != nil {
			return false, fmt.Errorf("listing tc filters: %w", err)
		}
		for _, filter := range filters {
			if !IsOwn(filter) {
				remaining++
				continue
			}
			name, marked := strings.CutSuffix(filter.(*netlink.BpfFilter).Name, ownQdisc)
			ours = ours || marked
			if abandoned, err := claim(name); err != nil {
				remaining++
			} else if err := errors.Join(netlink.FilterDel(filter), abandoned.Close()); err != nil {
				return false, fmt.Errorf("removing a tc filter: %w", err)
			}
		}
	}
	if ours && remaining == 0 {
		return false, netlink.QdiscDel(clsactOn(link))
	}
	return ours, nil
}

// IsOwn reports whether Attach made a filter, in this process or another.
func IsOwn(filter netlink.Filter) bool {
	bpf, ok := filter.(*netlink.BpfFilter)
	return ok && strings.HasPrefix(bpf.Name, namePrefix)
}

func clsactOn(link netlink.Link) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

func ensureQdisc(link netlink.Link, hook Hook) (added bool, err error) {
	qdiscs, err := netlink.QdiscList(link)
	if err != nil {
		return false, err
	}
	for _, qdisc := range qdiscs {
		switch qdisc.Type() {
		case "clsact":
			return false, nil
		case "ingress":
			if hook.Egress {
				return false, ErrNoEgress
			}
			return false, nil
		}
	}
	return true, netlink.QdiscAdd(clsactOn(link))
}

func claim(name string) (io.Closer, error) { return net.ListenPacket("unixgram", "@"+name) }

// lock keeps one run from removing the qdisc under another. Anybody can take
// the name, so after a while it goes on without.
func lock(link netlink.Link) (unlock func()) {
	for range 500 {
		if held, err := claim(fmt.Sprintf("%sclsact-%d", namePrefix, link.Attrs().Index)); err == nil {
			return func() { _ = held.Close() }
		}
		time.Sleep(10 * time.Millisecond)
	}
	return func() {}
}
