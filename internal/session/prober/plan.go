package prober

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/rdma/rail"
	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/socket/bulk"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Plan says what to measure. The zero Plan measures the socket layers at 64
// bytes for a few seconds each. There is a series for every combination of
// layer, size, way of waiting, rate, load and number of pairs.
type Plan struct {
	Layers []probe.Layer // nil means the socket layers
	// Required makes a layer that cannot run an error. Otherwise it is skipped, with the reason.
	Required bool
	Sizes    []record.Size

	// Count is the number of exchanges a series, bare rounds included. Above
	// 64 KiB it shrinks with the size, but not below 1,000. Duration bounds the
	// whole run; given both, the first to be reached ends it. A run with a Duration
	// goes on through outages. Without one, 30 s of silence end a layer or the run.
	Count    int
	Duration time.Duration
	// Rounds is the least number of rounds, 20 by default. A long run has more.
	Rounds int
	// NoBareRounds instruments every round, so the probe effect goes unmeasured.
	NoBareRounds bool

	Stamps  record.Source // empty means record.SourceAuto
	Stamper probe.Stamper // for record.SourceEBPF
	// Stampers are attached besides in instrumented rounds, whatever Stamps is.
	Stampers []probe.Stamper
	// Forewarn, if set, is told of a setting that will disturb other traffic, such as hardware
	// stamps that restart a port. The run makes it after the notice, unless it is cancelled first.
	Forewarn func(warning string, notice time.Duration)

	// Wait is by default record.Spin, or record.Block if one pair has to share a core.
	Wait record.Wait
	// Waits is further ways of waiting, with a series for each.
	Waits []record.Wait
	CPUs  []int // for the prober's threads; chosen if empty
	// Oversubscribe allows more spinning threads than cores.
	Oversubscribe bool

	Rates   []float64 // exchanges a second of each pair, in an open loop
	Poisson bool      // rather than evenly spaced
	Loads   []int     // bulk TCP streams beside the probe
	Pairs   []int     // ping-pongs at once
	// Flows, if set, spreads each series over so many source ports, up to 64, in rotation from exchange to exchange.
	Flows int
	DSCP  uint8
	Pause time.Duration // between the exchanges of a closed loop
	// Timeout is how long a closed loop waits for a reply. By default it is ten
	// round trips, and at least 20 ms.
	Timeout time.Duration
	// Delay is spun away at each end before a message counts as received. It
	// checks the instrument: it must show up as userspace.
	Delay time.Duration
	// Every, if set, keeps rounds so short that one is finished at least this often.
	Every time.Duration

	// Explain has every host record, in instrumented rounds, what held up its threads
	// and dropped its probes. That takes eBPF, whatever Stamps is; other hosts give their counters.
	Explain bool
	// Stages has every host sample its kernel during half of the instrumented exchanges, so that the
	// analysis can name what takes the time of each segment.
	Stages bool
}

// Target is what a prober measures against.
type Target struct {
	// Address is a Server's, as HOST or HOST:PORT.
	Address string
	Key     control.Key
	// Via is up to 8 Servers on Linux bridges or routers on the way, in any order. Each stamps every
	// packet in and out, which tells its own time from that of the links.
	Via []string
	// Foreign means that Address runs no rawlat. Only handshakes can be timed against any TCP server, whose
	// port it must give, and only the peer layers against others.
	Foreign bool
}

// timed reports whether the clock alone ends the run.
func (p Plan) timed() bool { return p.Count == 0 && p.Duration > 0 }

// threads is the most loops that run at once on each end.
func (p Plan) threads() int { return slices.Max(p.Pairs) }

// seriesOf is how many series some variants may have.
func (p Plan) seriesOf(variants ...variant) int {
	waits := 0
	for _, v := range variants {
		waits += len(v.waits)
	}
	return waits * len(p.Sizes) * len(p.Rates) * len(p.Loads) * len(p.Pairs)
}

// The limits of a plan, besides those of package wire.
const (
	maxSeries  = 2000
	maxCount   = 1_000_000_000
	maxRounds  = 10_000
	minRate    = 0.5
	maxRate    = 10e6
	minEvery   = 500 * time.Millisecond
	maxPause   = 2 * time.Second
	maxTimeout = 10 * time.Second
)

