// Package stage divides each segment of a round trip among the parts of the kernel that took its time. The
// stamps say how long a segment is, and samples of the kernel's call chains say in what shares.
// docs/reference/stages.md explains the rules.
package stage

import (
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	maxSegments = 256
	// The chains of a run, which its series share out.
	maxChains, fewestChains, mostChains = 1 << 17, 1 << 6, 1 << 14

	// An exchange has stalled in a segment if it took this much more than thrice the batch's median there.
	stall = 100 * time.Microsecond
)

// Gatherer gathers the stages of one series. Its methods do nothing on nil, which a run without them has.
type Gatherer struct {
	run       *Run
	rawFrames bool
	sleeps    bool // its threads do, until a message wakes them
	// inSenders means that each message crosses the path within the call that sends it.
	inSenders bool
	filtering map[record.Role]bool // the hosts that have tc filters or programs
	segments  map[string]*segment
	chains    chainSet
	lost      int
}

// Run is what the series of one run have in common. The zero value is ready.
type Run struct {
	dictionary        Dictionary
	prober, reflector leadFinder
}

// NewGatherer returns the Gatherer of a series, or nil if the run took no samples.
func (r *Run) NewGatherer(header *record.Header, series *record.Series) *Gatherer {
	if !header.Plan.Stages {
		return nil
	}
	prober, reflector := header.Host(record.Prober), header.Host(record.Reflector)
	oneKernel := prober != nil && reflector != nil && prober.BootID != "" && prober.BootID == reflector.BootID
	filtering := map[record.Role]bool{}
	for _, host := range header.Hosts {
		filtering[host.Role] = slices.ContainsFunc(host.Facts, func(f record.Fact) bool {
			return f.Name == record.TCPrograms && f.Value != record.NotInstalled
		})
	}
	return &Gatherer{
		run: r, rawFrames: series.Transport == record.OverEthernet, sleeps: series.Conditions.Wait.Sleeps(),
		inSenders: oneKernel && series.Answerer == record.ByProgram, filtering: filtering,
		segments: map[string]*segment{},
		chains:   newChainSet(min(max(maxChains/len(header.Series), fewestChains), mostChains)),
	}
}

// segment is what is known of one segment.
type segment struct {
	// From the batches that were not sampled: the exchanges, and the time by which the stalled ones exceed the median.
	exchanges int
	excess    float64

	// From the sampled batches. Stalls are few and long, and one in a batch of either kind would upset all shares.
	usual, stalled tally
	// rest is the stage of the time that no sample shows, and unsampled that of a segment too short to be hit.
	rest, unsampled Name
	// wakes means that it holds the waking of a thread, and so surely some time that no sample shows.
	wakes bool
}

// tally is the samples in some exchanges' ways through a segment.
type tally struct {
	exchanges int
	time      float64 // of those ways together
	chances   float64 // each exchange's chance to be sampled in a nanosecond, summed
	halts     float64 // for each exchange, the share of the time for which the sampler halts a CPU, summed
	// moving is the work that moved the message on. fetching is all else that the thread did for which it waited.
	moving, fetching weights
}

// Add takes an instrumented batch. It fails only for samples that are damaged.
func (g *Gatherer) Add(l *breakdown.Layout, batch *record.Batch) error {
	if g == nil || batch.Disturbed {
		return nil
	}
	split := splitRows(l, batch)
	pairs := batch.Pairs()
	hosts := map[record.Role]*hostTicks{}
	for host, samples := range batch.Samples {
		if samples == nil {
			continue
		}
		ticks, err := g.run.dictionary.ticksOf(samples, batch.Placement[host].CPUs)
		if err != nil {
			return err
		}
		switch host {
		case record.Prober:
			g.run.prober.date(ticks, host, batch, pairs)
		case record.Reflector:
			g.run.reflector.date(ticks, host, batch, pairs)
		}
		hosts[host], g.lost = ticks, g.lost+max(samples.Lost, 0)
	}
	if g.inSenders {
		markDirections(hosts)
	}
	for i, cut := range l.Segments {
		s, interval := g.segment(l, i), l.Terms[i].Outer
		if s == nil || !slices.Contains(split, true) {
			continue
		}
		median := medianOf(interval, split)
		if !batch.Sampled {
			s.addUnsampled(interval, split, median)
		} else if ticks := hosts[cut.Host]; ticks != nil && len(ticks.Timers) > 0 {
			p := placer{Gatherer: g, ticks: ticks, ends: endsOf(l, i), median: median, filters: g.filtering[cut.Host]}
			p.place(s, interval, split, pairs)
		}
	}
	return nil
}

// segment returns nil for one that does not lie between two stamps of one host's own clock.
func (g *Gatherer) segment(l *breakdown.Layout, i int) *segment {
	cut, term := l.Segments[i], l.Terms[i]
	offHost := func(m breakdown.Mark) bool { return l.Path.Stops[m.Index].Clock != record.HostClock }
	if cut.Host == "" || len(term.Ends) != 2 || slices.ContainsFunc(term.Ends, offHost) {
		return nil
	}
	if g.segments[cut.Name] == nil && len(g.segments) < maxSegments {
		s, e := &segment{rest: Waiting, unsampled: Unsampled}, endsOf(l, i)
		if e.toThread {
			s.rest, s.wakes = Scheduler, g.sleeps && !e.fromThread
		}
		if e.fromThread && e.toThread {
			s.unsampled = Program
		}
		g.segments[cut.Name] = s
	}
	return g.segments[cut.Name]
}

// splitRows marks the exchanges that the stamps split.
func splitRows(l *breakdown.Layout, batch *record.Batch) []bool {
	split, values := make([]bool, batch.Sent), make([]int64, len(l.Terms))
	for row := range split {
		split[row] = l.Split(row, values) == breakdown.Stamped
	}
	// Their stamps may be of either sending.
	for _, row := range batch.Retransmitted {
		split[row] = false
	}
	return split
}

func medianOf(interval breakdown.Interval, split []bool) time.Duration {
	var values []int64
	for row, is := range split {
		if is {
			values = append(values, interval.At(row))
		}
	}
	slices.Sort(values)
	return time.Duration(values[len(values)/2])
}

func stalledAbove(median time.Duration) time.Duration { return 3*median + stall }

func (s *segment) addUnsampled(interval breakdown.Interval, split []bool, median time.Duration) {
	for row, is := range split {
		if !is {
			continue
		}
		s.exchanges++
		if took := time.Duration(interval.At(row)); took > stalledAbove(median) {
			s.excess += float64(took - median)
		}
	}
}
