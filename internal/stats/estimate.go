// Package stats gives percentiles and means with their intervals, in memory that does not grow
// with the number of samples. It knows nothing of networks. docs/reference/method.md explains the intervals.
package stats

import (
	"encoding/json"
	"math"
	"time"

	"gonum.org/v1/gonum/stat/distuv"
)

// Confidence is the level of an interval.
const Confidence = 0.95

// Nanos is a time in nanoseconds. One that the data cannot support is NaN,
// which fails every comparison and is null in JSON.
type Nanos float64

// Unknown is a time that the data cannot support.
var Unknown = Nanos(math.NaN())

// Known reports whether there is a figure.
func (n Nanos) Known() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }

// Duration rounds a known figure to whole nanoseconds.
func (n Nanos) Duration() time.Duration { return time.Duration(math.Round(float64(n))) }

// MarshalJSON writes null for an unknown figure.
func (n Nanos) MarshalJSON() ([]byte, error) {
	if !n.Known() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// Estimate is a figure with its 95% interval. The bounds may be unknown where
// the figure is not.
type Estimate struct {
	Value Nanos `json:"estimate"`
	Low   Nanos `json:"low"`
	High  Nanos `json:"high"`
}

// Known reports whether there is a figure.
func (e Estimate) Known() bool { return e.Value.Known() }

// Bounded reports whether the figure has an interval.
func (e Estimate) Bounded() bool { return e.Low.Known() && e.High.Known() }

// unbounded returns a figure without an interval.
func unbounded(value Nanos) Estimate { return Estimate{value, Unknown, Unknown} }

// StudentT is how many standard errors a two-sided interval reaches to each side.
func StudentT(level, freedom float64) float64 {
	return distuv.StudentsT{Sigma: 1, Nu: freedom}.Quantile((1 + level) / 2)
}

// Around returns a figure whose interval reaches equally far to each side.
func Around(value, reach float64) Estimate {
	return Estimate{Nanos(value), Nanos(value - reach), Nanos(value + reach)}
}

// Reach is half the width of the interval, or NaN.
func (e Estimate) Reach() float64 { return float64(e.High-e.Low) / 2 }

// Scaled returns factor*e + shift, for a positive factor.
func (e Estimate) Scaled(factor, shift Nanos) Estimate {
	return Estimate{factor*e.Value + shift, factor*e.Low + shift, factor*e.High + shift}
}
