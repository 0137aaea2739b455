package breakdown

import (
	"slices"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Hop is one observed box on a series' path. Its times run from the first stamp of a
// packet in the box to the last, so they include any wait in its queues.
type Hop struct {
	Role    record.Role  `json:"host"`
	Name    string       `json:"name"`
	Address string       `json:"address"` // as given to --via
	Request *stats.Stats `json:"request_ns"`
	Reply   *stats.Stats `json:"reply_ns"`
	// Both is each exchange's two crossings together.
	Both *stats.Stats `json:"both_ns"`
	// Before is the network between the previous host or box and this one, both ways.
	// After is that from the last box to the far end. It is nil for other boxes, and where the far end has no stamps.
	Before *stats.Stats `json:"network_before_ns"`
	After  *stats.Stats `json:"network_after_ns,omitempty"`
}

// hopSamples gathers the times of one box, each of which is a sum of segments.
type hopSamples struct {
	role                                record.Role
	request, reply, both, before, after segmentSum
}

// hops gathers the boxes of one layout, in the order of the path.
type hops []*hopSamples

// newHops relies on the order of a layout's segments: outwards through the boxes, and then back.
func newHops(l *Layout) (all hops) {
	var between []int // the segments of network since the last box
	for i, segment := range l.Segments {
		k := slices.IndexFunc(all, func(h *hopSamples) bool { return h.role == segment.Host })
		switch {
		case !segment.InSwitch():
			if segment.Host == "" && segment.Component == Network {
				between = append(between, i)
			}
			continue
		case k < 0:
			k, all = len(all), append(all, &hopSamples{role: segment.Host})
			all[k].before.segments, between = between, nil
		}
		h := all[k]
		crossing := &h.request
		if l.directions[i] == record.Reply {
			crossing = &h.reply
		}
		crossing.segments, h.both.segments = append(crossing.segments, i), append(h.both.segments, i)
	}
	if len(all) > 0 {
		all[len(all)-1].after.segments = between
	}
	return all
}

func (all hops) report(u untimed) (list []Hop) {
	for _, h := range all {
		list = append(list, Hop{
			Role: h.role, Request: h.request.less(u), Reply: h.reply.less(u), Both: h.both.less(u),
			Before: h.before.less(u), After: h.after.less(u),
		})
	}
	return list
}

func (all hops) sums() (sums []*segmentSum) {
	for _, h := range all {
		sums = append(sums, &h.request, &h.reply, &h.both, &h.before, &h.after)
	}
	return sums
}
