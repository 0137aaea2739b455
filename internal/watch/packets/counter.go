// Package packets counts a job's IP traffic exactly, with an eBPF program on a cgroup made for it.
package packets

//go:generate ../../../scripts/bpf2go watch

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/record"
)

// ErrNeedsRoot is why an ordinary user cannot count packets.
var ErrNeedsRoot = notice.Errorf(notice.Privilege, "needs root; without it, watch cannot count UDP")

// Counter is a cgroup whose sockets' traffic is counted.
type Counter struct {
	object *bpf.Object
	group  *os.File
	links  bpf.Links
}

var programs = []string{"mark_elsewhere", "count_out", "count_in"}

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
	namespace, err := bpf.NamespaceCookie()
	if err != nil {
		return nil, err
	}
	spec, err := loadWatch()
	if err == nil {
		err = spec.Variables["own_namespace"].Set(namespace)
	}
	if err != nil {
		return nil, err
	}
	c := &Counter{}
	if c.object, err = bpf.Load(spec); err != nil {
		return nil, err
	}
	if err := c.object.Prepare(programs...); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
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
	if err := c.links.Cgroup(c.object, c.group, programs...); err != nil {
		c.Close()
		return nil, fmt.Errorf("attaching to a cgroup: %w", err)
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
	for _, table := range []string{"flows", "peers"} {
		entries := c.object.Maps[table].Iterate()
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
	err = c.object.Maps["uncounted"].Lookup(uint32(0), &value)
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
	_ = c.links.Close()
	if c.group != nil {
		removeGroup(c.group)
	}
	c.object.Close()
}
