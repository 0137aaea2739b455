package benchlog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/target"
)

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestTooLargeIsRefusedWithoutReadingOn(t *testing.T) {
	var in endless
	if _, err := Read(&in, Options{}); !errors.Is(err, ErrTooLarge) || in.read > MaxBytes+1 {
		t.Errorf("got %v after %d bytes", err, in.read)
	}
	example{"many lines", strings.Repeat("\n", maxLines+1), "!2,000,000 lines"}.check(t, Options{})
}

func FuzzRead(f *testing.F) {
	for _, text := range samples(f) {
		f.Add(text)
	}
	for _, c := range slices.Concat(tables, forms, incomplete) {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		log, err := Read(strings.NewReader(text), Options{})
		if (err == nil) == (len(log.Runs) == 0) {
			t.Fatalf("%d runs and the error %v", len(log.Runs), err)
		}
		for _, run := range log.Runs {
			if run.Tool == "" || run.Convention == "" || run.Basis == "" || len(run.Points) == 0 {
				t.Fatalf("incomplete run %+v", run)
			}
			for _, p := range run.Points {
				if p.Size != nil && *p.Size < 0 || p.Carried < 0 || math.Min(p.Time.Value, p.Rate.Value) < 0 {
					t.Fatalf("negative point %+v", p)
				}
			}
		}
		// JSON has no infinity or NaN.
		if err := json.NewEncoder(io.Discard).Encode(log); err != nil {
			t.Fatal(err)
		}
	})
}

// BenchmarkTargetLinearRead reports how much longer 10 MB take than 1 MB, for real logs and for the worst shapes.
func BenchmarkTargetLinearRead(b *testing.B) {
	var all strings.Builder
	texts := samples(b)
	for _, name := range sortedKeys(texts) {
		all.WriteString(texts[name])
	}
	osu := contents(b, "testdata/osu_latency.txt")
	for _, input := range []struct{ name, head, unit string }{
		{"mixed", "", all.String()},
		{"one-line", "", strings.Join(strings.Fields(osu), " ") + " "},
		{"table", "size,latency (us)\n", "1024,6.31\n"},
		{"prose", osu, "> We see 12 hosts with a latency of 4.5 us, which seems high to me.\n"},
	} {
		b.Run(input.name, func(b *testing.B) {
			var best [2]time.Duration
			for range b.N {
				for i, size := range []int{1e6, 10e6} {
					text := input.head + strings.Repeat(input.unit, size/len(input.unit))
					runtime.GC()
					start := time.Now()
					_, _ = Read(strings.NewReader(text), Options{})
					if took := time.Since(start); best[i] == 0 || took < best[i] {
						best[i] = took
					}
				}
			}
			for i, size := range []int{1, 10} {
				target.Show(b, fmt.Sprintf("s/%dMB", size), best[i].Seconds())
			}
			target.AtMost(b, "ratio", float64(best[1])/float64(best[0]), 12)
		})
	}
}
