package record

// Doubt is how release 01acee0 said that a figure might be wrong. The analysis
// turns those of its files into bounds, or leaves the series out.
type Doubt struct {
	Code Code `json:"code"`
	// Over is the figure that may be too high, and Under the one that may be too low. Either may be empty.
	Over  Component `json:"too_high,omitempty"`
	Under Component `json:"too_low,omitempty"`
	Text  string    `json:"text"`
}

// RoundTrip is the figure of a Doubt about a whole series.
const RoundTrip Component = "round trip"
