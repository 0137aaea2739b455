package turns

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// world is a client and a server, whose true turns are known.
type world struct {
	*rand.Rand
	opened [2][]record.Connection
	events [2][]event.Event
	truth  map[record.Stamp]row // by the first stamp
}

// The server's clock is far from the client's.
var clocks = [2]record.Stamp{1e9, 7e15}

func newWorld(seed uint64) *world {
	return &world{Rand: rand.New(rand.NewPCG(seed, 1)), truth: map[record.Stamp]row{}}
}

// pipe is one connection of a world.
type pipe struct {
	*world
	id            uint32
	now           record.Stamp
	written, read [2]int64
	// stacked hosts have a bond above their device, and a lossy path drops some segments once.
	stacked, lossy bool
}

func (w *world) connect(offset int64) *pipe {
	p := &pipe{world: w, id: uint32(len(w.opened[client]) + 1), written: [2]int64{offset, offset}, read: [2]int64{offset, offset}}
	p.now = record.Stamp(p.id)
	ends := [2]netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), uint16(p.id)), netip.MustParseAddrPort("192.0.2.1:80")}
	for end := range ends {
		w.opened[end] = append(w.opened[end], record.Connection{
			ID: p.id, Key: uint64(p.id), Local: ends[end], Peer: ends[1-end], Connected: end == client, Sent: offset, Received: offset,
		})
	}
	return p
}

func (p *pipe) emit(end int, point event.Point, sent, received, length int64, device uint16) record.Stamp {
	p.now += 1000 * record.Stamp(1+p.IntN(20)) // which keeps the connections' stamps apart
	at := p.now + clocks[end]
	p.events[end] = append(p.events[end], event.Event{
		At: at, Connection: p.id, Point: point, Sent: uint32(sent), Received: uint32(received), Length: uint32(length), Device: device,
	})
	return at
}

// message sends some segments from one end to the other, and returns its six stamps.
func (p *pipe) message(from, segments int, length int64) (stamps [6]record.Stamp) {
	to, start := 1-from, p.written[from]
	travel := func(i int, arrives bool) (out, in record.Stamp) {
		at := start + int64(i)*length
		if p.stacked {
			p.emit(from, event.DevOut, at, p.read[from], length, 9)
		}
		if out = p.emit(from, event.DevOut, at, p.read[from], length, 2); arrives {
			in = p.emit(to, event.DevIn, p.read[from], at, length, 2)
		}
		if arrives && p.stacked {
			p.emit(to, event.DevIn, p.read[from], at, length, 9)
		}
		return out, in
	}
	queue := func(segments int) record.Stamp {
		return p.emit(to, event.SocketIn, p.written[to], start+int64(segments)*length, 0, 0)
	}
	dropped := segments
	if p.lossy && p.IntN(3) == 0 {
		dropped = p.IntN(segments)
	}
	for i := range segments {
		call := p.emit(from, event.UserSend, p.written[from], p.read[from], 0, 0)
		p.emit(from, event.UserSend, p.written[from], p.read[from], 0, 0) // the hook may fire twice
		p.written[from] += length
		out, in := travel(i, i != dropped)
		if i == 0 {
			stamps[0], stamps[1], stamps[2] = call, out, in
		}
		if i < dropped {
			stamps[3], stamps[4] = in, queue(i+1)
		}
	}
	if dropped < segments {
		_, stamps[3] = travel(dropped, true)
		stamps[2], stamps[4] = cmp.Or(stamps[2], stamps[3]), queue(segments)
	}
	p.emit(to, event.UserRecv, p.written[to], start+1, 0, 0)
	p.read[to] = p.written[from]
	stamps[5] = p.emit(to, event.UserRecv, p.written[to], p.read[to], 0, 0)
	return stamps
}

func (p *pipe) turns(count int) *pipe {
	for range count {
		request, reply := p.message(client, 1+p.IntN(3), 100), p.message(server, 1+p.IntN(2), 1000)
		p.truth[request[0]] = row(append(request[:], reply[:]...))
	}
	return p
}

// cross has a request and a reply pass each other.
func (p *pipe) cross() {
	for end := range 2 {
		p.emit(end, event.UserSend, p.written[end], p.read[end], 0, 0)
		p.emit(end, event.DevOut, p.written[end], p.read[end], 10, 2)
	}
	for end := range 2 {
		p.written[end] += 10
		p.emit(end, event.DevIn, p.read[1-end], p.read[end], 10, 2)
		p.emit(end, event.SocketIn, p.written[end], p.read[end]+10, 0, 0)
		p.emit(end, event.UserRecv, p.written[end], p.read[end]+10, 0, 0)
	}
	p.read[client], p.read[server] = p.written[server], p.written[client]
}

func (p *pipe) close() {
	p.emit(client, event.Closed, 0, 0, 0, 0)
	p.emit(server, event.Closed, 0, 0, 0, 0)
}

// save writes the two files, with a gap at a share of the events.
func (w *world) save(t *testing.T, gaps float64) (paths []string) {
	for end, events := range w.events {
		slices.SortFunc(events, func(a, b event.Event) int { return cmp.Compare(a.At, b.At) })
		stretches := []*record.Events{{Clock: clocks[end], Opened: w.opened[end]}}
		var packer event.Packer
		for i := 0; i < len(events); i++ {
			packer.Add(events[i])
			if lose := w.Float64() < gaps; lose || w.IntN(300) == 0 || i == len(events)-1 {
				stretches[len(stretches)-1].Packed, packer = packer.Packed, event.Packer{}
				stretches = append(stretches, &record.Events{})
				if lose {
					lost := 1 + w.IntN(1<<w.IntN(7))
					stretches[len(stretches)-1].Lost, i = uint32(lost), i+lost
				}
			}
		}
		stretches[len(stretches)-1].Clock = events[len(events)-1].At
		paths = append(paths, writeFile(t, stretches))
	}
	return paths
}

