package compose

import (
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// halfMinute is 100 probes a second, of which those from one second to another have a fate.
func halfMinute(t *testing.T, from, to float64, fate synth.Fate) *analysis.Summary {
	summary, err := analysis.Summarize(synth.Steady{Rate: 100, Length: 30 * time.Second, Fate: func(due time.Duration) synth.Fate {
		if due.Seconds() >= from && due.Seconds() < to {
			return fate
		}
		return synth.Fate{}
	}}.Reader(t))
	if err != nil {
		t.Fatal(err)
	}
	return summary
}

func wantOnTerminal(t *testing.T, run *analysis.Summary, detail bool, phrases ...string) string {
	t.Helper()
	var out strings.Builder
	_ = document.Terminal(&out, Run(run), detail)
	said := strings.Join(strings.Fields(out.String()), " ")
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			t.Errorf("no %q in:\n%s", phrase, out.String())
		}
	}
	return said
}

func TestAnOutageIsListedAndBreaksTheTimeline(t *testing.T) {
	run := halfMinute(t, 12, 18, synth.Fate{Lost: true})
	wantOnTerminal(t, run, false, "03:04:17 UTC 6.00 s udp 64 100/s all lost 600", "udp 64 100/s 100 100 80.0")
	wantOnTerminal(t, run, true, "from 03:04:17 UTC, udp 64 100/s got no reply for 6.00 s and lost 600 exchanges in a row")
	s := run.Series[0]
	line := pieces(s, percentileOverTime(s, analysis.P50), run.Outages)
	if len(line) != 2 || line[0][len(line[0])-1].X > 12.2 || line[1][0].X < 17.8 {
		t.Errorf("the line has %d pieces", len(line))
	}
	if ticks := clockAxis(run.Header.Started, 0, 30).Ticks; len(ticks) != 7 || ticks[1].Label != "03:04:10" || ticks[1].Value != 5 {
		t.Errorf("the ticks are %v", ticks)
	}
}

func TestARunThatEndsInSilenceIsNotCalledLossless(t *testing.T) {
	const lossless = "No exchange was lost"
	wantOnTerminal(t, halfMinute(t, 0, 0, synth.Fate{}), true, lossless)
	if said := wantOnTerminal(t, halfMinute(t, 20, 30, synth.Fate{Unsent: true}), true, "ended in silence"); strings.Contains(said, lossless) {
		t.Error(said)
	}
}

func TestAStallShowsWhicheverRoundItFellIn(t *testing.T) {
	for _, second := range []float64{1, 6} {
		// 2% of the exchanges, so p99 too.
		wantOnTerminal(t, halfMinute(t, second, second+0.6, synth.Fate{Held: 1500 * time.Millisecond}), false, " 1500", "- 15000")
	}
	closed := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 4, Edit: func(round *record.Round) {
		if b := round.Batches[0]; round.Index == 3 {
			received := b.Columns.At(record.Prober, record.Reply, record.UserRecv)
			received[b.Sent-1] = b.Columns.At(record.Prober, record.Request, record.UserSend)[b.Sent-1] + 777e6
		}
	}}
	wantOnTerminal(t, summaryOf(t, closed), false, " 777000 ")
}

func TestAFewRoundsStillGiveAMedian(t *testing.T) {
	series := synth.Layer(record.UDP, 64)
	series.Vary = synth.Exact
	for _, run := range []synth.Run{{Rounds: 2, PerRound: 12}, {Rounds: 1, PerRound: 20}} {
		run.Series = []synth.Series{series}
		wantOnTerminal(t, summaryOf(t, run), false, "udp 64 10.0 ")
		wantOnTerminal(t, summaryOf(t, run), true, "round trip of 64 B takes 10.0 us")
	}
}
