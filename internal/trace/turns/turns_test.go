package turns

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestEveryTurnIsFoundWithItsOwnStamps(t *testing.T) {
	for seed := range uint64(4) {
		w := newWorld(seed)
		for i := range 4 {
			p := w.connect(0)
			p.stacked, p.lossy = i&1 != 0, i&2 != 0
			p.turns(100).close()
		}
		// This one is older than the trace, which costs its first turn, and its offsets wrap.
		w.connect(1<<32 - 5000).turns(101).close()
		paths := w.save(t, 0)
		for _, files := range [][]string{paths, {paths[1], paths[0]}, paths[:1], paths[1:]} {
			result, count := w.check(t, files...)
			if share := *result.Series[0].JoinedShare; count != 500 || share != float64(len(files)-1) {
				t.Errorf("seed %d: %d turns of 500, with a joined share of %v", seed, count, share)
			}
		}
	}
}

func TestLostEventsNeverYieldAWrongTurn(t *testing.T) {
	for seed := range uint64(12) {
		w := newWorld(seed)
		for range 1 + seed%3 {
			p := w.connect(0)
			p.stacked, p.lossy = seed&1 != 0, seed&2 != 0
			p.turns(400).close()
		}
		paths := w.save(t, 0.002)
		for _, files := range [][]string{paths, paths[:1], paths[1:]} {
			result, count := w.check(t, files...)
			if count < len(w.truth)/4 || count == len(w.truth) || !result.Has(notice.LostEvents) ||
				result.Has(notice.Pipelined) {
				t.Errorf("seed %d: %d turns of %d; %q", seed, count, len(w.truth), result.Warnings)
			}
		}
	}
}

func TestOverlapRefusesOnlyItsOwnConnection(t *testing.T) {
	w := newWorld(1)
	pipelined, handshaken := w.connect(0), w.connect(0)
	for range 10 {
		pipelined.turns(9).cross()
	}
	pipelined.close()
	clear(w.truth) // not even its clean turns may be used
	handshaken.cross()
	handshaken.turns(100).close()
	result, count := w.check(t, w.save(t, 0)...)
	refused := slices.DeleteFunc(result.Connections, func(c Connection) bool { return c.Refused == "" })
	if count < 99 || !result.Has(notice.Pipelined) || len(refused) != 1 || refused[0].Client.Port() != 1 ||
		refused[0].Mean != 0 {
		t.Errorf("%d turns; refused %+v", count, refused)
	}
}

func TestManyShortPipelinesGiveNoFigures(t *testing.T) {
	w := newWorld(1)
	for range 50 {
		p := w.connect(0)
		for range 4 {
			p.cross()
		}
		p.close()
	}
	if result, count := w.check(t, w.save(t, 0)...); count != 0 || !result.Has(notice.EdgeTurns) {
		t.Errorf("%d turns; %q", count, result.Warnings)
	}
}

func TestAStreamIsRefused(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0)
	p.message(client, streamingSends, 64)
	p.message(server, 1, 64)
	p.close()
	if result, count := w.check(t, w.save(t, 0)...); count != 0 || !result.Has(notice.Streaming) {
		t.Errorf("%d turns; %q", count, result.Warnings)
	}
}

// TLS sends a file in records of 16 KiB.
func TestALongDownloadIsOneTurn(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0)
	p.message(client, 1, 100)
	p.message(server, 2*streamingSends, 16<<10)
	p.close()
	paths := w.save(t, 0)
	for _, files := range [][]string{paths, paths[1:]} {
		if r := summarize(t, files...); r.AllTurns != 1 || r.Has(notice.Streaming) {
			t.Errorf("%d turns; %q", r.AllTurns, r.Warnings)
		}
	}
}

func TestAPauseAfterAFullWindowIsTheSendersOwn(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0)
	p.message(client, 1, 100)
	p.message(server, 1, 8000)
	for i := range w.events[client] {
		w.events[client][i].Signs |= event.WindowFull
	}
	p.rest(20 * time.Millisecond)
	p.message(server, 1, 8000)
	p.close()
	if r := summarize(t, w.save(t, 0)...); len(r.Causes) == 0 || r.Causes[0].Cause != cause.SenderPause {
		t.Errorf("%+v", r.Causes)
	}
}

func TestATurnThatTheTraceCutsIsNotUsed(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0).turns(200)
	p.message(client, 1, 100)
	p.message(server, 1, 1000) // of which more may be to come
	if result, count := w.check(t, w.save(t, 0)...); count != 200 || *result.Series[0].JoinedShare != 1 {
		t.Errorf("%d turns", count)
	}
}

