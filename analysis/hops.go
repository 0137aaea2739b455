package analysis

import (
	"slices"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Hop is one observed box on a series' path. Its times run from the first stamp of a
// packet in the box to the last, so they include any wait in its queues.
type Hop struct {
	Role    record.Role `json:"host"`
	Name    string      `json:"name"`
	Address string      `json:"address"` // as given to --via
	Request *Stats      `json:"request_ns"`
	Reply   *Stats      `json:"reply_ns"`
	// Both is each exchange's two crossings together.
	Both *Stats `json:"both_ns"`
	// Before is the network between the previous host or box and this one, both ways.
	// After is that from the last box to the far end. It is nil for other boxes, and where the far end has no stamps.
	Before *Stats `json:"network_before_ns"`
	After  *Stats `json:"network_after_ns,omitempty"`
}

// hopSamples gathers the times of one box, each of which is a sum of segments.
type hopSamples struct {
	role                                record.Role
	request, reply, both, before, after segmentSum
}

type segmentSum struct {
	segments []int
	sample
}

// hops gathers the boxes of one layout, in the order of the path.
type hops []*hopSamples

// newHops relies on the order of a layout's segments: outwards through the boxes, and then back.
func newHops(l *layout) (all hops) {
	var between []int // the segments of network since the last box
	for i, segment := range l.segments {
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

func (h *hopSamples) sums() [5]*segmentSum {
	return [...]*segmentSum{&h.request, &h.reply, &h.both, &h.before, &h.after}
}

// add takes the segments of one exchange.
func (all hops) add(values []int64) {
	for _, h := range all {
		for _, sum := range h.sums() {
			var total int64
			for _, i := range sum.segments {
				total += values[i]
			}
			if sum.segments != nil {
				sum.add(total)
			}
		}
	}
}

func (all hops) endRound(offset time.Duration) {
	for _, h := range all {
		for _, sum := range h.sums() {
			sum.endRound(offset)
		}
	}
}

func (all hops) report() (list []Hop) {
	for _, h := range all {
		list = append(list, Hop{
			Role: h.role, Request: h.request.stats(), Reply: h.reply.stats(), Both: h.both.stats(),
			Before: h.before.stats(), After: h.after.stats(),
		})
	}
	return list
}

// nameHops fills in what the header knows of each box, and doubts a sum that lacks a box of the series' path.
func (s *Summary) nameHops() {
	for _, series := range s.Series {
		for i := range series.Hops {
			hop := &series.Hops[i]
			hop.Name, hop.Address = s.boxNames(hop.Role)
		}
		if len(series.Hops) == 0 || len(series.Paths) == 0 {
			continue
		}
		for _, stop := range series.Paths[0].Stops {
			if stop.Host.Observes() && !slices.ContainsFunc(series.Hops, func(h Hop) bool { return h.Role == stop.Host }) {
				_, address := s.boxNames(stop.Host)
				series.Doubts = addDoubts(series.Doubts, record.Doubt{
					Code: notice.BoxMissing, Under: record.Switch, Text: "switch lacks any time in " + address,
				})
			}
		}
	}
}

// boxNames returns a box's host name, and what --via called it.
func (s *Summary) boxNames(role record.Role) (name, address string) {
	host := s.Header.Host(role)
	if host == nil {
		return string(role), string(role)
	}
	if host.Via != "" {
		return host.Name, host.Via
	}
	// The first release kept the address only in the command, whose last --via counted.
	address = host.Name
	for i, word := range s.Header.Command {
		if value, found := strings.CutPrefix(word, "--via="); found {
			address = value
		} else if i > 0 && s.Header.Command[i-1] == "--via" {
			address = word
		}
	}
	return host.Name, address
}

// HopDifference is how both crossings of the box at one place of the path differ.
type HopDifference struct {
	// AddressA and AddressB name the box on each side, which need not be the same one.
	AddressA string `json:"address_a"`
	AddressB string `json:"address_b"`
	Difference
}

// boxCounts returns the distinct numbers of boxes that the runs observed, leaving out none at all.
func (p pair) boxCounts() (counts []int) {
	for _, series := range slices.Concat(p.a, p.b) {
		if n := len(series.Hops); n > 0 && !slices.Contains(counts, n) {
			counts = append(counts, n)
		}
	}
	return counts
}

// compareBoxes compares the time in the boxes, where every run that observed any observed as many.
// Otherwise a box that only one side observed would pass for a change.
func (p pair) compareBoxes(d *SeriesDifference, detail func(figure) *Difference) {
	counts := p.boxCounts()
	if len(counts) != 1 {
		return
	}
	if d.Switch = detail(func(s *Series) Estimate { return s.Switch.At(P50) }); d.Switch == nil || counts[0] == 1 {
		return
	}
	observed := func(s *Series) bool { return len(s.Hops) > 0 }
	a, b := p.a[slices.IndexFunc(p.a, observed)], p.b[slices.IndexFunc(p.b, observed)]
	for i := range counts[0] {
		change := detail(func(s *Series) Estimate {
			if !observed(s) {
				return (*Stats)(nil).At(P50)
			}
			return s.Hops[i].Both.At(P50)
		})
		if change != nil {
			d.Hops = append(d.Hops, HopDifference{a.Hops[i].Address, b.Hops[i].Address, *change})
		}
	}
}

func (c *Comparison) warnOfUnlikeBoxes(pairs []pair) {
	var names []string
	for _, p := range pairs {
		if len(p.boxCounts()) > 1 {
			names = append(names, p.b[0].Name)
		}
	}
	if names != nil {
		c.Warnf(notice.UnlikeBoxes, "%s: the runs observed different numbers of boxes, so switch is not compared, "+
			"and network includes the cost of each one's hooks; give every run the same --via", listNames(names))
	}
}
