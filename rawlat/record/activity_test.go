package record_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/rawlat/record"
)

func TestEventsComeBackAsTheyWere(t *testing.T) {
	event := rapid.Custom(func(t *rapid.T) record.Event {
		start := record.Stamp(rapid.Int64Range(1, 1<<55).Draw(t, "start"))
		return record.Event{
			Kind: record.EventKind(rapid.IntRange(0, 20).Draw(t, "kind")), Start: start,
			End:  start + record.Stamp(rapid.Int64Range(0, 1<<40).Draw(t, "length")),
			Pair: rapid.IntRange(-1, 63).Draw(t, "pair"), CPU: rapid.IntRange(0, 1023).Draw(t, "cpu"),
			Name: rapid.StringN(0, 15, 15).Draw(t, "name"), Woken: rapid.Bool().Draw(t, "woken"),
			EndedLate: rapid.Bool().Draw(t, "late"),
			Receiving: rapid.Bool().Draw(t, "receiving"), Stolen: time.Duration(rapid.Int64Range(0, 1e10).Draw(t, "stolen")),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		events := rapid.SliceOfN(event, 0, 100).Draw(t, "events")
		var a record.Activity
		a.SetEvents(events)
		if got, err := a.Decode(); err != nil || !slices.Equal(got, events) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestDamagedEventsAreRefused(t *testing.T) {
	for _, text := range []string{"", "1 2 3;", "0 0 0 1 0 0 5 5;", "0 0 0 0 0 0 -1 5;", "0 0 0 0 0 0 5 x;", strings.Repeat("0 0 0 0 0 0 1 1;", 1<<17+1)} {
		if events, err := (&record.Activity{Events: []string{text}}).Decode(); err == nil {
			t.Errorf("%.40q gives %d events", text, len(events))
		}
	}
}

func TestAFloodOfEventsIsCountedAndFitsALine(t *testing.T) {
	const hosts, each = 8, 140_000
	events := make([]record.Event, each)
	for i := range events {
		events[i] = record.Event{Start: record.Stamp(1e6 * (i + 1)), End: record.Stamp(1e6*(i+1) + i), Name: strings.Repeat("n", i%300)}
	}
	var flood record.Activity
	flood.SetEvents(events)
	round := record.Round{Batches: make([]record.Batch, hosts)}
	for i := range round.Batches {
		round.Batches[i].Activity = map[record.Role]*record.Activity{record.Prober: new(flood)}
	}
	round.BoundActivity()
	var file bytes.Buffer
	writer, err := record.NewWriter(&file, record.Header{Kind: record.KindRun})
	if err == nil {
		err = writer.Write(record.Entry{Round: &round})
	}
	if err != nil {
		t.Fatal(err)
	}
	reader, err := record.NewReader(&file)
	if err != nil {
		t.Fatal(err)
	}
	entry, err := reader.Next()
	if err != nil {
		t.Fatal(err)
	}
	for _, batch := range entry.Round.Batches {
		a := batch.Activity[record.Prober]
		if kept, err := a.Decode(); err != nil || len(kept) == 0 || len(kept)+a.Overflow != each {
			t.Errorf("%d events are kept and %d counted, of %d: %v", len(kept), a.Overflow, each, err)
		}
	}
}
