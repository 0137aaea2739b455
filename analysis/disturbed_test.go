package analysis_test

import (
	"testing"
	"time"

	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Of every four seconds, the second is set aside, and its exchanges take 2 ms longer.
func disturbedRun(besides func(due time.Duration) synth.Fate) synth.Steady {
	return synth.Steady{
		Rate: 1000, Length: 20 * time.Second, Round: time.Second,
		Fate: func(due time.Duration) synth.Fate {
			fate := besides(due)
			if due/time.Second%4 == 1 {
				fate.Held += 2 * time.Millisecond
			}
			return fate
		},
		Edit: func(round *record.Round) { round.Batches[0].Disturbed = round.Index%4 == 1 },
	}
}

func TestDisturbedExchangesCountOnlyAsSentOrLost(t *testing.T) {
	s := steadySummary(t, disturbedRun(between(5.1, 5.11, synth.Fate{Lost: true}))).Series[0]
	if s.Sent != 20_000 || s.Disturbed != 5000 || s.Lost != 10 || s.RTT.Count != 15_000 {
		t.Errorf("%d sent, %d disturbed, %d lost and %d timed", s.Sent, s.Disturbed, s.Lost, s.RTT.Count)
	}
	if s.RTT.Max > 1e6 || s.AllRTT.P99.Value < 2e6 {
		t.Errorf("the slowest takes %v, and the p99 of all %v", s.RTT.Max, s.AllRTT.P99.Value)
	}
	for _, stretch := range s.Course {
		if stretch.Max > 1e6 || stretch.P50 > 1e6 {
			t.Errorf("the timeline has %+v", stretch)
		}
	}
}

func TestSettingAsideNeverRaisesTheP99OfAShortStall(t *testing.T) {
	// It holds up 220 exchanges: of all, 20 lie beyond the p99, and of those that are kept, 70.
	run := disturbedRun(between(6, 6.22, synth.Fate{Held: 1}))
	if s := steadySummary(t, run).Series[0]; s.RTT.P99.Value > 1.01*s.AllRTT.P99.Value {
		t.Errorf("the p99 is %v, and that of all exchanges %v", s.RTT.P99.Value, s.AllRTT.P99.Value)
	}
}

func TestAStallKeepsItsWeightBesideDisturbedExchanges(t *testing.T) {
	// A tenth of the exchanges wait for up to 2 s, so 1 in 100 waits over 1.8 s.
	s := steadySummary(t, disturbedRun(between(6, 8, synth.Fate{Held: 1}))).Series[0]
	if p99 := s.RTT.P99.Value; s.Disturbed != 0 || s.RTT.Count != 20_000 || p99 < 1.79e9 || p99 > 1.81e9 {
		t.Errorf("%d are set aside, and the p99 of %d is %v", s.Disturbed, s.RTT.Count, p99)
	}
}
