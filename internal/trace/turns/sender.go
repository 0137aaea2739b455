package turns

import (
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file finds out why the bytes of a run did not all leave at once. Each gap before a segment goes to
// what the socket's signs show at its two ends. A gap with no such sign is the link's rate, or TCP's probing of that.

// hold is a reason for which bytes wait to leave.
type hold uint8

const (
	byNagle hold = iota
	byWindow
	byBuffer
	byPause // the program has not written them yet
	byLoss  // they wait for a retransmission
	holdKinds
)

// sender is what is known of the outgoing run under way.
type sender struct {
	sends    int
	lastSend int64
	read     int64 // of the incoming stream, at the latest send
	// premature means that the bytes so far have turned out to be no reply.
	premature bool

	// waitingSince is from when the next segment could have left. behindOthers means that it was written
	// while earlier ones were not acknowledged.
	waitingSince record.Stamp
	behindOthers bool
	signs        event.Signs   // of the latest segment
	pause        time.Duration // before the next was written
	// windowed counts down the segments since the window was last full. A send buffer that fills meanwhile does so
	// because of the window.
	windowed int

	// A segment passes a bond, bridge, VLAN or tunnel, and then the device under it, whose stamp is the one wanted.
	upperDevice uint16
	resending   bool
}

// call takes a send that begins at an offset. backlog means that earlier bytes have still to leave.
func (s *sender) call(e *event.Event, offset int64, backlog bool) {
	s.sends, s.lastSend = s.sends+1, offset
	switch {
	case s.waitingSince == record.Missing:
		s.waitingSince, s.behindOthers = e.At, e.Signs.Has(event.Unacknowledged)
	// A call that has waited for room goes on as if it were a new one.
	case !backlog && !s.signs.Has(event.BufferFull):
		s.pause = between(s.waitingSince, e.At)
		s.waitingSince, s.behindOthers = e.At, e.Signs.Has(event.Unacknowledged)
	}
}

// retry takes a send that begins where the one before did. If that was a while ago, it had found no room.
func (s *sender) retry(e *event.Event) {
	if s.waitingSince != record.Missing && between(s.waitingSince, e.At) > longWait {
		s.signs |= event.BufferFull
	}
}

// depart takes a segment with new bytes.
func (s *sender) depart(t *turn, e *event.Event, bytes span) {
	pause := s.pause
	s.pause = 0
	if t.end == server && isLateGoodbye(bytes.size(), pause) {
		return
	}
	t.held[byPause] += pause
	isFirst := t.devOut == record.Missing && bytes.contains(t.out().start)
	if why, known := s.holder(e); known {
		waited := between(s.waitingSince, e.At)
		t.held[why] += waited
		if isFirst {
			t.heldFirst = waited
		}
	}
	if isFirst {
		t.devOut, t.outDevice = e.At, e.Device
	}
	t.lastOut = e.At
	t.opening.noteDeparture(bytes, e.At)
	s.waitingSince, s.behindOthers, s.signs, s.upperDevice, s.resending = e.At, false, e.Signs, e.Device, false
	s.windowed--
	if e.Signs.Has(event.WindowFull) {
		const remembered = 4
		s.windowed = remembered
	}
}

func (s *sender) holder(e *event.Event) (why hold, known bool) {
	// Behind a slow link the window is full too, but a larger one would only make the queue longer.
	idlePath := e.Signs.Has(event.NoBacklog)
	switch {
	case idlePath && (s.signs.Has(event.WindowFull) || s.signs.Has(event.BufferFull) && s.windowed > 0):
		return byWindow, true
	case s.behindOthers && e.Signs.Has(event.Nagle):
		return byNagle, true
	case idlePath && s.signs.Has(event.BufferFull):
		return byBuffer, true
	}
	return 0, false
}

// repeat takes a segment whose bytes have been seen before. newest means that it ends where the latest one did.
func (s *sender) repeat(t *turn, e *event.Event, bytes span, newest bool) {
	if e.Device == s.upperDevice {
		t.held[byLoss] += between(s.waitingSince, e.At)
		t.resent, s.waitingSince, s.resending = e.At, e.At, true
		return
	}
	if bytes.contains(t.out().start) && t.resent == record.Missing {
		t.devOut, t.outDevice = e.At, e.Device
	}
	if newest && !s.resending {
		t.lastOut = e.At
		t.opening.noteLowerDevice(e.At)
	}
}

// await takes the gap between two arrivals of a run, as far as the receiver can tell its cause.
func (t *turn) await(before *receiver, e *event.Event) {
	gap := between(before.last().lastIn, e.FirstIn)
	switch {
	case before.signs.Has(event.WindowFull):
		t.awaited[byWindow] += gap
	case e.Signs.Has(event.AfterDelayedACK):
		t.awaited[byNagle] += gap
	}
}

// holdsOf returns what held up a message, by the word of its sender or else its receiver. Either may be nil.
func holdsOf(from, to *turn) (held [holdKinds]time.Duration) {
	if from == nil {
		return to.awaited
	}
	held = from.held
	// A receiver that has no room left knows that the sender waits, whatever the path's queue, unless that had
	// nothing to send.
	if to != nil {
		held[byWindow] = max(held[byWindow], to.awaited[byWindow]-held[byPause])
	}
	return held
}
