package record

import "fmt"

// StampPath lists the places where an exchange may be stamped, in the order in
// which it passes them. It is all that the analysis knows about points.
type StampPath struct {
	Stops []Stop `json:"stops"`
	Spans []Span `json:"spans,omitempty"`
}

// Component is the part of the system that a stretch of the path is charged to.
// The time in a stretch without one is unattributed.
type Component string

// The components.
const (
	Network   Component = "network"
	Stack     Component = "stack"
	Userspace Component = "userspace"
)

// Stop is one place of a path, and the stretch from there to the next.
type Stop struct {
	Place
	Clock     Clock     `json:"clock"`
	Segment   string    `json:"segment,omitempty"`
	Component Component `json:"component,omitempty"`
	// Within names the longer stretches that this one is part of.
	// A segment that covers all of such a stretch takes its name.
	Within []string `json:"within,omitempty"`
	// Holds is the software that lies in the stretch, and that no stamps surround.
	Holds []Unstamped `json:"holds,omitempty"`
	// StandIn is an earlier point whose stamps serve for this one where it has none.
	StandIn Point `json:"stand_in,omitempty"`
	// Optional means that where this point has no stamps, its stretch is part of the one before.
	Optional bool `json:"optional,omitempty"`
	// StandInDoubt is only in old files. It holds where the stand-in is used, or an optional point is left out.
	StandInDoubt *Doubt `json:"stand_in_doubt,omitempty"`

	// Basic marks the stamps that every program takes. Those alone split nothing.
	Basic bool `json:"basic,omitempty"`
	// Needed means that no stamp of this host and clock is used without this one.
	Needed bool `json:"needed,omitempty"`
	// InReply marks a stamp that travels in the reply, and so is lost with it.
	InReply bool `json:"in_reply,omitempty"`
	// Overlaps marks a point that may be passed before the previous stop. It then holds nothing up.
	Overlaps bool `json:"overlaps,omitempty"`
}

// Unstamped is a host's software that lies in a stretch of network, so that the stamps cannot part the two.
// Of an end host it makes the stretch unattributed. Of a box it leaves the box's own time a lower bound.
type Unstamped struct {
	Host Role   `json:"host"`
	Name string `json:"name"` // such as "XDP program"
}

// Span is an interval of one clock that is worth knowing, and may overlap the segments.
type Span struct {
	Name string `json:"name"`
	From Place  `json:"from"`
	To   Place  `json:"to"`
}

// PathID names one of a header's paths.
type PathID string

// maxStops is far above the path through the most boxes that a run may have.
const maxStops = 512

// linkPaths lets each series stand alone, with its paths and not only their names.
func (h *Header) linkPaths() error {
	for i := range h.Series {
		series := &h.Series[i]
		for _, id := range series.PathIDs {
			path := h.Paths[id]
			if path == nil || len(path.Stops) < 2 || len(path.Stops)+len(path.Spans) > maxStops || len(series.PathIDs) > 8 {
				return fmt.Errorf("the path %q is missing, or has not from 2 to %d stops", id, maxStops)
			}
			series.Paths = append(series.Paths, path)
		}
	}
	return nil
}
