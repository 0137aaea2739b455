package verbs

import (
	"math"
	"math/bits"

	"github.com/rawlat/rawlat/internal/rdma/ibv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// toNanoseconds rewrites a batch's columns of a device's ticks. The counter may
// be narrower than 64 bits and may wrap, so each stamp is counted from one of
// them, which is put at an arbitrary time that keeps them all positive.
func toNanoseconds(clock ibv.Clock, columns ...[]record.Stamp) {
	const origin = 1 << 40
	unused := bits.LeadingZeros64(clock.Mask)
	first := record.Missing
	for _, column := range columns {
		for i, ticks := range column {
			if ticks == record.Missing {
				continue
			}
			if first == record.Missing {
				first = ticks
			}
			since := (ticks - first) << unused >> unused
			column[i] = origin + record.Stamp(math.Round(float64(since)*1e6/float64(clock.KHz)))
		}
	}
}
