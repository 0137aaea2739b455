package socket

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/internal/sys/pace"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// stamping reads SO_TIMESTAMPING stamps during one batch. See the kernel's
// Documentation/networking/timestamping.rst.
type stamping struct {
	devOut, devIn []record.Stamp // on CLOCK_REALTIME until they are settled
	queueOut      []record.Stamp // likewise; nil where dev_out is sure to come
	nicOut, nicIn []record.Stamp // nil without hardware stamps

	further []*stamping // of the other flows, which fill the same columns

	software, hardware arrivals
	latch              latch
	backlog            backlog

	latest  report // of the message last received
	message message
	offset  record.Stamp // CLOCK_REALTIME less record.HostClock, before the batch

	// A send is known to the kernel by an id: its ordinal, or on a stream that of its last byte.
	exchangeOf []int32 // a ring, by ordinal
	sends      int
	unacked    uint32
	// miscounted means that the kernel gave out more ids than there were sends. Older
	// kernels spend one on a datagram that then finds no room, or an ICMP error waiting.
	miscounted bool
	merged     atomic.Bool // some message shared its stamp with a later one

	// The stamps of the exchanges before spoiled and stepped may suffer from a miscount, or a step of the clock.
	live        *live.Loop
	flags       int
	off         bool         // in a bare round
	lingerUntil record.Stamp // in a bare round, while the stamps of the round before may still come
	spoiled     atomic.Int64
	stepped     int
}

const (
	noteMerged = "TCP keeps one timestamp for messages that wait in a socket together, " +
		"so those are not split; eBPF stamps each."
	warnMiscounted = "a failed send put the kernel's transmit timestamps out of step, so those of that round were dropped"
	warnStepped    = "the system clock was stepped during a round, so that round's socket timestamps were dropped"
)

// report is what the control messages of one recvmsg say.
type report struct {
	software, hardware  record.Stamp
	id                  uint32
	queued, transmitted bool // which point of a send the stamp is of
	backlog             bool // more of the stream was waiting behind what was read
}

// stampNeeds is what an interface asks of its sockets' stamping.
type stampNeeds struct {
	// queueOut is for a driver that may give no software stamp. Some say so (mlx5 before Linux 6.16,
	// mana, vmxnet3) and some do not (bnxt_en). The stack itself stamps a packet that enters the queue.
	queueOut bool
	adapter  *stampingAdapter // with hardware stamps
}

func startStamping(w *wire, b *probe.Batch, out, in record.Direction, needs stampNeeds) (*stamping, error) {
	s := &stamping{
		devOut: b.Column(out, record.DevOut), devIn: b.Column(in, record.DevIn),
		exchangeOf: make([]int32, 2*b.Live.Rows(b.Count)), // with room to answer duplicates
		live:       &b.Live,
	}
	flags := unix.SOF_TIMESTAMPING_SOFTWARE | unix.SOF_TIMESTAMPING_RX_SOFTWARE | unix.SOF_TIMESTAMPING_TX_SOFTWARE |
		unix.SOF_TIMESTAMPING_OPT_ID | unix.SOF_TIMESTAMPING_OPT_TSONLY
	if needs.queueOut {
		s.queueOut = b.Column(out, record.QueueOut)
		flags |= unix.SOF_TIMESTAMPING_TX_SCHED
	}
	if b.Stamps == record.SourceHardware {
		s.latch.single = &needs.adapter.oneAtATime
		s.nicOut, s.nicIn = b.Column(out, record.NICOut), b.Column(in, record.NICIn)
		flags |= unix.SOF_TIMESTAMPING_RAW_HARDWARE | unix.SOF_TIMESTAMPING_RX_HARDWARE |
			unix.SOF_TIMESTAMPING_TX_HARDWARE | unix.SOF_TIMESTAMPING_OPT_TX_SWHW
	}
	s.flags = flags
	if err := s.enable(w); err != nil {
		return nil, err
	}
	// The kernel turns receive stamps on from a work queue, which a spinning thread would hold up.
	time.Sleep(2 * time.Millisecond)
	s.offset = realtimeOffset()
	return s, nil
}

func (s *stamping) enable(w *wire) error {
	if w.stream {
		if err := unix.SetsockoptInt(w.fd, unix.IPPROTO_TCP, unix.TCP_INQ, 1); err != nil {
			return fmt.Errorf("turning on socket timestamps, which for TCP need Linux 4.18: %w", err)
		}
	}
	s.drain(w) // stamps left from an earlier batch would claim this one's ids
	// TCP counts ids from the first unacknowledged byte, which must not move meanwhile.
	for settled := false; !settled; {
		s.unacked = unacknowledged(w)
		for _, value := range []int{0, s.flags} {
			if err := unix.SetsockoptInt(w.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, value); err != nil {
				return fmt.Errorf("turning on socket timestamps: %w", err)
			}
		}
		settled = s.unacked == unacknowledged(w)
	}
	return nil
}

func unacknowledged(w *wire) uint32 {
	if !w.stream {
		return 0
	}
	return sysUnsent(w.fd)
}

// stop collects the last stamps, and turns them off.
func (s *stamping) stop(w *wire) {
	s.awaitLast(w)
	_ = unix.SetsockoptInt(w.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, 0)
	if w.stream {
		_ = unix.SetsockoptInt(w.fd, unix.IPPROTO_TCP, unix.TCP_INQ, 0)
	}
}