func TestAnUnseenFirstRequestCostsOnlyItsOwnSplit(t *testing.T) {
	w := newWorld(1)
	w.connect(0).turns(100).close()
	firstReply := slices.IndexFunc(w.events[server], func(e event.Event) bool { return e.Point == event.UserSend })
	w.events[server] = slices.Delete(w.events[server], 0, firstReply)
	if result, count := w.check(t, w.save(t, 0)...); count != 100 ||
		result.Series[0].Unstamped+result.Series[1].Unstamped != 1 {
		t.Errorf("%d turns; %q", count, result.Notes)
	}
}

func TestAThreadsEventsGoToItsOwnTurns(t *testing.T) {
	turnOf := func(thread uint32, from record.Stamp, resent record.Stamp) dealt {
		return dealt{
			cast:     cast{threads: [2]uint32{thread}, resent: [2]record.Stamp{resent}},
			involved: [2]record.Period{{From: from, To: from + 10}},
		}
	}
	turns := []dealt{turnOf(7, 100, 0), turnOf(8, 100, 0), turnOf(8, 200, 0), turnOf(8, 300, 305)}
	h := happenings{events: []record.Event{
		{Pair: 7, Start: 101, End: 102}, {Pair: 7, Start: 201, End: 202}, {Pair: 8, Start: 150, End: 203},
		{Pair: 9, Start: 104, End: 105},
	}}
	got, err := h.activity(client, pairUp(turns)).Decode()
	must(t, err)
	want := []record.Event{
		{Pair: 1, Start: 101, End: 102}, {Pair: 0, Start: 150, End: 203},
		{Kind: record.EventRetransmission, Pair: 2, Start: 305, End: 305},
	}
	if !slices.Equal(got, want) || turns[2].threads[client] != 7 {
		t.Errorf("events %+v of the turns %+v", got, turns)
	}
}

func TestDamagedEventsAreRefusedOrHarmless(t *testing.T) {
	for seed := range uint64(30) {
		w := newWorld(seed)
		w.connect(0).turns(100).close()
		var packer event.Packer
		for _, e := range w.events[client] {
			packer.Add(&e)
		}
		for range 1 + seed%4 {
			packer.Packed[w.IntN(len(packer.Packed))] ^= 1 << w.IntN(8)
		}
		damaged := writeFile(t,
			[]*record.Events{{Opened: slices.Concat(w.opened[client], w.opened[client]), Packed: packer.Packed}})
		for _, files := range [][]string{{damaged}, {damaged, w.save(t, 0)[server]}} {
			if trace, err := Open(files...); err == nil {
				result, err := trace.Summarize()
				must(t, err)
				result.Document()
			}
		}
	}
	if _, err := Open(writeFile(t, []*record.Events{{Host: 1}})); err == nil || errors.Is(err, ErrNoTrace) {
		t.Errorf("the events of a host that the header lacks: %v", err)
	}
}

// The server's trace has all of one connection's turns, and the client's begins after most of them.
func TestALongHeadStartIsNoDamage(t *testing.T) {
	defer func(usual int) { maxWaiting = usual }(maxWaiting)
	maxWaiting = 80
	w := newWorld(1)
	early := w.connect(0)
	for range 1000 {
		early.send(client, 10)
		early.deliver(client)
		early.take(server, 10)
		early.send(server, 10)
		early.deliver(server)
		early.take(client, 10)
		w.events[client] = w.events[client][:0]
	}
	late := &w.opened[client][0]
	late.Sent, late.Received = early.written[client], early.read[client]
	other := w.connect(0)
	other.now = early.now
	other.turns(100).close()
	early.turns(101).close()
	if result := summarize(t, w.save(t, 0)...); result.AllTurns != 200 || *result.Series[0].JoinedShare != 1 {
		t.Errorf("%d turns, %v joined", result.AllTurns, *result.Series[0].JoinedShare)
	}
}

func TestTurnsAfterTheServersTraceAreTheClientsOwn(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0).turns(100)
	seen := len(w.events[server])
	p.turns(100).close()
	w.events[server] = w.events[server][:seen]
	result, count := w.check(t, w.save(t, 0)...)
	alone := slices.ContainsFunc(result.Series, func(s *analysis.Series) bool {
		return strings.Contains(s.Name, "from client")
	})
	if count != 200 || !alone || *result.Series[0].JoinedShare > 0.7 {
		t.Errorf("%d turns, %v joined", count, *result.Series[0].JoinedShare)
	}
}

func TestAMissingStampIsNamedAndCostsOnlyTheSplit(t *testing.T) {
	w := newWorld(1)
	w.connect(0).turns(100).close()
	for i := range w.events[server] {
		w.events[server][i].FirstIn, w.events[server][i].LastIn = record.Missing, record.Missing
	}
	result := summarize(t, w.save(t, 0)...)
	named := slices.ContainsFunc(result.Warnings, func(s string) bool { return strings.Contains(s, "server's dev_in") })
	if s := result.Series[0]; result.AllTurns != 100 || !named || s.Components.Network != nil ||
		s.Components.Unattributed == nil {
		t.Errorf("%d turns; %+v; %q", result.AllTurns, s.Components, result.Warnings)
	}
}

