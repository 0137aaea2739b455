// Package tc attaches a BPF program to an interface's traffic control hook,
// beside whatever else is there.
package tc

import (
	"errors"
	"io"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// Hook is a place on an interface.
type Hook struct {
	Interface int
	Egress    bool
	// Last puts the program behind the others. Otherwise it goes first, where
	// no other program can keep a packet from it.
	Last bool
}

// ErrNoEgress is the error for an interface whose ingress qdisc takes the place that clsact would need.
var ErrNoEgress = errors.New("its ingress qdisc has no egress hook, and this kernel has no tcx")

// Attach uses tcx, which ends with the process, or clsact on kernels before
// 6.6. The program must return TC_ACT_UNSPEC.
func Attach(hook Hook, program *ebpf.Program) (io.Closer, error) {
	options := link.TCXOptions{
		Interface: hook.Interface, Program: program, Attach: ebpf.AttachTCXIngress, Anchor: link.Head(),
	}
	if hook.Egress {
		options.Attach = ebpf.AttachTCXEgress
	}
	if hook.Last {
		options.Anchor = link.Tail()
	}
	attached, err := link.AttachTCX(options)
	if errors.Is(err, ebpf.ErrNotSupported) {
		return attachClsact(hook, program)
	}
	return attached, err
}
