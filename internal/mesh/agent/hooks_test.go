package agent

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestATrialsCostIsNotTakenOutOfAPairThatDisprovesIt(t *testing.T) {
	// Every exchange takes 10 us, of which its hooks time 1 us and have ten further steps.
	for step, want := range map[time.Duration]analysis.Nanos{100: 8000, 2000: 9000} {
		udp, cost := synth.Layer(record.UDP, 64), hookCost{known: &step}
		udp.Vary = synth.Exact
		cost.handle(record.Entry{Header: &record.Header{Series: []record.Series{udp.Series}}})
		run := synth.Run{Series: []synth.Series{udp}, Rounds: 1, PerRound: 50, Edit: func(round *record.Round) {
			round.Batches[0].Hooks[1].After = record.Cost{Timed: time.Microsecond, Untimed: 10}
			cost.handle(record.Entry{Round: round})
		}}
		summary, err := analysis.Summarize(run.Reader())
		if err != nil {
			t.Fatal(err)
		}
		if got := summary.Series[0].RTT.Min; got != want {
			t.Errorf("with a step of %v the fastest takes %v ns, want %v", step, got, want)
		}
	}
}
