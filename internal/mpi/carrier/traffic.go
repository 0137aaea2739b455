package carrier

import (
	"math"
	"slices"

	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Traffic is what the ranks are known to have exchanged, at least. Unlike watch, which knows nothing
// of a job's messages, Find can hold the evidence to it.
type Traffic struct {
	Exchanges int64
	Size      record.Size
}

const (
	// leastShare is how much of the traffic a way must have room for to be a candidate. It is
	// not nearer 1 because a datagram queue pair counts one direction alone.
	leastShare = 0.25
	largestMTU = 4096 // of the RDMA devices that count only packets
)

// room returns the largest share of the traffic that a transfer can have carried. It is above 1 with headers.
func (t Traffic) room(transfer record.Transfer) float64 {
	messages := 2 * float64(max(t.Exchanges, 1))
	size := float64(max(t.Size, 1))
	bytes, packets := float64(transfer.Bytes.Total()), float64(transfer.Packets.Total())
	switch {
	case transfer.Launcher:
		return 0
	case transfer.Evidence == record.Unknown:
		return max(bytes, float64(transfer.AtMost)) / size / messages
	case packets == 0:
		return bytes / size / messages
	case bytes == 0:
		return packets / math.Ceil(size/largestMTU) / messages
	}
	return min(bytes/size, packets) / messages
}

func (t Traffic) roomIn(transfers []record.Transfer) (room float64) {
	for _, transfer := range transfers {
		room += t.room(transfer)
	}
	return room
}

// sift leaves out of a rank's evidence what the traffic rules out. sharesMemory is whether that is a possible way.
func (t Traffic) sift(seen record.Watch, sharesMemory bool) record.Watch {
	isCounted := func(transfer record.Transfer) bool { return transfer.Evidence != record.Unknown }
	counted := list.Where(seen.Transfers, isCounted)
	overTCP := list.Where(counted, func(transfer record.Transfer) bool { return transfer.Protocol == record.ProtocolTCP })
	switch {
	case t.roomIn(overTCP) >= 1: // every byte is accounted for, whatever else the library had open
		seen.Transfers, seen.SharedMemory = counted, nil
	case t.roomIn(counted) < leastShare: // what was counted is keep-alives and the like
		seen.Transfers = list.Where(seen.Transfers, func(transfer record.Transfer) bool {
			return !isCounted(transfer) && t.room(transfer) >= leastShare
		})
		if len(seen.Transfers) == 1 && !sharesMemory {
			seen.Transfers[0] = t.byElimination(seen.Transfers[0])
		}
	}
	return seen
}

// byElimination takes the only way that had room for the traffic for its carrier, if that is a link with counters.
func (t Traffic) byElimination(only record.Transfer) record.Transfer {
	known := slices.Contains([]record.Protocol{record.ProtocolUDP, record.ProtocolRDMA}, only.Protocol)
	if !known || only.Via == "" || only.AtMost >= record.Unbounded || t.room(only) < 1 {
		return only
	}
	bytes := uint64(t.Exchanges) * uint64(t.Size)
	return record.Transfer{
		Via: only.Via, Protocol: only.Protocol, Bytes: record.Volume{Sent: bytes, Received: bytes},
		Evidence: record.Inferred, Scope: record.JobOnly,
	}
}
