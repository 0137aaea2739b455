// Package packets counts a job's IP traffic exactly, with an eBPF program on a cgroup made for it.
package packets

//go:generate ../../../scripts/bpf2go watch

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/record"
)

// ErrNeedsRoot is why an ordinary user cannot count packets.
var ErrNeedsRoot = notice.Errorf(notice.Privilege, "needs root; without it, watch cannot count UDP")

// Counter is a cgroup whose sockets' traffic is counted.
type Counter struct {
	objects watchObjects
	group   *os.File
	links   []io.Closer
}

// Available reports why Open would fail, as far as that can be told without making a cgroup.
func Available() error {
	c, err := load()
	if err != nil {
		return err
	}
	c.Close()
	dir, err := ownGroup()
	if err == nil && unix.Access(dir, unix.W_OK) != nil {
		return fmt.Errorf("%s is read-only", dir)
	}
	return err
}

func load() (*Counter, error) {
	if os.Geteuid() != 0 {
		return nil, ErrNeedsRoot
	}
	if _, err := ownGroup(); err != nil {
		return nil, err
	}
	namespace, err := namespaceCookie()
	if err != nil {
		return nil, fmt.Errorf("counting packets needs Linux 5.14 (SO_NETNS_COOKIE: %w)", err)
	}
	spec, err := loadWatch()
	if err == nil {
		err = spec.Variables["own_namespace"].Set(namespace)
	}
	if err != nil {
		return nil, err
	}
	c := &Counter{}
	if err := spec.LoadAndAssign(&c.objects, nil); errors.Is(err, unix.EPERM) {
		return nil, notice.Errorf(notice.Privilege,
			"the kernel refuses eBPF: this root lacks CAP_BPF or CAP_NET_ADMIN, as in a container")
	} else if err != nil {
		return nil, fmt.Errorf("loading the eBPF program: %w", err)
	}
	return c, nil
}

func namespaceCookie() (uint64, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
}

// Open makes the cgroup and attaches the program to it.
func Open() (*Counter, error) {
	c, err := load()
	if err != nil {
		return nil, err
	}
	if c.group, err = makeGroup(); err != nil {
		c.Close()
		return nil, fmt.Errorf("making a cgroup: %w", err)
	}
	for attach, program := range map[ebpf.AttachType]*ebpf.Program{
		ebpf.AttachCGroupInetSockCreate: c.objects.MarkElsewhere,
		ebpf.AttachCGroupInetEgress:     c.objects.CountOut,
		ebpf.AttachCGroupInetIngress:    c.objects.CountIn,
	} {
		// Unlike the older way to attach, a link ends with this process.
		attached, err := link.AttachRawLink(link.RawLinkOptions{Target: c.Cgroup(), Program: program, Attach: attach})
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("attaching to a cgroup: %w", err)
		}
		c.links = append(c.links, attached)
	}
	return c, nil
}

// Cgroup returns a descriptor of the cgroup in which to start the job.
func (c *Counter) Cgroup() int { return int(c.group.Fd()) }

// Name returns the last part of the cgroup's path.
func (c *Counter) Name() string { return filepath.Base(c.group.Name()) }

// Read returns the payload bytes so far, and apart from them those for which the tables had no room.
func (c *Counter) Read() (counted map[sockets.Flow]record.Volume, uncounted record.Volume, err error) {
	counted = map[sockets.Flow]record.Volume{}
	var key watchFlow
	var value watchVolume
	for _, table := range []*ebpf.Map{c.objects.Flows, c.objects.Peers} {
		entries := table.Iterate()
		for entries.Next(&key, &value) {
			flow := sockets.Flow{
				Protocol: protocolOf(key.Protocol),
				Local:    netip.AddrPortFrom(netip.AddrFrom16(key.Local).Unmap(), key.LocalPort),
				Peer:     netip.AddrPortFrom(netip.AddrFrom16(key.Peer).Unmap(), key.PeerPort),
				Device:   int(key.Ifindex),
			}
			counted[flow] = counted[flow].Plus(record.Volume{Sent: value.Sent, Received: value.Received})
		}
		if err := entries.Err(); err != nil {
			return nil, uncounted, err
		}
	}
	err = c.objects.Uncounted.Lookup(uint32(0), &value)
	return counted, record.Volume{Sent: value.Sent, Received: value.Received}, err
}

func protocolOf(number uint32) record.Protocol {
	switch number {
	case unix.IPPROTO_TCP:
		return record.ProtocolTCP
	case unix.IPPROTO_UDP:
		return record.ProtocolUDP
	}
	return record.ProtocolOther
}

// Close detaches the program and removes the cgroup.
func (c *Counter) Close() {
	for _, attached := range c.links {
		attached.Close()
	}
	if c.group != nil {
		removeGroup(c.group)
	}
	c.objects.Close()
}
