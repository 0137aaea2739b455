package local

import (
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// addHooks says what this host's stamps of an instrumented batch cost. The first pair stands for all.
func (j *Job) addHooks(result *wire.Result) {
	result.Veth = j.host.veth()
	pair := &result.Pairs[0]
	add := func(hook record.Hook) {
		known := func(other record.Hook) bool { return other.Place == hook.Place }
		if hook.Host == j.host.Role && !slices.ContainsFunc(result.Hooks, known) {
			result.Hooks = append(result.Hooks, hook)
		}
	}
	for _, stamps := range append([]probe.Stamps{pair.Watched}, pair.Further...) {
		for _, hook := range stamps.Hooks {
			add(hook)
		}
		for _, column := range stamps.Columns {
			add(record.Hook{Place: column.Place, Before: record.Cost{Untimed: 1}, After: record.Cost{Untimed: 1}})
		}
	}
	for _, column := range pair.Own {
		add(endpointHook(column.Place))
	}
	if j.stamps.explainer.traces() && len(j.loops) > 0 {
		addRecorder(result.Hooks, j.loops[0].batch.Wait)
	}
}

// veth returns nil unless the host's one interface is a veth.
func (h *Host) veth() *wire.Veth {
	if len(h.links) != 1 || h.Path.Driver != "veth" {
		return nil
	}
	found, err := netlink.LinkByIndex(h.links[0].index)
	if err != nil {
		return nil
	}
	return &wire.Veth{Index: found.Attrs().Index, Peer: found.Attrs().ParentIndex}
}

// endpointHook returns the cost of a stamp that a layer takes itself.
func endpointHook(place record.Place) record.Hook {
	hook := record.Hook{Place: place}
	switch {
	case TimesRoundTrip(place), place.Clock() == record.NICClock:
		// The first are taken in a bare round too, and the adapter takes the second on the side.
	case place.Point == record.QueueOut, place.Point == record.DevOut:
		// The kernel makes a packet for a transmit timestamp, reads the clock, and queues the packet on the socket.
		hook.Before.Untimed, hook.After.Untimed = 1, 1
	case points.InKernel(place.Point) && place.Point != record.SocketIn:
		// A receive timestamp comes as a control message, and the transmit ones are read before the next receive.
		hook.After.Untimed = 2
	default:
		// One reading of the clock. That goes for socket_in too, which afxdp's program takes as it steers the frame.
		hook.Before.Timed, hook.After.Timed = clockReading()/2, clockReading()/2
	}
	return hook
}

// clockReading is how long it takes to read this host's clock.
var clockReading = sync.OnceValue(func() time.Duration {
	const readings = 16 // at a time, since a clock may tick more slowly than it is read
	times := make([]int64, 31)
	for i := range times {
		start, end := probe.Now(), record.Missing
		for range readings {
			end = probe.Now()
		}
		times[i] = int64(end-start) / readings
	}
	slices.Sort(times)
	return time.Duration(times[len(times)/2])
})

// The programs of --explain do not time themselves, so each run of one counts as several steps.
const (
	stepsOfRecorder = 4
	runsOfReceive   = 1 // the softirq's entry
	runsOfWakeUp    = 4 // the waking, the two ends of the interrupt that tells the CPU, and the switch
)

// addRecorder counts the programs of --explain where a message meets them.
func addRecorder(hooks []record.Hook, wait record.Wait) {
	at := func(point record.Point) int {
		return slices.IndexFunc(hooks, func(hook record.Hook) bool { return hook.Point == point })
	}
	if i := at(record.DevIn); i >= 0 {
		hooks[i].Before.Untimed += runsOfReceive * stepsOfRecorder
	}
	if i := at(record.UserRecv); i >= 0 && wait.Sleeps() {
		hooks[i].Before.Untimed += runsOfWakeUp * stepsOfRecorder
	}
}
