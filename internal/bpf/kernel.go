package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// Types returns the running kernel's description of its types, functions and tracepoints.
func Types() (*btf.Spec, error) {
	kernel, err := types.Kernel()
	if errors.Is(err, ebpf.ErrNotSupported) {
		return nil, errors.New("this kernel does not describe its types in /sys/kernel/btf/vmlinux: " +
			"mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF")
	} else if err != nil {
		return nil, explain(fmt.Errorf("reading the kernel's BTF: %w", err), nil, nil)
	}
	return kernel, nil
}

// HasFunction reports whether the kernel itself, without its modules, has a function.
func HasFunction(name string) bool {
	kernel, err := Types()
	if err == nil {
		_, err = kernel.AnyTypesByName(name)
	}
	return err == nil
}

// HasTracepoint reports whether the kernel itself, without its modules, has a tracepoint.
func HasTracepoint(name string) bool { return HasFunction("btf_trace_" + name) }

// Namespace returns the inode of the calling thread's network namespace, by which programs know it.
func Namespace() (uint32, error) {
	var stat unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &stat); err != nil {
		return 0, fmt.Errorf("finding the network namespace: %w", err)
	}
	return uint32(stat.Ino), nil
}

// NamespaceCookie returns what bpf_get_netns_cookie gives for the calling thread's network namespace.
func NamespaceCookie() (uint64, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, explain(err, nil, nil)
	}
	defer unix.Close(fd)
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, fmt.Errorf("this kernel lacks SO_NETNS_COOKIE (%w): use a newer one", err)
	}
	return cookie, nil
}
