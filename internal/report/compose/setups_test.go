package compose

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/report/document"
	"github.com/rawlat/rawlat/internal/test/synth"
	"github.com/rawlat/rawlat/rawlat/record"
)

// runWith is a short run of UDP, which a test may change first. Its seed tells it from a copy.
func runWith(t *testing.T, seed uint64, change func(*synth.Run)) *analysis.Summary {
	run := synth.Run{Series: []synth.Series{synth.Layer(record.UDP, 64)}, Rounds: 2, PerRound: 50, Seed: seed}
	run.Header.Hosts = synth.Hosts()
	change(&run)
	return summaryOf(t, run)
}

func inLab(topology string) func(*synth.Run) {
	return func(run *synth.Run) { run.Header.Lab = &record.Lab{Topology: topology} }
}

func mustSay(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func TestACaptionGivesTheConditionsAndWhichSeriesHadThem(t *testing.T) {
	run := runWith(t, 1, func(run *synth.Run) {
		three := synth.Layer(record.UDP, 64)
		three.ID, three.Conditions.Pairs, three.Conditions.DSCP = "three", 3, 10
		run.Series = append(run.Series, three)
		run.Header.Hosts[0].CPUQuota = 0.3
		run.Header.Hosts[0].Path.Address = netip.MustParseAddr("2001:2::1")
	})
	mustSay(t, conditionsOf(run), "; with 3 pairs in 1 of 2 series;", "; DSCP 10 in 1 of 2 series;", "; wait: spin;",
		"; IPv6;", "; CPU quota: 0.3 cores on the prober;")
}

func TestACaptionSaysWhatSetsSetUpsApart(t *testing.T) {
	rules := func(value string) *analysis.Summary {
		return runWith(t, 1, func(run *synth.Run) {
			run.Header.Hosts[0].Facts = []record.Fact{{Name: "CPUs", Value: "0-1"}, {Name: "firewall rules", Value: value}}
		})
	}
	got := SetUps([]SetUp{{"a", rules("none")}, {"b", rules("200")}}).Conditions
	mustSay(t, got, "; prober firewall rules: none;", "; prober firewall rules: 200;")
	if strings.Contains(got, "CPUs") {
		t.Errorf("what they share is listed: %s", got)
	}
}

func TestACheckedFigureHasTheConditionsOfEachSetUp(t *testing.T) {
	first := runWith(t, 1, inLab("switched"))
	var d document.Document
	AddEvidence(&d, nil, time.Now(), Evidence{"A", []*analysis.Summary{first, first, runWith(t, 2, inLab("switched"))}},
		Evidence{"C", []*analysis.Summary{runWith(t, 3, func(*synth.Run) {})}})
	mustSay(t, d.Conditions, "A: Simulated in one machine (switched); Linux 6.12.0;", "200 exchanges in 2 runs",
		"C: node1 (ixgbe")
}

func TestATicketCountsTheRunsOfEachPlace(t *testing.T) {
	var d document.Document
	AddEvidence(&d, nil, time.Now(), Evidence{"runs", []*analysis.Summary{
		runWith(t, 1, inLab("switched")), runWith(t, 2, inLab("direct")), runWith(t, 3, inLab("switched")),
	}})
	mustSay(t, d.Subtitle, "Latency in the switched lab: 2 runs. Latency in the direct lab: 1 run. They started ")
}
