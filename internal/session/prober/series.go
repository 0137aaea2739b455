package prober

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// series is a record.Series with what it takes to run it.
type series struct {
	record.Series
	set *flowSet
	// leftOut is the addresses of the named boxes that no series crosses, and whose time its switch may lack.
	leftOut []string

	roundTrip time.Duration // the latest median
	spent     time.Duration // the latest mean time that an exchange took up, timeouts included
	expected  time.Duration // the interval that its counts were planned by
	silence   time.Duration // how long a steady one had gone without a reply when its latest batch ended

	// For Plan.Stages: the CPUs that carried its latest stamped batch on each host, and
	// whether the latest instrumented period of a steady one was sampled.
	carriedOn   map[record.Role][]int
	sampledLast bool
}

// newSeries returns the series of a flow set at one size, under some conditions besides those of its plan.
func newSeries(set *flowSet, size record.Size, wait record.Wait, rate float64, load, pairs int) *series {
	plan, traits := set.plan, set.traits
	c := record.Conditions{
		Operation: set.operation, Rail: set.rail(), Wait: wait, DSCP: traits.DSCP,
		Rate: rate, Poisson: plan.Poisson && rate > 0, Load: load,
	}
	if rate == 0 {
		c.Pause = plan.Pause
	}
	if flows := len(set.rotation.ports); flows > 1 {
		c.Flows = flows
	}
	if pairs > 1 {
		c.Pairs = pairs
	}
	return &series{set: set, Series: record.Series{
		ID: seriesID(set.variant, size, c), Layer: set.layer.Name(), Size: size, Conditions: c,
		Title: traits.Title, Transport: traits.Transport, Headers: traits.Headers, Answerer: traits.Answerer,
		OneWay: traits.OneWay, Bypass: traits.Bypass, Caveat: traits.Caveat, Settings: set.settings, RDMA: set.rdma,
	}}
}

func seriesID(v variant, size record.Size, c record.Conditions) record.SeriesID {
	parts := []string{v.String(), fmt.Sprint(size)}
	add := func(present bool, part string) {
		if present {
			parts = append(parts, part)
		}
	}
	add(c.Wait != record.Spin, string(c.Wait))
	add(c.Rate > 0, fmt.Sprint("rate=", strconv.FormatFloat(c.Rate, 'f', -1, 64)))
	add(c.Poisson, "poisson")
	add(c.Pause > 0, "pause="+strings.Replace(c.Pause.String(), "µ", "u", 1))
	add(c.Load > 0, fmt.Sprint("load=", c.Load))
	add(c.Pairs > 1, fmt.Sprint("pairs=", c.Pairs))
	add(c.Flows > 1, fmt.Sprint("flows=", c.Flows))
	add(c.DSCP > 0, fmt.Sprint("dscp=", c.DSCP))
	add(c.Rail != "", "rail="+c.Rail)
	return record.SeriesID(strings.Join(parts, "/"))
}

// steady reports whether it is an open loop whose schedule goes on from round to round.
func (s *series) steady() bool { return s.Conditions.Rate > 0 && s.set.traits.Steady }

// reliable reports whether every request gets its reply in the end, as long as the connection lasts.
func (s *series) reliable() bool { return s.Transport == record.OverTCP || s.set.traits.Reliable }

// connected reports whether an exchange that is given up may leave something behind that spoils the next.
func (s *series) connected() bool {
	return s.Transport != record.OverUDP && s.Transport != record.OverEthernet &&
		s.Answerer != record.ByKernel && s.Answerer != record.ByPeer
}

func (s *series) pairs() int { return max(s.Conditions.Pairs, 1) }

func (s *series) onePacket() bool { return s.Size <= s.set.traits.PacketSize }

// interval is the expected time from one exchange of a pair to its next.
func (s *series) interval() time.Duration {
	rate := s.Conditions.Rate
	switch {
	case s.steady():
		return max(time.Duration(float64(time.Second)/rate), 1)
	case rate > 0:
		return max(time.Duration(float64(time.Second)/rate), s.roundTrip/2)
	}
	return max(s.roundTrip+s.Conditions.Pause, 100*time.Nanosecond)
}

// closedLoop returns a copy without a rate, for the exchanges that come before the first round.
func (s *series) closedLoop() *series {
	closed := *s
	closed.Conditions.Rate = 0
	return &closed
}

// hooksFor lists how a Stamper can recognise those of some series that it is to stamp.
func hooksFor(all ...*series) (attach wire.Attach) {
	onEnds := false
	for _, s := range all {
		if s.set.state != ready || !s.onePacket() {
			continue
		}
		if packets, ok := s.set.first().Packets(&probe.Batch{Role: record.Prober}); ok {
			attach.Matches = append(attach.Matches, packets.Match)
			onEnds = onEnds || !s.set.traits.OwnStamps
		}
	}
	attach.BoxesOnly = !onEnds
	slices.Sort(attach.Matches)
	attach.Matches = slices.Compact(attach.Matches)
	return attach
}
