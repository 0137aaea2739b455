package record

// Doubt says that a figure may be wrong in a way that the stamps cannot settle.
// Reports show it beside the figure, and it makes a claim inconclusive if it could change the verdict.
type Doubt struct {
	Code Code `json:"code"`
	// Over is the figure that may be too high, and Under the one that may be too low. Either may be empty.
	Over  Component `json:"too_high,omitempty"`
	Under Component `json:"too_low,omitempty"`
	// Text says what the figure may hold or lack, and what would tell. It has no full stop.
	Text string `json:"text"`
}

// The figures that a Doubt may name besides the components.
const (
	Switch    Component = "switch"     // the part of Network in the observed boxes
	RoundTrip Component = "round trip" // and with it all its parts
)

// Overstates reports whether a figure may be too high.
func (d Doubt) Overstates(figure Component) bool { return d.Over == figure || d.Over == RoundTrip }

// Understates reports whether a figure may be too low.
func (d Doubt) Understates(figure Component) bool { return d.Under == figure || d.Under == RoundTrip }

// Concerns reports whether a figure may be wrong in either direction.
func (d Doubt) Concerns(figure Component) bool { return d.Overstates(figure) || d.Understates(figure) }
