// Package trace records the TCP events of a command, or of a port, into a result
// file. Package turns, below it, makes exchanges of them.
package trace

// Handing out connections' ids takes an atomic fetch, which is in version 3 of the instruction set.
//go:generate ../../scripts/bpf2go trace -type opening -cflags -mcpu=v3

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Filter chooses the connections that meet all its conditions.
type Filter struct {
	Port uint16 // at either end; 0 for any
	// Descendants chooses the sockets of the processes that this one starts from now on.
	Descendants bool
	Peers       []netip.Addr
	// Shared keeps the kernel's buffer small, for one trace of many on a host.
	Shared bool
	// Explain also records what holds up the threads that use those connections.
	Explain bool
}

const sharedRing = 8 << 20

// Allowed says why this process may not trace.
func Allowed() error {
	// Go finds no auxiliary vector when the loader has scrubbed a raised program's environment.
	if vector, _ := unix.Auxv(); privilege.Raised() || len(vector) == 0 {
		return notice.Errorf(notice.Privilege, "a copy of rawlat with capabilities from setcap does not trace, "+
			"since that shows other people's traffic: run a plain copy as root")
	}
	if os.Geteuid() != 0 {
		return notice.Errorf(notice.Privilege, "trace needs root, since it can show other people's traffic: run it with sudo")
	}
	return nil
}

// hooks is the programs of bpf/trace.c, attached.
type hooks struct {
	*ebpf.Collection
	links []link.Link
}

// programsFor lists the programs that suit a kernel. Those that take up
// connections come last, so that a connection is seen by all or by none.
func programsFor(kernel *btf.Spec) []string {
	has := func(name string) bool {
		_, err := kernel.AnyTypesByName(name)
		return err == nil
	}
	either := func(tracepoint, program, otherwise string) string {
		if has("btf_trace_" + tracepoint) {
			return program
		}
		return otherwise
	}
	names := []string{"on_transmit", "on_receive",
		either("tcp_sendmsg_locked", "on_send", "on_sendmsg"), either("sock_recv_length", "on_recv", "on_copy")}
	if has("tcp_sendpage") { // the way of sendfile before Linux 6.5
		names = append(names, "on_sendpage")
	}
	return append(names, either("sk_data_ready", "on_ready", "on_segment"), "on_state")
}

func attach(filter Filter) (*hooks, error) {
	if err := Allowed(); err != nil {
		return nil, err
	}
	types := btf.NewCache()
	kernel, err := types.Kernel()
	if err != nil {
		return nil, fmt.Errorf("trace needs a kernel with BTF (CONFIG_DEBUG_INFO_BTF): %w", err)
	}
	names := programsFor(kernel)
	spec, err := specFor(filter, names)
	if err != nil {
		return nil, err
	}
	h := &hooks{}
	h.Collection, err = ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: types})
	if errors.Is(err, unix.EPERM) {
		return nil, notice.Errorf(notice.Privilege, "the kernel refuses eBPF: this root lacks CAP_BPF or CAP_PERFMON, "+
			"as in a container; trace from the host, with --port")
	} else if err != nil {
		return nil, fmt.Errorf("trace needs Linux 6.1 or later: %w", err)
	}
	for _, name := range names {
		attached, err := link.AttachTracing(link.TracingOptions{Program: h.Programs[name]})
		if err != nil {
			h.close()
			return nil, fmt.Errorf("this kernel does not let trace attach to %s: %w", spec.Programs[name].AttachTo, err)
		}
		h.links = append(h.links, attached)
	}
	return h, nil
}

func specFor(filter Filter, programs []string) (*ebpf.CollectionSpec, error) {
	spec, err := loadTrace()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool {
		return name != "read_clock" && !slices.Contains(programs, name)
	})
	if filter.Shared {
		spec.Maps["events"].MaxEntries = sharedRing
	}
	peers := spec.Maps["peers"]
	peers.MaxEntries = max(peers.MaxEntries, uint32(len(filter.Peers)))
	for _, peer := range filter.Peers {
		peers.Contents = append(peers.Contents, ebpf.MapKV{Key: peer.As16(), Value: uint8(1)})
	}
	var namespace uint32
	if !filter.Descendants {
		namespace, err = confiningNamespace()
	}
	return spec, errors.Join(err,
		spec.Variables["only_port"].Set(filter.Port),
		spec.Variables["only_namespace"].Set(namespace),
		spec.Variables["only_descendants"].Set(filter.Descendants),
		spec.Variables["only_peers"].Set(len(filter.Peers) > 0))
}

// confiningNamespace returns the inode of this network namespace, or 0 for the
// host's own: from there a port is followed into every container.
func confiningNamespace() (uint32, error) {
	// The host's namespace has a fixed inode from Linux 6.18, and the first cookie before.
	const hostInode, hostCookie = 0xeffffff9, 1
	var stat unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &stat); err != nil {
		return 0, fmt.Errorf("finding the network namespace: %w", err)
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if cookie, _ := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE); cookie == hostCookie || stat.Ino == hostInode {
		return 0, nil
	}
	return uint32(stat.Ino), nil
}

// setRunning starts or stops all the hooks at one moment, and returns the kernel's clock.
func (h *hooks) setRunning(running uint32) (now record.Stamp, err error) {
	_, err = h.Programs["read_clock"].Run(&ebpf.RunOptions{})
	err = errors.Join(err, h.Variables["running"].Set(running), h.Variables["clock"].Get(&now))
	return now, err
}

func (h *hooks) close() {
	for _, attached := range h.links {
		_ = attached.Close()
	}
	h.Close()
}
