package reporttest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/internal/test/target"
	"github.com/rawlat/rawlat/rawlat/record"
)

// cost is what one real run took to measure and to report on.
type cost struct {
	measuring, reporting time.Duration
	memory, file, page   float64 // in bytes
}

func costOf(b *testing.B, n *rig.Net, count string) (c cost) {
	run := n.Run("--layers udp --count", count).Expect(0)
	// The run's own time ends before it prints its table.
	c.measuring = measuringTime(b, run.File())
	var times []time.Duration
	for range 3 {
		rig.ForgetPeakMemory(b)
		start := time.Now()
		report := rawlat(b, "report --html run.html", run.File())
		times = append(times, time.Since(start))
		c.memory = max(c.memory, report.PeakMiB()*(1<<20))
		c.page = sizeOf(b, filepath.Join(report.Dir, "run.html"))
	}
	slices.Sort(times)
	c.reporting, c.file = times[1], sizeOf(b, run.File())
	return c
}

func measuringTime(b *testing.B, path string) time.Duration {
	in, err := os.Open(path)
	rig.Must(b, err)
	defer in.Close()
	file, err := record.NewReader(in)
	for err == nil {
		_, err = file.Next()
	}
	if !errors.Is(err, io.EOF) || file.Partial() {
		b.Fatalf("%s is not whole: %v", path, err)
	}
	return file.Trailer.Ended.Sub(file.Header.Started)
}

func sizeOf(b *testing.B, path string) float64 {
	info, err := os.Stat(path)
	rig.Must(b, err)
	return float64(info.Size())
}

// BenchmarkTargetReport measures one and ten million UDP exchanges across a
// bridge, and writes the page of each. Times of reports are medians of three.
func BenchmarkTargetReport(b *testing.B) {
	n, _ := rig.Serving(b)
	small, large := costOf(b, n, "1000000"), costOf(b, n, "10000000")
	target.Show(b, "measuring-s", large.measuring.Seconds())
	target.Show(b, "reporting-s", large.reporting.Seconds())
	target.AtMost(b, "reporting/measuring", large.reporting.Seconds()/large.measuring.Seconds(), 0.2)
	target.AtMost(b, "peak-MiB", large.memory/(1<<20), 200)
	target.AtMost(b, "time-10M/1M", large.reporting.Seconds()/small.reporting.Seconds(), 12)
	target.AtMost(b, "file-B/exchange", large.file/10e6, 24)
	target.AtMost(b, "page-MB/1M", small.page/1e6, 3)
	target.AtMost(b, "page-MB/10M", large.page/1e6, 3)
}

// BenchmarkTargetFileSize is of the lab's default run, which has every layer and stamps the switch too.
func BenchmarkTargetFileSize(b *testing.B) {
	run, sent := rig.Lab(b).Expect(0), 0
	for _, series := range run.Summary().Series {
		sent += series.Sent
	}
	target.AtMost(b, "file-B/exchange", sizeOf(b, run.File())/float64(sent), 24)
}

// BenchmarkTargetPageSize is of simulated files, since a page grows with its series and its files.
func BenchmarkTargetPageSize(b *testing.B) {
	widest := synth.Run{Rounds: 6, PerRound: 8}
	for size := range record.Size(4096) {
		widest.Series = append(widest.Series, synth.Layer(record.UDP, 16+size))
	}
	usual := forty().File(b, b.TempDir(), "forty.rawlat") + " "
	for unit, files := range map[string]string{
		"MB/40-series": usual, "MB/4096-series": widest.File(b, b.TempDir(), "widest.rawlat"), "MB/50-files": strings.Repeat(usual, 50),
	} {
		page := filepath.Join(rawlat(b, "report --html run.html", files).Dir, "run.html")
		target.AtMost(b, unit, sizeOf(b, page)/1e6, 3)
	}
}
