package prober

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// column makes one of the prober's.
func column(d record.Direction, p record.Point, stamps ...record.Stamp) record.Column {
	place := record.Place{Host: record.Prober, Direction: d, Point: p}
	return record.Column{Place: place, Stamps: append([]record.Stamp{}, stamps...)}
}

func TestAPairMayHaveNoHandshakeInARound(t *testing.T) {
	// A steady loop's watch covers a whole period, of which a round is a part.
	watched := probe.Stamps{
		Keys: []uint64{7, 8}, Cookies: []uint64{1, 2}, Columns: record.Columns{column(record.Request, record.DevOut, 15, 25)},
	}
	own := &wire.Result{Pairs: []wire.PairResult{
		{Watched: watched, Cookies: []uint64{2}, Own: record.Columns{
			column(record.Request, record.UserSend, 20), column(record.Reply, record.UserRecv, 30),
		}},
		{Watched: watched, Cookies: []uint64{}, Own: record.Columns{
			column(record.Request, record.UserSend), column(record.Reply, record.UserRecv),
		}},
	}}
	var batch record.Batch
	must(t, join(&batch, results{record.Prober: own}))
	if left := batch.Columns.At(record.Prober, record.Request, record.DevOut); len(left) != 1 || left[0] != 25 {
		t.Errorf("dev_out is %v", left)
	}
}

func TestAnAdapterThatStampsNothingIsNamed(t *testing.T) {
	hosts := []record.Host{
		{Role: record.Prober, Name: "near"}, {Role: record.Reflector, Name: "far"}, {Role: record.Observer},
	}
	var columns record.Columns
	for _, place := range []record.Place{
		{Host: record.Prober, Direction: record.Request, Point: record.NICOut},
		{Host: record.Prober, Direction: record.Reply, Point: record.NICIn},
		{Host: record.Reflector, Direction: record.Request, Point: record.NICIn},
		{Host: record.Reflector, Direction: record.Reply, Point: record.NICOut},
	} {
		want := map[record.Role]string{record.Prober: "near offers", record.Reflector: "far offers"}[place.Host]
		if err := checkNICs(hosts, columns); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
		columns = append(columns, record.Column{Place: place, Stamps: []record.Stamp{1}})
	}
	must(t, checkNICs(hosts, columns))
}

// FuzzJoin checks that whatever a server returns makes an error or a batch that can be written.
func FuzzJoin(f *testing.F) {
	f.Add([]byte(`{"pairs":[{"own":[{"host":"reflector","direction":"reply","point":"user_send","deltas":[1]}],
		"watched":{"keys":[5],
			"columns":[{"host":"reflector","direction":"request","point":"dev_in","deltas":[1,2]}]}}]}`), true)
	f.Fuzz(func(t *testing.T, text []byte, handshake bool) {
		var far wire.Result
		if json.Unmarshal(text, &far) != nil {
			return
		}
		own := wire.PairResult{
			Own: record.Columns{column(record.Request, record.UserSend, 1), column(record.Reply, record.UserRecv, 2)},
		}
		if handshake {
			own.Cookies = []uint64{1}
		}
		var batch record.Batch
		if join(&batch, results{record.Prober: {Pairs: []wire.PairResult{own}}, record.Reflector: &far}) == nil {
			if _, err := json.Marshal(batch); err != nil || len(roundTrips(batch)) != 1 {
				t.Fatalf("%v in %+v", err, batch)
			}
		}
	})
}
