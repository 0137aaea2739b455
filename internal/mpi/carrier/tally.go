package carrier

import (
	"slices"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Tally adds up one rank's transfers over the batches of a series.
type Tally []record.Transfer

// mostTransfers is far above the links of any host. It bounds the memory that a damaged file can take.
const mostTransfers = 256

// Add adds those of one batch.
func (t *Tally) Add(transfers []record.Transfer) {
	for _, transfer := range transfers {
		i := slices.IndexFunc(*t, func(sum record.Transfer) bool { return kindOf(sum) == kindOf(transfer) })
		if i >= 0 {
			sum := &(*t)[i]
			sum.Bytes, sum.Packets = sum.Bytes.Plus(transfer.Bytes), sum.Packets.Plus(transfer.Packets)
			sum.AtMost = min(sum.AtMost+transfer.AtMost, record.Unbounded)
		} else if len(*t) < mostTransfers {
			*t = append(*t, transfer)
		}
	}
}

// kindOf leaves out the amounts.
func kindOf(t record.Transfer) record.Transfer {
	t.Bytes, t.Packets, t.AtMost = record.Volume{}, record.Volume{}, 0
	return t
}
