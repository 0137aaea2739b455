package record_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// readAll returns the entries of a file, and the error that ended it unless that was io.EOF.
func readAll(in io.Reader) (file *record.Reader, entries []record.Entry, err error) {
	if file, err = record.NewReader(in); err != nil {
		return nil, nil, err
	}
	for {
		entry, err := file.Next()
		if errors.Is(err, io.EOF) {
			return file, entries, nil
		} else if err != nil {
			return file, entries, err
		}
		entries = append(entries, entry)
	}
}

// frames keeps each write apart.
type frames [][]byte

func (f *frames) Write(p []byte) (int, error) {
	*f = append(*f, slices.Clone(p))
	return len(p), nil
}

func pack(text string) []byte { return zstd.EncodeTo(nil, []byte(text)) }

const header = `{"header":{"format":1,"kind":"run"}}` + "\n"

func smallFile(t testing.TB) (parts frames) {
	t.Helper()
	if err := (synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 3, PerRound: 4}).Write(&parts); err != nil {
		t.Fatal(err)
	}
	return parts
}

func byPlace(columns record.Columns) map[record.Place][]record.Stamp {
	stamps := map[record.Place][]record.Stamp{}
	for _, column := range columns {
		stamps[column.Place] = column.Stamps
	}
	return stamps
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	var places []record.Place
	for _, leg := range synth.Full() {
		places = append(places, leg.To)
	}
	stamp := rapid.OneOf(rapid.Just(int64(record.Missing)), rapid.Int64Range(1e12, 1e12+1e5), rapid.Int64Range(-1<<61, 1<<61))
	batch := rapid.Custom(func(t *rapid.T) record.Batch {
		b := record.Batch{
			Series: record.SeriesID(rapid.String().Draw(t, "id")), Sent: rapid.IntRange(0, 20).Draw(t, "sent"),
			Offset: time.Duration(rapid.Int64().Draw(t, "offset")), Late: rapid.IntRange(0, 9).Draw(t, "late"),
		}
		for _, place := range rapid.SliceOfNDistinct(rapid.SampledFrom(places), 1, 8, rapid.ID).Draw(t, "places") {
			column := record.Column{Place: place}
			for range b.Sent {
				column.Stamps = append(column.Stamps, record.Stamp(stamp.Draw(t, "stamp")))
			}
			b.Columns = append(b.Columns, column)
		}
		return b
	})
	rapid.Check(t, func(t *rapid.T) {
		label := rapid.String().Draw(t, "label") + `"deltas":[\`
		rounds := rapid.SliceOfN(rapid.SliceOfN(batch, 1, 3), 0, 3).Draw(t, "rounds")
		var file bytes.Buffer
		writer, err := record.NewWriter(&file, record.Header{Kind: record.KindRun, Label: label})
		for i, batches := range rounds {
			err = errors.Join(err, writer.Write(record.Entry{Round: &record.Round{Index: i, Batches: batches}}))
		}
		if err = errors.Join(err, writer.Write(record.Entry{Trailer: &record.Trailer{}})); err != nil {
			t.Fatal(err)
		}
		reader, entries, err := readAll(&file)
		if err != nil || reader.Partial() || reader.Header.Label != label || len(entries) != len(rounds) {
			t.Fatalf("read %d of %d rounds: %v", len(entries), len(rounds), err)
		}
		for i, batches := range rounds {
			if !slices.EqualFunc(entries[i].Round.Batches, batches, func(got, want record.Batch) bool {
				same := maps.EqualFunc(byPlace(got.Columns), byPlace(want.Columns), slices.Equal)
				got.Columns, want.Columns = nil, nil
				return same && reflect.DeepEqual(got, want)
			}) {
				t.Fatalf("round %d is %+v, want %+v", i, entries[i].Round.Batches, batches)
			}
		}
	})
}

func TestCutAtEveryByteKeepsTheWholeRounds(t *testing.T) {
	parts := smallFile(t)
	whole := slices.Concat(parts...)
	_, all, _ := readAll(bytes.NewReader(whole))
	for length := range len(whole) + 1 {
		complete := 0
		for end := 0; complete < len(parts) && end+len(parts[complete]) <= length; complete++ {
			end += len(parts[complete])
		}
		reader, entries, err := readAll(bytes.NewReader(whole[:length]))
		if complete == 0 {
			if err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("%d bytes of a header: %v", length, err)
			}
			continue
		}
		want := all[:min(complete-1, len(all))]
		if err != nil || len(entries) != len(want) || len(want) > 0 && !reflect.DeepEqual(entries, want) || reader.Partial() != (length < len(whole)) {
			t.Fatalf("cut at %d of %d: %d rounds, want %d; %v", length, len(whole), len(entries), len(want), err)
		}
	}
}

func TestADamagedTailKeepsTheWholeRounds(t *testing.T) {
	parts := smallFile(t)
	whole := slices.Concat(parts...)
	_, all, _ := readAll(bytes.NewReader(whole))
	for length := len(parts[0]); length <= len(whole); length++ {
		_, want, _ := readAll(bytes.NewReader(whole[:length]))
		for _, filler := range []byte{0, 0xff} {
			reader, got, err := readAll(bytes.NewReader(slices.Concat(whole[:length], bytes.Repeat([]byte{filler}, 4096))))
			// The filler may be what the last byte of a frame was.
			if err != nil || len(got) < len(want) || len(got) > 0 && !reflect.DeepEqual(got, all[:len(got)]) ||
				length < len(whole)-2 && !reader.Partial() {
				t.Fatalf("%#x from byte %d of %d: %d rounds, want %d; %v", filler, length, len(whole), len(got), len(want), err)
			}
		}
	}
	holed := slices.Concat(parts[0], make([]byte, 64), slices.Concat(parts[1:]...))
	if _, _, err := readAll(bytes.NewReader(holed)); err == nil || !strings.Contains(err.Error(), "corrupt at line 2") {
		t.Errorf("zeros before whole rounds: %v", err)
	}
}

func TestNoFlippedBitChangesAStamp(t *testing.T) {
	whole := slices.Concat(smallFile(t)...)
	original, all, _ := readAll(bytes.NewReader(whole))
	refused := 0
	for i := range whole {
		damaged := slices.Clone(whole)
		damaged[i] ^= 1 << (i % 8)
		reader, entries, err := readAll(bytes.NewReader(damaged))
		if err != nil {
			refused++
			continue
		}
		if reader.Damaged {
			refused++ // in the last frame
		}
		if !reflect.DeepEqual(reader.Header, original.Header) || len(entries) > 0 && !reflect.DeepEqual(entries, all[:len(entries)]) ||
			len(entries) < len(all) && !reader.Partial() {
			t.Fatalf("a flip in byte %d went unnoticed", i)
		}
	}
	if refused < len(whole)*9/10 {
		t.Errorf("only %d of %d flips were refused", refused, len(whole))
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	whole := slices.Concat(smallFile(t)...)
	batch := func(fields string) []byte { return pack(header + `{"round":{"batches":[{` + fields + "}]}}\n") }
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":         {nil, "not a rawlat result file"},
		"text":          {[]byte("# OSU MPI Latency Test\n"), "compressed with zstd"},
		"unpacked":      {[]byte(header), "compressed with zstd"},
		"foreign JSON":  {pack(`{"a":1}` + "\n"), "no header"},
		"foreign text":  {pack("hello\n"), "no header"},
		"newer":         {pack(`{"header":{"format":2,"hosts":"elsewhere"}}` + "\n"), "format version 2"},
		"bad header":    {pack(`{"header":{"format":1,"hosts":7}}` + "\n"), "corrupt at line 1"},
		"NaN in header": {pack(`{"header":{"format":1,"plan":{"rounds":NaN}}}` + "\n"), "line 1: invalid character 'N'"},
		"joined":        {slices.Concat(whole, whole), "cannot be joined"},
		"two headers":   {pack(header + header), "second header"},
		"no entry":      {pack(header + "{}\n"), "no entry"},
		"bad JSON":      {pack(header + `{"round":` + "\n"), "corrupt at line 2"},
		"short columns": {batch(`"sent":2,"columns":[{"deltas":[1]}]`), "2 exchanges has columns of 1"},
		"uneven":        {batch(`"sent":1,"columns":[{"deltas":[1]},{"deltas":[1,2]}]`), "differ in length"},
		"fraction":      {batch(`"sent":1,"columns":[{"deltas":[1.5]}]`), "no whole number"},
		"no deltas":     {batch(`"sent":1,"columns":[{}]`), "no array of deltas"},
		"borrowed":      {batch(`"sent":1,"columns":[{"deltas":[1]},{"deltas":0}]`), "no array of deltas"},
		"last comma":    {batch(`"sent":2,"columns":[{"deltas":[1,]}]`), "no whole number"},
		"negative":      {batch(`"late":-1`), "negative"},
	} {
		if _, _, err := readAll(bytes.NewReader(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v, want %q", name, err, c.want)
		}
	}
}

func TestAFailedReadIsNotTakenForTheEnd(t *testing.T) {
	parts := smallFile(t)
	for n := range len(parts) {
		in := io.MultiReader(bytes.NewReader(slices.Concat(parts[:n]...)), iotest.ErrReader(os.ErrDeadlineExceeded))
		if _, _, err := readAll(in); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("after %d frames: %v", n, err)
		}
	}
}

// Python's json.dumps puts spaces after separators, and zstd makes one frame of all lines.
func TestAFileRewrittenByOtherToolsReadsTheSame(t *testing.T) {
	whole := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 2, PerRound: 500}.Bytes()
	text, err := zstd.DecodeTo(nil, whole)
	if err != nil {
		t.Fatal(err)
	}
	rewritten := strings.NewReplacer(`":`, `": `, ",", ", ", "\n", "\r\n", `{"index"`, `{"added later":[1],"index"`).Replace(string(text))
	_, want, _ := readAll(bytes.NewReader(whole))
	for name, text := range map[string]string{
		"with spaces": rewritten, "with no last newline": strings.TrimSpace(rewritten), "with blank lines": strings.ReplaceAll(rewritten, "\n", "\n \n"),
	} {
		if reader, got, err := readAll(bytes.NewReader(pack(text))); err != nil || reader.Partial() || !reflect.DeepEqual(got, want) {
			t.Errorf("%s it reads differently: %v", name, err)
		}
	}
}

// The example of docs/reference/result-file.md.
func TestDeltasRunAlongEachClock(t *testing.T) {
	var columns record.Columns
	err := json.Unmarshal([]byte(`[
		{"host":"prober","direction":"request","point":"user_send","clock":"host","deltas":[5000,100,80]},
		{"host":"prober","direction":"reply","point":"user_recv","clock":"host","deltas":[900,null,950]},
		{"host":"reflector","direction":"request","point":"user_recv","clock":"host","deltas":[70,null,1100]}]`), &columns)
	for i, want := range [][]record.Stamp{{5000, 6000, 6080}, {5900, record.Missing, 7030}, {70, record.Missing, 1170}} {
		if err != nil || !slices.Equal(columns[i].Stamps, want) {
			t.Fatalf("column %d of %v, want %v: %v", i, columns, want, err)
		}
	}
}
