package session

import (
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// placeLosses sorts a batch's lost exchanges by whether the reflector says that it answered them.
func placeLosses(batch *record.Batch, pairs []*probe.Batch, far *batchResult) {
	if far == nil || len(far.Pairs) != len(pairs) {
		return
	}
	row := 0
	for i, pair := range pairs {
		saw, received := far.Pairs[i].Saw, receivedOf(pair)
		for exchange, made := pair.Warmup, madeOf(pair); exchange < made; exchange, row = exchange+1, row+1 {
			switch {
			case received[exchange] != record.Missing || exchange/8 >= len(saw):
			case saw[exchange/8]>>(exchange%8)&1 == 0:
				batch.LostRequests = append(batch.LostRequests, row)
			default:
				batch.LostReplies = append(batch.LostReplies, row)
			}
		}
	}
}
