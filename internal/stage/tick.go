package stage

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// tick is a sample, with what the analysis has found out about it.
type tick struct {
	record.Sample
	receives bool          // its CPU receives the probes, or the host does not know which do
	period   time.Duration // of its timer
	weight   float64       // the time that it stands for: the mean between two samples of its CPU
	// halted is when the CPU stopped for it. In a virtual machine that is many microseconds before At.
	halted record.Stamp
	chain  chain
	doing  doing
	// carries is set for a softirq that is known to be at work on a request, or on a reply.
	carries record.Direction
}

// hostTicks is one host's samples of one batch, in order of time.
type hostTicks struct {
	*record.Samples
	all    []*tick
	byPair map[int][]*tick // those of the measuring threads
}

func (d *Dictionary) ticksOf(coded *record.Samples, receiving []int) (*hostTicks, error) {
	samples, err := coded.Decode()
	h := &hostTicks{Samples: coded, byPair: map[int][]*tick{}}
	receives := map[int]bool{}
	for _, cpu := range receiving {
		receives[cpu] = true
	}
	rates := map[int]float64{}
	for _, timer := range coded.Timers {
		rates[timer.CPU] += 1 / float64(timer.Period)
	}
	chains := map[*record.Call]chain{}
	for _, sample := range samples {
		if _, known := chains[sample.Call]; !known {
			chains[sample.Call] = d.chainOf(sample.Call)
		}
		c := chains[sample.Call]
		timer := coded.Timers[sample.Timer]
		t := &tick{
			Sample: sample, receives: len(receiving) == 0 || receives[timer.CPU],
			period: timer.Period, weight: 1 / rates[timer.CPU],
			halted: sample.At, chain: c, doing: c.doing(),
		}
		h.all = append(h.all, t)
		if t.Pair != record.NoPair {
			h.byPair[t.Pair] = append(h.byPair[t.Pair], t)
		}
	}
	return h, err
}

// markDirections is for hosts that share a kernel, where a send call carries its own message all the way.
// The prober's samples span whole exchanges, and tell which of the other hosts' are of its threads.
func markDirections(hosts map[record.Role]*hostTicks) {
	ofProber := map[record.Stamp]bool{}
	if prober := hosts[record.Prober]; prober != nil {
		for _, t := range prober.all {
			ofProber[t.At] = t.Pair != record.NoPair
		}
	}
	for role, host := range hosts {
		for _, t := range host.all {
			switch probers, known := ofProber[t.At]; {
			case t.doing&(inSoftirq|sending) != inSoftirq|sending:
			case probers:
				t.carries = record.Request
			case known, role == record.Reflector && t.Pair != record.NoPair:
				t.carries = record.Reply
			}
		}
	}
}

// rate returns the samples that a CPU gets in a nanosecond.
func (h *hostTicks) rate() (rate float64) {
	for _, timer := range h.Timers {
		rate += 1 / float64(timer.Period)
	}
	return rate / float64(len(list.Keys(h.Timers, func(t record.Timer) int { return t.CPU })))
}

// span is one exchange's way through a segment.
type span struct{ from, to record.Stamp }

func spanOf(interval breakdown.Interval, row int) span {
	return span{interval.From[row], interval.To[row]}
}

// within calls found for each tick that lies in any of the spans, with their number.
// Spans overlap where exchanges wait behind one another.
func within(ticks []*tick, spans []span, found func(t *tick, times int)) {
	if len(spans) == 0 {
		return
	}
	starts, ends := make([]record.Stamp, len(spans)), make([]record.Stamp, len(spans))
	for i, s := range spans {
		starts[i], ends[i] = s.from, s.to
	}
	slices.SortFunc(starts, cmp.Compare)
	slices.SortFunc(ends, cmp.Compare)
	upTo := func(sorted []record.Stamp, at record.Stamp) int {
		return sort.Search(len(sorted), func(i int) bool { return sorted[i] > at })
	}
	for _, t := range ticks {
		if times := upTo(starts, t.At) - upTo(ends, t.At); times > 0 {
			found(t, times)
		}
	}
}
