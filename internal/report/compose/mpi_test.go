package compose_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/compose"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestTheFirstSentenceAnswersTheMPIQuestion(t *testing.T) {
	on := func(via string) record.Transfer { return synth.Carried(via, record.ProtocolTCP, 1e6) }
	for want, run := range map[string]synth.Run{
		"MPI takes 14.2 µs over TCP on eth0: " +
			"10.0 µs is TCP's own, and 4.20 µs the library's.": synth.MPI(64, 4200, nil,
			on("eth0")),
		"MPI takes 9.70 µs over TCP on eth0: " +
			"300 ns less than TCP alone, which takes 10.0 µs.": synth.MPI(64, -300, nil,
			on("eth0")),
		"MPI takes 11.0 µs over TCP on eth0 (50%) and TCP on eth1 (50%). The library's part is not given: " +
			"MPI used several links at once, and each of rawlat's layers uses one.": synth.MPI(64, time.Microsecond, nil,
			on("eth0"), on("eth1")),
	} {
		run.Series[0].Vary, run.Series[1].Vary = synth.Exact, synth.Exact
		summary, err := analysis.Summarize(run.Reader())
		if err != nil {
			t.Fatal(err)
		}
		report := compose.Run(summary)
		if report.Findings[0] != want {
			t.Errorf("got  %s\nwant %s", report.Findings[0], want)
		}
		var terminal strings.Builder
		if err := document.Terminal(&terminal, report, false); err != nil {
			t.Fatal(err)
		}
		shown := terminal.String()
		if split := summary.Series[1].Library != nil; !strings.HasPrefix(strings.TrimSpace(shown), "MPI takes") ||
			strings.Contains(shown, "library (a difference)") != split {
			t.Errorf("the terminal has:\n%s", shown)
		}
		t.Log(shown)
	}
}
