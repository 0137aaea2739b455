package analysis

import (
	"math"

	"gonum.org/v1/gonum/stat"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Fit is the line through a size sweep's median round trips:
// Startup + PerByte * size.
type Fit struct {
	Name       string            `json:"name"`
	Layer      record.Layer      `json:"layer"`
	Conditions record.Conditions `json:"conditions"`
	Startup    Estimate          `json:"startup_ns"`
	PerByte    Estimate          `json:"per_byte_ns"` // of a full round trip
	// Bandwidth is what PerByte implies for endless messages; 0 unless PerByte is surely positive.
	Bandwidth record.BitRate `json:"bits_per_second,omitempty"`
	// Misfit is the furthest that a size lies from the line, as a share of its round trip.
	Misfit float64 `json:"misfit_share"`
}

// Fits returns a Fit for each sweep of three sizes or more among some series.
func Fits(all []*Series) (fits []Fit) {
	measured := list.Where(all, func(series *Series) bool { return series.Bandwidth > 0 })
	for _, sweep := range list.Groups(measured, func(series *Series) string { return series.Sweep }) {
		if len(sweep) >= 3 {
			fits = append(fits, fitOf(sweep))
		}
	}
	return fits
}

// fitOf minimises relative errors. Plain least squares would let the largest
// size, a thousand times slower, decide the start-up time.
func fitOf(sweep []*Series) Fit {
	var sizes, times, weights []float64
	for _, series := range sweep {
		median := float64(series.RTT.P50.Value)
		sizes, times = append(sizes, float64(series.Size)), append(times, median)
		weights = append(weights, 1/(median*median))
	}
	meanSize, meanTime := stat.Mean(sizes, weights), stat.Mean(times, weights)
	var total, spread, covariance, squares, misfit float64
	for i, size := range sizes {
		total += weights[i]
		spread += weights[i] * (size - meanSize) * (size - meanSize)
		covariance += weights[i] * (size - meanSize) * (times[i] - meanTime)
	}
	perByte := covariance / spread
	startup := meanTime - perByte*meanSize
	for i, size := range sizes {
		residual := 1 - (startup+perByte*size)/times[i]
		squares, misfit = squares+residual*residual, max(misfit, math.Abs(residual))
	}
	freedom := float64(len(sizes) - 2)
	reach := stats.StudentT(stats.Confidence, freedom) * math.Sqrt(squares/freedom)
	// Medians that happen to lie on a line are no surer for it. Their errors may
	// be their own, or shared, since all sizes are measured in the same rounds.
	inherited := func(coefficient func(i int) float64) float64 {
		var own, shared float64
		for i, series := range sweep {
			if median := series.RTT.P50; median.Bounded() {
				own, shared = math.Hypot(own, coefficient(i)*median.Reach()), shared+coefficient(i)*median.Reach()
			}
		}
		return max(own, math.Abs(shared))
	}
	inSlope := func(i int) float64 { return weights[i] * (sizes[i] - meanSize) / spread }
	inStartup := func(i int) float64 { return weights[i]/total - meanSize*inSlope(i) }
	first := sweep[0]
	fit := Fit{
		Name: first.Sweep, Layer: first.Layer, Conditions: first.Conditions,
		Startup: stats.Around(startup, max(inherited(inStartup), reach*math.Sqrt(1/total+meanSize*meanSize/spread))),
		PerByte: stats.Around(perByte, max(inherited(inSlope), reach/math.Sqrt(spread))),
	}
	if fit.PerByte.Known() {
		fit.Misfit = misfit
	}
	if fit.PerByte.Low > 0 {
		fit.Bandwidth = record.BitRate(8e9 * directions(&first.Series) / perByte)
	}
	return fit
}

// directions is how many times an exchange carries its payload.
func directions(series *record.Series) float64 {
	if series.OneWay {
		return 1
	}
	return 2
}
