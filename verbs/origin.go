package verbs

import (
	"sync/atomic"

	"github.com/rawlat/rawlat/internal/rdma/roce"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// numbers is how a connection will number the packets of some exchange.
type numbers struct {
	sequence      uint32 // the exchange's own
	send, receive roce.PSN
}

// origin holds the numbers with which a steady batch began, while it runs. A Stamper that joins it midway
// cannot be told the connection's own, which are moving.
type origin struct{ atomic.Pointer[numbers] }

// mark notes the numbers of a batch's first exchange if it is steady, until unmark is called.
func (o *origin) mark(b *probe.Batch, send, receive roce.PSN) (unmark func()) {
	if b.Live.Window > 0 {
		o.Store(&numbers{b.First, send, receive})
	}
	return func() { o.Store(nil) }
}

// of returns the numbers of a batch's first exchange. It calls next for them unless a steady batch is running,
// whose messages are one packet each if they are watched.
func (o *origin) of(b *probe.Batch, next func() (send, receive roce.PSN)) (send, receive roce.PSN) {
	began := o.Load()
	if began == nil {
		return next()
	}
	since := int(b.First - began.sequence)
	return began.send.Add(since), began.receive.Add(since)
}
