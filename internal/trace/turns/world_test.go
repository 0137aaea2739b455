package turns

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// world is a client and a server, whose true turns are known.
type world struct {
	*rand.Rand
	opened [2][]record.Connection
	events [2][]event.Event
	truth  map[record.Stamp]row // by the first stamp
	// fast is the share by which the server's clock runs faster, and command when the client's ran.
	fast    float64
	command *record.Period
	sleeps  uint16 // of the one thread that each host has
}

// The server's clock is far from the client's.
var origins = [2]record.Stamp{1e9, 7e15}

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
	// inFlight is the segments that each end has sent by send, and that have not come in.
	inFlight [2][]flying
	queued   [2]int64
}

func (w *world) connect(offset int64) *pipe {
	p := &pipe{
		world: w, id: uint32(len(w.opened[client]) + 1), written: [2]int64{offset, offset},
		read: [2]int64{offset, offset}, queued: [2]int64{offset, offset},
	}
	p.now = record.Stamp(p.id)
	ends := [2]netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), uint16(p.id)),
		netip.MustParseAddrPort("192.0.2.1:80")}
	for end := range ends {
		w.opened[end] = append(w.opened[end], record.Connection{
			ID: p.id, Key: uint64(p.id), Local: ends[end], Peer: ends[1-end], Connected: end == client, Sent: offset,
			Received: offset,
		})
	}
	return p
}

func (p *pipe) tick(end int) record.Stamp {
	p.now += 1000 * record.Stamp(1+p.IntN(20)) // which keeps the connections' stamps apart
	if end == server {
		return origins[end] + p.now + record.Stamp(p.fast*float64(p.now))
	}
	return origins[end] + p.now
}

func (p *pipe) emit(end int, e event.Event) record.Stamp {
	e.At, e.Connection = p.tick(end), p.id
	p.events[end] = append(p.events[end], e)
	return e.At
}

func (p *pipe) call(end int, point event.Point, read int64) record.Stamp {
	return p.emit(end,
		event.Event{Point: point, Sent: uint32(p.written[end]), Received: uint32(read), Thread: 1, Sleeps: p.sleeps})
}

func (p *pipe) depart(end int, bytes span, device uint16) record.Stamp {
	return p.emit(end, event.Event{
		Point: event.DevOut, Sent: uint32(bytes.start), Received: uint32(p.queued[end]), Length: uint32(bytes.size()),
		Device: device,
	})
}

// queue puts bytes on a socket whose segment has just come in, and returns the two stamps.
func (p *pipe) queue(end int, upTo, acknowledged int64) (in, queued record.Stamp) {
	in, p.queued[end] = p.tick(end), upTo
	return in, p.emit(end, event.Event{
		Point: event.SocketIn, Sent: uint32(p.written[end]), Received: uint32(upTo), Acknowledged: uint32(acknowledged),
		FirstIn: in, LastIn: in,
	})
}

// message sends some segments from one end to the other, and returns its six stamps.
func (p *pipe) message(from, segments int, length int64) (stamps [6]record.Stamp) {
	to, start := 1-from, p.written[from]
	leave := func(i int) record.Stamp {
		bytes := span{start + int64(i)*length, start + int64(i+1)*length}
		if p.stacked {
			p.depart(from, bytes, 9)
		}
		return p.depart(from, bytes, 2)
	}
	queue := func(segments int) {
		stamps[3], stamps[4] = p.queue(to, start+int64(segments)*length, p.queued[from])
		stamps[2] = cmp.Or(stamps[2], stamps[3])
	}
	dropped := segments
	if p.lossy && p.IntN(3) == 0 {
		dropped = p.IntN(segments)
	}
	for i := range segments {
		stamps[0] = cmp.Or(stamps[0], p.call(from, event.UserSend, p.read[from]))
		p.call(from, event.UserSend, p.read[from]) // the hook may fire twice
		p.written[from] += length
		stamps[1] = cmp.Or(stamps[1], leave(i))
		if i < dropped {
			queue(i + 1)
		}
	}
	if dropped < segments {
		leave(dropped)
		queue(segments)
	}
	p.call(to, event.UserRecv, start+1)
	p.read[to] = p.written[from]
	stamps[5] = p.call(to, event.UserRecv, p.read[to])
	return stamps
}

