package claim_test

import (
	"testing"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/check/claim"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestADoubtHoldsBackOnlyAVerdictThatItCouldChange(t *testing.T) {
	queue := record.Doubt{Over: record.Network, Under: record.Stack}
	box := record.Doubt{Under: record.Switch}
	relay := record.Doubt{Over: record.RoundTrip, Under: record.RoundTrip}
	// The round trip is 10 us: 4 of network, 2 of them in the switch, and 4.5 of stack.
	for _, c := range []struct {
		doubt record.Doubt
		claim string
		want  claim.Verdict
	}{
		{queue, "network rtt <= 5us", claim.Confirmed},
		{queue, "network rtt <= 1us", claim.Inconclusive},
		{queue, "network rtt >= 1us", claim.Inconclusive},
		{queue, "network rtt >= 5us", claim.Refuted},
		{queue, "stack rtt <= 9us", claim.Inconclusive},
		{queue, "stack rtt <= 1us", claim.Refuted},
		{queue, "rtt <= 20us", claim.Confirmed},
		{queue, "switch <= 10us", claim.Confirmed},
		{box, "switch <= 2us", claim.Inconclusive},
		{box, "switch <= 10us", claim.Confirmed},
		{queue, "stack rtt <= 20us", claim.Confirmed},
		{box, "switch <= 100ns", claim.Refuted},
		{relay, "rtt <= 20us", claim.Inconclusive},
		{relay, "rtt <= 1us", claim.Inconclusive},
		{relay, "userspace rtt <= 20us", claim.Inconclusive},
	} {
		series := synth.Layer(record.UDP, 64)
		series.Path, series.Doubts = synth.Observed(), []record.Doubt{c.doubt}
		summary, err := analysis.Summarize(synth.Run{Series: []synth.Series{series}, PerRound: 100}.Reader())
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := claim.Parse(c.claim)
		if err != nil {
			t.Fatal(err)
		}
		report, err := claim.Judge([]claim.Claim{parsed}, claim.Evidence{Runs: []*analysis.Summary{summary}})
		if err != nil || report.Verdict != c.want {
			t.Errorf("%q under %+v: want %s, got %+v, %v", c.claim, c.doubt, c.want, report, err)
		}
	}
}
