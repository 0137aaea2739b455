package verify

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/points"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const shortestDelay, longestDelay = 100 * time.Microsecond, 10 * time.Millisecond

func near(got, want, slack analysis.Nanos) bool { return math.Abs(float64(got-want)) <= float64(slack) }

// sums checks that the exchanges have all their stamps, in order, and that the parts between those make the round trip.
func sums(run *analysis.Summary) (checks []Check) {
	for _, s := range run.Series {
		c := Check{Name: "sum", Subject: s.Name}
		switch {
		case s.RTT == nil:
			checks = append(checks, c.skip("no reply came back"))
			continue
		case s.Segments == nil && s.Unstamped+s.OutOfOrder == 0:
			checks = append(checks, c.skip("these hosts have no stamps that split it"))
			continue
		case s.StampedShare < leastSplit:
			checks = append(checks, c.judge(false, "only %s of the exchanges can be split: %d lack a stamp and %d have stamps out of order",
				units.Percent(s.StampedShare), s.Unstamped, s.OutOfOrder))
			continue
		case !s.StampedRTT.At(analysis.Mean).Known():
			checks = append(checks, c.skip("its means are withheld, as some slow exchanges were not split"))
			continue
		}
		var sum analysis.Nanos
		for _, segment := range s.Segments {
			sum += segment.Stats.At(analysis.Mean).Value
		}
		whole := s.StampedRTT.At(analysis.Mean).Value
		checks = append(checks, c.judge(near(sum, whole, analysis.Nanos(len(s.Segments))),
			"%d segments make %s of a mean round trip of %s, in %s of the exchanges",
			len(s.Segments), show(sum), show(whole), units.Percent(s.StampedShare)))
	}
	for _, skip := range run.Header.Skipped {
		checks = append(checks, Check{Name: "sum", Subject: string(skip.Layer)}.skip("%s", skip.Reason))
	}
	return checks
}

// The comparisons of two runs go by the least time of each part, which other work on the hosts leaves alone.

func least(stats *analysis.Stats) analysis.Nanos {
	if stats == nil {
		return 0
	}
	return stats.Min
}

// inReflector is the least time in the reflector, outside its driver and adapter.
func inReflector(s *analysis.Series) (total analysis.Nanos) {
	for _, segment := range s.Segments {
		if segment.Host == record.Reflector && segment.Component != analysis.Network {
			total += least(segment.Stats)
		}
	}
	return total
}

// delays has each end spin for a known time before it takes a message. The reflector's must be found there, and not in network.
func (v *verifier) delays(ctx context.Context, delay time.Duration, try int, base func(int) (*analysis.Summary, error)) (checks []Check, err error) {
	plain, err := base(try)
	if err != nil {
		return nil, err
	}
	plan := v.Plan
	plan.Delay = delay
	delayed, err := v.measure(ctx, plan)
	if err != nil {
		return nil, err
	}
	for _, before := range plain.Series {
		c := Check{Name: "delay", Subject: before.Name}
		i := slices.IndexFunc(delayed.Series, func(s *analysis.Series) bool { return s.ID == before.ID })
		if i < 0 || before.Segments == nil || delayed.Series[i].Segments == nil || before.Answerer != record.ByProgram {
			checks = append(checks, c.skip("it is not split, or no program answers it"))
			continue
		}
		after, want := delayed.Series[i], analysis.Nanos(delay)
		found := inReflector(after) - inReflector(before)
		leaked := least(after.Components.Network) - least(before.Components.Network)
		checks = append(checks, c.judge(near(found, want, tolerance*want) && near(leaked, 0, tolerance*want),
			"of %s planted in the reflector, %s was found there; network changed by %s", show(want), show(found), show(leaked)))
	}
	return checks, nil
}

var errRestart = errors.New("asking for them may restart the port; 'rawlat run --stamps hardware' does that")

// stamped measures UDP with one source of stamps at both ends.
func (v *verifier) stamped(ctx context.Context, source record.Source) (*analysis.Series, error) {
	plan := v.only(record.UDP)
	if len(plan.Layers) == 0 {
		return nil, errors.New("udp cannot run")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	plan.Stamps, plan.Forewarn = source, func(string, time.Duration) { cancel(errRestart) }
	run, err := v.measure(ctx, plan)
	if err != nil {
		return nil, err
	}
	if s := run.Series[0]; s.Components.Network != nil || s.OutOfOrder > 0 {
		return s, nil
	}
	return nil, errors.New("they do not split the round trip on this path")
}

// stamps holds eBPF's and the adapter's stamps against the socket's, which every kernel has. The
// sources stamp at slightly different places, so network may differ by a share of the whole round trip.
func (v *verifier) stamps(ctx context.Context) (checks []Check) {
	socket, unusable := v.stamped(ctx, record.SourceSocket)
	for _, source := range []record.Source{record.SourceEBPF, record.SourceHardware} {
		c := Check{Name: "stamps", Subject: string(source) + " against socket"}
		if unusable != nil {
			checks = append(checks, c.skip("socket timestamps: %v", unusable))
		} else if other, err := v.stamped(ctx, source); err != nil {
			checks = append(checks, c.skip("%v", err))
		} else {
			checks = append(checks, agree(c, socket, other))
		}
	}
	return checks
}

func agree(c Check, socket, other *analysis.Series) Check {
	for _, s := range []*analysis.Series{socket, other} {
		if s.Components.Network == nil || s.StampedShare < leastSplit && s.OutOfOrder > s.Unstamped {
			return c.judge(false, "with %s stamps, %d exchanges have stamps out of order", s.StampSource, s.OutOfOrder)
		}
	}
	want, got := least(socket.Components.Network), least(other.Components.Network)
	rtt := min(least(socket.RTT), least(other.RTT))
	holds := near(got, want, tolerance*rtt)
	const figures = "network takes at least %s, against %s by socket timestamps, of a round trip of %s"
	if wire := other.Segments.Named(points.Wire); wire != nil {
		return c.judge(holds && wire.Max > 0 && wire.Min <= (1+tolerance)*want, figures+"; %s of it is between the adapters",
			show(got), show(want), show(rtt), show(wire.Min))
	}
	return c.judge(holds, figures, show(got), show(want), show(rtt))
}
