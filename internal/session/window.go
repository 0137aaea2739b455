package session

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/internal/sys/live"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// This file is any host's part in a steady job, whose loops go on while stampers
// watch one period after another and finished rows are fetched.

// keptWatch is what the stampers saw in one period.
type keptWatch struct {
	watchRequest
	pairs []pairResult
}

// maxKept is more periods than the rows of a window can span.
const maxKept = 40

// checkRows checks what a request, which on a server comes off the network, says of each pair.
func (j *job) checkRows(rows []stretch) error {
	total := 0
	for _, r := range rows {
		if r.From < 0 || r.To < r.From || r.To > maxTurn {
			return errors.New("the rows asked for are none of a steady batch")
		}
		total += r.To - r.From
	}
	if total > maxPiece || len(rows) > maxPairs || len(j.batches) > 0 && len(rows) != len(j.batches) {
		return errors.New("the rows asked for are past this host's limits")
	}
	return nil
}

// flowsOf describes some rows of each pair, or returns nil if a Stamper cannot recognise them.
func (j *job) flowsOf(rows []stretch) []probe.Flow {
	parts := make([]*probe.Batch, len(j.batches))
	for i, b := range j.batches {
		parts[i] = &probe.Batch{Schedule: b.Schedule, Role: b.Role, Stamps: b.Stamps}
		parts[i].Live.Turns = b.Live.Turns.From(rows[i].From)
		parts[i].First, parts[i].Count = b.First+uint32(rows[i].From), max(rows[i].To-rows[i].From, 1)
	}
	return j.describe(parts)
}

// watch begins an instrumented period, and ends any earlier one.
func (j *job) watch(w watchRequest) error {
	if err := errors.Join(j.checkRows(w.Rows), j.unwatch()); err != nil {
		return err
	}
	for _, b := range j.batches {
		b.Live.Stamping.Store(true)
	}
	if j.watching = w; len(j.batches) > 0 {
		w.Flows = j.flowsOf(w.Rows)
	} else if len(w.Flows) > len(w.Rows) {
		return errors.New("there are more flows than pairs")
	}
	return j.startWatches(w.Flows)
}

// unwatch ends an instrumented period, and keeps its stamps until they are fetched.
func (j *job) unwatch() error {
	for _, b := range j.batches {
		b.Live.Stamping.Store(false)
	}
	if j.watches == nil {
		return nil
	}
	kept := keptWatch{j.watching, make([]pairResult, len(j.watches))}
	err := j.collectWatches(kept.pairs)
	j.kept = append(j.kept[max(0, len(j.kept)-maxKept):], kept)
	return err
}

// fetch is copyRows for a server, whose prober learns of a failed loop in no other way.
func (j *job) fetch(f fetchRequest) (*batchResult, error) {
	if err := j.failure(); err != nil {
		return nil, err
	}
	return j.copyRows(f)
}

// copyRows copies rows out of the running loops. A prober's own stamps are always among them.
func (j *job) copyRows(f fetchRequest) (*batchResult, error) {
	if err := j.checkRows(f.Rows); err != nil {
		return nil, err
	}
	result := &batchResult{Source: j.source, CPU: j.scheduled(), Pairs: make([]pairResult, len(f.Rows))}
	for i, b := range j.batches {
		pair, rows := &result.Pairs[i], f.Rows[i]
		pair.Saw = b.Live.Saw(rows.From, rows.To)
		for _, column := range b.Columns {
			if f.Stamped || column.Host == record.Prober && timesRoundTrip(column.Place) {
				stamps := live.Copy(&b.Live, column.Stamps, rows.From, rows.To)
				pair.Own = append(pair.Own, record.Column{Place: column.Place, Stamps: stamps})
			}
		}
		if b.Live.Settle != nil {
			b.Live.Settle(pair.Own, rows.From, pair.Warn)
		}
		pair.Doubts, pair.Placement = j.known[i].Doubts, j.known[i].Placement
	}
	j.kept = slices.DeleteFunc(j.kept, func(k keptWatch) bool { return k.Period < f.Period })
	if !f.Stamped {
		return result, nil
	}
	if len(j.kept) == 0 || j.kept[0].Period != f.Period || len(j.kept[0].pairs) != len(f.Rows) {
		return result, j.explainer.addTo(result)
	}
	for i, seen := range j.kept[0].pairs {
		pair, first := &result.Pairs[i], j.kept[0].Rows[i].From
		pair.Watched = cutStamps(seen.Watched, f.Rows[i], first)
		for _, further := range seen.Further {
			pair.Further = append(pair.Further, cutStamps(further, f.Rows[i], first))
		}
	}
	return result, j.explainer.addTo(result)
}

// timesRoundTrip reports whether a point is one of those that a prober stamps in a bare round too.
func timesRoundTrip(place record.Place) bool {
	return place.Point == record.Due || place.Point == record.UserSend || place.Point == record.UserRecv
}

// cutStamps returns some rows of a watch that began at exchange first. Rows that go by keys stay whole.
func cutStamps(all probe.Stamps, rows stretch, first int) probe.Stamps {
	if all.Keys != nil {
		return all
	}
	part := all
	part.Columns = nil
	for _, column := range all.Columns {
		stamps := make([]record.Stamp, rows.To-rows.From)
		if from, to := max(rows.From, first), min(rows.To, first+len(column.Stamps)); from < to {
			copy(stamps[from-rows.From:], column.Stamps[from-first:to-first])
		}
		part.Columns = append(part.Columns, record.Column{Place: column.Place, Stamps: stamps})
	}
	return part
}

// A fetched result shares the path with the probes, so it travels compressed.
var (
	packer = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	})
	unpacker = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxResponse))
	})
)

func pack(result *batchResult) ([]byte, error) {
	encoder, err := packer()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(result)
	return encoder.EncodeAll(text, nil), err
}

func unpack(packed []byte) (result *batchResult, err error) {
	decoder, err := unpacker()
	if err != nil {
		return nil, err
	}
	text, err := decoder.DecodeAll(packed, nil)
	if err != nil {
		return nil, err
	}
	return result, json.Unmarshal(text, &result)
}
