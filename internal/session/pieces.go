package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file writes a turn's finished rows as rounds.

// settled reports whether the exchanges up to each pair's end have their replies, or will not get them.
func (t *turn) settled(end []int, quiet time.Duration) bool {
	for i, b := range t.own.batches {
		if !t.pairSettled(b, t.written[i], end[i], quiet) {
			return false
		}
	}
	return true
}

func (t *turn) pairSettled(b *probe.Batch, from, to int, quiet time.Duration) bool {
	column := receivedOf(b)
	received := func(i int) record.Stamp { return live.Peek(&b.Live, column, i) }
	since := func(stamp record.Stamp) time.Duration { return time.Duration(probe.Now() - stamp) }
	missing := to - 1
	for missing >= from && received(missing) != record.Missing {
		missing--
	}
	begun, sent := int(b.Live.Begun.Load()), live.Peek(&b.Live, sentOf(b), missing)
	switch {
	case missing < from, begun-from > b.Live.Window*3/4:
		return true
	case sent == record.Missing:
		return false
	case since(sent) > silenceLimit:
		return true
	case t.r.reliable():
		return false
	}
	// A later reply shows that the peer was not stalled. The wait allows for reordering.
	for later := missing + 1; later < begun; later++ {
		if at := received(later); at != record.Missing {
			return since(at) > t.shape.timeout
		}
	}
	return since(max(sent, record.Stamp(b.Live.Heard.Load()))) > quiet && time.Since(t.troubled) > quiet
}

// writeSettled writes the periods that are over, as far as their exchanges are settled.
func (t *turn) writeSettled() {
	for len(t.periods) > 1 && t.err == nil && t.unwritten == nil {
		p := t.periods[0]
		if t.plan.Stamps == record.SourceHardware && time.Since(p.ended) < socket.LatestStamp {
			return // an adapter may report a send after its reply has come
		}
		end := t.nextPiece(p)
		if !t.settled(end, max(quietLimit, t.shape.timeout)) {
			return
		}
		t.writePiece(p, end)
	}
}

// writeRest writes all that is left once the loops have ended. The last
// exchanges, if they were sent less than underWay ago, are neither answered nor lost.
func (t *turn) writeRest(underWay time.Duration) {
	t.endPeriod(true)
	end := t.begun()
	for i, b := range t.own.batches {
		end[i] = t.written[i] + sentInTime(live.Copy(&b.Live, sentOf(b), t.written[i], end[i]),
			live.Copy(&b.Live, receivedOf(b), t.written[i], end[i]), underWay)
		t.r.set.stale = t.r.set.stale || t.r.reliable() && live.Peek(&b.Live, receivedOf(b), int(b.Live.Begun.Load())-1) == record.Missing
		t.r.set.stale = t.r.set.stale || t.r.reliable() && leftUnderWay(b, t.written[i], int(b.Live.Begun.Load()))
		t.warnStopped(b.Live.TakeStopped())
	}
	for len(t.periods) > 0 && t.unwritten == nil {
		p := t.periods[0]
		for i := range end {
			p.end[i] = min(p.end[i], end[i])
		}
		t.writePiece(p, t.nextPiece(p))
	}
}

// nextPiece returns the end of a period's next round. The rounds of a period are of one size.
func (t *turn) nextPiece(p *period) []int {
	rows := 0
	for i, end := range p.end {
		rows += end - t.written[i]
	}
	pieces := max(1, (rows+t.piece*3/4)/t.piece, divideUp(rows, maxPiece-maxPairs))
	end := slices.Clone(p.end)
	for i := range end {
		end[i] = t.written[i] + divideUp(end[i]-t.written[i], pieces)
	}
	return end
}

func (t *turn) writePiece(p *period, end []int) {
	if slices.Equal(end, p.end) {
		t.periods = t.periods[1:]
	}
	if slices.Equal(end, t.written) {
		return
	}
	fetch := fetchRequest{Period: p.number, Stamped: p.stamped != nil}
	for i := range end {
		fetch.Rows = append(fetch.Rows, stretch{t.written[i], end[i]})
	}
	batch, err := t.fetchPiece(p, fetch)
	for i, b := range t.own.batches {
		t.written[i] = end[i]
		b.Live.Freed.Store(int64(end[i]))
	}
	if err == nil {
		err = t.write(record.Round{Instrumented: p.instrumented, Batches: []record.Batch{batch}})
	}
	t.err = cmp.Or(t.err, err)
}

