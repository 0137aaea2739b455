package local

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestAHostRefusesFlowsAndRotationsThatDoNotFit(t *testing.T) {
	loopback := record.Path{Interface: "lo", Address: netip.MustParseAddr("127.0.0.1")}
	host := NewHost(record.Reflector, loopback, nil)
	host.Peer = loopback.Address
	defer host.Close()
	// want requires an error with a phrase, or none if that is empty.
	want := func(err error, phrase string) {
		t.Helper()
		if (err == nil) != (phrase == "") || err != nil && !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got the error %v, want %q", err, phrase)
		}
	}
	const token = 0x1234
	join := func(id, to wire.FlowID, token probe.Token) error {
		_, err := host.Open(socket.UDP{}, wire.Open{Flow: id, Token: token, MaxSize: 64})
		want(err, "")
		_, err = host.Connect(t.Context(), wire.Connect{Flow: id, Address: socket.PortAddress(9), Joins: to})
		return err
	}
	want(join(1, 0, token), "")
	want(join(100, 100, token), "is not connected")
	want(join(101, 7, token), "is not connected")
	want(join(102, 1, token+1), "one layer and token")
	for id := wire.FlowID(2); id <= record.MaxFlows; id++ {
		want(join(id, 1, token), "")
	}
	want(join(103, 1, token), "no further one")

	rotate := func(rotation live.Rotation) error {
		schedule := probe.Schedule{Size: 64, Count: 1, Patience: time.Second}
		_, err := host.NewJob(wire.Start{Pairs: []wire.Pair{{Flow: 1, Schedule: schedule, Rotation: rotation}}})
		return err
	}
	want(rotate(live.Rotation{Order: []byte{0, record.MaxFlows - 1}}), "")
	want(rotate(live.Rotation{Order: []byte{record.MaxFlows}}), "rotation is past")
	want(rotate(live.Rotation{Order: []byte{0}, Start: -1}), "rotation is past")
	want(rotate(live.Rotation{Order: make([]byte, wire.MaxRotation+1)}), "rotation is past")
	for _, layer := range socket.PeerLayers() {
		_, err := host.Open(layer, wire.Open{Flow: 200, MaxSize: 64})
		want(err, "does not answer them")
	}
}