func writeFile(t *testing.T, stretches []*record.Events) string {
	out, err := os.Create(filepath.Join(t.TempDir(), "trace.rawlat"))
	must(t, err)
	defer out.Close()
	file, err := record.NewWriter(out, record.Header{Kind: record.KindTrace, Trace: &record.Trace{}, Hosts: []record.Host{{Name: "host"}}})
	must(t, err)
	for _, stretch := range stretches {
		must(t, file.Write(record.Entry{Events: stretch}))
	}
	must(t, file.Write(record.Entry{Trailer: &record.Trailer{}}))
	return out.Name()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// check fails on any turn that is not a true one, and returns the result and the number of turns.
func (w *world) check(t *testing.T, paths ...string) (*Result, int) {
	t.Helper()
	trace, err := Open(paths...)
	must(t, err)
	known, count := map[record.Stamp]row{}, 0
	for _, r := range w.truth {
		known[r[0]], known[r[serverStart]] = r, r
	}
	must(t, trace.Run(func(entry record.Entry) error {
		for i := 0; entry.Round != nil && i < len(entry.Round.Batches); i++ {
			batch := entry.Round.Batches[i]
			count += batch.Sent
			for _, column := range batch.Columns {
				stop := slices.IndexFunc(stops, func(s record.Stop) bool { return s.Place == column.Place })
				for r, stamp := range column.Stamps {
					if want := known[batch.Columns[0].Stamps[r]][stop]; stamp != want {
						t.Fatalf("%v is at %d, want %d", column.Place, stamp, want)
					}
				}
			}
		}
		return nil
	}))
	result, err := trace.Summarize()
	must(t, err)
	return result, count
}

func (r *Result) has(c record.Code) bool {
	return slices.ContainsFunc(slices.Concat(r.Warnings, r.Notes), func(sentence string) bool { return r.Codes[sentence] == c })
}

func TestEveryTurnIsFoundWithItsOwnStamps(t *testing.T) {
	for seed := range uint64(8) {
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
	for seed := range uint64(24) {
		w := newWorld(seed)
		for range 1 + seed%3 {
			p := w.connect(0)
			p.stacked, p.lossy = seed&1 != 0, seed&2 != 0
			p.turns(400).close()
		}
		paths := w.save(t, 0.002)
		for _, files := range [][]string{paths, paths[:1], paths[1:]} {
			result, count := w.check(t, files...)
			if count < len(w.truth)/4 || count == len(w.truth) || !result.has(notice.LostEvents) || result.has(notice.Pipelined) {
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
	if count < 99 || !result.has(notice.Pipelined) || len(refused) != 1 || refused[0].Client.Port() != 1 || refused[0].Mean != 0 {
		t.Errorf("%d turns; refused %+v", count, refused)
	}
}

func TestManyShortPipelinesGiveNoFigures(t *testing.T) {
	w := newWorld(1)
	for range 50 {
		p := w.connect(0)
		p.cross()
		p.close()
	}
	if result, count := w.check(t, w.save(t, 0)...); count != 0 || !result.has(notice.EdgeTurns) {
		t.Errorf("%d turns; %q", count, result.Warnings)
	}
}

func TestAStreamIsRefused(t *testing.T) {
	w := newWorld(1)
	p := w.connect(0)
	p.message(client, streamingSends, 64)
	p.message(server, 1, 64)
	p.close()
	if result, count := w.check(t, w.save(t, 0)...); count != 0 || !result.has(notice.Streaming) {
		t.Errorf("%d turns; %q", count, result.Warnings)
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

func TestAnUnseenFirstRequestCostsOnlyItsOwnTurn(t *testing.T) {
	w := newWorld(1)
	w.connect(0).turns(100).close()
	firstReply := slices.IndexFunc(w.events[server], func(e event.Event) bool { return e.Point == event.UserSend })
	w.events[server] = slices.Delete(w.events[server], 0, firstReply)
	if _, count := w.check(t, w.save(t, 0)...); count != 99 {
		t.Errorf("%d turns", count)
	}
}

func TestAThreadsEventsGoToItsOwnTurns(t *testing.T) {
	turnOf := func(thread uint32, from record.Stamp, resent record.Stamp) dealt {
		return dealt{cast: cast{threads: [2]uint32{thread}, resent: [2]record.Stamp{resent}}, involved: [2]period{{from, from + 10}}}
	}
	turns := []dealt{turnOf(7, 100, 0), turnOf(8, 100, 0), turnOf(8, 200, 0), turnOf(8, 300, 305)}
	h := happenings{events: []record.Event{
		{Pair: 7, Start: 101, End: 102}, {Pair: 7, Start: 201, End: 202}, {Pair: 8, Start: 150, End: 203}, {Pair: 9, Start: 104, End: 105},
	}}
	got, err := h.activity(client, pairUp(turns)).Decode()
	must(t, err)
	want := []record.Event{
		{Pair: 1, Start: 101, End: 102}, {Pair: 0, Start: 150, End: 203}, {Kind: record.EventRetransmission, Pair: 2, Start: 305, End: 305},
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
			packer.Add(e)
		}
		for range 1 + seed%4 {
			packer.Packed[w.IntN(len(packer.Packed))] ^= 1 << w.IntN(8)
		}
		damaged := writeFile(t, []*record.Events{{Opened: slices.Concat(w.opened[client], w.opened[client]), Packed: packer.Packed}})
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
