package socket

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// RunsSteadily implements live.Steady.
func (*endpoint) RunsSteadily() {}

// RunsSteadily implements live.Steady.
func (*handshake) RunsSteadily() {}

// streamStart is where a steady batch began in a TCP stream. A Stamper that
// joins it midway cannot ask the kernel, whose count is moving.
type streamStart struct {
	sequence uint32
	received uint64
	turns    live.Turns
}

// runSteadily readies the endpoint for a batch whose rows are copied out while it runs.
func (e *endpoint) runSteadily(w *wire, b *probe.Batch, dropped func() uint32) {
	for _, flow := range e.all() {
		if info, err := unix.GetsockoptTCPInfo(flow.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			flow.start.Store(&streamStart{b.First, info.Bytes_received, b.Live.Turns})
		}
	}
	b.Live.Settle = func(rows record.Columns, first int, warn func(record.Code, string)) {
		if dropped() > 0 {
			warn(notice.Overflow, e.overflow(b.Role))
		}
		if w.stamps != nil {
			w.stamps.settle(rows, first, warn)
		}
	}
}

func (e *endpoint) endSteady() {
	for _, flow := range e.all() {
		flow.start.Store(nil)
	}
}

// follow turns transmit stamps off for a steady loop's bare rounds, and on again.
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
		s.lingerUntil = probe.Now() + record.Stamp(LatestStamp)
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
	s.software.next, s.hardware.next = s.sends, s.sends
	_ = sysSetOption(w.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, flags)
}

// settle does for some rows of a steady loop what finish does for a whole batch.
func (s *stamping) settle(rows record.Columns, first int, warn func(record.Code, string)) {
	offset := realtimeOffset()
	if time.Duration(offset-s.offset).Abs() > offsetTolerance {
		s.offset, s.stepped = offset, int(s.live.Begun.Load())
	}
	stepped, miscounted := first < s.stepped, first < s.spoiledUntil()
	for _, column := range rows {
		switch column.Point {
		case record.QueueOut, record.DevOut, record.NICOut:
			if miscounted {
				clear(column.Stamps)
			}
		case record.DevIn:
		default:
			continue
		}
		if column.Clock() == record.HostClock && stepped {
			clear(column.Stamps)
		} else if column.Clock() == record.HostClock {
			shift(column.Stamps, offset)
		}
	}
	for sentence, applies := range map[string]bool{warnStepped: stepped, warnMiscounted: miscounted, warnMerged: s.takeMerged()} {
		if applies && rows != nil {
			warn(notice.StampsDropped, sentence)
		}
	}
}
