package session

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestTurnsStayEvenAcrossBatches(t *testing.T) {
	s := &session{random: rand.New(rand.NewPCG(1, 2))}
	for _, flows := range []int{2, 5, 16, record.MaxFlows} {
		l := &flowSet{ports: make([]uint16, flows), carried: make([]int, flows)}
		for range 50 {
			shape := shape{count: 1 + s.random.IntN(200), warmup: s.random.IntN(maxWarmup)}
			loop, batch := &probe.Batch{}, record.Batch{Sent: shape.count}
			loop.Live.Turns = s.drawTurns(l, shape)
			l.noteFlows(&batch, loop, shape.warmup)
			if slices.Max(l.carried)-slices.Min(l.carried) > 1 {
				t.Fatalf("after %+v the flows have carried %v", shape, l.carried)
			}
			measured, byFirst := loop.Live.Turns.From(shape.warmup), 0
			for i := range 3 * shape.count {
				if measured.Of(i) == 0 {
					byFirst++
				}
			}
			if counted := measured.Count(0, 3*shape.count); counted != byFirst {
				t.Fatalf("flow 0 carries %d exchanges, and %d are counted", byFirst, counted)
			}
		}
	}
}

func TestAHostRefusesFlowsAndTurnsThatDoNotFit(t *testing.T) {
	loopback := record.Path{Interface: "lo", Address: netip.MustParseAddr("127.0.0.1")}
	host := newLocalHost(record.Reflector, loopback, nil, nil)
	host.peer = host.address
	defer host.close()
	join := func(id, to flowID, token probe.Token) error {
		_, err := host.open(socket.UDP{}, openRequest{Flow: id, Token: token, MaxSize: 64})
		must(t, err)
		_, err = host.connect(t.Context(), connectRequest{Flow: id, Address: socket.PortAddress(9), Joins: to})
		return err
	}
	must(t, join(1, 0, token))
	wantError(t, join(100, 100, token), "is not connected")
	wantError(t, join(101, 7, token), "is not connected")
	wantError(t, join(102, 1, token+1), "one layer and token")
	for id := flowID(2); id <= record.MaxFlows; id++ {
		must(t, join(id, 1, token))
	}
	wantError(t, join(103, 1, token), "no further one")
	must(t, host.flows[1].admitTurns(live.Turns{Order: []byte{0, record.MaxFlows - 1}}))
	for _, turns := range []live.Turns{{Order: []byte{record.MaxFlows}}, {Order: []byte{0}, Start: -1}, {Order: make([]byte, longestOrder+1)}} {
		wantError(t, host.flows[1].admitTurns(turns), "turns are past")
	}
	for _, layer := range PeerLayers() {
		_, err := host.open(layer, openRequest{Flow: 200, MaxSize: 64})
		wantError(t, err, "does not answer them")
	}
}
