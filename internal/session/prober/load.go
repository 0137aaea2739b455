package prober

import (
	"context"
	"net/netip"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/socket/bulk"
)

// load is the bulk TCP that runs beside the probes.
type load struct {
	sink    netip.AddrPort // on the reflector
	streams int
	running *bulk.Load // nil while there are no streams
}

func (l *load) stop() {
	if l.running != nil {
		l.running.Stop()
	}
	l.running, l.streams = nil, 0
}

// setLoad has so many streams run, and waits until they have found their pace. That may take half
// the time that is left until the given one, if that is set.
func (b *batcher) setLoad(streams int, until time.Time) (err error) {
	if streams == b.load.streams {
		return nil
	}
	b.load.stop()
	// The answer comes when the old load has left the queues, and after any outage.
	ctx := b.deadline.sending
	b.hosts.reflector.Ping(ctx)
	if streams == 0 {
		return nil
	}
	if b.load.running, err = bulk.Start(ctx, b.hosts.local.Path.Address, b.load.sink, streams); err != nil {
		return err
	}
	b.load.streams = streams
	limit := longestSlot
	if !until.IsZero() {
		limit = min(limit, time.Until(until)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if !b.load.running.RampUp(ctx) {
		b.out.next.Warn(notice.LoadRamping, "the load had not left slow start when the probes began, "+
			"so the first of them met less of it: measure for longer")
	}
	return nil
}
