package session

import (
	"testing"

	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAPairMayHaveNoHandshakeInARound(t *testing.T) {
	column := func(d record.Direction, p record.Point, stamps ...record.Stamp) record.Column {
		return record.Column{Place: record.Place{Host: record.Prober, Direction: d, Point: p}, Stamps: append([]record.Stamp{}, stamps...)}
	}
	// A steady loop's watch covers a whole period, of which a round is a part.
	watched := probe.Stamps{
		Keys: []uint64{7, 8}, Cookies: []uint64{1, 2}, Columns: record.Columns{column(record.Request, record.DevOut, 15, 25)},
	}
	pairs := []*probe.Batch{
		{Schedule: probe.Schedule{Count: 1}, Cookies: []uint64{2}, Columns: record.Columns{
			column(record.Request, record.UserSend, 20), column(record.Reply, record.UserRecv, 30),
		}},
		{Cookies: []uint64{}, Columns: record.Columns{column(record.Request, record.UserSend), column(record.Reply, record.UserRecv)}},
	}
	own := &batchResult{Pairs: []pairResult{{Own: pairs[0].Columns, Watched: watched}, {Own: pairs[1].Columns, Watched: watched}}}
	var batch record.Batch
	must(t, join(&batch, pairs, map[record.Role]*batchResult{record.Prober: own}))
	if left := batch.Columns.At(record.Prober, record.Request, record.DevOut); len(left) != 1 || left[0] != 25 {
		t.Errorf("dev_out is %v", left)
	}
}
