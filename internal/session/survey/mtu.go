package survey

import (
	"fmt"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// MTU looks for the largest packet that a path carries. It remembers what one layer has found, for the next.
type MTU struct {
	found record.Size // headers included; 0 until a larger one has failed to pass
}

// vlanTag is the four bytes by which most ports let a frame exceed their MTU.
const vlanTag = 4

// Explain tests whether messages of some size get no reply because they are too large for the path. passes tries
// a size. It returns an error that says what does pass, or nil if size has nothing to do with the silence.
func (m *MTU) Explain(size record.Size, flow probe.Traits, passes func(record.Size) bool) error {
	small, packet := flow.MinSize, min(size, flow.PacketSize)
	// An RDMA flow does not outlive a lost message, and its MTU is agreed between the ends.
	if packet <= small || flow.Transport == record.OverRDMA || !passes(small) {
		return nil
	}
	asked := units.Size(size)
	if passes(packet) {
		switch {
		case packet == size:
			return fmt.Errorf("%w at %s bytes at first, though a later trial got one: run it again", probe.ErrSilent, asked)
		case flow.Transport == record.OverUDP && !passes(packet+1) && passes(packet):
			return notice.Errorf(notice.MTU, "it gets no reply at %s bytes, as the path drops IP fragments: "+
				"%d bytes pass, which fill the MTU of %d", asked, packet, packet+flow.Headers)
		}
		return fmt.Errorf("%w at %s bytes, though %d bytes pass, which fill a packet", probe.ErrSilent, asked, packet)
	}
	largest := bisect(small, packet, m.found-flow.Headers, passes)
	// Loss or an outage would have misled the search, and would not draw the same line twice.
	if passes(largest+1) || !passes(largest) {
		return fmt.Errorf("%w at %s bytes, and only at times at smaller sizes", probe.ErrSilent, asked)
	}
	m.found = largest + flow.Headers
	mtu := fmt.Sprint(int(m.found))
	if m.found%10 == vlanTag {
		mtu = fmt.Sprintf("%d (%d with the room for a VLAN tag)", m.found-vlanTag, m.found)
	}
	return notice.Errorf(notice.MTU, "it gets no reply at %s bytes: %d bytes pass and %d do not, "+
		"so the path's MTU is %s, under the hosts' own: raise it on the port in between, or lower the hosts'",
		asked, largest, largest+1, mtu)
}

// bisect returns the largest size that passes, between one that does and one that does not.
// It first tries a guess and the size after it.
func bisect(good, bad, guess record.Size, passes func(record.Size) bool) record.Size {
	for bad-good > 1 {
		size := (good + bad) / 2
		if near := max(guess, good+1); near <= guess+1 && near < bad {
			size = near
		}
		if passes(size) {
			good = size
		} else {
			bad = size
		}
	}
	return good
}
