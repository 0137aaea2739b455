package turns

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// A trace has no rounds of its own. Its turns are dealt into about this many, in
// order of time, because intervals come from the spread between rounds.
const (
	wantedRounds                = 20
	smallestRound, largestRound = 20, 8192
)

// dealer is the pass that makes rounds of the turns.
type dealer struct {
	*Trace
	handle func(record.Entry) error

	size, held, index int
	rows              map[*series][]dealt
	happenings        [2]happenings
}

func newDealer(t *Trace, handle func(record.Entry) error) *dealer {
	total := 0
	for _, s := range t.plan.series {
		total += s.used
	}
	size := min(max((total+wantedRounds-1)/wantedRounds, smallestRound), largestRound)
	return &dealer{Trace: t, handle: handle, size: size, rows: map[*series][]dealt{}}
}

func (*dealer) seen(*link, int, *turn) {}
func (*dealer) closed(*link)           {}

func (d *dealer) happened(end int, activity *record.Activity) { d.happenings[end].add(activity) }

func (d *dealer) settled(l *link, c, s *turn) error {
	home := d.plan.of[groupOf(l, cmp.Or(c, s))]
	if home == nil || !l.usable(c, s) || d.census.refused[l.linkID] {
		return nil
	}
	d.rows[home] = append(d.rows[home], dealtOf(c, s))
	if d.held++; d.held < d.size {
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
	start := rows[0].row[first]
	end := slices.MaxFunc(rows, func(a, b dealt) int { return cmp.Compare(a.row[last], b.row[last]) }).row[last]
	batch := record.Batch{
		Series: s.ID, Sent: len(rows), Sources: map[record.Role]record.Source{},
		// A server is seen alone only where the two sources are one.
		Offset: time.Duration(start - d.sources[client].began), Elapsed: time.Duration(end - start),
	}
	if d.explains() {
		d.explain(&batch, s.view, rows)
	}
	for i, stop := range stops {
		if !s.view.has(i) {
			continue
		}
		column := record.Column{Place: stop.Place, Stamps: make([]record.Stamp, len(rows))}
		for r := range rows {
			column.Stamps[r] = rows[r].row[i]
		}
		batch.Columns, batch.Sources[stop.Host] = append(batch.Columns, column), record.SourceEBPF
	}
	return batch
}
