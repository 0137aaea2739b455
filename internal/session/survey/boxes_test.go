package survey

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/session/wire"
	"github.com/rawlat/rawlat/rawlat/record"
)

// surveyed makes a survey's batch through boxes in the given order, each with a clock of its own offset and rate.
func surveyed(random *rand.Rand, path []*Box, beyond time.Duration, drift float64) record.Batch {
	batch := record.Batch{Sent: 20}
	offsets, rates := map[*Box]float64{}, map[*Box]float64{}
	for _, b := range path {
		offsets[b], rates[b] = 1e9+1e13*random.Float64(), 1+drift*(2*random.Float64()-1)
	}
	now := 0.0
	for row := range batch.Sent {
		pass := func(b *Box, d record.Direction) {
			for _, point := range []record.Point{record.DevIn, record.QueueOut} {
				now += 500 + 2000*random.ExpFloat64()
				columnAt(&batch, record.Place{Host: b.Role(), Direction: d,
					Point: point})[row] = record.Stamp(offsets[b] + rates[b]*now)
			}
		}
		for _, b := range path {
			pass(b, record.Request)
		}
		now += float64(beyond)
		for _, b := range slices.Backward(path) {
			pass(b, record.Reply)
		}
		columnAt(&batch, record.Place{Host: record.Prober, Direction: record.Reply, Point: record.UserRecv})[row] = 1
	}
	return batch
}

func namedBoxes(count int) (boxes []*Box) {
	for i := range count {
		boxes = append(boxes, &Box{Client: &wire.Client{}, Address: fmt.Sprint("box", i)})
	}
	Number(boxes)
	return boxes
}

func TestOrderNeedsNoCommonClock(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		boxes := namedBoxes(1 + random.IntN(MaxBoxes))
		path := slices.Clone(boxes)
		random.Shuffle(len(path), func(i, j int) { path[i], path[j] = path[j], path[i] })
		beyond := time.Duration(random.Int64N(int64(20 * time.Millisecond)))
		if line, off := LineUp(surveyed(random, path, beyond, 50e-6), boxes); !slices.Equal(line, path) {
			t.Fatalf("with %v beyond the last of %d boxes, the order is wrong; left out: %v", beyond, len(boxes), off)
		}
	}
}

func TestBoxOnOneOfTwoRoutesIsLeftOut(t *testing.T) {
	boxes := namedBoxes(3)
	batch := surveyed(rand.New(rand.NewPCG(3, 4)), boxes, time.Microsecond, 0)
	for _, column := range batch.Columns {
		if column.Host == boxes[1].Role() {
			clear(column.Stamps[:batch.Sent/2])
		}
	}
	line, off := LineUp(batch, boxes)
	if !slices.Equal(line, []*Box{boxes[0], boxes[2]}) || !strings.Contains(off[boxes[1]], "several routes") {
		t.Errorf("%d boxes are in line, and the reasons are %v", len(line), off)
	}
}

func columnAt(batch *record.Batch, place record.Place) []record.Stamp {
	if batch.Columns.At(place.Host, place.Direction, place.Point) == nil {
		batch.Columns = append(batch.Columns, record.Column{Place: place, Stamps: make([]record.Stamp, batch.Sent)})
	}
	return batch.Columns.At(place.Host, place.Direction, place.Point)
}
