package compose

import (
	"slices"
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/rawlat/record"
)

// At 10,000 a second a prober that blocks spins for most of each gap, and would seem to save nothing.
func TestKeepingARateIsNoPriceOfAWay(t *testing.T) {
	under := func(wait record.Wait, rate float64) *analysis.Series {
		return &analysis.Series{
			Series: record.Series{Conditions: record.Conditions{Wait: wait, Rate: rate}},
			CPU:    map[record.Role]analysis.Nanos{record.Prober: 90e3, record.Reflector: 8e3},
		}
	}
	for rate, want := range map[float64][]record.Role{0: {record.Prober, record.Reflector}, 10e3: {record.Reflector}} {
		if got := pricedEnds(seriesList{under(record.Spin, rate), under(record.Block, rate)}); !slices.Equal(got, want) {
			t.Errorf("at a rate of %v the figure has the CPU time of %v, want %v", rate, got, want)
		}
	}
}
