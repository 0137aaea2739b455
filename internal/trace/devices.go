package trace

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/rawlat/record"
)

// mostDevices is above the interfaces of a node full of containers. Later ones stay undescribed, and so unknown.
const mostDevices = 4096

// devices finds out what can hold a packet outside the stamps, on each interface as a connection first uses it.
type devices struct {
	// reach is how far out arrivals are stamped, on the interfaces where that is beyond host.AtCore.
	reach map[deviceID]host.Arrival
	known map[deviceID]*device
	// namespaces holds a file of each network namespace by its inode, as far as the last search found them.
	namespaces map[uint32]string
}

type deviceID struct {
	namespace uint32
	index     uint16
}

type device struct {
	deviceID
	// needsEdge means that software lies between its edge and host.AtCore.
	needsEdge bool
}

// find returns an interface. The first time it also describes it, unless it is gone.
func (d *devices) find(id deviceID) (found *device, described *record.Device) {
	if found = d.known[id]; found != nil {
		return found, nil
	}
	found = &device{deviceID: id}
	if len(d.known) < mostDevices {
		d.known[id] = found
		err := d.within(id.namespace, func() { described = d.inspect(found) })
		// A namespace may be gone before it is looked at. Its first interface was a loopback, and had no driver.
		if err != nil && id.index == 1 {
			described = &record.Device{Namespace: id.namespace, Index: id.index, Name: "lo"}
		}
	}
	return found, described
}

func (d *devices) inspect(found *device) *record.Device {
	links, _ := host.Links()
	i := slices.IndexFunc(links, func(link netlink.Link) bool { return uint16(link.Attrs().Index) == found.index })
	if i < 0 {
		return nil
	}
	described := &record.Device{Namespace: found.namespace, Index: found.index, Name: links[i].Attrs().Name}
	inspection := host.Inspect(netip.Addr{}, described.Name)
	holders := inspection.Outside(host.Reach{Out: host.AtDriver, In: host.AtCore})
	if at, followed := d.reach[found.deviceID]; followed {
		fewer := inspection.Outside(host.Reach{Out: host.AtDriver, In: at})
		holders, found.needsEdge = fewer, !slices.Equal(fewer, holders)
	}
	for _, holder := range host.Unstamped("", holders) {
		described.Holders = append(described.Holders, holder.Name)
	}
	return described
}

// within runs work in the network namespace with an inode.
func (d *devices) within(namespace uint32, work func()) error {
	if own, err := bpf.Namespace(); err == nil && own == namespace {
		work()
		return nil
	}
	if inodeOf(d.namespaces[namespace]) != namespace {
		d.search(namespace)
	}
	handle, err := netns.GetFromPath(d.namespaces[namespace])
	if err != nil {
		return err
	}
	defer handle.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with this
		err := netns.Set(handle)
		if entered, _ := bpf.Namespace(); err == nil && entered != namespace {
			err = errors.New("the namespace is gone")
		}
		if err == nil {
			work()
		}
		done <- err
	}()
	return <-done
}

// search looks where a namespace may be held: by a process in it, by a mount, and last of all by a descriptor.
func (d *devices) search(wanted uint32) {
	d.namespaces = map[uint32]string{}
	for _, pattern := range []string{"/proc/[0-9]*/ns/net", "/run/netns/*", "/run/docker/netns/*",
		"/proc/[0-9]*/fd/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			// Only a link's text is read, since a look at any file that some process has open might hang.
			if target, _ := os.Readlink(path); strings.HasPrefix(path, "/run/") || strings.HasPrefix(target, "net:[") {
				d.namespaces[inodeOf(path)] = path
			}
		}
		if d.namespaces[wanted] != "" {
			return
		}
	}
}

func inodeOf(path string) uint32 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return uint32(stat.Ino)
}
