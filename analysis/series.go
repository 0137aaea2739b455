package analysis

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Series is what a run found for one series. Every time is a full round trip
// or a part of one. Stats that were not measured are nil.
type Series struct {
	record.Series
	// Name is a short label that tells the series from the others of its run.
	Name      string `json:"name"`
	sweepName string // Name without the size
	bounds    string // equal for series whose components begin and end at the same points

	Sent       int `json:"sent"` // bare rounds included
	Lost       int `json:"lost"`
	Late       int `json:"late"`
	Duplicates int `json:"duplicates"`
	// Unstamped and OutOfOrder count the answered exchanges of instrumented
	// rounds that are in RTT but not in the breakdown.
	Unstamped  int `json:"unstamped"`
	OutOfOrder int `json:"out_of_order"`
	// Switching counts those of a steady open loop that were sent while hooks went on or off. They are not meant to be split.
	Switching int `json:"switching,omitempty"`

	// StampSource is a record.Source, or several joined by "+" where the hosts differ.
	StampSource string `json:"stamp_source"`
	// StampedShare is the share of RTT's exchanges, Switching apart, that are in the breakdown.
	StampedShare float64 `json:"stamped_share"`
	// JoinedShare is, in a trace, the share of the turns that both hosts saw whole.
	JoinedShare *float64 `json:"joined_share,omitempty"`

	RTT     *Stats `json:"rtt_ns"`      // of the instrumented rounds; of all, in a run without stamps
	BareRTT *Stats `json:"bare_rtt_ns"` // of the rounds with no hook attached
	AllRTT  *Stats `json:"all_rtt_ns"`  // of both kinds together, so no stall is missing from it
	// ProbeEffect is what stamping adds to the median round trip.
	ProbeEffect Estimate `json:"probe_effect_ns"`

	// StampedRTT covers the exchanges in the breakdown. The means of the
	// components add up to its mean, and so do those of the segments.
	StampedRTT *Stats     `json:"stamped_rtt_ns"`
	Components Components `json:"components_ns"`
	Switch     *Stats     `json:"switch_ns"`      // the part of Network in all observed boxes, both ways
	Hops       []Hop      `json:"hops,omitempty"` // those boxes, in the order of the path
	Segments   Segments   `json:"segments_ns"`
	// Spans are intervals that may overlap the segments, such as SYN to SYN-ACK.
	Spans Segments `json:"spans_ns"`

	Directions Directions `json:"directions"`
	// Flows and FlowGroups are set for a run with Plan.Flows.
	Flows      []Flow      `json:"flows,omitempty"`
	FlowGroups []FlowGroup `json:"flow_groups,omitempty"`

	Typical *Journey `json:"typical"` // the exchanges near p50
	Tail    *Journey `json:"tail"`    // the exchanges near p99

	// Bandwidth is what the size and the median of Undisturbed imply; 0 without one.
	Bandwidth record.BitRate `json:"bits_per_second,omitempty"`
	// Rate is the exchanges answered in a second, by all pairs together.
	Rate float64        `json:"achieved_per_second,omitempty"`
	Load record.BitRate `json:"load_bits_per_second,omitempty"` // achieved by the bulk streams
	// Schedule is nil for a closed loop.
	Schedule *Schedule `json:"schedule,omitempty"`
	// RunQueue is the share of the time that each host's threads were runnable but kept off the CPU.
	RunQueue map[record.Role]float64 `json:"run_queue_share,omitempty"`

	// Placement is where each host really sent and received the series.
	Placement record.Placements `json:"placement,omitempty"`

	// Counters holds the error counters of each host's RDMA port that moved during the series.
	Counters []record.CounterChange `json:"counters"`

	// Drift is the later rounds' median less the earlier ones'; 0 unless that is large and beyond chance.
	Drift Nanos `json:"drift_ns,omitempty"`
	// Humps holds the median of each hump of a two-humped distribution.
	Humps []Nanos `json:"humps_ns,omitempty"`

	// Causes says why the exchanges of RTT above its p99 were slow. It is empty, like Drops, without --explain.
	Causes []CauseShare `json:"causes"`
	// Periods is those at which slow exchanges recur, in rounds of either kind.
	Periods []Period `json:"periods"`
	Drops   []Drop   `json:"drops"`
	// EventsLost counts the events for which a host had no room.
	EventsLost int `json:"events_lost,omitempty"`
	// Slowest is at most 200 of the exchanges behind Causes, the slowest first.
	Slowest []SlowExchange `json:"-"`

	// Distribution and Timeline describe Undisturbed, in at most 200 points each.
	Distribution []Quantile `json:"-"`
	Timeline     []Moment   `json:"-"`
	// Course is all its exchanges by the clock, in at most 200 stretches.
	Course []Stretch `json:"-"`
}

