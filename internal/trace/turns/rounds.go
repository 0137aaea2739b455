package turns

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/trace/event"
	"github.com/rawlat/rawlat/rawlat/record"
)

// A trace has no rounds of its own. Its turns are dealt into about this many, in
// order of time, because intervals come from the spread between rounds.
const (
	wantedRounds                = 20
	smallestRound, largestRound = 20, 8192
)

// dealt is a turn that waits for the end of its round.
type dealt struct {
	row
	cast
	// involved is when each end's thread could have held it up.
	involved [2]record.Period
	route    route
	// devices is each end's interfaces, out and in. That of an arrival in another namespace is left empty.
	devices [2][2]deviceID
	delays  []record.Delay
}

func (t *Trace) dealtOf(x *exchange) dealt {
	d := dealt{row: rowOf(x), route: routeOf(x)}
	if x.view == fromBoth {
		t.drift.under(x.reading).rescale(&d.row)
	}
	for end, turn := range [...]*turn{x.c, x.s} {
		if turn == nil {
			continue
		}
		d.threads[end], d.resent[end], d.involved[end] = turn.reader, turn.resent, turn.involved()
		if turn.devOut != record.Missing {
			d.devices[end][0] = deviceID{x.namespaces[end], turn.outDevice}
		}
		if turn.devIn != record.Missing && !turn.signs.Has(event.OtherNamespace) {
			d.devices[end][1] = deviceID{x.namespaces[end], turn.inDevice}
		}
	}
	return d
}

// dealer is the pass that makes rounds of the turns.
type dealer struct {
	*Trace
	handle func(record.Entry) error

	size, held, index int
	rows              map[*series][]dealt
	happenings        [2]happenings

	// What it finds besides.
	causes   causeTally
	slowest  slowestTurns
	setAside map[*series]int // turns that rawlat itself held up
	unproven bool            // some turn's network holds a host's software
	waits    []wait
}

func newDealer(t *Trace, handle func(record.Entry) error) *dealer {
	total := 0
	for _, s := range t.plan.series {
		total += s.used
	}
	size := min(max((total+wantedRounds-1)/wantedRounds, smallestRound), largestRound)
	return &dealer{Trace: t, handle: handle, size: size, rows: map[*series][]dealt{}, setAside: map[*series]int{}}
}

func (*dealer) seen(*link, *turn)               {}
func (*dealer) unanswered(*link, time.Duration) {}
func (*dealer) closed(*link)                    {}

func (d *dealer) happened(side int, activity *record.Activity) {
	d.happenings[side].add(activity, d.sources[side].header.Trace.Tracer)
}

func (d *dealer) settled(x *exchange) error {
	g := groupOf(x)
	if !x.usable() || d.census.refused[x.linkID] || d.plan.jumbles[g] {
		return nil
	}
	one, home := d.dealtOf(x), d.plan.of[g]
	// A series without a tail gets no causes, so it keeps the turns that it needs for one.
	if d.explains() && home != nil && home.used-d.setAside[home] > analysis.P99.Needs() && d.heldUpByTracer(x, &one) {
		d.setAside[home]++
		return nil
	}
	d.waits = waitsOf(x, d.waits[:0])
	for _, w := range d.waits {
		if w.cause == cause.Retransmission || d.explains() && w.isOfProgram() {
			one.delays = append(one.delays, w.forAnalysis())
		}
	}
	if x.reading == forward {
		longest := d.causes.add(x, home, d.waits, d.costs.of(x.view, x.reading, one.route))
		d.slowest.add(x, &one, longest)
	}
	if home == nil {
		return nil
	}
	d.rows[home] = append(d.rows[home], one)
	d.held++
	if d.held < d.size {
		return nil
	}
	return d.endRound()
}

