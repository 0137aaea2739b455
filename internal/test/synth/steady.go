package synth

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Steady describes the file of one UDP open loop, whose rounds follow one another without a pause.
type Steady struct {
	Rate   float64
	Length time.Duration
	Round  time.Duration // 5 s; instrumented and bare by turns
	// Fate, if set, says what becomes of the probe that is due so long after the start.
	Fate func(due time.Duration) Fate
	// Edit may change a round before it is written.
	Edit func(*record.Round)
	// Others are series of the plan that never had their turn.
	Others []Series
	// Stopped is the trailer's.
	Stopped string
}

// Fate is how an exchange differs from a usual one.
type Fate struct {
	Unsent, Lost bool
	Lag, Held    time.Duration // before it is sent, and before its reply is received
}

// Write writes the result file.
func (s Steady) Write(out io.Writer) error {
	series := Layer(record.UDP, 64)
	series.Conditions.Rate = s.Rate
	header := Run{Series: append([]Series{series}, s.Others...)}.header()
	header.Plan.Duration = s.Length
	writer, err := record.NewWriter(out, header)
	random, length := rand.New(rand.NewPCG(1, 1)), cmp.Or(s.Round, 5*time.Second)
	for index := 0; err == nil && time.Duration(index)*length < s.Length; index++ {
		from := time.Duration(index) * length
		batch := s.batch(random, from, min(from+length, s.Length), index%2 == 0)
		batch.Series = series.ID
		round := record.Round{Index: index, Instrumented: index%2 == 0, Batches: []record.Batch{batch}}
		if s.Edit != nil {
			s.Edit(&round)
		}
		if batch.Sent > 0 {
			err = writer.Write(record.Entry{Round: &round})
		}
	}
	if err != nil {
		return err
	}
	return writer.Write(record.Entry{Trailer: &record.Trailer{Ended: header.Started.Add(s.Length), Stopped: s.Stopped}})
}

func (s Steady) batch(random *rand.Rand, from, to time.Duration, instrumented bool) (batch record.Batch) {
	path, gap := Software(), time.Duration(1e9/s.Rate)
	var dues []record.Stamp
	stamps := make([][]record.Stamp, len(path))
	for due := (from + gap - 1) / gap * gap; due < to; due += gap {
		var fate Fate
		if s.Fate != nil {
			fate = s.Fate(due)
		}
		if fate.Unsent {
			continue
		}
		if batch.Sent++; batch.Sent == 1 {
			batch.Offset = due
		}
		dues = append(dues, record.Stamp(time.Hour+due))
		now := time.Hour + due + fate.Lag
		for i, leg := range path {
			if now += Jitter(random, 0, leg); i == len(path)-1 {
				now += fate.Held
			}
			if stamps[i] = append(stamps[i], record.Stamp(now)); fate.Lost && i > 0 {
				stamps[i][batch.Sent-1] = record.Missing
			}
		}
	}
	batch.Elapsed = time.Duration(batch.Sent) * gap
	batch.Columns = record.Columns{{Place: record.Place{Host: record.Prober, Direction: record.Request, Point: record.Due}, Stamps: dues}}
	for i, leg := range path {
		if !leg.Hidden && (instrumented || i == 0 || i == len(path)-1) {
			batch.Columns = append(batch.Columns, record.Column{Place: leg.To, Stamps: stamps[i]})
		}
	}
	if instrumented {
		batch.Sources = map[record.Role]record.Source{record.Prober: record.SourceEBPF, record.Reflector: record.SourceEBPF}
	}
	return batch
}

// File writes the result file into a scratch folder and returns its path.
func (s Steady) File(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "steady.rawlat")
	file, err := os.Create(path)
	if err == nil {
		out := bufio.NewWriter(file)
		err = errors.Join(s.Write(out), out.Flush(), file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Reader opens the result file.
func (s Steady) Reader(t testing.TB) *record.Reader {
	t.Helper()
	file, err := os.Open(s.File(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	reader, err := record.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	return reader
}
