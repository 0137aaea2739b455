package watch

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/watch/procs"
	"github.com/rawlat/rawlat/internal/watch/rdma"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Meter gathers the evidence that Run does, for stretches in the life of a child that is idle between them.
// It looks only before and after a stretch, and attaches nothing, so the stretch can be timed.
type Meter struct {
	tree *procs.Tree
}

// NewMeter must be called before the child is started.
func NewMeter() *Meter { return &Meter{procs.New()} }

// During returns where the child's bytes went while work ran.
func (m *Meter) During(work func()) (seen record.Watch) {
	w := &watcher{tree: m.tree, kinds: map[procs.SocketKind]bool{}, bypass: map[string]bool{}}
	open := w.tree.Poll(time.Now())
	if len(open.Devices) > 0 {
		time.Sleep(rdma.CounterLifespan) // or a cached count might leave earlier traffic to this stretch
	}
	w.devices, w.network = rdma.Open(), openNetwork()
	before, _ := w.look(open, time.Now())

	work()

	// The tracker would rest between two looks that are so close.
	after, err := w.look(w.tree.Poll(time.Now()), time.Now().Add(time.Hour))
	w.ledger = &sockets.Ledger{}
	if err != nil {
		w.ledger.Incomplete = "socket diagnostics failed (" + err.Error() + ")"
	}
	usages := after.Since(before)
	links := w.network.finish()
	devices, overRDMA := w.devices.Finish()
	seen.Links, seen.Transfers = slices.Concat(links, devices), w.countedSockets(usages)
	seen.Transfers = slices.Concat(seen.Transfers, w.blindSpots(&seen, usages), overRDMA)
	w.describe(&seen)
	return seen
}

// look counts this process's queue pairs as the child's. They rest while the child
// works, so they do not make a device's counters anyone else's.
func (w *watcher) look(open procs.Open, now time.Time) (sockets.Held, error) {
	w.note(open, func(id int) bool { return w.tree.Has(id) || procs.IsOwnThread(id) }, now)
	return sockets.ReadHeld(open)
}