func shift(column []record.Stamp, offset record.Stamp) {
	for i := range column {
		if column[i] != record.Missing {
			column[i] -= offset
		}
	}
}

// offsetTolerance is above the error of realtimeOffset, even on a slow clock source.
const offsetTolerance = 2 * time.Microsecond

// realtimeOffset reads CLOCK_REALTIME between two readings of the host clock
// and keeps the tightest of several tries.
func realtimeOffset() (offset record.Stamp) {
	tightest := pace.Never
	for range 64 {
		before := probe.Now()
		// time.Now reads the wall clock and then the monotonic one.
		wall := time.Now()
		after := probe.Now()
		if width := after - before; width < tightest {
			tightest, offset = width, record.Stamp(wall.UnixNano())-before-width/3
		}
	}
	return offset
}

//go:nosplit
func (s *stamping) noteSend(index int) {
	s.exchangeOf[s.sends%len(s.exchangeOf)] = int32(index)
	s.sends++
	if s.miscounted {
		s.spoiled.Store(int64(s.begun()))
	}
}

// drain empties the error queue, where transmit stamps arrive.
//
//go:nosplit
func (s *stamping) drain(w *wire) {
	for {
		_, control, errno := sysRecvmsg(w.fd, &s.message, nil, unix.MSG_ERRQUEUE)
		if errno != 0 {
			return
		}
		var sent report
		sent.decode(control)
		s.noteTransmit(w, &sent)
	}
}

//go:nosplit
func (s *stamping) noteTransmit(w *wire, sent *report) {
	// An id has 32 bits and wraps, so it is taken by how far it lies behind the latest.
	ordinal := s.sends - int(int32(uint32(s.sends)-sent.id))
	if w.stream {
		all := s.sends * len(w.packet)
		bytes := all - int(int32(uint32(all)-(sent.id+1-s.unacked)))
		if bytes%len(w.packet) != 0 {
			return
		}
		ordinal = bytes/len(w.packet) - 1
	}
	if !sent.transmitted && !sent.queued || ordinal < max(0, s.sends-len(s.exchangeOf)) {
		return
	}
	if ordinal >= s.sends {
		// An adapter's stamp may be so late that it is an earlier batch's.
		if !w.stream && sent.hardware == record.Missing {
			s.miscounted = true
			s.spoiled.Store(int64(s.begun()))
		}
		return
	}
	switch {
	case sent.queued:
	case sent.hardware == record.Missing:
		s.software.note(ordinal)
	case s.nicOut != nil:
		s.noteHardware(ordinal)
	}
	index := int(s.exchangeOf[ordinal%len(s.exchangeOf)])
	if !s.live.Holds(index) {
		return
	}
	// An adapter under a VLAN, or a bridge port on the same kernel, stamps the packet again: keep the first.
	row := s.live.Row(index)
	if sent.queued {
		if s.queueOut != nil && s.queueOut[row] == record.Missing {
			s.queueOut[row] = sent.software
		}
		return
	}
	if s.devOut[row] == record.Missing {
		s.devOut[row] = sent.software
	}
	if s.nicOut != nil && s.nicOut[row] == record.Missing {
		s.nicOut[row] = sent.hardware
	}
}

// decode reads struct scm_timestamping, struct sock_extended_err and TCP_CM_INQ.
//
//go:nosplit
func (r *report) decode(control []byte) {
	*r = report{}
	for len(control) >= unix.SizeofCmsghdr {
		length := binary.NativeEndian.Uint64(control)
		if length < unix.SizeofCmsghdr || length > uint64(len(control)) {
			return
		}
		level, kind := binary.NativeEndian.Uint32(control[8:]), binary.NativeEndian.Uint32(control[12:])
		data := control[unix.SizeofCmsghdr:length]
		switch {
		case level == unix.SOL_SOCKET && kind == unix.SCM_TIMESTAMPING && len(data) >= 48:
			r.software, r.hardware = timespec(data), timespec(data[32:])
		case level == unix.SOL_TCP && kind == unix.TCP_CM_INQ && len(data) >= 4:
			r.backlog = binary.NativeEndian.Uint32(data) > 0
		case len(data) >= 16 && (level == unix.SOL_IP && kind == unix.IP_RECVERR ||
			level == unix.SOL_IPV6 && kind == unix.IPV6_RECVERR ||
			level == unix.SOL_PACKET && kind == unix.PACKET_TX_TIMESTAMP):
			stamp, point := data[4] == unix.SO_EE_ORIGIN_TIMESTAMPING, binary.NativeEndian.Uint32(data[8:])
			r.queued, r.transmitted = stamp && point == unix.SCM_TSTAMP_SCHED, stamp && point == unix.SCM_TSTAMP_SND
			r.id = binary.NativeEndian.Uint32(data[12:])
		}
		control = control[min((length+7)&^7, uint64(len(control))):]
	}
}

//go:nosplit
func timespec(data []byte) record.Stamp {
	return record.Stamp(binary.NativeEndian.Uint64(data)*1e9 + binary.NativeEndian.Uint64(data[8:]))
}
