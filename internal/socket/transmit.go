package socket

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// arrivals follows the transmit stamps of one kind as they come back, which may be long after the send.
type arrivals struct {
	next  int // the ordinal after that of the latest send with a stamp
	count int
}

// note counts the stamp of a send, and reports whether an earlier send was passed over.
//
//go:nosplit
func (a *arrivals) note(ordinal int) (skipped bool) {
	skipped = ordinal > a.next
	a.next, a.count = max(a.next, ordinal+1), a.count+1
	return skipped
}

// latch finds out whether an adapter holds one transmit stamp at a time, as those of ixgbe and igb do. Such an
// adapter leaves a packet unstamped if the driver has not yet fetched the stamp of the one before, which it does
// from a work queue. No ioctl says so. So until it is known, at most two sends go without their stamps: if the
// second then gets none the adapter holds one, and if it does, several.
type latch struct {
	single   *atomic.Bool // the adapter's, so that what one batch learns holds for the next
	several  bool
	second   int // the ordinal after that of a send which was made while an earlier stamp was owed, or 0
	timeouts int
}

const (
	// latestStamp is how long a transmit stamp is waited for.
	latestStamp = 100 * time.Millisecond
	// carefulSends are made one stamp at a time on any adapter. A short batch could otherwise be over
	// before its second stamp.
	carefulSends = 3
)

// careful reports whether sends are to be made one stamp at a time.
//
//go:nosplit
func (s *stamping) careful() bool { return s.sends <= carefulSends || s.latch.single.Load() }

// owesHardware reports whether the next send should wait for a stamp that is still in the adapter.
// The error queue must just have been drained.
//
//go:nosplit
func (s *stamping) owesHardware() bool {
	owed := s.sends - s.hardware.next
	switch {
	case s.nicOut == nil || s.off:
		return false
	case s.careful():
		return owed > 0
	case s.latch.several || owed < 2:
		return false
	}
	s.latch.second = s.sends
	return true
}

// noteHardware counts the adapter's stamp of a send.
//
//go:nosplit
func (s *stamping) noteHardware(ordinal int) {
	if s.hardware.note(ordinal) {
		s.latch.single.Store(true)
	} else if ordinal+1 == s.latch.second {
		s.latch.several = true
	}
}

// letDriverRun is for a loop that must not wait for the stamp. The driver's work is queued on this
// very CPU, and a yield does not always hand it over: so the loop may also sleep, until a message comes.
//
//go:nosplit
func (s *stamping) letDriverRun(w *wire, sleep time.Duration) {
	if s.owesHardware() {
		sysYield()
		s.drain(w)
	}
	if sleep > 0 && s.owesHardware() {
		sysPoll(w.fd, unix.POLLIN, sleep)
		s.drain(w)
	}
}

// awaitHardware holds a closed loop's prober back, between two exchanges, until its adapter is free.
//
//go:nosplit
func (s *stamping) awaitHardware(w *wire, sent record.Stamp) {
	// Stamps that keep failing to come are being taken by another program or pair, and waiting is no use.
	if s.nicOut == nil || s.off || s.latch.timeouts > 2+s.sends/200 {
		return
	}
	for began := probe.Now(); s.owesHardware(); {
		if probe.Now()-began > record.Stamp(latestStamp) {
			s.latch.timeouts++
			return
		}
		sysPoll(w.fd, 0, longestSleep) // a stamp raises POLLERR
		s.drain(w)
	}
	if !s.careful() {
		return
	}
	// The reflector's adapter sent later and may take longer. The reflector cannot wait for it, as that would be timed.
	now := probe.Now()
	for end := now + min(2*(now-sent), record.Stamp(longestSleep)); now < end; now = probe.Now() {
		if w.blocks {
			sysPoll(-1, 0, time.Duration(end-now))
		}
	}
}

// owesStamps reports whether a stamp of the latest send is still to come. None
// is looked for from a driver that gives few software stamps or none.
//
//go:nosplit
func (s *stamping) owesStamps() bool {
	return s.software.next < s.sends && 2*s.software.count > s.sends || s.nicOut != nil && s.hardware.next < s.sends
}

// expected reports whether the error queue may hold a stamp.
//
//go:nosplit
func (s *stamping) expected() bool {
	if s.lingerUntil != record.Missing && probe.Now() > s.lingerUntil {
		s.lingerUntil = record.Missing
	}
	return !s.off || s.lingerUntil != record.Missing
}

// awaitLast collects the stamps of the last sends, which may be in a queue or in the adapter.
func (s *stamping) awaitLast(w *wire) {
	for began := time.Now(); ; time.Sleep(500 * time.Microsecond) {
		s.drain(w)
		if s.off || !s.owesStamps() {
			return
		}
		if time.Since(began) > latestStamp {
			if s.hardware.next < s.sends && s.hardware.count > 0 {
				s.latch.single.Store(true)
			}
			return
		}
	}
}