func (d *dealer) endRound() error {
	if d.held == 0 {
		return nil
	}
	round := &record.Round{Index: d.index, Instrumented: true}
	for _, s := range d.plan.series {
		if len(d.rows[s]) > 0 {
			round.Batches = append(round.Batches, d.batchOf(s, d.rows[s]))
		}
	}
	clear(d.rows)
	d.index, d.held = d.index+1, 0
	return d.handle(record.Entry{Round: round})
}

func (d *dealer) batchOf(s *series, rows []dealt) record.Batch {
	first, last := s.view.ends()
	slices.SortFunc(rows, func(a, b dealt) int { return cmp.Compare(a.row[first], b.row[first]) })
	start, end := rows[0].row[first], record.Missing
	for i := range rows {
		end = max(end, rows[i].row[last])
	}
	batch := record.Batch{
		Series: s.ID, Offset: time.Duration(start - d.timer(s.view, s.reading).began),
		Elapsed: time.Duration(end - start),
	}
	if d.explains() {
		d.explain(&batch, s, rows)
	}
	d.fill(&batch, s.shape(), s.reading, s.route.value, rows)
	if s.view == fromBoth && d.drift.hides(&s.tally) {
		batch.Holds = append(batch.Holds, clockDrift)
	}
	d.unproven = d.unproven || len(batch.Holds) > 0
	return batch
}

// timer returns the host on whose clock the turns of a view begin.
func (t *Trace) timer(v view, r reading) *source {
	if v == fromServer {
		return t.sources[r.sideOf(server)]
	}
	return t.sources[r.sideOf(client)]
}

// clockDrift is what network holds where the turns do not show the clocks' rates well enough.
var clockDrift = record.Unstamped{Host: record.Reflector, Name: "clock drift"}

// hides reports whether what is unknown of the rates could move some turns' network by a quarter.
func (d drift) hides(t *tally) bool {
	return d.uncertainty*float64(t.inServer) > math.Max(float64(t.network)+d.rate*float64(t.inServer), 0)/4
}

// fill gives a batch its turns, what the hooks cost them, and what lies outside their stamps.
func (t *Trace) fill(batch *record.Batch, s shape, r reading, way route, rows []dealt) {
	costs := t.costs.of(s.view, r, way)
	batch.Sent, batch.Sources = len(rows), map[record.Role]record.Source{}
	if t.costs.known {
		batch.Hooks = costs.hooks(s.view)
	}
	for i := range stopCount {
		if !s.stamps(i) {
			continue
		}
		column := record.Column{Place: stops[i].Place, Stamps: make([]record.Stamp, len(rows))}
		for k := range rows {
			column.Stamps[k] = rows[k].row[i]
			if i == clientSendsAgain && column.Stamps[k] != record.Missing { // the analysis corrects only the path
				column.Stamps[k] = max(column.Stamps[k]-record.Stamp(costs[clientReads]), rows[k].row[clientReads])
			}
		}
		batch.Columns, batch.Sources[column.Host] = append(batch.Columns, column), record.SourceEBPF
	}
	var before [2][2]deviceID
	batch.Delays = make([][]record.Delay, len(rows))
	for k := range rows {
		batch.Delays[k] = rows[k].delays
		if rows[k].resent != [2]record.Stamp{} {
			batch.Retransmitted = append(batch.Retransmitted, k)
		}
		if rows[k].devices != before {
			before = rows[k].devices
			batch.Holds = t.addHolders(batch.Holds, r, before)
		}
	}
}

func (t *Trace) addHolders(holds []record.Unstamped, r reading, devices [2][2]deviceID) []record.Unstamped {
	for end := range devices {
		for _, id := range devices[end] {
			if id == (deviceID{}) {
				continue
			}
			for _, name := range t.sources[r.sideOf(end)].holders(id) {
				if holder := (record.Unstamped{Host: role(end), Name: name}); len(holds) < mostHolders &&
					!slices.Contains(holds, holder) {
					holds = append(holds, holder)
				}
			}
		}
	}
	return holds
}
