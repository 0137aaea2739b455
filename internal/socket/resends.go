package socket

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// resendCounter follows how much a TCP socket has sent again. That needs no privilege, and works in a bare round.
type resendCounter struct {
	info   unix.TCPInfo
	bytes  uint64       // sent again, at the last look
	looked record.Stamp // when that was
	oldest int          // the first exchange whose message might yet be sent again
}

// resendLook is the least time between two looks, each of which takes two system calls. A retransmission by
// a timer takes longer, so a closed loop looks right after the exchange that had it.
const resendLook = record.Stamp(time.Millisecond)

// beginResends must come before the loop of a stream.
func (w *wire) beginResends() {
	sysTCPInfo(w.fd, &w.resends.info)
	w.resends.bytes = w.resends.info.Bytes_retrans
}

// countResends is called between exchanges. latest is the last whose message this end has sent.
//
//go:nosplit
func (w *wire) countResends(b *probe.Batch, latest int, now record.Stamp) {
	if w.stream && now-w.resends.looked >= resendLook {
		w.resends.looked = now
		w.lookForResends(b, latest)
	}
}

//go:nosplit
func (w *wire) lookForResends(b *probe.Batch, latest int) {
	r, size := &w.resends, len(w.packet)
	unacknowledged := (int(sysUnsent(w.fd)) + size - 1) / size
	sysTCPInfo(w.fd, &r.info)
	if more := int(r.info.Bytes_retrans - r.bytes); more > 0 && latest >= b.Warmup {
		b.Live.Resent(min(max(r.oldest, b.Warmup), latest), latest, (more+size-1)/size)
	}
	// In a rotation a flow has one exchange in each cycle, so two of its own may be nearly two cycles apart.
	if w.flows > 1 {
		unacknowledged = min(unacknowledged, 1) * (unacknowledged + 1) * w.flows
	}
	r.bytes, r.oldest = r.info.Bytes_retrans, latest+1-unacknowledged
}
