// Package synth makes result files from a model of a path, for tests that need
// to know the right answer.
package synth

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Run describes a result file. The zero value of each field is a usual run's.
type Run struct {
	Header   record.Header // Kind, Hosts, Series and Plan are filled in where empty
	Series   []Series
	Rounds   int // 20, instrumented and bare by turns
	PerRound int // 1,000 exchanges of each series
	Seed     uint64
	// Ahead is how far each host's clocks are from the prober's.
	Ahead map[record.Role]time.Duration
	// Edit may change a round before it is written.
	Edit func(*record.Round)
	// Cut leaves out the trailer, as a crash does.
	Cut bool
}

// Series is a series and the path that its exchanges take.
type Series struct {
	record.Series
	Path []Leg // Software() where empty
	// Vary returns the time that a leg takes in one exchange. Jitter is the default.
	Vary func(random *rand.Rand, round int, leg Leg) time.Duration
	Loss float64 // the chance that an exchange is lost
}

// Layer returns a series with a usual path.
func Layer(layer record.Layer, size record.Size) Series {
	return Series{Series: record.Series{
		ID: record.SeriesID(fmt.Sprintf("%s/%d", layer, size)), Layer: layer, Size: size,
		Conditions: record.Conditions{Wait: record.Spin}, Answerer: record.ByProgram,
	}}
}

// Exact is a Vary under which every exchange takes the same time.
func Exact(_ *rand.Rand, _ int, leg Leg) time.Duration { return leg.Takes }

// Jitter is a Vary with a few percent of noise and a long tail.
func Jitter(random *rand.Rand, _ int, leg Leg) time.Duration {
	factor := 0.95 + 0.06*random.ExpFloat64()
	if random.IntN(400) == 0 {
		factor += 5 * random.ExpFloat64()
	}
	return time.Duration(factor * float64(leg.Takes))
}

// Write writes the result file.
func (r Run) Write(out io.Writer) error {
	header := r.header()
	writer, err := record.NewWriter(out, header)
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(r.Seed, 1))
	now := time.Duration(0)
	for index := range header.Plan.Rounds {
		round := record.Round{Index: index, Instrumented: index%2 == 0 && header.Plan.Stamps != record.SourceNone}
		for _, series := range r.Series {
			batch := r.batch(series, &round, random, now)
			if round.Instrumented {
				batch.Sources = map[record.Role]record.Source{record.Prober: header.Plan.Stamps, record.Reflector: header.Plan.Stamps}
			}
			round.Batches, now = append(round.Batches, batch), now+batch.Elapsed
		}
		if r.Edit != nil {
			r.Edit(&round)
		}
		if err := writer.Write(record.Entry{Round: &round}); err != nil {
			return err
		}
	}
	if r.Cut {
		return nil
	}
	return writer.Write(record.Entry{Trailer: &record.Trailer{Ended: header.Started.Add(now)}})
}

func (r Run) header() record.Header {
	header := r.Header
	header.Kind = cmp.Or(header.Kind, record.KindRun)
	header.Started = cmp.Or(header.Started, time.Date(2026, 1, 2, 3, 4, 5, int(r.Seed%1e9), time.UTC))
	header.Plan.Rounds = cmp.Or(r.Rounds, 20)
	header.Plan.Stamps = cmp.Or(header.Plan.Stamps, record.SourceEBPF)
	if header.Hosts == nil {
		header.Hosts = Hosts()
	}
	for _, series := range r.Series {
		series.Count = header.Plan.Rounds * cmp.Or(r.PerRound, 1000)
		header.Series = append(slices.Clip(header.Series), series.Series)
	}
	return header
}

// Hosts returns a prober and a reflector on 10G Ethernet.
func Hosts() []record.Host {
	path := record.Path{Interface: "eth0", Driver: "ixgbe", Speed: 10e9, MTU: 1500, Queue: record.NoQueue}
	return []record.Host{
		{Role: record.Prober, Name: "node1", Kernel: "6.12.0", Path: path},
		{Role: record.Reflector, Name: "node2", Kernel: "6.12.0", Path: path},
	}
}

func (r Run) batch(series Series, round *record.Round, random *rand.Rand, start time.Duration) record.Batch {
	path, vary := series.Path, series.Vary
	if path == nil {
		path = Software()
	}
	if vary == nil {
		vary = Jitter
	}
	batch := record.Batch{Series: series.ID, Offset: start, Sent: cmp.Or(r.PerRound, 1000)}
	stamps := make([][]record.Stamp, len(path))
	for i, leg := range path {
		stamps[i] = make([]record.Stamp, batch.Sent)
		if !leg.Hidden && (round.Instrumented || i == 0 || i == len(path)-1) {
			batch.Columns = append(batch.Columns, record.Column{Place: leg.To, Stamps: stamps[i]})
			if round.Instrumented {
				batch.Hooks = append(batch.Hooks, record.Hook{Place: leg.To}) // the model's hooks cost nothing
			}
		}
	}
	now := start
	for row := range batch.Sent {
		lost := random.Float64() < series.Loss
		for i, leg := range path {
			if lost && leg.To.Host != record.Prober {
				break
			}
			now += vary(random, round.Index, leg)
			ahead := time.Hour + r.Ahead[leg.To.Host]
			if leg.To.Clock() == record.NICClock {
				ahead += 37 * time.Second
			}
			stamps[i][row] = record.Stamp(now + ahead)
		}
	}
	batch.Elapsed = now - start
	return batch
}

// Bytes returns the result file.
func (r Run) Bytes() []byte {
	var file bytes.Buffer
	if err := r.Write(&file); err != nil {
		panic(err) // writing to memory fails only for a model that makes no sense
	}
	return file.Bytes()
}

// Reader opens the result file in memory.
func (r Run) Reader() *record.Reader {
	reader, err := record.NewReader(bytes.NewReader(r.Bytes()))
	if err != nil {
		panic(err)
	}
	return reader
}

// File writes the result file into a folder and returns its path.
func (r Run) File(t testing.TB, dir, name string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	out, err := os.Create(path)
	if err == nil {
		err = errors.Join(r.Write(out), out.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}
