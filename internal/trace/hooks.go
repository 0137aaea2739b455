// Package trace records the TCP events of a command, or of a port, into a result
// file. Package turns, below it, makes exchanges of them.
package trace

// Handing out connections' ids takes an atomic fetch, which is in version 3 of the instruction set.
//go:generate ../../scripts/bpf2go trace -type opening -type queueing -type timing -type device_flag -type own_device_flag -type device_table -cflags -mcpu=v3

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net/netip"
	"os"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/bpf"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/internal/trace/event"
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
		return notice.Errorf(notice.Privilege,
			"trace needs root, since it can show other people's traffic: run it with sudo")
	}
	return nil
}

// hooks is the programs of bpf/trace.c.
type hooks struct {
	*bpf.Object
	links bpf.Links
	// senders is the functions to probe, on a kernel that has no better hook for the calls that send.
	senders []string
	// programs is the rest of those that every message passes, by point.
	programs [event.Points][]string
}

// load prepares the programs that suit this kernel, and attaches none.
func load(filter Filter) (*hooks, error) {
	if err := Allowed(); err != nil {
		return nil, err
	}
	if _, err := bpf.Types(); err != nil {
		return nil, err
	}
	h := &hooks{}
	h.programs[event.DevOut] = []string{"on_transmit"}
	h.programs[event.DevIn] = []string{"on_receive"}
	h.programs[event.SocketIn] = []string{"on_segment"}
	if bpf.HasTracepoint("sk_data_ready") {
		h.programs[event.SocketIn] = []string{"on_ready"}
	}
	seesReturns := bpf.HasTracepoint("sock_recv_length")
	h.programs[event.UserRecv] = []string{"on_copy"}
	if seesReturns {
		h.programs[event.Copy], h.programs[event.UserRecv] = []string{"on_copy"}, []string{"on_recv"}
	}
	spec, err := specFor(filter)
	if err == nil {
		err = spec.Variables["sees_returns"].Set(seesReturns)
	}
	if err == nil {
		h.Object, err = bpf.Load(spec)
	}
	if err != nil {
		return nil, err
	}
	if err := h.chooseSend(); err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// chooseSend finds a hook for the calls that send. Whether a kernel has fentry shows only by trying it.
func (h *hooks) chooseSend() error {
	if bpf.HasTracepoint("tcp_sendmsg_locked") {
		h.programs[event.UserSend] = []string{"on_send"}
		return nil
	}
	functions, programs := []string{"tcp_sendmsg_locked"}, []string{"on_sendmsg"}
	if bpf.HasFunction("do_tcp_sendpages") {
		functions, programs = append(functions, "do_tcp_sendpages"), append(programs, "on_sendpages")
	}
	var trial bpf.Links
	defer trial.Close()
	noEntry := trial.Trace(h.Object, programs...)
	if noEntry == nil {
		h.programs[event.UserSend] = programs
		return nil
	}
	h.senders = functions
	if noProbe := h.probeSenders(&trial); noProbe != nil {
		return fmt.Errorf("%w; a kprobe would serve instead, but %w", noEntry, noProbe)
	}
	return nil
}

func (h *hooks) probeSenders(links *bpf.Links) error {
	for _, function := range h.senders {
		program, err := h.Program("probe_send")
		if err != nil {
			return err
		}
		var probe io.Closer
		if probe, err = link.Kprobe(function, program, nil); err != nil {
			return fmt.Errorf("none can be put on %s (CONFIG_KPROBE_EVENTS): %w", function, err)
		}
		links.Add(probe.Close)
	}
	return nil
}

func specFor(filter Filter) (*ebpf.CollectionSpec, error) {
	spec, err := loadTrace()
	if err != nil {
		return nil, err
	}
	if filter.Shared {
		spec.Maps["events"].MaxEntries = sharedRing
	}
	const segmentsPerCPU, mostSegmentBits = 2048, 18
	segmentBits := uint32(min(bits.Len(uint(segmentsPerCPU*max(2, runtime.NumCPU())-1)), mostSegmentBits))
	spec.Maps["segments"].MaxEntries = 1 << segmentBits
	peers := spec.Maps["peers"]
	peers.MaxEntries = max(peers.MaxEntries, uint32(len(filter.Peers)))
	for _, peer := range filter.Peers {
		peers.Contents = append(peers.Contents, ebpf.MapKV{Key: peer.As16(), Value: uint8(1)})
	}
	own, err := bpf.Namespace()
	namespace := own
	if filter.Descendants || isHostNamespace(own) { // from there a port is followed into every container
		namespace = 0
	}
	// The offset of di, or of x0, in the kernel's struct pt_regs.
	firstArgument := map[string]uint32{"amd64": 112, "arm64": 0}[runtime.GOARCH]
	return spec, errors.Join(err,
		spec.Variables["only_port"].Set(filter.Port),
		spec.Variables["only_namespace"].Set(namespace),
		spec.Variables["own_namespace"].Set(own),
		spec.Variables["only_descendants"].Set(filter.Descendants),
		spec.Variables["only_peers"].Set(len(filter.Peers) > 0),
		spec.Variables["can_cast"].Set(bpf.HasFunction("bpf_rdonly_cast")),
		spec.Variables["segment_bits"].Set(segmentBits),
		spec.Variables["first_argument"].Set(firstArgument))
}

// isHostNamespace takes the inode of this network namespace.
func isHostNamespace(inode uint32) bool {
	// The host's namespace has a fixed inode from Linux 6.18, and the first cookie before.
	const hostInode, hostCookie = 0xeffffff9, 1
	cookie, _ := bpf.NamespaceCookie()
	return cookie == hostCookie || inode == hostInode
}

// attachToMessages attaches the programs that every message passes.
func (h *hooks) attachToMessages() error {
	for _, names := range h.programs {
		if err := h.links.Trace(h.Object, names...); err != nil {
			return err
		}
	}
	return h.probeSenders(&h.links)
}

// attachToConnections attaches those that take up connections. They come last, so that a connection is seen by all
// the programs or by none.
func (h *hooks) attachToConnections() error { return h.links.Trace(h.Object, "on_destroy", "on_state") }

// start makes all the hooks report from one moment, and returns the kernel's clock.
func (h *hooks) start() (record.Stamp, error) { return h.setRunning(1) }

// stop is the opposite of start.
func (h *hooks) stop() (record.Stamp, error) { return h.setRunning(0) }

func (h *hooks) setRunning(running uint32) (now record.Stamp, err error) {
	program, err := h.Program("read_clock")
	if err != nil {
		return now, err
	}
	_, err = program.Run(&ebpf.RunOptions{})
	err = errors.Join(err, h.Variables["running"].Set(running), h.Variables["clock"].Get(&now))
	return now, err
}

func (h *hooks) close() {
	_ = h.links.Close()
	h.Close()
}