func TestClockRatesAreTakenOut(t *testing.T) {
	network := func(fast float64, turns int) *Result {
		w := newWorld(1)
		w.fast = fast
		p := w.connect(0)
		for range turns {
			p.message(client, 1, 100)
			p.rest(100 * time.Millisecond)
			p.message(server, 1, 100)
		}
		p.close()
		return summarize(t, w.save(t, 0)...)
	}
	truth := network(0, 60).Series[0].Components.Network.Mean.Value
	for _, fast := range []float64{-100e-6, 100e-6} { // each of which is 10 µs
		r := network(fast, 60)
		if got := r.Series[0].Components.Network.Mean.Value; math.Abs(float64(got-truth)) > 500 ||
			math.Abs(r.ClockRate-fast*1e6) > 5 {
			t.Errorf("at %v, network is %v for %v, and the rate %v", fast, got, truth, r.ClockRate)
		}
		if got := r.Connections[0].Network; (got - truth.Duration()).Abs() > 500 {
			t.Errorf("at %v, the connection's network is %v for %v", fast, got, truth)
		}
	}
	if one := network(100e-6, 1).Turns[0]; one.Components[analysis.Network] != 0 ||
		one.Components[analysis.Unattributed] == 0 {
		t.Errorf("one turn cannot show the rates: %+v", one)
	}
}

func TestAFewTurnsThatGrowQuickerAreNoClockRate(t *testing.T) {
	k := newClocks()
	for i := range record.Stamp(3) { // the requests quicken and the replies slow down, each by 300 ppm
		k.requests.add(passage{i * 30e6, 30e3 - i*9e3})
		k.replies.add(passage{i * 30e6, -10e3 - i*9e3})
	}
	if got, want := k.drift(), (drift{0, clockTolerance}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAWorkerIsReadBothWays(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0)
	for range 50 {
		p.message(server, 1, 100)
		p.message(client, 1, 100)
		p.rest(5 * time.Millisecond)
	}
	p.close()
	paths := w.save(t, 0)
	for _, files := range [][]string{paths, paths[:1], paths[1:]} {
		r := summarize(t, files...)
		if len(r.Series) != 2 || !r.Has(notice.BothReadings) || !strings.Contains(r.Series[1].Name, "backwards") {
			t.Fatalf("%d series; %q", len(r.Series), r.Notes)
		}
		if ahead, back := r.Series[0].RTT, r.Series[1].RTT; ahead.Min < 5e6 || back.Max > 1e6 || back.Count != 50 {
			t.Errorf("forwards %+v, backwards %+v", ahead, back)
		}
	}
}

func TestARestIsNoOutage(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0).turns(100)
	p.rest(5 * time.Second)
	p.turns(100).close()
	if r := summarize(t, w.save(t, 0)...); len(r.Outages) > 0 || r.Has(notice.Outage) || r.Has(notice.Unanswered) {
		t.Errorf("%+v; %q", r.Outages, r.Warnings)
	}
}

func TestElapsedGivesEachMomentToItsFirstState(t *testing.T) {
	const step = 100 * time.Millisecond
	w := newWorld(1)
	open := func(p *pipe) {
		p.emit(client, event.Event{Point: event.Connecting})
		p.rest(step)
		p.emit(client, event.Event{Point: event.Established})
	}
	greeted, plain := w.connect(0), w.connect(0)
	greeted.rest(step)
	open(greeted) // from 1 to 2
	greeted.rest(2 * step)
	greeted.message(server, 1, 50) // a greeting at 4
	greeted.rest(6 * step)
	greeted.emit(client, event.Event{Point: event.Shut}) // at 10
	plain.rest(2 * step)
	open(plain) // from 2 to 3
	plain.rest(2 * step)
	plain.message(client, 1, 50) // at 5
	plain.message(server, 1, 50)
	plain.rest(3 * step)
	plain.message(server, 1, 50) // the reply's end, at 8
	plain.close()
	w.command = &record.Period{From: origins[client], To: origins[client] + record.Stamp(12*step)}
	got := summarize(t, w.save(t, 0)[client]).Elapsed
	for name, part := range map[string][2]time.Duration{
		"in turns": {got.InTurns, 3 * step}, "connecting": {got.Connecting, 2 * step}, "waiting": {got.Waiting, step},
		"between": {got.Between, 3 * step}, "unconnected": {got.Unconnected, 3 * step}, "all": {got.Total(), 12 * step},
	} {
		if (part[0] - part[1]).Abs() > time.Millisecond {
			t.Errorf("%s: %v, want %v", name, part[0], part[1])
		}
	}
}
