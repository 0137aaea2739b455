package socket

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// streamStart is where a steady batch began in a TCP stream. A Stamper that
// joins it midway cannot ask the kernel, whose count is moving.
type streamStart struct {
	sequence uint32
	received uint64
	rotation live.Rotation
}

// markStart notes where in each stream a steady batch begins, and makes room for its messages.
func (e *endpoint) markStart(b *probe.Batch) {
	for _, flow := range e.all() {
		if info, err := unix.GetsockoptTCPInfo(flow.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			flow.start.Store(&streamStart{b.First, info.Bytes_received, b.Live.Rotation})
		}
		flow.growSendBuffer()
	}
}

// growSendBuffer keeps a socket taking messages while they wait in a qdisc, or for TCP to retransmit one. The usual
// room is gone after a hundred small ones, and the rest would wait in the program, where no stamp shows what for.
// Setting the size ends TCP's own tuning of it, so a flow that also carries large messages is left alone.
func (e *endpoint) growSendBuffer() {
	const size, largest = 16 << 20, 16 << 10
	if e.spec.MaxSize <= largest && unix.SetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size) // which net.core.wmem_max caps
	}
}

func (e *endpoint) clearStart() {
	for _, flow := range e.all() {
		flow.start.Store(nil)
	}
}

// settler returns a batch's live.Loop.Settle.
func (e *endpoint) settler(w *wire, b *probe.Batch) func(record.Columns, int, *record.Notices) {
	dropped := e.countDrops()
	return func(rows record.Columns, first int, notices *record.Notices) {
		if dropped() > 0 {
			notices.Warn(notice.Overflow, e.overflow(b.Role))
		}
		if w.stream && b.Live.Window == 0 { // the last replies may have been sent again after the loop had ended
			for _, flow := range w.all() {
				flow.lookForResends(b, flow.latest)
			}
		}
		if w.stamps != nil {
			w.stamps.settle(rows, first, notices)
		}
	}
}

// follow turns transmit stamps off for a steady loop's bare periods, and on again.
// Receive stamps stay on, because the kernel takes milliseconds to start them.
//
//go:nosplit
func (s *stamping) follow(w *wire) {
	off := s.live.Window > 0 && !s.live.Stamping.Load()
	if off == s.off || w.sending() {
		return
	}
	s.off = off
	s.drain(w) // a stamp left behind would claim an id of the next count
	s.lingerUntil = record.Missing
	if off && s.owesStamps() {
		s.lingerUntil = probe.Now() + record.Stamp(latestStamp)
	}
	flags := s.flags
	if off {
		flags &^= unix.SOF_TIMESTAMPING_TX_SOFTWARE | unix.SOF_TIMESTAMPING_TX_HARDWARE | unix.SOF_TIMESTAMPING_TX_SCHED
	}
	// Datagrams are counted from 0 again when OPT_ID comes back. A stream's bytes go on being counted.
	// It stays on until then, because a stamp that comes without it has no id.
	if !off && !w.stream {
		_ = sysSetOption(w.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, flags&^unix.SOF_TIMESTAMPING_OPT_ID)
		s.sends, s.miscounted = 0, false
	}
	s.software.next, s.hardware.next, s.latch.second = s.sends, s.sends, 0
	_ = sysSetOption(w.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, flags)
}

// settle moves the software stamps of some rows to record.HostClock, and drops those that cannot be trusted.
func (s *stamping) settle(rows record.Columns, first int, notices *record.Notices) {
	// NTP slews both clocks alike, so only a step changes their offset.
	offset := realtimeOffset()
	if time.Duration(offset-s.offset).Abs() > offsetTolerance {
		s.offset, s.stepped = offset, s.begun()
	}
	stepped, miscounted, merged := first < s.stepped, first < s.spoiledUntil(), s.takeMerged()
	for _, column := range rows {
		sent := column.Point == record.QueueOut || column.Point == record.DevOut
		switch {
		case miscounted && (sent || column.Point == record.NICOut):
			clear(column.Stamps)
			notices.Warn(notice.StampsDropped, warnMiscounted)
		case !sent && column.Point != record.DevIn:
		case stepped:
			clear(column.Stamps)
			notices.Warn(notice.StampsDropped, warnStepped)
		default:
			shift(column.Stamps, (s.offset+offset)/2)
		}
		if merged && column.Point == record.DevIn {
			notices.Note(notice.StampsDropped, noteMerged)
		}
	}
}

// begun returns an exchange before which lie all that the loop has made.
//
//go:nosplit
func (s *stamping) begun() int {
	if s.live.Window == 0 {
		return len(s.devIn)
	}
	return int(s.live.Begun.Load())
}