// Undisturbed returns the round trips of the bare rounds, or else those that there are.
// Where the bare rounds are too short for a median, it returns those of all rounds.
func (s *Series) Undisturbed() *Stats {
	if s.BareRTT != nil && !s.BareRTT.P50.Known() && s.AllRTT.At(P50).Known() {
		return s.AllRTT
	}
	if s.BareRTT != nil {
		return s.BareRTT
	}
	return s.RTT
}

// Components holds each component's time in a round trip; nil for one with no segment.
type Components struct {
	Network      *Stats `json:"network"`
	Stack        *Stats `json:"stack"`
	Userspace    *Stats `json:"userspace"`
	Unattributed *Stats `json:"unattributed"`
	Transfer     *Stats `json:"transfer,omitempty"`
}

// Of returns one component.
func (c Components) Of(component Component) *Stats {
	return map[Component]*Stats{
		Network: c.Network, Stack: c.Stack, Userspace: c.Userspace, Unattributed: c.Unattributed, Transfer: c.Transfer,
	}[component]
}

// Segment is a stretch of an exchange's path. One that lies between two clocks
// covers both directions.
type Segment struct {
	Name      string      `json:"name"`
	Component Component   `json:"component"`      // empty for a span
	Host      record.Role `json:"host,omitempty"` // empty unless it lies within one host
	Stats     *Stats      `json:"-"`
}

// InSwitch reports whether the segment lies within an observed switch.
func (s Segment) InSwitch() bool { return s.Host.Observes() }

// Segments is in the order of the path.
type Segments []Segment

// Named returns the Stats of one segment, or nil.
func (s Segments) Named(name string) *Stats {
	for _, segment := range s {
		if segment.Name == name {
			return segment.Stats
		}
	}
	return nil
}

// MarshalJSON writes an object from name to Stats that keeps the order.
func (s Segments) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(s))
	for i, segment := range s {
		object, err := json.Marshal(map[string]*Stats{segment.Name: segment.Stats})
		if err != nil {
			return nil, err
		}
		members[i] = object[1 : len(object)-1]
	}
	return append(append([]byte("{"), bytes.Join(members, []byte(","))...), '}'), nil
}

// Journey is the mean of the exchanges near one percentile. Unlike the
// percentiles of segments, its steps add up.
type Journey struct {
	RTT   Nanos  `json:"rtt_ns"`
	Steps []Step `json:"steps"` // one for each of the series' Segments
}

// Step is one segment of a journey.
type Step struct {
	Segment
	Mean Nanos `json:"mean_ns"`
}

// In returns the journey's time in one component.
func (j *Journey) In(component Component) Nanos {
	return j.sum(func(s Segment) bool { return s.Component == component })
}

// InSwitch returns the part of Network spent in an observed switch.
func (j *Journey) InSwitch() Nanos { return j.sum(Segment.InSwitch) }

func (j *Journey) sum(counts func(Segment) bool) (total Nanos) {
	for _, step := range j.Steps {
		if counts(step.Segment) {
			total += step.Mean
		}
	}
	return total
}

// Quantile is one point of a distribution.
type Quantile struct {
	Beyond float64 // the share of exchanges that took longer
	RTT    Nanos
}

// Moment is the round trip in one round, or in several neighbouring ones of a long run.
type Moment struct {
	Offset        time.Duration // from the start of the run
	Count         int
	P50, P99, Max Nanos // P99 is unknown where Count is too small
}