type flying struct{ end, acknowledged int64 }

// send, deliver and take are the three steps of a message, for tests that mix those of several.
func (p *pipe) send(end int, length int64) {
	p.call(end, event.UserSend, p.read[end])
	p.depart(end, span{p.written[end], p.written[end] + length}, 2)
	p.written[end] += length
	p.inFlight[end] = append(p.inFlight[end], flying{p.written[end], p.queued[end]})
}

func (p *pipe) deliver(from int) {
	p.queue(1-from, p.inFlight[from][0].end, p.inFlight[from][0].acknowledged)
	p.inFlight[from] = p.inFlight[from][1:]
}

func (p *pipe) take(end int, length int64) {
	p.read[end] += length
	p.call(end, event.UserRecv, p.read[end])
}

func (p *pipe) rest(d time.Duration) { p.now += record.Stamp(d) }

func (p *pipe) turns(count int) *pipe {
	for range count {
		request, reply := p.message(client, 1+p.IntN(3), 100), p.message(server, 1+p.IntN(2), 1000)
		p.truth[request[0]] = row(slices.Concat(request[:2], []record.Stamp{0}, request[2:], reply[:],
			[]record.Stamp{0}))
	}
	return p
}

// cross has a request and a reply pass each other.
func (p *pipe) cross() {
	for end := range 2 {
		p.send(end, 10)
	}
	for end := range 2 {
		p.deliver(1 - end)
		p.take(end, 10)
	}
}

func (p *pipe) close() {
	p.emit(client, event.Event{Point: event.Closed})
	p.emit(server, event.Event{Point: event.Closed})
}

// save writes the two files, with a gap at a share of the events.
func (w *world) save(t *testing.T, gaps float64) (paths []string) {
	for end, events := range w.events {
		slices.SortFunc(events, func(a, b event.Event) int { return cmp.Compare(a.At, b.At) })
		stretches := []*record.Events{{Clock: origins[end], Opened: w.opened[end]}}
		var packer event.Packer
		for i := 0; i < len(events); i++ {
			packer.Add(&events[i])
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
		if end == client && w.command != nil {
			stretches[len(stretches)-1].Clock, stretches[len(stretches)-1].Command = w.command.To, w.command
		}
		paths = append(paths, writeFile(t, stretches))
	}
	return paths
}

func writeFile(t *testing.T, stretches []*record.Events) string {
	out, err := os.Create(filepath.Join(t.TempDir(), "trace.rawlat"))
	must(t, err)
	defer out.Close()
	file, err := record.NewWriter(out,
		record.Header{Kind: record.KindTrace, Trace: &record.Trace{}, Hosts: []record.Host{{Name: "host"}}})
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
		known[r[0]], known[r[requestComes]] = r, r
	}
	must(t, trace.Run(func(entry record.Entry) error {
		for i := 0; entry.Round != nil && i < len(entry.Round.Batches); i++ {
			batch := entry.Round.Batches[i]
			count += batch.Sent
			for _, column := range batch.Columns {
				stop := slices.IndexFunc(stops[:], func(s record.Stop) bool { return s.Place == column.Place })
				for r, stamp := range column.Stamps {
					if want := known[batch.Columns[0].Stamps[r]][stop]; stamp != want && stamp != record.Missing &&
						column.Point != lastOut && stop != int(clientSendsAgain) {
						t.Fatalf("%v is at %d, want %d", column.Place, stamp, want)
					}
				}
			}
		}
		return nil
	}))
	return summarize(t, paths...), count
}

func summarize(t *testing.T, paths ...string) *Result {
	t.Helper()
	trace, err := Open(paths...)
	must(t, err)
	result, err := trace.Summarize()
	must(t, err)
	return result
}
