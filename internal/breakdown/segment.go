package breakdown

import (
	"bytes"
	"encoding/json"

	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Component is the part of the system that a segment's time is charged to.
type Component string

// The components.
const (
	Network      Component = "network"
	Stack        Component = "stack"
	Userspace    Component = "userspace"
	Unattributed Component = "unattributed" // what the stamps cannot give to one of the others
	// Transfer is the time from a message's first segment to its last. Only a trace has it.
	Transfer Component = "transfer"
	// Switch is no component of its own, but the part of Network that lies in the observed boxes.
	Switch Component = "switch"
)

// AllComponents lists them in the order of a report.
var AllComponents = [...]Component{Network, Stack, Userspace, Unattributed, Transfer}

// Components holds each component's time in a round trip; nil for one with no segment.
type Components struct {
	Network      *stats.Stats `json:"network"`
	Stack        *stats.Stats `json:"stack"`
	Userspace    *stats.Stats `json:"userspace"`
	Unattributed *stats.Stats `json:"unattributed"`
	Transfer     *stats.Stats `json:"transfer,omitempty"`
}

// ComponentsOf returns the Components that have the given Stats.
func ComponentsOf(of func(Component) *stats.Stats) Components {
	return Components{of(Network), of(Stack), of(Userspace), of(Unattributed), of(Transfer)}
}

// Of returns one component.
func (c Components) Of(component Component) *stats.Stats {
	return map[Component]*stats.Stats{
		Network: c.Network, Stack: c.Stack, Userspace: c.Userspace, Unattributed: c.Unattributed, Transfer: c.Transfer,
	}[component]
}

// Segment is a stretch of an exchange's path. One that lies between two clocks
// covers both directions.
type Segment struct {
	Name      string       `json:"name"`
	Component Component    `json:"component"`      // empty for a span
	Host      record.Role  `json:"host,omitempty"` // empty unless it lies within one host
	Stats     *stats.Stats `json:"-"`
	// Untimed is what is taken out of it besides the time that the hooks measured of themselves.
	Untimed stats.Nanos `json:"-"`
	// Depth counts the clocks between the prober's outermost and the segment's own.
	Depth int `json:"-"`
	// BothWays means that it lies between its clock and the next, and so is passed before and after all deeper ones.
	BothWays bool `json:"-"`

	holds componentSet // that an unattributed one may have time of
}

// MayHold reports whether the segment is unattributed, and some of its time may be a component's.
func (s Segment) MayHold(c Component) bool {
	return s.Component == Unattributed && s.holds&setOf(c) != 0
}

// InSwitch reports whether the segment lies within an observed switch.
func (s Segment) InSwitch() bool { return s.Host.Observes() }

// Segments is in the order of the path.
type Segments []Segment

// Named returns the Stats of one segment, or nil.
func (s Segments) Named(name string) *stats.Stats {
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
		object, err := json.Marshal(map[string]*stats.Stats{segment.Name: segment.Stats})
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
	RTT   stats.Nanos `json:"rtt_ns"`
	Steps []Step      `json:"steps"` // one for each of the series' Segments
}

// Step is one segment of a journey.
type Step struct {
	Segment
	Mean stats.Nanos `json:"mean_ns"`
}

// In returns the journey's time in one component.
func (j *Journey) In(component Component) stats.Nanos {
	return j.sum(func(s Segment) bool { return s.Component == component })
}

// AtMost returns the journey's time in a component, and in the unattributed segments that may hold some of it.
func (j *Journey) AtMost(component Component) stats.Nanos {
	return j.sum(func(s Segment) bool { return s.Component == component || s.MayHold(component) })
}

// InSwitch returns the part of Network spent in an observed switch.
func (j *Journey) InSwitch() stats.Nanos { return j.sum(Segment.InSwitch) }

func (j *Journey) sum(counts func(Segment) bool) (total stats.Nanos) {
	for _, step := range j.Steps {
		if counts(step.Segment) {
			total += step.Mean
		}
	}
	return total
}