// Check says what is wrong with a plan, whatever it is run against.
func (p Plan) Check() error {
	p = p.withDefaults()
	largest, pairs := slices.Max(p.Sizes), slices.Max(p.Pairs)
	badRate := func(rate float64) bool { return rate != 0 && !(rate >= minRate && rate <= maxRate) }
	badWait := slices.IndexFunc(p.Waits, func(wait record.Wait) bool { return !slices.Contains(record.Waits(), wait) })
	switch {
	case slices.Min(p.Sizes) < 0 || largest > wire.MaxSize:
		return fmt.Errorf("a size must be from 0 to %s", units.Size(wire.MaxSize))
	case slices.Min(p.Pairs) < 1 || pairs > wire.MaxPairs:
		return fmt.Errorf("the number of pairs must be from 1 to %d", wire.MaxPairs)
	case largest*record.Size(pairs) > wire.MaxInFlight:
		return fmt.Errorf("size times pairs must be at most %s", units.Size(wire.MaxInFlight))
	case p.Flows < 0 || p.Flows > record.MaxFlows:
		return fmt.Errorf("the number of flows must be from 1 to %d", record.MaxFlows)
	case p.Flows > 0 && pairs > 1:
		return errors.New("flows take turns and pairs run at once: give one of them")
	case largest*record.Size(p.Flows) > wire.MaxInFlight:
		return fmt.Errorf("size times flows must be at most %s", units.Size(wire.MaxInFlight))
	case p.Count < 0 || p.Count > maxCount:
		return fmt.Errorf("the count must be from 1 to %s", units.Count(maxCount))
	case p.Duration < 0 || p.Duration > wire.MaxDuration:
		return fmt.Errorf("the duration must be from 0 to %v", wire.MaxDuration)
	case p.Every != 0 && (p.Every < minEvery || p.Every > wire.MaxDuration):
		return fmt.Errorf("the time between lines must be at least %v", minEvery)
	case p.Rounds < 1 || p.Rounds > maxRounds:
		return fmt.Errorf("the number of rounds must be from 1 to %s", units.Count(maxRounds))
	case pairs > 1 && p.Count > 0 && p.Count < 2*pairs:
		return fmt.Errorf("the count covers all pairs, so for %d it must be at least %d", pairs, 2*pairs)
	case p.Stages && p.Stamps == record.SourceNone:
		return errors.New("stages cannot be found without stamps: choose another source")
	case p.Explain && p.Stamps == record.SourceNone:
		return errors.New("slow exchanges cannot be explained without stamps: choose another source")
	case badWait >= 0:
		return fmt.Errorf("%q is no way of waiting: choose %s", p.Waits[badWait], nameWaits(record.Waits()))
	case slices.ContainsFunc(p.Rates, badRate):
		return fmt.Errorf("a rate must be from %v to %s a second", minRate, units.Count(int(maxRate)))
	case p.Poisson && slices.Max(p.Rates) == 0:
		return errors.New("a Poisson schedule needs a rate")
	case slices.Min(p.Loads) < 0 || slices.Max(p.Loads) > bulk.MaxStreams:
		return fmt.Errorf("a load must be from 0 to %d streams", bulk.MaxStreams)
	case p.DSCP > 63:
		return errors.New("a DSCP must be from 0 to 63")
	case p.Pause < 0 || p.Pause > maxPause:
		return fmt.Errorf("the pause must be from 0 to %v", maxPause)
	case p.Pause > 0 && slices.Min(p.Rates) > 0:
		return errors.New("a pause is for a closed loop and a rate for an open one: give one of them")
	case p.Timeout < 0 || p.Timeout > maxTimeout:
		return fmt.Errorf("the timeout must be from 0 to %v", maxTimeout)
	case p.Delay < 0 || p.Delay > wire.MaxDelay:
		return fmt.Errorf("the delay must be from 0 to %v", wire.MaxDelay)
	case p.seriesOf(p.variants()...) > maxSeries:
		return fmt.Errorf("the plan has more than %s series: split it into several runs", units.Count(maxSeries))
	}
	return wire.CheckSource(p.Stamps)
}

func (p Plan) withDefaults() Plan {
	if p.Layers == nil {
		p.Layers = socket.Layers()
	}
	if p.Stamps == "" {
		p.Stamps = record.SourceAuto
	}
	if p.Rounds == 0 {
		p.Rounds = 20
	}
	if p.Wait != "" { // from here on only Waits counts
		p.Wait, p.Waits = "", append([]record.Wait{p.Wait}, p.Waits...)
	}
	p.Waits = list.Distinct(p.Waits)
	p.Sizes, p.Rates = setOr(p.Sizes, 64), setOr(p.Rates, 0)
	p.Loads, p.Pairs = setOr(p.Loads, 0), setOr(p.Pairs, 1)
	return p
}

// setOr returns values sorted and without repeats, or else the fallback.
func setOr[T record.Size | int | float64](values []T, fallback T) []T {
	if len(values) == 0 {
		return []T{fallback}
	}
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// variant is a layer, or one operation of a layer that has several, on one rail.
type variant struct {
	layer     probe.Layer
	operation record.Operation
	waits     []record.Wait    // those that its flows serve
	ports     *rail.Assignment // nil leaves the choice of RDMA ports to each end
}

func (p Plan) variants() (variants []variant) {
	for _, layer := range p.Layers {
		for _, operation := range probe.TraitsOf(layer).Operations {
			for _, waits := range p.waitSets(layer) {
				variants = append(variants, variant{layer: layer, operation: operation, waits: waits})
			}
		}
	}
	// Those that must be alone come last, so that they do not change the others' trials either.
	alone := list.Where(variants, variant.alone)
	return append(slices.DeleteFunc(variants, variant.alone), alone...)
}

func (v variant) String() string {
	if v.operation == "" {
		return string(v.layer.Name())
	}
	return string(v.layer.Name()) + "/" + string(v.operation)
}

func (v variant) alone() bool { return probe.TraitsOf(v.layer).Alone }

// rail names the one that a variant runs on, if the run has several.
func (v variant) rail() string {
	if v.ports == nil {
		return ""
	}
	return v.ports.Rail
}