func (t *turn) fetchPiece(p *period, fetch fetchRequest) (record.Batch, error) {
	batch := record.Batch{Series: t.r.ID, Load: p.load}
	own, err := t.own.copyRows(fetch)
	if err != nil {
		return batch, err
	}
	// The stamps come back no faster than the probes go, so that they build no queue that the probes would not.
	const slowestPace = 64 << 10
	if !t.own.ended() {
		fetch.Pace = max(slowestPace, int(t.r.Conditions.Rate*float64(t.r.pairs())*float64(t.r.Size+t.r.Headers+64)))
	}
	results, stamped := map[record.Role]*batchResult{record.Prober: own}, p.stamped
	for _, far := range t.remotes() {
		if far != t.reflector && (!fetch.Stamped || !t.r.set.isOn(far)) {
			continue
		}
		answer, ok := t.ask(far, request{Fetch: &fetch})
		if results[far.welcome.Host.Role] = answer.Result; !ok {
			stamped = nil
		}
	}
	pairs := make([]*probe.Batch, len(fetch.Rows))
	for i, rows := range fetch.Rows {
		b := t.own.batches[i]
		pairs[i] = &probe.Batch{
			Schedule: probe.Schedule{First: b.First + uint32(rows.From), Count: rows.To - rows.From}, Columns: own.Pairs[i].Own,
			Duplicates: int(b.Live.Duplicates.Swap(0)), Late: int(b.Live.Tardy.Swap(0)),
		}
		if b.Cookies != nil {
			pairs[i].Cookies = live.Copy(&b.Live, b.Cookies, rows.From, rows.To)
		}
	}
	if err := join(&batch, pairs, results); err != nil {
		return batch, err
	}
	if p.instrumented {
		leaveUnstamped(&batch, fetch.Rows, stamped)
	}
	judgeAnswerer(&batch, own)
	if stamped == nil {
		// Stamps that a server did not deliver are missing, and must lower the share that is split.
		batch.Switching = 0
	} else if t.r.onePacket() && batch.Switching+lostIn(batch) < batch.Sent {
		t.checkBoxes([]record.Batch{batch})
	}
	t.addActivity(&batch, pairs, results)
	t.r.set.noteFlows(&batch, t.own.batches[0], fetch.Rows[0].From)
	t.time(&batch, pairs)
	return batch, nil
}

// leaveUnstamped takes the kernel's stamps from the exchanges that only some hooks were on for, and counts those.
func leaveUnstamped(batch *record.Batch, rows, stamped []stretch) {
	received := batch.Columns.At(record.Prober, record.Reply, record.UserRecv)
	row := 0
	for i, pair := range rows {
		for exchange := pair.From; exchange < pair.To; exchange, row = exchange+1, row+1 {
			if received[row] == record.Missing || stamped != nil && stamped[i].From <= exchange && exchange < stamped[i].To {
				continue
			}
			batch.Switching++
			for _, column := range batch.Columns {
				if !timesRoundTrip(column.Place) {
					column.Stamps[row] = record.Missing
				}
			}
		}
	}
}

// time sets when a piece began, and how long it took from the last send of the piece before.
func (t *turn) time(batch *record.Batch, pairs []*probe.Batch) {
	var firsts []record.Stamp
	for i, pair := range pairs {
		if pair.Count == 0 {
			continue
		}
		sent := sentOf(pair)
		firsts = append(firsts, pair.Columns.At(record.Prober, record.Request, record.Due)[0])
		before := cmp.Or(t.lastSent[i], sent[0]-record.Stamp(1e9/t.r.Conditions.Rate))
		t.lastSent[i] = sent[pair.Count-1]
		batch.Elapsed += time.Duration(t.lastSent[i]-before) / time.Duration(len(pairs))
	}
	batch.Offset = time.Duration(slices.Min(firsts) - t.startedAt)
}

func lostIn(batch record.Batch) int { return batch.Sent - len(roundTrips(batch)) }
