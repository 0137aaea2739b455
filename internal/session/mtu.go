package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// sizeTrials finds out which sizes of a flow set get replies.
type sizeTrials struct {
	*session
	set       *flowSet
	roundTrip time.Duration // of the largest message that has passed
	err       error         // the first that was no silence; it spoils every later trial
}

// explainSilence tests whether a size gets no reply because it is too large for the
// path. If so it returns an error that says what does pass, and otherwise silence.
func (s *session) explainSilence(ctx context.Context, l *flowSet, size record.Size, silence error) error {
	small, packet := l.traits.MinSize, min(size, l.traits.PacketSize)
	// An RDMA flow does not outlive a lost message, and its MTU is agreed between the ends.
	if size <= small || packet <= small || s.reflector == nil || l.traits.Transport == record.OverRDMA {
		return silence
	}
	t := &sizeTrials{session: s, set: l, roundTrip: s.controlRoundTrip()}
	if !t.passes(ctx, small) {
		return silence
	}
	found := fmt.Sprintf("it gets no reply at %s bytes", units.Size(size))
	if t.passes(ctx, packet) {
		switch {
		case packet == size:
			return fmt.Errorf("%w at %s bytes at first, though a later trial got one: run it again", probe.ErrSilent, units.Size(size))
		case l.traits.Transport == record.OverUDP && !t.passes(ctx, packet+1) && t.passes(ctx, packet):
			return notice.Errorf(notice.MTU, "%s, as the path drops IP fragments: %d bytes pass, which fill the MTU of %d",
				found, packet, packet+l.traits.Headers)
		}
		return fmt.Errorf("%w at %s bytes, though %d bytes pass, which fill a packet", probe.ErrSilent, units.Size(size), packet)
	}
	largest := t.largest(ctx, small, packet)
	// Loss or an outage would have misled the search, and would not draw the same line twice.
	if t.passes(ctx, largest+1) || !t.passes(ctx, largest) {
		return fmt.Errorf("%w at %s bytes, and only at times at smaller sizes", probe.ErrSilent, units.Size(size))
	}
	s.pathMTU = largest + l.traits.Headers
	mtu := fmt.Sprint(int(s.pathMTU))
	if s.pathMTU%10 == vlanTag {
		mtu = fmt.Sprintf("%d (%d with the room for a VLAN tag)", s.pathMTU-vlanTag, s.pathMTU)
	}
	return notice.Errorf(notice.MTU, "%s: %d bytes pass and %d do not, so the path's MTU is %s, under the hosts' own: "+
		"raise it on the port in between, or lower the hosts'", found, largest, largest+1, mtu)
}

// vlanTag is the four bytes by which most ports let a frame exceed their MTU.
const vlanTag = 4

// largest bisects between a size that passes and one that does not. It starts with what an earlier layer has found.
func (t *sizeTrials) largest(ctx context.Context, good, bad record.Size) record.Size {
	known := t.pathMTU - t.set.traits.Headers
	for bad-good > 1 && t.err == nil {
		size := (good + bad) / 2
		if guess := max(known, good+1); guess <= known+1 && guess < bad {
			size = guess
		}
		if t.passes(ctx, size) {
			good = size
		} else {
			bad = size
		}
	}
	return good
}

func (t *sizeTrials) passes(ctx context.Context, size record.Size) bool {
	r := t.seriesAt(t.set, size)[0]
	r.Conditions = record.Conditions{}
	if t.err = cmp.Or(t.err, context.Cause(ctx)); t.err == nil && t.set.stale {
		// A stream is stuck behind a message that does not fit.
		t.releaseFlows(ctx, t.set)
		t.err, t.set.stale = t.openFlows(ctx, t.set), false
	}
	if t.err != nil {
		return false
	}
	// That allows for the message at 1 Mbit/s, each way.
	timeout := 30*time.Millisecond + 2*t.roundTrip + time.Duration(size)*16*time.Microsecond
	batch, err := t.measure(r, shape{count: 4, timeout: timeout / 2, patience: 50*time.Millisecond + timeout})
	if !errors.Is(err, probe.ErrSilent) {
		t.err = err
	}
	times := roundTrips(batch)
	if len(times) > 0 {
		t.roundTrip = times[len(times)-1]
	}
	return len(times) > 0
}
