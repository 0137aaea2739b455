package compose

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/export"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// unpacked is the text of a small file that reaches most sections of a report.
func unpacked(t testing.TB) []byte {
	t.Helper()
	run := synth.Run{Rounds: 6, PerRound: 7, Edit: func(round *record.Round) {
		round.Batches[0].Load, round.Batches[0].CPU = 1e9, map[record.Role]record.Scheduled{record.Prober: {Wall: 100, RunQueue: 1}}
	}}
	for i, size := range []record.Size{64, 128, 1400, 65} {
		series := synth.Layer(record.UDP, size)
		series.Size, series.Path = size&^1, synth.Observed()
		series.Conditions.Rate, series.Conditions.Load, series.Conditions.Pairs = 1000+float64(i/3), 1, 2
		run.Series = append(run.Series, series)
	}
	lines, err := zstd.DecodeTo(nil, run.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return lines
}

var notANumber = regexp.MustCompile(`\b(NaN|Inf)\b`)

// reportOn makes every kind of report on a file that the reader accepts, and says whether it did.
func reportOn(t *testing.T, lines []byte) bool {
	file := zstd.EncodeTo(nil, lines)
	_, _ = export.CSV(io.Discard, bytes.NewReader(file))
	reader, err := record.NewReader(bytes.NewReader(file))
	if err != nil {
		return false
	}
	summary, err := analysis.Summarize(reader)
	if err != nil {
		return false
	}
	var out bytes.Buffer
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	runs, documents, encoder := []*analysis.Summary{summary}, []document.Document{Run(summary)}, json.NewEncoder(io.Discard)
	must(encoder.Encode(summary))
	must(document.Terminal(&out, documents[0], true))
	if latency, err := compare.IsolateSwitch(runs, runs, compare.SwitchOptions{}); err == nil {
		must(encoder.Encode(latency))
		must(document.Terminal(&out, Switch(latency, "a", "b"), true))
		documents = append(documents, Switch(latency, "a", "b"))
	}
	page, err := document.HTML(documents...)
	must(err)
	out.Write(page)
	if at := notANumber.FindIndex(out.Bytes()); at != nil && !bytes.Contains(lines, out.Bytes()[at[0]:at[1]]) {
		t.Fatalf("a report has %q", out.Bytes()[max(0, at[0]-100):at[1]])
	}
	return true
}

func TestAbsurdNumbersGiveAReportOrARefusal(t *testing.T) {
	absurd := []string{"0", "1", "-1", "null", "4611686018427387904", "9223372036854775807", "-9223372036854775807", "1e308", "1e-320", "-1e308"}
	lines, random, reports := unpacked(t), rand.New(rand.NewPCG(1, 2)), 0
	for _, before := range []string{
		`"size_bytes":`, `"rate_per_second":`, `"load_streams":`, `"pairs":`, `"mtu":`, `"bits_per_second":`, `"load_bits_per_second":`,
		`"offset_ns":`, `"elapsed_ns":`, `"wall_ns":`, `"run_queue_ns":`, `"deltas":[`, `,`,
	} {
		numbers := regexp.MustCompile(regexp.QuoteMeta(before) + `\d+`)
		for _, number := range absurd {
			t.Run(before+number, func(t *testing.T) {
				if reportOn(t, numbers.ReplaceAllFunc(lines, func(found []byte) []byte {
					return [][]byte{found, []byte(before + number)}[random.IntN(2)]
				})) {
					reports++
				}
			})
		}
	}
	if reports < 60 {
		t.Errorf("only %d files got as far as a report", reports)
	}
}

func FuzzReport(f *testing.F) {
	f.Add(unpacked(f))
	f.Fuzz(func(t *testing.T, lines []byte) { reportOn(t, lines) })
}
