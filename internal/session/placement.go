package session

import (
	"slices"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// placementOf prefers what a stamper saw of every packet to what an endpoint could ask the kernel afterwards.
func placementOf(result pairResult) record.Placement {
	placement, seen := result.Placement, result.Watched.Placement
	if len(seen.Out) > 0 {
		placement.Out = seen.Out
	}
	if len(seen.In) > 0 {
		placement.In, placement.CPUs = seen.In, seen.CPUs
	}
	return placement
}

// judgeAnswerer notices handshakes that were answered although the prober's hooks saw no SYN leave.
// Other layers need no such check, because only the reflector can answer their messages.
func judgeAnswerer(batch *record.Batch, own *batchResult) {
	answered := len(roundTrips(*batch))
	if answered == 0 { // in an outage the reflector sees no connection either
		batch.Doubts = slices.DeleteFunc(batch.Doubts, func(d record.Doubt) bool { return d.Code == notice.OtherAnswerer })
	}
	watched := slices.ContainsFunc(own.Pairs, func(pair pairResult) bool { return pair.Watched.Cookies != nil })
	hasCode := func(d record.Doubt) bool { return d.Code == notice.NeverLeft }
	unseen := watched && answered > batch.Switching && batch.Columns.At(record.Prober, record.Request, record.QueueOut) == nil
	if unseen && !slices.ContainsFunc(batch.Doubts, hasCode) {
		addDoubts(batch, record.Doubt{
			Code: notice.NeverLeft, Over: record.RoundTrip, Under: record.RoundTrip,
			Text: "no probe was seen to leave by the route's interface, so something on this host may have answered: " +
				"look for a redirection, a policy route or IPsec",
		})
	}
	if slices.ContainsFunc(batch.Doubts, hasCode) {
		delete(batch.Placement, record.Prober) // the route's interface carried none of them
	}
}
