package verbs

import (
	"math"
	"math/bits"
	"slices"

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

// fromRealTime rewrites a batch's columns of real-time stamps. mlx5 may pass on its own format, with seconds in
// the upper half and nanoseconds in the lower. Where no lower half reaches a second, plain nanoseconds
// read that way give the same differences, unless the batch stood still for over three seconds.
func fromRealTime(columns ...[]record.Stamp) {
	const second = 1e9
	for _, column := range columns {
		if slices.ContainsFunc(column, func(s record.Stamp) bool { return uint32(s) >= second }) {
			return
		}
	}
	for _, column := range columns {
		for i, s := range column {
			column[i] = record.Stamp(uint64(s)>>32)*second + record.Stamp(uint32(s))
		}
	}
}
