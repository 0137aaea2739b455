package socket

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Any TCP stack on the way can complete a handshake, so both ends look for evidence of who did.

// markedSegment is the MSS in the prober's SYNs. It is below that of any usual link, and routers
// and NAT only ever lower one. A connection that reaches the reflector with more is a relay's own.
const markedSegment = 1200

// answerer is what one end of a handshake flow has learnt.
type answerer struct {
	info unix.TCPInfo // room for a system call, which a timed loop has not on its stack

	// On the prober:
	inspections int // left to try
	interfaces  []string
	sameKernel  bool

	// On the reflector:
	segment int // the MSS of the batch's first connection, or of the latest batch that had one
	sampled bool
}

// sample notes the MSS of the first connection that a reflector accepts in a batch.
//
//go:nosplit
func (a *answerer) sample(fd int) {
	if !a.sampled {
		sysTCPInfo(fd, &a.info)
		a.sampled, a.segment = true, int(a.info.Snd_mss) // which outlasts a reset
	}
}

// checkAnswerer follows each batch. It returns an error if its handshakes were not completed by the far end,
// since their times are then those of another path.
func (h *handshake) checkAnswerer(b *probe.Batch) error {
	if b.Role == record.Reflector {
		return h.checkCallers()
	}
	if !h.everAnswered || h.inspections == 0 || b.Stop.Load() {
		return nil
	}
	h.inspections--
	defer h.report(b)
	return h.inspect(b.Timeout)
}

// report says where the handshakes go, as far as an inspection has shown that.
func (h *handshake) report(b *probe.Batch) {
	b.Placement.Out = h.interfaces
	if h.sameKernel {
		b.Warn(notice.SameHost, "the traffic never left this host: its own kernel answered the handshakes, behind "+
			"the virtual link "+h.spec.Path.Interface)
	}
}

// checkCallers is the reflector's check. If it has accepted no connection although the prober's handshakes completed,
// something else answered them. Only the prober knows whether they did, so it ignores this error if none did.
func (h *handshake) checkCallers() error {
	if fd, errno := sysAccept(h.listener); errno == 0 { // the loop may have been stopped before its first iteration
		h.sample(fd)
		sysClose(fd)
	}
	h.sampled = false
	if h.segment == 0 || h.segment > markedSegment {
		return notice.Errorf(notice.OtherAnswerer, "something else answered the handshakes: the prober's connections "+
			"did not reach the reflector, so their times would be those of a relay or proxy on the way")
	}
	return nil
}

// inspect makes one more connection, outside the batch, and looks at it while it is open.
func (h *handshake) inspect(timeout time.Duration) error {
	fd := h.newSocket(0)
	if fd < 0 {
		return nil
	}
	defer sysClose(fd)
	if errno := sysAddress(unix.SYS_CONNECT, fd, h.to); errno != 0 && errno != unix.EINPROGRESS {
		return nil
	}
	// Within one kernel the SYN-ACK is back before connect returns.
	events := sysPoll(fd, unix.POLLOUT, 0)
	atOnce := events != 0 && passedNoRing(fd)
	for deadline := time.Now().Add(timeout); events == 0 && time.Now().Before(deadline); {
		events = sysPoll(fd, unix.POLLOUT, longestSleep)
	}
	bound, err := unix.Getsockname(fd)
	if err != nil || events == 0 || sysSocketOption(fd, unix.SO_ERROR) == uint64(unix.ECONNREFUSED) {
		return nil
	}
	local, path := addrPort(bound), h.spec.Path
	h.inspections, h.interfaces = 0, h.routedBy(local.Port())
	switch {
	case path.Loopback: // the run says so itself
	case host.EndsHere(fd):
		return notice.Errorf(notice.NeverLeft, "the probes never left this host: they are redirected, "+
			"and a program on it answered in the server's place")
	case atOnce && !path.Virtual:
		return notice.Errorf(notice.NeverLeft, "the probes never left this host: its own kernel answered them, "+
			"and no adapter received the answer")
	case atOnce:
		h.sameKernel = h.foreign // against a reflector the run says so itself
	}
	return nil
}

// routedBy names the interfaces that handshakes take. Each has a port of its own, so it tries a number of those.
func (h *handshake) routedBy(port uint16) (names []string) {
	for i := range uint16(32) {
		name := interfaceOf(h.spec, unix.IPPROTO_TCP, port^i, h.server.Port())
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
