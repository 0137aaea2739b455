package analysis_test

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// heapWatcher notes the largest heap, garbage included, that it sees at a read.
type heapWatcher struct {
	io.Reader
	peak uint64
}

func (h *heapWatcher) Read(p []byte) (int, error) {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	h.peak = max(h.peak, heap[0].Value.Uint64())
	return h.Reader.Read(p)
}

// BenchmarkTargetSummarize reports on one and ten million exchanges of five series.
func BenchmarkTargetSummarize(b *testing.B) {
	var seconds, mebibytes []float64
	for _, rounds := range []int{60, 600} {
		run := synth.Run{Rounds: rounds, PerRound: 3334}
		for size := range record.Size(5) {
			series := synth.Layer(record.UDP, 64+size)
			series.Path = synth.Without(synth.Observed(), record.DevOut)
			run.Series = append(run.Series, series)
		}
		in, err := os.Open(run.File(b, b.TempDir(), "long.rawlat"))
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { in.Close() })
		runtime.GC()
		heap := &heapWatcher{Reader: in}
		start := time.Now()
		reader, err := record.NewReader(heap)
		if err == nil {
			_, err = analysis.Summarize(reader)
		}
		if err != nil {
			b.Fatal(err)
		}
		seconds, mebibytes = append(seconds, time.Since(start).Seconds()), append(mebibytes, float64(heap.peak)/(1<<20))
	}
	target.Show(b, "s/10M", seconds[1])
	target.AtMost(b, "time-10M/1M", seconds[1]/seconds[0], 12)
	target.AtMost(b, "heap-MiB/1M", mebibytes[0], 200)
	target.AtMost(b, "heap-MiB/10M", mebibytes[1], 200)
}

// BenchmarkTargetExplainBacklog reports on a loop that fell behind, and on one of ten times its length.
func BenchmarkTargetExplainBacklog(b *testing.B) {
	seconds := func(run synth.Run) func() float64 {
		file := run.Bytes()
		return func() float64 {
			start := time.Now()
			reader, err := record.NewReader(bytes.NewReader(file))
			if err == nil {
				_, err = analysis.Summarize(reader)
			}
			if err != nil {
				b.Fatal(err)
			}
			return time.Since(start).Seconds()
		}
	}
	long := seconds(fallenBehind(60))
	target.Show(b, "s/1.2M", long())
	target.AtMost(b, "time-10x/1x", target.Ratio(5, long, seconds(fallenBehind(6))), 12)
}
