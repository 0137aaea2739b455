package record_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// endless is a file that repeats one frame for ever, and fails once a megabyte of that has been read.
type endless struct {
	frame []byte
	read  int
}

func (e *endless) Read(p []byte) (int, error) {
	if e.read > 1<<20 {
		return 0, errors.New("the reader never gave up")
	}
	n := copy(p, e.frame[e.read%len(e.frame):])
	e.read += n
	return n, nil
}

func array(element string, n int) string {
	return "[" + strings.Repeat(element+",", n-1) + element + "]"
}

func TestInflatingFilesAreRefusedEarly(t *testing.T) {
	const round = `{"round":{"batches":`
	zeros := `{"deltas":` + array("0", record.MaxRoundExchanges) + "}"
	noise := make([]byte, 1<<19)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	skipped := append([]byte{0x50, 0x2a, 0x4d, 0x18, 0, 0, 8, 0}, noise...)
	for name, c := range map[string]struct {
		start          []byte
		repeated, want string
	}{
		"one endless line":         {nil, "0", "32 MiB a line"},
		"one endless round":        {pack(header + round + "["), "{},", "32 MiB a line"},
		"blank lines":              {pack(header), "\n", "100 times its size"},
		"empty entries":            {pack(header), "{}\n", "no entry"},
		"empty rounds":             {pack(header), `{"round":{}}` + "\n", "100 times its size"},
		"empty steps":              {pack(header), `{"step":{}}` + "\n", "100 times its size"},
		"rounds after noise":       {append(pack(header), skipped...), `{"round":{}}` + "\n", "100 times its size"},
		"rounds of empty batches":  {pack(header), round + array("{}", 5000) + "}}\n", "100 times its size"},
		"rounds of equal stamps":   {pack(header), round + `[{"sent":65536,"columns":[` + zeros + "]}]}}\n", "100 times its size"},
		"a huge array of objects":  {pack(header), round + array("{}", 3e6) + "}}\n", "65536 members"},
		"a huge array of nulls":    {nil, `{"header":{"format":1,"hosts":` + array("null", 2e6) + "}}\n", "65536 members"},
		"arrays of arrays":         {nil, `{"header":{"format":1,"hosts":` + array(`{"facts":`+array("{}", 2000)+"}", 2000) + "}}\n", "1048576 values"},
		"objects passed as stamps": {pack(header), `{"round":{"deltas":["]"],"batches":` + array("0", 3e6) + "}}\n", "line 2"},
		"too many stamps":          {pack(header), round + array(`{"columns":[`+zeros+"]}", 60) + "}}\n", "stamps"},
		"deep nesting":             {pack(header), strings.Repeat("[", 1e6) + "\n", "16 deep"},
		"a huge label":             {nil, `{"header":{"format":1,"label":"` + strings.Repeat("x", 2<<20) + "\"}}\n", "limit of 1 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			in := io.MultiReader(bytes.NewReader(c.start), &endless{frame: pack(strings.Repeat(c.repeated, 1+1<<20/len(c.repeated)))})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, _, err := readAll(in)
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%v, want %q", err, c.want)
			}
			if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 128 {
				t.Errorf("allocated %d MiB in all", allocated)
			}
		})
	}
}

func TestAHugeWindowIsRefused(t *testing.T) {
	var file bytes.Buffer
	encoder, _ := zstd.NewWriter(&file, zstd.WithWindowSize(16<<20))
	_, _ = io.WriteString(encoder, header+strings.Repeat(" ", 1<<20))
	if err := encoder.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := record.NewReader(&file); err == nil || !strings.Contains(err.Error(), "window") {
		t.Error(err)
	}
}

// These stamps are all alike, so they pack far better than the limit. They weigh several times the allowance.
func TestWhateverTheWriterWritesOpens(t *testing.T) {
	series := synth.Layer(record.UDP, 64)
	series.Vary = synth.Exact
	reader, entries, err := readAll(bytes.NewReader(synth.Run{Series: []synth.Series{series}, Rounds: 12, PerRound: 60_000}.Bytes()))
	if err != nil || reader.Partial() || len(entries) != 12 {
		t.Errorf("%d rounds: %v", len(entries), err)
	}
}

func TestTheWriterRefusesWhatTheReaderWould(t *testing.T) {
	var file bytes.Buffer
	writer, _ := record.NewWriter(&file, record.Header{})
	length := file.Len()
	for _, entry := range []record.Entry{
		{}, {Header: &record.Header{}},
		{Round: &record.Round{Batches: []record.Batch{{Sent: 1}}}},
		{Round: &record.Round{Batches: make([]record.Batch, 1<<17)}},
		{Trailer: &record.Trailer{Stopped: strings.Repeat("x", 2<<20)}},
	} {
		if err := writer.Write(entry); err == nil || file.Len() != length {
			t.Errorf("wrote %.100v", entry)
		}
	}
}

// FuzzReader takes the text inside a file as well as the file, since checksums stop almost every changed file.
func FuzzReader(f *testing.F) {
	whole := slices.Concat(smallFile(f)...)
	text, _ := zstd.DecodeTo(nil, whole)
	f.Add(whole)
	f.Add(text)
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, pack(string(data))} {
			reader, entries, err := readAll(bytes.NewReader(file))
			if err != nil {
				continue
			}
			for _, entry := range entries {
				if entry.Round == nil {
					continue
				}
				for _, batch := range entry.Round.Batches {
					if slices.ContainsFunc(batch.Columns, func(c record.Column) bool { return len(c.Stamps) != batch.Sent }) {
						t.Fatalf("a column does not have %d stamps", batch.Sent)
					}
				}
			}
			if _, err := reader.Next(); !errors.Is(err, io.EOF) {
				t.Fatalf("after the end: %v", err)
			}
		}
	})
}

// BenchmarkBillion streams a billion exchanges through the analysis, which takes minutes.
func BenchmarkBillion(b *testing.B) {
	var parts frames
	run := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 1, PerRound: 62_500}
	run.Header.Plan.Stamps = record.SourceNone
	if err := run.Write(&parts); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		file := []io.Reader{bytes.NewReader(parts[0])}
		for range 1_000_000_000 / 62_500 {
			file = append(file, bytes.NewReader(parts[1]))
		}
		reader, err := record.NewReader(io.MultiReader(append(file, bytes.NewReader(parts[2]))...))
		if err != nil {
			b.Fatal(err)
		}
		if summary, err := analysis.Summarize(reader); err != nil || summary.Partial || summary.Series[0].Sent != 1e9 {
			b.Fatalf("%+v: %v", summary, err)
		}
	}
}
