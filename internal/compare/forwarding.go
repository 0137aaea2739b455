package compare

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Mode is how a switch forwards.
type Mode string

// The modes.
const (
	CutThrough      Mode = "cut-through"
	StoreAndForward Mode = "store-and-forward"
	Undecided       Mode = "undecided"
)

// Forwarding is how a crossing grows with the size of a frame. A switch that
// stores and forwards adds ByteTime for each byte; one that cuts through adds nothing.
type Forwarding struct {
	Name     string         `json:"name"`
	Layer    record.Layer   `json:"layer"`
	PerByte  stats.Estimate `json:"per_byte_ns"`
	ByteTime stats.Nanos    `json:"byte_time_ns"` // unknown without the ports' speed
	Mode     Mode           `json:"mode"`
}

// forwarding fits the one-frame sizes of a sweep, if it has several.
func (p port) forwarding(sweep []pair) (Forwarding, bool) {
	first := sweep[0]
	sweep = slices.DeleteFunc(slices.Clone(sweep), func(size pair) bool {
		series := &size.b[0].Series
		return series.OneWay || p.packet(series) > p.mtu || len(size.a) != len(first.a) || len(size.b) != len(first.b)
	})
	// A slope needs one basis throughout.
	f := roundTripAt(stats.P50)
	for _, alike := range list.Groups(sweep, func(size pair) Basis {
		basis, _ := size.basis()
		return basis
	}) {
		if basis, split := alike[0].basis(); basis != FromRoundTrip && len(alike) >= 2 {
			sweep, f = alike, split
			break
		}
	}
	if len(sweep) < 2 {
		return Forwarding{}, false
	}
	a := slopes(sweep, f, func(size pair) []*analysis.Series { return size.a })
	b := slopes(sweep, f, func(size pair) []*analysis.Series { return size.b })
	growth := stats.Difference(stats.Values(a), stats.Values(b), stats.Confidence)
	if !growth.Bounded() {
		// A run's drift moves all its sizes alike, so a slope can do with one run.
		growth = stats.Around(float64(growth.Value), math.Hypot(stats.Across(a).Reach(), stats.Across(b).Reach()))
	}
	series := first.b[0]
	result := Forwarding{series.Sweep, series.Layer, growth.Scaled(0.5, 0), p.byteTime(&series.Series), Undecided}
	switch perByte, half := result.PerByte, result.ByteTime/2; {
	case perByte.Low > 0 && perByte.Value > half:
		result.Mode = StoreAndForward
	case perByte.High < result.ByteTime && perByte.Value < half && perByte.Value > -half:
		result.Mode = CutThrough
	}
	return result, true
}

// slopes gives each run of one side its least-squares slope against size,
// with the interval that its sizes' own intervals imply.
func slopes(sweep []pair, f figure, side func(pair) []*analysis.Series) []stats.Estimate {
	sizes := make([]float64, len(sweep))
	for i, size := range sweep {
		sizes[i] = float64(size.b[0].Size)
	}
	mean, variance := stat.MeanVariance(sizes, nil)
	runs := make([]stats.Estimate, len(side(sweep[0])))
	for run := range runs {
		var slope, reach float64
		for i, size := range sweep {
			weight, median := (sizes[i]-mean)/(variance*float64(len(sizes)-1)), f(side(size)[run])
			slope, reach = slope+weight*float64(median.Value), math.Hypot(reach, weight*median.Reach())
		}
		runs[run] = stats.Around(slope, reach)
	}
	return runs
}
