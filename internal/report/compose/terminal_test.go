package compose

import (
	"bytes"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/compare"
	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/report/text"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func summaryOf(t interface{ Fatal(...any) }, run synth.Run) *analysis.Summary {
	summary, err := analysis.Summarize(run.Reader())
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

// awkward draws a run with any text in its header and times from nanoseconds to seconds.
func awkward(t *rapid.T) synth.Run {
	text := rapid.OneOf(rapid.StringN(0, 120, -1), rapid.SampledFrom([]string{
		"\x1b[2J\x1b]0;title\a", "a\r\nb\u009b31m", "\u202eevil", strings.Repeat("節", 90),
	}))
	draw := func() string { return text.Draw(t, "text") }
	facts := []record.Fact{{Name: draw(), Value: draw(), Concern: draw()}}
	run := synth.Run{Rounds: 6, PerRound: rapid.SampledFrom([]int{1, 10, 340}).Draw(t, "count"), Header: record.Header{
		Label: draw(), Command: []string{draw()}, Notices: record.Notices{Warnings: []string{draw()}, Notes: []string{draw()}},
		Lab:     &record.Lab{Topology: "switched", Injected: []string{draw()}},
		Skipped: []record.Skip{{Layer: record.Layer(draw()), Reason: draw()}},
		Hosts:   []record.Host{{Role: record.Role(draw()), Name: draw(), Facts: facts, Path: record.Path{Interface: draw(), Driver: draw()}}},
	}}
	layer, caveat := record.Layer(draw()), draw()
	for _, size := range []record.Size{64, 256, 1024} {
		series := synth.Layer(layer, size)
		series.Caveat, series.Settings = caveat, map[record.Role][]record.Fact{record.Prober: facts}
		series.Conditions.Pairs, series.Loss = 11, 0.1
		series.Path = rapid.SampledFrom([][]synth.Leg{synth.Full(), synth.Without(synth.Observed(), record.SocketIn)}).Draw(t, "path")
		series.Path = synth.Delayed(series.Path, record.Observer, record.DevOut,
			rapid.SampledFrom([]time.Duration{0, time.Millisecond, time.Second}).Draw(t, "delay"))
		run.Series = append(run.Series, series)
	}
	return run
}

func TestOutputFitsAndHoldsNoControlCharacter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		run := awkward(t)
		a := []*analysis.Summary{summaryOf(t, run)}
		run.Seed, run.Header.Hosts = 1, synth.Hosts()
		b := []*analysis.Summary{summaryOf(t, run), a[0]}
		var out bytes.Buffer
		_ = document.Terminal(&out, Run(a[0]), true)
		_ = document.Terminal(&out, Run(a[0]), false)
		_ = text.Warn(&out, a[0].Warnings)
		if c, err := compare.Runs(b, b); err == nil {
			_ = document.Terminal(&out, Comparison(c, run.Header.Label, "b"), false)
		}
		if s, err := compare.IsolateSwitch(a, b, compare.SwitchOptions{}); err == nil {
			_ = document.Terminal(&out, Switch(s, run.Header.Label, "b"), false)
		}
		command := text.Clean(shell.Join(run.Header.Command))
		for line := range strings.SplitSeq(out.String(), "\n") {
			// The command is left whole, so that it can be pasted.
			pasted := strings.HasPrefix(line, "    ") && strings.Contains(command, strings.TrimSpace(line))
			if text.Columns(line) > text.Width && !pasted || strings.ContainsFunc(line, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }) {
				t.Fatalf("%d columns: %q", text.Columns(line), line)
			}
		}
	})
}
